//! What a back end that can be a mirror's target can do besides.

use async_trait::async_trait;

use crate::mirror::{Import, PartitionCopy};
use crate::{PartitionId, Result};

/// Partitions as copies of another cluster's. [`StorageAdapter::mirrors`](super::StorageAdapter::mirrors) gives it.
///
/// Each call gives one result for each partition, whichever broker leads it.
#[async_trait]
pub trait Mirrors: Send + Sync {
    /// Appends batches at their own offsets, and gives each copy as it then is, once that is durable.
    ///
    /// The topic must have `mirror=true`. The batches before one that is refused are kept.
    async fn import(&self, imports: Vec<Import>) -> Vec<Result<PartitionCopy>>;

    /// Changes nothing.
    async fn describe_copies(&self, partitions: &[PartitionId]) -> Vec<Result<PartitionCopy>>;

    /// Ends the imports for good, aborts the source's open transactions, and waits until the bucket has all that. Gives
    /// each copy as it was before the aborts. The topic's setting is for the caller to remove, afterwards.
    async fn promote(&self, partitions: &[PartitionId]) -> Vec<Result<PartitionCopy>>;
}
