//! The latest changes to topics, kept in memory.

use std::collections::VecDeque;

use tierlog_core::TopicChange;

/// The latest changes to topics that a broker has read, so that it can pass them on to brokers that cannot reach the
/// bucket.
#[derive(Debug)]
pub struct RecentChanges {
    complete_after: u64,
    changes: VecDeque<(u64, TopicChange)>,
}

impl RecentChanges {
    const KEPT: usize = 256;

    pub(super) fn after(entry: u64) -> Self {
        Self { complete_after: entry, changes: VecDeque::new() }
    }

    pub(super) fn push(&mut self, entry: u64, change: TopicChange) {
        self.changes.push_back((entry, change));
        if self.changes.len() > Self::KEPT
            && let Some((forgotten, _)) = self.changes.pop_front()
        {
            self.complete_after = forgotten;
        }
    }

    /// Every change after this catalog entry is here.
    pub fn complete_after(&self) -> u64 {
        self.complete_after
    }

    /// Each change with the number of its entry, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &TopicChange)> {
        self.changes.iter().map(|(entry, change)| (*entry, change))
    }
}
