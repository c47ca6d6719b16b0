//! The order of records by time, and what its two directions mean for a range of offsets.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::Offset;

/// A record's place among those of its topic.
///
/// The offset breaks a tie before the partition does, so that records which all have one timestamp, or none,
/// come from each partition in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub timestamp_ms: i64,
    pub offset: Offset,
    pub partition: u32,
}

/// Which records come first. A search walks each partition from its *near* end, where those most likely are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Newest,
    Oldest,
}

impl Order {
    /// The `count` offsets at the near end of `range`, or all of it.
    pub(super) fn nearest(self, range: &Range<Offset>, count: u64) -> Range<Offset> {
        match self {
            Self::Newest => Offset(range.end.0.saturating_sub(count)).max(range.start)..range.end,
            Self::Oldest => range.start..(range.start + count).min(range.end),
        }
    }

    /// The empty range at the far end of `range`.
    pub(super) fn far_end(self, range: &Range<Offset>) -> Range<Offset> {
        match self {
            Self::Newest => range.start..range.start,
            Self::Oldest => range.end..range.end,
        }
    }

    /// What is left of `range` when the walk has reached `part`.
    pub(super) fn starting_with(self, range: &Range<Offset>, part: &Range<Offset>) -> Range<Offset> {
        match self {
            Self::Newest => range.start..part.end,
            Self::Oldest => part.start..range.end,
        }
    }

    /// What is left of `range` when the walk has passed `part`.
    pub(super) fn beyond(self, range: &Range<Offset>, part: &Range<Offset>) -> Range<Offset> {
        self.starting_with(range, &self.far_end(part))
    }
}

/// The offsets that are in both.
pub(super) fn overlap(a: &Range<Offset>, b: &Range<Offset>) -> Range<Offset> {
    a.start.max(b.start)..a.end.min(b.end)
}
