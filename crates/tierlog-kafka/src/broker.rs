//! What all connections share, and how Kafka's names for partitions become storage's.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::protocol::StrBytes;
use tierlog_auth::Auth;
use tierlog_core::{Ack, Bounds, Isolation, PartitionId, ShardDetails, StorageAdapter, Topic, View};
use tokio::sync::Semaphore;
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::error::{ApiError, ApiResult, Code};
use crate::group::GroupLocks;
use crate::net::{Budget, BufferPool};
use crate::reassignments::Reassignments;
use crate::validator::BatchValidator;
use crate::{Coordinator, Options, limits};

pub struct Broker {
    pub storage: Arc<dyn StorageAdapter>,
    uncommitted: View,
    pub auth: Auth,
    pub groups: Arc<Coordinator>,
    /// Held from the check of a commit's member until its order in the log is fixed. In a cluster, storage may wait for
    /// another broker before it writes a commit. If the member were replaced during that wait, the new member would not
    /// see that commit, and its own would be overwritten.
    pub commit_locks: GroupLocks,
    pub reassignments: Reassignments,
    pub fetch_session_memory: Arc<Semaphore>,
    pub options: Options,
    pub budget: Arc<Budget>,
    pub pool: BufferPool,
    pub validator: BatchValidator,
}

/// The id behind a partition number, or `None` if a program has deleted that partition through the library. Kafka's
/// numbers have no gaps, so clients see a deleted partition as an empty one.
pub type MaybePartition = Option<PartitionId>;

impl Broker {
    pub fn new(
        storage: Arc<dyn StorageAdapter>,
        auth: Auth,
        groups: Arc<Coordinator>,
        options: Options,
    ) -> Self {
        let budget = Arc::new(Budget::new(options.buffer_bytes));
        groups.store_in(&storage);
        Self {
            uncommitted: View::new(storage.clone(), Isolation::Uncommitted),
            storage,
            auth,
            groups,
            commit_locks: GroupLocks::default(),
            reassignments: Reassignments::default(),
            fetch_session_memory: Arc::new(Semaphore::new(limits::FETCH_SESSIONS_BYTES)),
            options,
            budget,
            pool: BufferPool::default(),
            validator: BatchValidator::default(),
        }
    }

    pub fn cluster_id(&self) -> StrBytes {
        self.storage.info().cluster_id.to_string().into()
    }

    /// Storage, as a reader at this isolation sees it.
    pub fn view(&self, isolation: Isolation) -> &dyn StorageAdapter {
        match isolation {
            Isolation::Committed => &*self.storage,
            Isolation::Uncommitted => &self.uncommitted,
        }
    }

    pub async fn bounds(&self, partition_id: MaybePartition, isolation: Isolation) -> ApiResult<Bounds> {
        match partition_id {
            Some(partition_id) => Ok(self.view(isolation).bounds(partition_id).await?),
            None => Ok(self.bounds_of_deleted()),
        }
    }

    /// Up to the high watermark.
    pub async fn details(&self, partition_id: MaybePartition) -> ApiResult<ShardDetails> {
        consume_budget().await;
        if let Some(partition_id) = partition_id {
            return Ok(self.uncommitted.describe_shard(partition_id).await?);
        }
        let mut details = ShardDetails::default();
        details.bounds = self.bounds_of_deleted();
        Ok(details)
    }

    pub fn bounds_of_deleted(&self) -> Bounds {
        Bounds { epoch: self.storage.info().epoch, ..Bounds::default() }
    }
}

/// One partition of a topic that was looked up.
pub fn find_partition(topic: &ApiResult<Arc<Topic>>, partition: i32) -> ApiResult<MaybePartition> {
    let topic = topic.as_ref().map_err(|error| error.code)?;
    match u32::try_from(partition) {
        Ok(number) if number < topic.partition_count() => Ok(topic.shard(number).ok().map(|found| found.id)),
        _ => Err(Code::UnknownTopicOrPartition.into()),
    }
}

/// Every partition of a topic, by number.
pub fn partitions_of(topic: &Topic) -> impl Iterator<Item = (i32, MaybePartition)> {
    (0..topic.partition_count()).map(|number| (number as i32, topic.shard(number).ok().map(|found| found.id)))
}

/// Waits for a write to be durable, counting from now. After a timeout it may yet become so.
pub fn durable_within(time: Duration, ack: Ack) -> impl Future<Output = ApiResult> {
    let timed_out = |_| {
        ApiError::new(Code::RequestTimedOut, "the write is stored, but not yet as durably as its topic asks")
    };
    timeout(time, ack).map(move |outcome| Ok(outcome.map_err(timed_out)??))
}
