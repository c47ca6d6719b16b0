//! Calls on this broker's engine. The engine refuses a log that it does not serve. This adds the two checks that it
//! cannot make: that the lease holds, and that the topic has not changed in a way that this broker has not read.

use std::collections::BTreeMap;

use tierlog_core::{
    Ack, Append, Appended, Candidates, Commit, Error, ErrorKind, FetchedSlices, Isolation, LogId,
    PartitionId, ProducerId, Remedy, Result, StorageAdapter, Transactions, Want,
};
use tierlog_engine::Lookup;

use super::ClusterStorage;
use crate::metadata::Access;

impl ClusterStorage {
    /// The produce path. Beyond the engine's own work it takes one lock, for the lease, and compares two versions.
    pub(super) async fn append_local(&self, batches: &[Append]) -> Appended {
        let Appended { places, durable } = match self.state.check_lease() {
            // Boxed, so that this rare case does not make every append's future larger.
            Ok(()) if self.catalog.is_behind() => Box::pin(self.append_while_behind(batches)).await,
            Ok(()) => self.engine.append(batches).await,
            Err(error) => refuse_all(batches, error),
        };
        let places = places.into_iter().map(|place| place.map_err(|error| self.translate(error))).collect();
        Appended { places, durable: in_doubt_if_closed(durable) }
    }

    /// Refuses the batches of topics that have changed, and appends the others.
    async fn append_while_behind(&self, batches: &[Append]) -> Appended {
        let check = |append: &Append| self.catalog.check_partition(append.shard, Access::Write);
        // This only waits. Each batch is checked below.
        let _ = self.catalog.check_after_catching_up(|| batches.iter().try_for_each(check)).await;
        // See `under_current_rules`.
        if let Err(error) = self.state.check_lease() {
            return refuse_all(batches, error);
        }

        // Each partition is checked once. If the catalog arrived between two checks, a later batch could be appended
        // after an earlier one had been refused, and the producer's retry would put them out of order.
        let mut checks = BTreeMap::new();
        for append in batches {
            checks.entry(append.shard).or_insert_with(|| check(append));
        }
        let allowed = Vec::from_iter(batches.iter().filter(|append| checks[&append.shard].is_ok()).cloned());
        let Appended { places, durable } = self.engine.append(&allowed).await;
        let mut places = places.into_iter();
        let place = |append: &Append| {
            checks[&append.shard].clone()?;
            places.next().expect("the engine answers for each batch")
        };
        Appended { places: batches.iter().map(place).collect(), durable }
    }

    pub(super) async fn fetch_local(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>> {
        let results = match self.state.check_lease() {
            Ok(()) => self.engine.fetch_raw(wants, max_bytes, isolation).await,
            Err(error) => vec![Err(error); wants.len()],
        };
        results.into_iter().map(|result| result.map_err(|error| self.translate(error))).collect()
    }

    pub async fn offload_local(&self, log: LogId, evict: bool) -> Result<()> {
        self.with_lease(async { self.state.leadership(log)?.log().offload(evict).await }).await
    }

    /// The groups of every log that this broker serves. It fails unless `log` is still one of those afterwards, or the
    /// caller would take a list without that log's groups for complete.
    pub async fn groups_local(&self, log: LogId) -> Result<Vec<String>> {
        let groups = self.with_lease(self.engine.groups()).await;
        self.state.leadership(log)?;
        groups
    }

    /// A group's commits as they were stored.
    pub async fn commits_local(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        self.with_lease(self.engine.stored_commits(group)).await
    }

    pub async fn clamp_local(&self, partition: PartitionId, commit: &Commit) -> Result<Commit> {
        self.with_lease(async { self.engine.clamp(partition, commit) }).await
    }

    pub async fn look_up_local(&self, lookup: &Lookup) -> Result<Candidates> {
        self.with_lease(self.engine.look_up(lookup)).await
    }

    pub async fn new_producer_id_local(&self) -> Result<ProducerId> {
        self.with_lease(self.engine.new_producer_id()).await
    }

    /// Makes a call on the engine, unless the lease may have expired.
    pub(super) async fn with_lease<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = match self.state.check_lease() {
            Ok(()) => call.await,
            Err(error) => Err(error),
        };
        outcome.map_err(|error| self.translate(error))
    }

    /// Makes a trim or a commit, unless one of its topics has changed and this broker cannot read how.
    pub(super) async fn under_current_rules<T>(
        &self,
        partitions: &[PartitionId],
        write: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let check = || {
            partitions
                .iter()
                .try_for_each(|partition| self.catalog.check_partition(*partition, Access::Write))
        };
        self.catalog.check_after_catching_up(check).await?;
        // The lease may have expired during that wait. A change to a topic does not wait for a broker that has lost its
        // lease, so one may have been acknowledged that this broker was never told of.
        self.state.check_lease()?;
        write.await
    }

    /// Turns the engine's error into what it means in a cluster.
    pub(super) fn translate(&self, error: Error) -> Error {
        if let Some(reason) = self.state.read(|state| state.stop_reason().cloned()) {
            reason
        } else if error.remedy() == Remedy::Reopen {
            // One log has closed, and not the broker. The caller should look for that log's next leader.
            Error::new(ErrorKind::NotOwner, error)
        } else if error.kind() == ErrorKind::UnknownShard && self.catalog.is_behind() {
            self.catalog.behind_error("the partition may be new")
        } else {
            error
        }
    }
}

pub(super) fn refuse_all(batches: &[Append], error: Error) -> Appended {
    Appended { places: vec![Err(error); batches.len()], durable: Ack::done() }
}

/// A write whose log closes before it is durable may or may not be kept by the next leader. So its error is
/// `Unavailable`, and never `NotOwner`, which would tell forwarding and the HTTP API that it is safe to send it again.
/// Kafka's producers send it again either way, and their sequence numbers keep it from being doubled.
pub(super) fn in_doubt_if_closed(ack: Ack) -> Ack {
    if ack.is_done() {
        return ack;
    }
    let in_doubt = |error: Error| match error.remedy() {
        Remedy::Reopen => Error::new(ErrorKind::Unavailable, error),
        _ => error,
    };
    Ack::after(async move { ack.await.map_err(in_doubt) })
}
