//! The engine as a `StorageAdapter`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::{
    AccessStore, Ack, Append, Appended, Barriers, Bounds, Candidates, Commit, Error, Fetched, FetchedSlices,
    GroupStore, Info, Isolation, LogId, Mirrors, Offset, PartitionId, ProducerId, Removals, Result,
    ShardDetails, Status, StorageAdapter, Topic, TopicChange, TopicId, Transactions, Upgrades, Want,
    async_trait, closed, err, parts,
};

use super::{Engine, Mode};
use crate::retry::for_caller;
use crate::scatter::split;
use crate::snapshot::Lookup;
use crate::status::status;

impl Engine {
    fn catalog<T>(&self, read: impl FnOnce(&parts::Catalog) -> Result<T>) -> Result<T> {
        self.check_open()?;
        read(&self.shared.catalog.read())
    }

    /// Appends to several logs, one after the other.
    async fn append_across(&self, batches: &[Append]) -> Appended {
        let mut places = vec![Err(closed()); batches.len()];
        let mut acks = Vec::new();
        let routed = batches.iter().enumerate().map(|(index, it)| (self.assignment(it.shard).log, index, it));
        for (id, (indexes, own)) in split(routed) {
            let appended = match self.leader(id) {
                Ok(leader) => leader.writer().append(&own).await,
                Err(error) => Appended { places: vec![Err(error); own.len()], durable: Ack::done() },
            };
            for (index, place) in indexes.into_iter().zip(appended.places) {
                places[index] = place;
            }
            if !appended.durable.is_done() {
                acks.push(appended.durable);
            }
        }
        let durable = match acks.len() {
            0 | 1 => acks.pop().unwrap_or_else(Ack::done),
            _ => Ack::after(try_join_all(acks).map(|all| all.map(drop))),
        };
        Appended { places, durable }
    }
}

#[async_trait]
impl StorageAdapter for Engine {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn status(&self) -> Status {
        status(&self.shared, self.info.storage_type, &self.readers())
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.catalog(|catalog| Ok(catalog.topics().cloned().collect()))
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.catalog(|catalog| catalog.topic(name).cloned())
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.catalog(|catalog| catalog.topic_by_id(id).cloned())
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        if !self.is_clustered() {
            return self.leader(LogId(0))?.change_topic(change).await;
        }
        let shared = self.shared.clone();
        let work =
            async move { shared.catalog.change(change, |topic| shared.options.check_topic(topic)).await };
        for_caller(&self.shared.store, work).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        let stamp = self.leaders().map(|_| self.shared.catalog.stamp())?;
        let change = &change.checked_for(self.shared.catalog.format())?;
        self.catalog(|catalog| {
            let (planned, _) = catalog.plan_with_purge(change, stamp)?;
            self.shared.options.check_topic(&planned.topic)
        })
    }

    fn upgrades(&self) -> Option<&dyn Upgrades> {
        Some(self)
    }

    fn barriers(&self) -> Option<&dyn Barriers> {
        Some(self)
    }

    fn removals(&self) -> Option<&dyn Removals> {
        Some(self)
    }

    fn mirrors(&self) -> Option<&dyn Mirrors> {
        Some(self)
    }

    fn access_store(&self) -> Option<&dyn AccessStore> {
        Some(self)
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        Some(self)
    }

    fn group_store(&self) -> Option<&dyn GroupStore> {
        Some(self)
    }

    fn watcher(&self) -> Option<parts::Watcher> {
        Some(self.shared.watchers.watcher())
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        let leaders = self.leaders()?;
        let leader = leaders.first().ok_or_else(|| err!(NotOwner, "this broker serves no log"))?;
        leader.writer().new_producer_id()
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        match &self.mode {
            Mode::Standalone { leader, .. } => leader.writer().append(batches).await,
            _ => self.append_across(batches).boxed().await,
        }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        FetchedSlices::into_records(
            self.fetch_raw(wants, max_bytes, Isolation::Committed).await,
            Isolation::Committed,
        )
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        self.wait_raw(wants, Isolation::Committed).await;
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        Ok(self.raw_bounds_of(partition)?.at(Isolation::Committed))
    }

    async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        self.describe_across(partition).await
    }

    async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        self.leader(self.assignment(partition).log)?.writer().trim(partition, before).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        let names = |groups: &parts::GroupOffsets| {
            let catalog = self.shared.catalog.read();
            groups.names(|partition| catalog.topic_of(partition).is_ok())
        };
        self.check_open()?;
        if let Some(own) = self.own_groups() {
            return Ok(own.read(names));
        }
        let all = self.readers().into_iter().flat_map(|reader| names(&reader.log().lock().state().groups));
        Ok(BTreeSet::from_iter(all).into_iter().collect())
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        let commits = self.stored_commits(group).await?;
        commits.iter().map(|(partition, commit)| Ok((*partition, self.clamp(*partition, commit)?))).collect()
    }

    async fn clamp_commit(&self, partition: PartitionId, commit: &Commit) -> Result<Commit> {
        self.clamp(partition, commit)
    }

    async fn commit_group(
        &self,
        group: &str,
        mut commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        self.correct_epochs(group, &mut commits).await;
        if let Some(own) = self.own_groups() {
            return own.commit(group, commits);
        }
        let unplaced = || {
            if self.info.read_only { super::read_only() } else { err!(NotOwner, "the group has no log yet") }
        };
        let leader = self.leader(self.log_of_group(group).ok_or_else(unplaced)?)?;
        leader.writer().commit_group(group, commits).await
    }

    async fn close(&self) -> Result<()> {
        let outcome = match &self.mode {
            Mode::Standalone { leader, .. } => leader.close_standalone().await,
            Mode::ReadOnly(read_only) => read_only.close().await,
            Mode::Clustered(_) => Ok(()),
        };
        self.shared.close().await;
        outcome
    }

    async fn stopped(&self) -> Error {
        if let Some(log) = self.mode.main_log() {
            return log.stopped().await;
        }
        self.shared.host().stopped().await;
        closed()
    }

    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (PartitionId, Offset),
        last: PartitionId,
    ) -> Result<Candidates> {
        self.check_open()?;
        self.look_up(&Lookup::new(topic, term, times, from, last)).await
    }

    async fn find_time(
        &self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        self.find_time_across(partition, from, times).await
    }

    async fn offload(&self, evict: bool) -> Result<()> {
        let leaders = self.leaders()?;
        try_join_all(leaders.iter().map(|leader| leader.offload(evict))).await.map(drop)
    }
}
