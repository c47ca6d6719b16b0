//! Finding a log its next leader.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tierlog_core::{Durability, Epoch, LogId, Position, Result, StorageAdapter, err};
use tierlog_engine::member::DiskRole;
use tokio::time::Instant;

use super::Steward;
use crate::board::View;
use crate::net::Request;
use crate::node::Node;
use crate::plan::{self, Levels, Succession};
use crate::record::{Holder, Record, Tail};

/// Each heir leaves this long to the one before it.
const TURN: Duration = Duration::from_millis(300);
/// A bucket that is not a cluster's yet goes, as to any broker alone, to whoever comes. Its own disk gets this long.
const FOUNDING: Duration = Duration::from_secs(2);
/// How long the others have to say how far their copies go.
const ASKING: Duration = Duration::from_secs(1);

impl Node {
    /// The levels of what a log takes from now on.
    pub fn levels(&self, log: LogId, default: Durability) -> Levels {
        let catalog = self.engine.catalog_log();
        let topics = catalog.read();
        let placement = catalog.placement();
        if placement.is_cluster() { Levels::of(&topics, &placement, log, default) } else { Levels::default() }
    }

    /// The levels of what a log may have acknowledged, and the bucket may lack.
    pub fn exposed(&self, log: LogId, record: &Record) -> Levels {
        self.levels(log, record.durability.unwrap_or(self.engine.info().durability)).and(record.levels)
    }

    pub fn succession(&self, view: &View, log: LogId) -> Succession {
        let record = view.record(log);
        plan::succession(view, &record, self.exposed(log, &record))
    }

    /// The brokers that have a copy of `epoch` or a later one, each with the end of that. The furthest is last.
    pub async fn copies(
        self: &std::sync::Arc<Self>,
        log: LogId,
        epoch: Epoch,
    ) -> Vec<(Holder, (Epoch, Position))> {
        let mut copies = self.ask_all::<(Epoch, Position)>(&Request::CopyEnd(log), ASKING).await;
        copies.iter_mut().filter(|(_, copy)| copy.0 < epoch).for_each(|(_, copy)| *copy = Default::default());
        copies.sort_by_key(|(_, copy)| *copy);
        copies
    }
}

impl Steward {
    /// Takes the log, or gives it to a better heir, if the time has come. Gives how long to wait before looking again.
    pub(super) async fn see_to_succession(&mut self, view: &View) -> Result<Duration> {
        let node = self.node.clone();
        let record = view.record(self.log);
        let (_, since, disk_role) = match self.orphaned.filter(|(served, ..)| *served == record.epoch) {
            Some(known) => known,
            None => *self.orphaned.insert((
                record.epoch,
                Instant::now(),
                node.engine.disk_role(self.log, record.epoch).await?,
            )),
        };
        self.measure_the_copy(&record).await?;
        let resting = self.desk.resting_until.lock().map_or(Duration::ZERO, |until| until - Instant::now());
        if !resting.is_zero() {
            return Ok(resting);
        }
        if disk_role == DiskRole::Leader && record.tail != Tail::Nowhere {
            return self.come_back(view, &record, since).await.map(|()| Duration::ZERO);
        }

        let due = |view: &View| {
            let Succession { heirs, may_lose } = match disk_role {
                DiskRole::Unused => plan::succession(view, &record, Levels::default()),
                _ => node.succession(view, self.log),
            };
            let is_founded =
                disk_role == DiskRole::Unused || node.engine.catalog_log().placement().is_cluster();
            let wait = if may_lose { node.options.takeover_after } else { FOUNDING * u32::from(!is_founded) };
            // With no record, the last leader's disk cannot be told from here, so it gets the first turn.
            let turn = heirs.iter().position(|heir| *heir == self.session.me)?
                + usize::from(record.tail == Tail::Unknown && disk_role == DiskRole::Other);
            Some((wait.saturating_add(TURN * turn as u32).saturating_sub(since.elapsed()), may_lose))
        };
        if due(view).is_some_and(|(wait, _)| wait.is_zero()) {
            // It may have a topic at a level that this broker has not heard of.
            node.read_catalog_up_to(u64::MAX).await?;
        }
        match due(view) {
            Some((Duration::ZERO, may_lose)) => self
                .give(&record, self.session.me, may_lose.then_some(Durability::Sync))
                .await
                .map(|()| Duration::ZERO),
            Some((wait, _)) => Ok(wait),
            None => Ok(Duration::from_secs(1)),
        }
    }

    /// Its own disk has all that it acknowledged, but for `replica` records after a power cut. So it goes on only if
    /// no copy is further, and waits to hear of one that must have those.
    async fn come_back(&mut self, view: &View, record: &Record, since: Instant) -> Result<()> {
        let node = self.node.clone();
        let me = self.session.me;
        let served =
            if record.epoch > Epoch(0) { record.epoch } else { node.engine.disk_epoch(self.log).await? };
        let copies = node.copies(self.log, served).await;
        let listed = Vec::from_iter(record.in_sync.iter().filter(|it| it.node != me.node));
        let has_heard = match record.tail {
            Tail::Unknown => node.options.followers == 0 || copies.len() + 1 >= node.logs().len(),
            _ => listed.is_empty() || copies.iter().any(|(of, _)| listed.iter().any(|it| it.node == of.node)),
        };
        let is_in_doubt = !has_heard
            && node.exposed(self.log, record).replica
            && *self.desk.has_whole.lock() != Some(served);
        let can_be_promoted = listed.iter().any(|it| view.member(**it).is_some());
        if is_in_doubt && (can_be_promoted || since.elapsed() < node.options.takeover_after) {
            return Err(err!(Unavailable, "waiting for a follower, which may have more than this disk"));
        }
        let own_end = self.desk.copy.lock().1;
        let heir = copies.last().filter(|(_, (_, end))| *end > own_end).map_or(me, |(holder, _)| *holder);
        self.give(record, heir, is_in_doubt.then_some(Durability::Replica)).await
    }

    /// Finds out how far the disk goes, unless that is known from following.
    async fn measure_the_copy(&mut self, record: &Record) -> Result<()> {
        let node = self.node.clone();
        let log = self.log;
        let known = *self.desk.copy.lock();
        let epoch = node.engine.disk_epoch(log).await?;
        if known.0 < epoch && epoch >= record.epoch {
            self.closed().await;
            let measuring = self.node.host.run(async move { node.engine.disk_end(log).await }).shared();
            self.closing = Some(measuring.clone().map(|_| Ok(())).boxed());
            *self.desk.copy.lock() = (epoch, measuring.await?);
        }
        self.desk.is_measured.store(true, Ordering::Release);
        Ok(())
    }

    /// Names the next leader, unless the record has changed since it was judged.
    async fn give(&mut self, judged: &Record, heir: Holder, at_risk: Option<Durability>) -> Result<()> {
        let give = |record: &mut Record| {
            let is_unchanged = record == judged;
            record.leader = Some(heir);
            record.serving = false;
            record.at_risk = at_risk.max(record.at_risk);
            is_unchanged
        };
        self.session.change(&self.node, self.log, give).await.map(drop)
    }
}
