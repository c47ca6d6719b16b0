//! Describing partitions, some of which a cluster may not be serving.

use std::collections::BTreeMap;
use std::time::Duration;

use tierlog_core::{Error, ErrorKind, NodeId, RawBounds, Remedy, Shard, ShardDetails, Topic, raw};
use tokio::time::Instant;

use super::counts::Counter;
use crate::api::Partition;
use crate::server::Result;
use crate::server::call::{Call, unless_deleted};

/// A failure that took this long is not waited for again.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

/// Describes the partitions of one request.
pub(super) struct Describer<'a> {
    call: &'a Call,
    counter: Counter<'a>,
    /// The leaders that have failed slowly, with `None` for partitions that have no leader. A call waits some
    /// seconds for a change of leader to end, and a listing must not do that for each of a thousand partitions.
    failed: BTreeMap<Option<NodeId>, Error>,
}

impl<'a> Describer<'a> {
    pub(super) fn new(call: &'a Call) -> Self {
        Self { call, counter: Counter::new(&*call.storage), failed: BTreeMap::new() }
    }

    /// A topic's partitions, without those that have been deleted meanwhile.
    pub(super) async fn partitions(&mut self, topic: &Topic) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        for partition in topic.shards() {
            let mut described = Partition { partition: partition.partition, ..Partition::default() };
            match self.details(partition).await {
                Ok((details, raw)) => {
                    let count = self.counter.committed(partition.id, raw, raw.bounds.first).await;
                    described.first = raw.bounds.first;
                    described.end = raw.stable;
                    described.high_watermark = Some(raw.bounds.end).filter(|end| *end > raw.stable);
                    described.records = raw.has_gaps.then_some(count.records);
                    described.upper_bound = count.is_upper_bound;
                    described.epoch = details.bounds.epoch;
                    described.bytes = details.bytes;
                    described.archived_bytes = details.archived_bytes;
                    described.stored_bytes = details.stored_bytes;
                }
                Err(error) => match self.why_unavailable(topic, partition, error).await? {
                    Some(why) => described.unavailable = Some(why),
                    None => continue,
                },
            }
            self.add_brokers(partition, &mut described);
            partitions.push(described);
            tokio::task::consume_budget().await;
        }
        Ok(partitions)
    }

    async fn details(&mut self, partition: &Shard) -> Result<(ShardDetails, RawBounds), Error> {
        let storage = &*self.call.storage;
        let describe = async {
            Ok((storage.describe_shard(partition.id).await?, raw::bounds(storage, partition.id).await?))
        };
        let Some(cluster) = self.call.app.cluster() else { return describe.await };
        if let Some(why) = cluster.outage(partition.id) {
            return Err(Error::new(ErrorKind::Unavailable, why));
        }
        let leader = cluster.leader(partition.id).map(|leader| leader.node_id);
        if let Some(error) = self.failed.get(&leader) {
            return Err(error.clone());
        }
        let began = Instant::now();
        let details: Result<_, Error> = describe.await;
        if let Err(error) = &details
            && error.remedy() == Remedy::Retry
            && began.elapsed() >= SLOW_FAILURE
        {
            self.failed.insert(leader, error.clone());
        }
        details
    }

    /// `None` if the partition has been deleted. An error that is about more than the partition fails the request.
    async fn why_unavailable(
        &self,
        topic: &Topic,
        partition: &Shard,
        error: Error,
    ) -> Result<Option<String>> {
        let is_in_a_cluster = self.call.app.cluster().is_some();
        if is_in_a_cluster && error.remedy() == Remedy::Retry {
            return Ok(Some(error.to_string()));
        }
        if ![ErrorKind::UnknownShard, ErrorKind::UnknownTopic].contains(&error.kind()) {
            return Err(error.into());
        }
        // A leader that is behind the catalog does not know a new partition, which is not the same as a deleted one.
        let present = unless_deleted(self.call.storage.topic_by_id(topic.id).await)?;
        let exists = present.is_some_and(|topic| topic.shards().any(|it| it.id == partition.id));
        Ok((is_in_a_cluster && exists).then(|| "its leader has not read of it in the bucket yet".to_owned()))
    }

    fn add_brokers(&self, partition: &Shard, described: &mut Partition) {
        let Some(cluster) = self.call.app.cluster() else { return };
        described.replicas = cluster.replicas(partition.id).iter().map(|broker| broker.0).collect();
        if described.unavailable.is_none()
            && let Some(leader) = cluster.leader(partition.id)
        {
            described.broker = Some(leader.node_id.0);
            described.isr = [leader.node_id].iter().chain(&leader.in_sync).map(|broker| broker.0).collect();
        }
    }
}
