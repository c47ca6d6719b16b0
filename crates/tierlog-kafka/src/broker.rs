//! What all connections share, and how Kafka's names for partitions become storage's.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::protocol::StrBytes;
use tierlog_auth::Auth;
use tierlog_core::{Ack, Bounds, ShardDetails, ShardId, StorageAdapter, Topic};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::checker::Checker;
use crate::group::Turns;
use crate::net::{Budget, Pool};
use crate::refusal::{Answer, Code, Refusal};
use crate::{Coordinator, Options};

pub struct Broker {
    pub storage: Arc<dyn StorageAdapter>,
    pub auth: Auth,
    pub groups: Arc<Coordinator>,
    pub commit_turns: Turns,
    pub options: Options,
    pub budget: Arc<Budget>,
    pub pool: Pool,
    pub checker: Checker,
}

/// What stands behind a partition number. Kafka's numbers are dense, so the hole that a deleted shard leaves,
/// `None`, reads as an empty partition.
pub type Slot = Option<ShardId>;

impl Broker {
    pub fn new(
        storage: Arc<dyn StorageAdapter>,
        auth: Auth,
        groups: Arc<Coordinator>,
        options: Options,
    ) -> Self {
        let budget = Arc::new(Budget::new(options.buffer_bytes));
        Self {
            storage,
            auth,
            groups,
            commit_turns: Turns::default(),
            options,
            budget,
            pool: Pool::default(),
            checker: Checker::default(),
        }
    }

    pub fn cluster_id(&self) -> StrBytes {
        self.storage.info().cluster_id.to_string().into()
    }

    pub async fn bounds(&self, slot: Slot) -> Answer<Bounds> {
        match slot {
            Some(shard) => Ok(self.storage.bounds(shard).await?),
            None => Ok(self.bounds_of_hole()),
        }
    }

    pub async fn details(&self, slot: Slot) -> Answer<ShardDetails> {
        consume_budget().await;
        if let Some(shard) = slot {
            return Ok(self.storage.describe_shard(shard).await?);
        }
        let mut details = ShardDetails::default();
        details.bounds = self.bounds_of_hole();
        Ok(details)
    }

    pub fn bounds_of_hole(&self) -> Bounds {
        Bounds { epoch: self.storage.info().epoch, ..Bounds::default() }
    }
}

/// One partition of a topic that was looked up.
pub fn slot(topic: &Answer<Arc<Topic>>, partition: i32) -> Answer<Slot> {
    let topic = topic.as_ref().map_err(|refusal| refusal.code)?;
    match u32::try_from(partition) {
        Ok(number) if number < topic.partition_count() => Ok(topic.shard(number).ok().map(|shard| shard.id)),
        _ => Err(Code::UnknownTopicOrPartition.into()),
    }
}

/// Every partition of a topic, by number.
pub fn slots(topic: &Topic) -> impl Iterator<Item = (i32, Slot)> {
    (0..topic.partition_count()).map(|number| (number as i32, topic.shard(number).ok().map(|shard| shard.id)))
}

/// Waits for a write to be durable, counting from now. After a timeout it may yet become so.
pub fn durable_within(time: Duration, ack: Ack) -> impl Future<Output = Answer> {
    let late = |_| {
        Refusal::new(Code::RequestTimedOut, "the write is stored, but not yet as durably as its topic asks")
    };
    timeout(time, ack).map(move |outcome| Ok(outcome.map_err(late)??))
}
