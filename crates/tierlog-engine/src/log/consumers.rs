//! The readers that wait for a log's partitions to change: those that wait once, and those that keep watch.

use std::sync::Arc;

use tierlog_core::parts::{Waiters, Watchers};
use tierlog_core::{PartitionId, Want};

pub(crate) struct Consumers {
    waiters: Waiters,
    watchers: Arc<Watchers>,
}

impl Consumers {
    pub(super) fn new(watchers: Arc<Watchers>) -> Self {
        Self { waiters: Waiters::default(), watchers }
    }

    /// See [`Waiters::wait_while`].
    pub async fn wait_while(&self, wants: &[Want], is_idle: impl Fn() -> bool) {
        self.waiters.wait_while(wants, is_idle).await;
    }

    pub fn wake_each(&self, partitions: impl Iterator<Item = PartitionId> + Clone) {
        self.waiters.wake_each(partitions.clone());
        self.watchers.note(partitions);
    }

    pub fn wake_all(&self) {
        self.waiters.wake_all();
        self.watchers.note_all();
    }
}
