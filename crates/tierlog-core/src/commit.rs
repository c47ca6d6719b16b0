//! A consumer group's committed offset.

use serde::{Deserialize, Serialize};

use crate::{Epoch, Offset};

/// A group's committed offset in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    /// The next offset that the group will read.
    pub offset: Offset,
    /// The leader epoch of the last record that it read, if it knows. The partition's epoch at the time of that read
    /// will do too: it reads back as the record's.
    pub epoch: Option<Epoch>,
    /// The metadata that the consumer sent with it.
    pub metadata: String,
}

impl Commit {
    /// A commit of just an offset.
    pub fn at(offset: Offset) -> Self {
        Self { offset, epoch: None, metadata: String::new() }
    }

    /// Its epoch, unless that is 0. Epochs start at 1, and some clients send 0 for none.
    #[doc(hidden)]
    pub fn known_epoch(&self) -> Option<Epoch> {
        self.epoch.filter(|epoch| *epoch > Epoch(0))
    }
}
