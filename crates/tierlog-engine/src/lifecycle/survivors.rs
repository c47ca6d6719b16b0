//! Telling which postings are still needed, from the records that the archives have now.
//!
//! Two keys may share a term, so a removed key does not show that its term's postings are needless. Only the absence
//! of every record with that term does.

use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::runs::{Posting, ShortTerm};
use tierlog_bucket::tree::Extent;
use tierlog_core::batch::Term;
use tierlog_core::{Bytes, PartitionId, Result};

use super::rewriter::Turn;
use super::visit::{self, Visitor};
use crate::coverage::Coverage;

/// The most that are held at once, at 32 bytes each. With more, the blocks are read again for each range of terms.
const MAX_POSTINGS: usize = if cfg!(test) { 64 } else { 2 << 20 };

/// The terms of the records within some offsets, for one range of terms at a time.
#[derive(Default)]
pub(super) struct Survivors {
    checked: Arc<Coverage>,
    terms: Range<ShortTerm>,
    /// For each term and block, from the term's first record there to its last.
    postings: Vec<Posting>,
}

impl Survivors {
    pub fn within(checked: Coverage) -> Self {
        Self { checked: Arc::new(checked), ..Self::default() }
    }

    /// Whether a posting may point at a record with its term. Postings must come in order.
    pub async fn may_need(&mut self, turn: &Turn<'_>, posting: &Posting) -> Result<bool> {
        if !self.checked.contains(posting.partition, &(posting.start..posting.end)) {
            return Ok(true);
        }
        if !self.terms.contains(&posting.term) {
            self.load_from(turn, posting.term).await?;
        }
        // Those of one term and partition do not overlap, so only the last that starts before its end can reach it.
        let end = (posting.term, posting.partition, posting.end);
        let earlier = self.postings.partition_point(|it| (it.term, it.partition, it.start) < end);
        let last = self.postings[..earlier].last();
        Ok(last.is_some_and(|it| {
            it.term == posting.term && it.partition == posting.partition && it.end > posting.start
        }))
    }

    async fn load_from(&mut self, turn: &Turn<'_>, first: ShortTerm) -> Result<()> {
        let checked = self.checked.clone();
        self.postings = Vec::new();
        let mut loading = Self { checked, terms: first..ShortTerm(u64::MAX), postings: Vec::new() };
        for archive in turn.archives_with(&|partition, extent| self.wants(partition, extent)).await? {
            loading = turn.visit(&archive, loading).await?;
        }
        let sort = move || {
            loading.postings.sort_unstable();
            Ok(loading)
        };
        *self = turn.log().host().blocking(sort).await?;
        Ok(())
    }

    /// Gives up about half of the terms, but never the first.
    fn narrow(&mut self) {
        let middle = self.postings.len() / 2;
        let (_, median, _) = self.postings.select_nth_unstable(middle);
        self.terms.end = median.term.max(ShortTerm(self.terms.start.0 + 1));
        self.postings.retain(|posting| posting.term < self.terms.end);
    }
}

impl Visitor for Survivors {
    fn wants(&self, partition: PartitionId, Extent { offsets, .. }: &Extent) -> bool {
        self.checked.overlaps(partition, offsets)
    }

    fn visit(&mut self, partition: PartitionId, _: &Extent, batches: &Bytes) -> Result<()> {
        let mut found = Vec::new();
        visit::records(batches, |record| {
            let terms = [record.key.map(Term::key), record.tag.map(Term::tag)].into_iter().flatten();
            for term in terms.map(ShortTerm::from).filter(|term| self.terms.contains(term)) {
                found.push(Posting { term, partition, start: record.offset, end: record.offset + 1 });
            }
        })?;
        found.sort_unstable();
        found.dedup_by(|later, first| {
            let is_same_term = later.term == first.term;
            if is_same_term {
                first.end = later.end;
            }
            is_same_term
        });
        self.postings.extend(found);
        if self.postings.len() > MAX_POSTINGS {
            self.narrow();
        }
        Ok(())
    }
}
