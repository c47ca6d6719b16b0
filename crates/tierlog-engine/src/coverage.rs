//! A set of offsets in each partition, kept as ranges.

use std::collections::BTreeMap;
use std::ops::Range;

use tierlog_core::{Offset, PartitionId};

pub(crate) type Spans = Vec<(PartitionId, Range<Offset>)>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage {
    /// The end of each range, by its partition and its start. No two ranges overlap or touch.
    ends: BTreeMap<(PartitionId, Offset), Offset>,
}

impl Coverage {
    pub fn add(&mut self, partition: PartitionId, offsets: Range<Offset>) {
        if offsets.is_empty() {
            return;
        }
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

    /// Whether it has any of these offsets.
    pub fn overlaps(&self, partition: PartitionId, offsets: &Range<Offset>) -> bool {
        let last_before_end = self.ends.range((partition, Offset(0))..(partition, offsets.end)).next_back();
        last_before_end.is_some_and(|(_, end)| *end > offsets.start)
    }

    /// Whether it has all of them.
    pub fn contains(&self, partition: PartitionId, offsets: &Range<Offset>) -> bool {
        let around_start = self.ends.range((partition, Offset(0))..=(partition, offsets.start)).next_back();
        around_start.is_some_and(|(_, end)| *end >= offsets.end)
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Adds all that another has.
    pub fn add_all(&mut self, other: &Self) {
        for (&(partition, start), &end) in &other.ends {
            self.add(partition, start..end);
        }
    }

    pub fn spans(&self) -> Spans {
        self.ends.iter().map(|((partition, start), end)| (*partition, *start..*end)).collect()
    }
}

impl Extend<(PartitionId, Range<Offset>)> for Coverage {
    fn extend<I: IntoIterator<Item = (PartitionId, Range<Offset>)>>(&mut self, spans: I) {
        for (partition, offsets) in spans {
            self.add(partition, offsets);
        }
    }
}

impl FromIterator<(PartitionId, Range<Offset>)> for Coverage {
    fn from_iter<I: IntoIterator<Item = (PartitionId, Range<Offset>)>>(spans: I) -> Self {
        let mut coverage = Self::default();
        coverage.extend(spans);
        coverage
    }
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
