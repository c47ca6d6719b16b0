//! Which offsets have been seen, and which have not.

use std::collections::BTreeMap;
use std::ops::Range;

use tierlog_core::parts::Catalog;
use tierlog_core::{Offset, PartitionId};

use super::Offsets;

pub(super) type Spans = Vec<(PartitionId, Range<Offset>)>;

/// A set of offsets in each partition.
#[derive(Clone, Debug, Default)]
pub(super) struct Coverage {
    /// The end of each range, by its partition and its start. No two ranges overlap or touch.
    ends: BTreeMap<(PartitionId, Offset), Offset>,
}

impl Coverage {
    pub fn add(&mut self, partition: PartitionId, offsets: Range<Offset>) {
        let Range { mut start, mut end } = offsets;
        // Merge it with every range that it overlaps or touches, from the last one backwards.
        while let Some((&(_, other_start), &other_end)) =
            self.ends.range((partition, Offset(0))..=(partition, end)).next_back()
            && other_end >= start
        {
            self.ends.remove(&(partition, other_start));
            start = start.min(other_start);
            end = end.max(other_end);
        }
        self.ends.insert((partition, start), end);
    }

    /// The parts of `wanted` that are not covered.
    pub fn missing(&self, partition: PartitionId, wanted: Range<Offset>) -> Spans {
        let mut missing = Vec::new();
        let mut at = wanted.start;
        for (&(_, start), &end) in self.ends.range((partition, Offset(0))..(partition, wanted.end)) {
            if at < start {
                missing.push((partition, at..start));
            }
            at = at.max(end);
        }
        if at < wanted.end {
            missing.push((partition, at..wanted.end));
        }
        missing
    }

    pub fn spans(&self) -> Spans {
        self.ends.iter().map(|((partition, start), end)| (*partition, *start..*end)).collect()
    }
}

/// Gives each span its topic's name and its partition's number. Partitions that are gone for good are left out.
pub(super) fn with_topic_names(catalog: &Catalog, spans: &Spans) -> Vec<Offsets> {
    let name = |(id, offsets): &(PartitionId, Range<Offset>)| {
        let deleted = catalog.deleted().iter().map(|deleted| &deleted.topic);
        catalog.topic_of(*id).into_iter().chain(deleted).find_map(|topic| {
            let partition = topic.shards().find(|partition| partition.id == *id)?.partition;
            Some(Offsets { topic: topic.name.clone(), partition, offsets: offsets.clone() })
        })
    };
    spans.iter().filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coverage_equals_a_plain_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut coverage = Coverage::default();
            let mut plain = [false; 60];
            coverage.add(PartitionId(0), Offset(0)..Offset(60));
            for _ in 0..random.usize(..12) {
                let start = random.usize(..50);
                let end = start + random.usize(1..10);
                coverage.add(PartitionId(1), Offset(start as u64)..Offset(end as u64));
                plain[start..end].fill(true);
            }
            let missing = coverage.missing(PartitionId(1), Offset(5)..Offset(55));
            let missing: Vec<_> = missing.iter().flat_map(|(_, run)| run.start.0..run.end.0).collect();
            assert_eq!(missing, (5..55).filter(|at| !plain[*at as usize]).collect::<Vec<_>>(), "seed {seed}");
        }
    }
}
