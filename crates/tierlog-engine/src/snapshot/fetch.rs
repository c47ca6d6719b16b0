//! One fetch from one snapshot. [`hot`](super::hot) serves it from segments, and [`cold`](super::cold) from archives.

use std::sync::Arc;

use tierlog_core::parts::FetchBudget;
use tierlog_core::{Error, FetchedSlices, Isolation, RawBounds, Result, Want};

use super::Snapshot;

/// A fetch in progress.
pub(crate) struct Fetch {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) budget: FetchBudget,
    pub(super) results: Vec<Result<FetchedSlices>>,
    /// The wants that have something to read and have not been given it, by their index in `results`.
    pub(super) open: Vec<(usize, Want)>,
}

impl Fetch {
    /// `bounds_of` must be of the same moment as the snapshot.
    pub fn begin(
        snapshot: Arc<Snapshot>,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
        mut bounds_of: impl FnMut(&Want) -> Result<RawBounds>,
    ) -> Self {
        let mut open = Vec::new();
        let begin = |(index, want): (usize, &Want)| {
            let raw = bounds_of(want)?;
            raw.bounds.check(want.offset)?;
            let bounds = raw.at(isolation);
            let offset = snapshot.skip_lost(want.shard, want.offset);
            if offset < bounds.end {
                let until = want.until.max(offset + 1).min(bounds.end);
                open.push((index, Want { offset, until, ..*want }));
            }
            Ok(FetchedSlices::nothing(raw))
        };
        let results = wants.iter().enumerate().map(begin).collect();
        Self { snapshot, budget: FetchBudget::new(max_bytes), results, open }
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Whether no want has anything more to read.
    pub fn is_complete(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has_records(&self) -> bool {
        !self.budget.is_untouched()
    }

    pub fn has_errors(&self) -> bool {
        self.results.iter().any(Result::is_err)
    }

    pub fn fail(&mut self, index: usize, error: Error) {
        self.results[index] = Err(error);
    }

    pub fn into_results(self) -> Vec<Result<FetchedSlices>> {
        self.results
    }
}
