//! The cluster as a `StorageAdapter`: this broker's engine, and for what that does not serve, the broker that does.

mod behind;
mod commits;
mod forward;
mod upgrade;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::{
    Ack, Append, Appended, Bounds, Candidates, Commit, Error, ErrorKind, Fetched, FetchedSlices, Info, LogId,
    Offset, PartitionId, ProducerId, Remedy, Result, ShardDetails, Status, StorageAdapter, Topic,
    TopicChange, TopicId, Upgrades, Want, async_trait, err,
};
use tierlog_engine::{Lookup, split};

use crate::board::Link;
use crate::net::Request;
use crate::node::Node;

pub struct Face {
    pub node: Arc<Node>,
    /// Whether what another broker serves is passed on to it, and what nobody serves is waited for.
    forwards: bool,
}

impl Face {
    pub fn local(node: Arc<Node>) -> Self {
        Self { node, forwards: false }
    }

    pub fn forwarding(node: Arc<Node>) -> Self {
        Self { node, forwards: true }
    }

    /// A log that closes does not close the broker. Its callers are to look for its next leader.
    fn translate(&self, error: Error) -> Error {
        match self.node.stopped.borrow().clone() {
            Some(why) => why,
            None if error.remedy() == Remedy::Reopen => Error::new(ErrorKind::NotOwner, error),
            None if error.kind() == ErrorKind::UnknownShard && self.node.is_behind() => {
                self.node.has_not_read("the partition may be new")
            }
            None => error,
        }
    }

    /// A call on this broker's engine, while its lease holds.
    pub async fn here<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        async { self.node.session().map(|_| call)?.await }.await.map_err(|error| self.translate(error))
    }

    pub async fn offload_here(&self, log: LogId, evict: bool) -> Result<()> {
        self.here(async { self.node.lead(log)?.owned.offload(evict).await }).await
    }

    pub async fn groups_here(&self, log: LogId) -> Result<Vec<String>> {
        let groups = self.here(self.node.engine.groups()).await;
        self.node.lead(log).and(groups)
    }

    async fn append_here(&self, batches: &[Append]) -> Appended {
        let Appended { places, durable } = match self.node.session() {
            Ok(_) if self.node.is_behind() => Box::pin(self.append_while_behind(batches)).await,
            Ok(_) => self.node.engine.append(batches).await,
            Err(error) => Appended { places: vec![Err(error); batches.len()], durable: Ack::done() },
        };
        let places = places.into_iter().map(|place| place.map_err(|error| self.translate(error))).collect();
        Appended { places, durable: undecided(durable) }
    }

    async fn fetch_here(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<FetchedSlices>> {
        let results = match self.node.session() {
            Ok(_) => self.node.engine.fetch_slices(wants, max_bytes).await,
            Err(error) => vec![Err(error); wants.len()],
        };
        results.into_iter().map(|result| result.map_err(|error| self.translate(error))).collect()
    }

    /// A group's log, which it is given now if it has none.
    pub async fn log_of_group(&self, group: &str) -> Result<LogId> {
        let engine = &self.node.engine;
        let slot = tierlog_bucket::Slot::of(group);
        if engine.log_of_group(group).is_none() {
            engine.with_catalog(|catalog| async move { catalog.assign(slot).await }).await?;
            self.node.announce().await;
        }
        engine.log_of_group(group).ok_or_else(|| err!(Unavailable, "the group has no log yet"))
    }

    fn problems(&self) -> Vec<String> {
        let node = &self.node;
        let view = self.node.board.view.borrow().clone();
        let desks = node.desks.lock().clone();
        let of_logs = desks
            .iter()
            .flat_map(|(log, it)| it.problems.list().into_iter().map(move |it| format!("log {log}: {it}")));
        let unserved = node
            .logs()
            .filter_map(|log| Some(format!("log {log} is not served: {}", node.waiting(&view, log)?)));
        let cut_off = view
            .members
            .values()
            .filter(|it| view.links.get(&it.session).is_some_and(|link| *link != Link::Up));
        let cut_off = cut_off
            .map(|it| format!("broker {} at {:?} does not answer", it.broker.node_id, it.broker.address));
        let format = node.engine.catalog_log().format();
        let too_old = self.too_old_for(format).into_iter().map(|id| {
            format!("broker {id} runs a release that cannot read format {format}; restart it with this one")
        });
        node.session()
            .err()
            .map(|error| error.to_string())
            .into_iter()
            .chain(of_logs)
            .chain(unserved)
            .chain(cut_off)
            .chain(too_old)
            .collect()
    }
}

/// A write whose log has closed under it may or may not be kept by the next leader.
fn undecided(ack: Ack) -> Ack {
    let undecided = |error: Error| {
        if error.remedy() == Remedy::Reopen { Error::new(ErrorKind::Unavailable, error) } else { error }
    };
    if ack.is_done() { ack } else { Ack::after(async move { ack.await.map_err(undecided) }) }
}

#[async_trait]
impl StorageAdapter for Face {
    fn info(&self) -> &Info {
        self.node.engine.info()
    }

    async fn status(&self) -> Status {
        let mut status = self.node.engine.status().await;
        status.ready = self.node.session().is_ok();
        status.problems.extend(self.problems());
        if let Some(tiers) = &mut status.tiers {
            self.node.notes.add_leftovers(&self.node.board.view.borrow(), tiers);
        }
        status
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.node.engine.topics().await
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.node.when_caught_up(|| self.node.check_topic(name, self.lookup_access())).await?;
        self.node.engine.topic(name).await
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.node.when_caught_up(|| self.check_topic_id(id)).await?;
        self.node.engine.topic_by_id(id).await
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        self.node.change_topic(change).await
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.node.engine.check_change(change).await
    }

