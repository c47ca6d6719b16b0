//! Where a group's coordinator keeps what must outlive it.

use async_trait::async_trait;

use super::Ack;
use crate::parts::group_records::Records;
use crate::{Bytes, Epoch, Result};

/// Groups' members and settings. [`StorageAdapter::group_store`](super::StorageAdapter::group_store) gives it.
#[async_trait]
pub trait GroupStore: Send + Sync {
    /// The epoch in which this broker leads a group's log, if it does and can store groups there. What a coordinator
    /// has in memory of the group is good for that epoch only.
    fn epoch_of(&self, group: &str) -> Option<Epoch>;

    /// The groups with members in the logs that this broker leads.
    fn stored_groups(&self) -> Vec<String>;

    /// The members of one of those.
    fn members(&self, group: &str) -> Records;

    /// Replaces them, unless the log's `epoch` is over.
    async fn store_members(&self, group: &str, epoch: Epoch, members: Records) -> Result<Ack>;

    /// A group's settings, whichever broker coordinates it.
    async fn settings(&self, group: &str) -> Result<Records>;

    /// Durably sets some, or with `None` removes them.
    async fn change_settings(&self, group: &str, values: Vec<(String, Option<Bytes>)>) -> Result<()>;
}
