//! Finding by the index runs where some keys may be, so that a removal reads only those blocks.

use std::ops::Range;

use tierlog_bucket::runs::{self, ShortTerm};
use tierlog_core::{Offset, PartitionId, PartitionMap, Position, Result, Span};

use super::rewriter::Turn;
use crate::coverage::Coverage;
use crate::read::LogReader;

/// The archived offsets that may hold the keys.
#[derive(Default)]
pub(super) struct Candidates {
    pub offsets: Coverage,
    /// The positions of each run that has postings of them, with those postings' offsets.
    pub by_run: Vec<(Range<Position>, Coverage)>,
}

impl Candidates {
    /// Looks in these partitions, each up to an offset. Whatever no run indexes may hold any key.
    pub async fn find(
        turn: &Turn<'_>,
        reader: &LogReader,
        mut terms: Vec<ShortTerm>,
        until: &PartitionMap<Offset>,
    ) -> Result<Self> {
        terms.sort_unstable();
        terms.dedup();
        let mut candidates = Self::default();
        let manifest = turn.log().manifest();
        for run in &manifest.contents.runs {
            let mut found = Coverage::default();
            let note = |Span { shard: partition, offsets }| {
                if until.get(&partition).is_some_and(|until| offsets.start < *until) {
                    found.add(partition, offsets);
                }
            };
            runs::find_each(turn.leadership(), reader.cold().cache(), run, &terms, note).await?;
            if !found.is_empty() {
                candidates.offsets.add_all(&found);
                candidates.by_run.push((run.scope.positions.clone(), found));
            }
        }
        let unindexed = |partition: &PartitionId| manifest.state.partitions.get(partition)?.unindexed.clone();
        for (partition, until) in until {
            if let Some(offsets) = unindexed(partition) {
                candidates.offsets.add(*partition, offsets.start..offsets.end.min(*until));
            }
        }
        Ok(candidates)
    }
}