    fn upgrades(&self) -> Option<&dyn Upgrades> {
        Some(self)
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        let any = || {
            self.node
                .logs()
                .find(|log| self.node.board.view.borrow().server(*log).is_some())
                .unwrap_or_default()
        };
        self.anywhere(any, || self.here(self.node.engine.new_producer_id()), Request::NewProducer).await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        if self.forwards { self.append_anywhere(batches).await } else { self.append_here(batches).await }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        FetchedSlices::without_files(self.fetch_slices(wants, max_bytes).await)
    }

    async fn fetch_slices(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<FetchedSlices>> {
        if self.forwards {
            self.fetch_anywhere(wants, max_bytes).await
        } else {
            self.fetch_here(wants, max_bytes).await
        }
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        if self.forwards {
            self.wait_anywhere(wants).await
        } else {
            self.node.engine.wait_for_records(wants).await
        }
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        self.on_partition(
            partition,
            || self.here(self.node.engine.bounds(partition)),
            Request::Bounds(partition),
        )
        .await
    }

    async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        self.on_partition(
            partition,
            || self.here(self.node.engine.describe_shard(partition)),
            Request::Describe(partition),
        )
        .await
    }

    async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        let here =
            || self.here(self.change_by_present_rules([partition], self.node.engine.trim(partition, before)));
        self.on_partition(partition, here, Request::Trim(partition, before)).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        if !self.forwards {
            return self.here(self.node.engine.groups()).await;
        }
        let logs = Vec::from_iter(
            self.node.logs().filter(|log| self.node.engine.catalog_log().placement().has_groups(*log)),
        );
        let of = |log| self.anywhere(move || log, move || self.groups_here(log), Request::Groups(log));
        Ok(BTreeSet::from_iter(try_join_all(logs.into_iter().map(of)).await?.concat()).into_iter().collect())
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        let engine = &self.node.engine;
        if engine.log_of_group(group).is_none() {
            // Its first commit may have been acknowledged since this broker read the catalog.
            self.node.read_catalog_up_to(u64::MAX).await?;
        }
        let Some(log) = engine.log_of_group(group) else { return Ok(Vec::new()) };
        let here = || self.here(engine.commits_as_made(group));
        let mut commits = if self.forwards {
            self.anywhere(|| log, here, Request::Commits(group.into())).await
        } else {
            here().await
        }?;
        // Only a partition's leader knows where its epochs ended.
        for (partition, commit) in commits.iter_mut().filter(|(_, commit)| commit.epoch.is_some()) {
            if self.node.leader(*partition).is_none_or(|leader| Some(leader.epoch) != commit.epoch) {
                let clamped = self.clamp_commit(*partition, commit).await;
                *commit = clamped.map_err(|error| Error::new(ErrorKind::Unavailable, error))?;
            }
        }
        Ok(commits)
    }

    async fn clamp_commit(&self, partition: PartitionId, commit: &Commit) -> Result<Commit> {
        let here = || self.here(async { self.node.engine.clamp(partition, commit) });
        self.anywhere(|| self.node.log_of(partition), here, Request::Clamp(partition, commit.clone())).await
    }

    async fn commit_group(
        &self,
        group: &str,
        mut commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        let log = self.log_of_group(group).await?;
        self.correct_epochs(group, &mut commits).await;
        let partitions = Vec::from_iter(commits.iter().map(|(partition, _)| *partition));
        let commit = |commits| {
            self.change_by_present_rules(partitions.clone(), self.node.engine.commit_group(group, commits))
        };
        if !self.forwards {
            return self.here(commit(commits)).await.map(undecided);
        }
        let here = || self.here(async { undecided(commit(commits.clone()).await?).await });
        let committed = self.anywhere(|| log, here, Request::Commit(group.into(), commits.clone())).await;
        committed.map(|()| Ack::done()).map_err(|error| self.unless_they_exist(&partitions, error))
    }

    async fn close(&self) -> Result<()> {
        self.node.close().await
    }

    async fn stopped(&self) -> Error {
        self.node.stopped().await
    }

    async fn find_term(
        &self,
        topic: &Topic,
        term: Term,
        times: TimeRange,
        from: (PartitionId, Offset),
        last: PartitionId,
    ) -> Result<Candidates> {
        let lookup = &Lookup::new(topic, term, times, from, last);
        let engine = &self.node.engine;
        let find = |(log, (_, partitions))| async move {
            let part = lookup.within(partitions);
            let here = || self.here(engine.look_up(&part));
            if self.forwards {
                let found = self.on_leader(log, here, &Request::FindTerm(part.clone())).await;
                found.map_err(|error| self.unless_they_exist(&Vec::from_iter(part.partitions()), error))
            } else {
                here().await
            }
        };
        let everywhere = || {
            try_join_all(
                split(lookup.partitions().map(|partition| (self.node.log_of(partition), 0, partition)))
                    .into_iter()
                    .map(find),
            )
        };
        Ok(lookup.merge(self.patiently(everywhere).await?))
    }

    async fn find_time(
        &self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let here = || self.here(self.node.engine.find_time(partition, from, times));
        self.on_partition(partition, here, Request::FindTime(partition, from, times)).await
    }

    async fn offload(&self, evict: bool) -> Result<()> {
        let of = |log| {
            self.anywhere(move || log, move || self.offload_here(log, evict), Request::Offload(log, evict))
        };
        try_join_all(self.node.logs().map(of)).await.map(drop)
    }
}
