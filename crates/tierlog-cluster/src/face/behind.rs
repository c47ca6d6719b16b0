//! The calls that go differently while this broker, or the one that it asks, is behind the catalog.

use tierlog_core::{
    Ack, Append, Appended, Error, ErrorKind, PartitionId, Result, StorageAdapter, TopicId, err,
};

use super::Face;
use crate::catalog::Access;

impl Face {
    /// A Kafka client names the partition itself, so the old partitions of a topic that has grown stay in use.
    pub(super) fn lookup_access(&self) -> Access {
        if self.forwards { Access::AllPartitions } else { Access::Lookup }
    }

    pub(super) fn check_topic_id(&self, id: TopicId) -> Result<()> {
        if !self.node.is_behind() {
            return Ok(());
        }
        let topic = self.node.engine.catalog_log().read().topic_by_id(id).cloned();
        match topic {
            Ok(topic) => self.node.check_topic(&topic.name, self.lookup_access()),
            Err(_) => Err(self.node.has_not_read(format_args!("the topic with id {id} may be new"))),
        }
    }

    /// Makes a trim or a commit, unless one of its topics has changed and this broker cannot read how.
    pub(super) async fn change_by_present_rules<T>(
        &self,
        partitions: impl AsRef<[PartitionId]>,
        change: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let partitions = partitions.as_ref();
        let check = || {
            partitions.iter().try_for_each(|partition| self.node.check_partition(*partition, Access::Write))
        };
        self.node.when_caught_up(check).await?;
        // The lease may have lapsed during the wait, and with it the others' wait for this broker.
        self.node.session()?;
        change.await
    }

    /// Refuses the batches of topics that have changed, and takes the others.
    pub(super) async fn append_while_behind(&self, batches: &[Append]) -> Appended {
        let check = |append: &Append| self.node.check_partition(append.shard, Access::Write);
        let _each_is_checked_below = self.node.when_caught_up(|| batches.iter().try_for_each(check)).await;
        if let Err(error) = self.node.session() {
            return Appended { places: vec![Err(error); batches.len()], durable: Ack::done() };
        }

        // One verdict for each partition. If the catalog arrived between two, a batch could overtake a refused one.
        let mut verdicts = std::collections::BTreeMap::new();
        for append in batches {
            verdicts.entry(append.shard).or_insert_with(|| check(append));
        }
        let allowed = Vec::from_iter(batches.iter().filter(|it| verdicts[&it.shard].is_ok()).cloned());
        let Appended { places, durable } = self.node.engine.append(&allowed).await;
        let mut places = places.into_iter();
        let place = |append: &Append| {
            verdicts[&append.shard].clone()?;
            places.next().expect("the engine answers for each batch")
        };
        Appended { places: batches.iter().map(place).collect(), durable }
    }

    /// A leader that has not read of a new partition, and has not heard that it is behind, calls it unknown. Callers
    /// would take that for deleted, and leave the partition out.
    pub(super) fn unless_they_exist(&self, partitions: &[PartitionId], error: Error) -> Error {
        if error.kind() != ErrorKind::UnknownShard {
            return error;
        }
        let catalog = self.node.engine.catalog_log().read();
        if partitions.iter().all(|partition| catalog.topic_of(*partition).is_ok()) {
            return err!(
                Unavailable,
                "the broker that serves the partition has not read of it in the bucket yet"
            );
        }
        error
    }
}
