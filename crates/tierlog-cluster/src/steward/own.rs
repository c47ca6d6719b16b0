//! Opening a log that the record gives this broker, serving it, and letting go of it.

use std::fmt::Write;
use std::mem::replace;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join;
use tierlog_core::{Durability, Epoch, Error, ErrorKind, LogId, Result, StorageAdapter, err};
use tierlog_engine::member::{LeaderLog, PriorEpochs};
use tierlog_runtime::{Host, Running};
use tokio::time::{Instant, sleep_until, timeout};

use super::Steward;
use crate::board::View;
use crate::net::Request;
use crate::node::Node;
use crate::plan;
use crate::record::{Holder, Record, Tail};
use crate::replication::Lead;
use crate::session::Session;

pub const OWNING: &str = "owning";
/// How long a first try at opening may take, before the others get theirs. It doubles with each failure.
const OPENING: Duration = Duration::from_secs(10);
/// How long a broker leaves a log to the others after its first failure with it.
const RESTING: Duration = Duration::from_secs(1);
/// How long each step before a handover may take.
const PREPARING: Duration = Duration::from_secs(3);
/// How many partitions a takeover names.
const NAMED: usize = 20;

enum Ending {
    /// To this broker, or to whichever comes.
    HandOver(Option<Holder>),
    Failed(Error),
    /// The record or the session is no longer this broker's.
    Lost,
}

impl Steward {
    pub(super) async fn own(&mut self) {
        let node = self.node.clone();
        let session = self.session.clone();
        let log = self.log;
        let running = Running(node.engine.host().child());
        let lost = || async {
            let is_lost = |view: &View| {
                view.records.get(&log).is_none_or(|it| it.leader != Some(session.me)).then_some(())
            };
            session.over.run_until_cancelled(node.board.until(is_lost)).await;
        };
        let opened = tokio::select! {
            biased;
            () = lost() => Err(Ending::Lost),
            opened = self.open_in_time(&running.0) => opened.map_err(Ending::Failed),
        };
        let (ending, is_shipped) = match opened {
            Err(ending) => (ending, false),
            Ok(owned) => {
                let lead = self.begin(&owned);
                let ending = tokio::select! {
                    biased;
                    () = lost() => Ending::Lost,
                    why = owned.failed() => Ending::Failed(why),
                    _ = keep_the_levels(&node, &session, log, &owned) => Ending::Lost,
                    heir = self.heir(&owned) => Ending::HandOver(heir),
                };
                *self.desk.lead.lock() = None;
                node.logs_changed.notify_one();
                // Closing can take long, and ships what it can meanwhile.
                node.notes.note_closing(log, &owned);
                let is_shipped = owned.close().await;
                node.notes.note_closing(log, &owned);
                lead.over.cancel();
                self.desk.has_unshipped.store(!is_shipped, Ordering::Relaxed);
                *self.desk.has_whole.lock() = matches!(ending, Ending::Lost).then(|| owned.epoch());
                (ending, is_shipped)
            }
        };
        running.0.stop();
        running.0.stopped().await;
        self.desk.problems.clear_all();
        self.orphaned = None;
        self.let_go(ending, is_shipped).await;
    }

    /// A broker that cannot open a log leaves it to the others, unless it has records which those could lose.
    async fn open_in_time(&mut self, host: &Host) -> Result<LeaderLog> {
        let record = self.node.board.view.borrow().record(self.log);
        let resting = *self.desk.resting_until.lock();
        if let Some(until) = resting {
            sleep_until(until).await;
        }
        if self.node.exposed(self.log, &record).weak
            && record.tail != Tail::Nowhere
            && record.at_risk.is_none()
        {
            return self.open(host).await;
        }
        let patience = OPENING * (1 << self.failures.min(8));
        timeout(patience, self.open(host))
            .await
            .map_err(|_| err!(Unavailable, "it did not open in {patience:?}"))?
    }

    async fn open(&mut self, host: &Host) -> Result<LeaderLog> {
        let node = self.node.clone();
        let session = self.session.clone();
        let log = self.log;
        let problems = self.desk.problems.clone();
        let posted = node.board.view.borrow().notice.version;
        let claimed = join(node.engine.claim(log, host, &problems), self.closed()).await.0?;
        let (epoch, opened) = claimed.epochs();
        let known = node.board.view.borrow().record(log).claimed;
        if known > Epoch(0) && known < opened {
            // etcd is back from a snapshot, or the log has been repaired. With no record, the bucket is asked.
            let forget = |record: &mut Record| {
                *record = Record { home: record.home, ..Record::default() };
                true
            };
            session.change_own(&node, log, forget).await?;
            return Err(err!(
                Fenced,
                "etcd knew of epoch {known}, but log {log} has been opened in {opened}"
            ));
        }
        // Whoever takes the record from here on claims a later epoch.
        let confirm = |record: &mut Record| {
            record.serving = false;
            record.claimed = record.claimed.max(epoch);
            true
        };
        session.change_own(&node, log, confirm).await?;
        let record = node.board.view.borrow().record(log);
        let default = node.engine.info().durability;
        let lossy = record.at_risk.map_or(record.lossy, |_| Some(epoch));
        let was_handed_over =
            record.tail == Tail::Nowhere && record.at_risk.is_none() && record.epoch > Epoch(0);
        let intact_since = was_handed_over.then(|| record.intact_since.unwrap_or(record.epoch));
        let unproven = if self.may_lack_records(&record, opened) { Some(epoch) } else { record.unproven };
        let owned = claimed.open(PriorEpochs { served: record.epoch, lossy }).await?;
        node.withdraw_false_notice(posted).await;
        let loss = record.at_risk.map(|level| self.describe_loss(&owned, &record, level));
        loss.iter().for_each(|loss| tracing::warn!("log {log}: {loss}"));
        let begin_the_epoch = |record: &mut Record| {
            *record = Record {
                home: record.home.or(Some(node.id())),
                serving: false,
                epoch,
                lossy,
                unproven,
                intact_since,
                levels: node.levels(log, default),
                durability: Some(default),
                catalog: node.engine.catalog_log().version(),
                in_sync: Vec::new(),
                tail: Tail::Nowhere,
                at_risk: None,
                may_have_lost: loss.clone().or(record.may_have_lost.take()),
                ..*record
            };
            true
        };
        let inherited = owned.inherited_move();
        if !inherited.is_empty() {
            // A longer copy of the last epoch may have given these moves up, and taken writes again. If this broker
            // died after sending their catalog entry, such a copy must not count for the next leader.
            session.change_own(&node, log, begin_the_epoch).await?;
            inherited.finish().await?;
        }
        let serve = |record: &mut Record| {
            begin_the_epoch(record);
            record.serving = true;
            record.tail = Tail::Tracked;
            true
        };
        session.change_own(&node, log, serve).await.map(|_| owned)
    }

    /// Whether `replica` records may have gone, or a loss been forgotten, though no takeover gave any up.
    fn may_lack_records(&self, record: &Record, last_opened: Epoch) -> bool {
        if record.epoch == Epoch(0) {
            // The log is new, or was a lone broker's, or etcd has lost its record.
            return last_opened > Epoch(0) && self.node.engine.catalog_log().placement().is_cluster();
        }
        let is_in_the_bucket =
            record.tail == Tail::Nowhere || (record.tail == Tail::Tracked && record.in_sync.is_empty());
        // A process that has not restarted has not lost power.
        let has_run_on = *self.desk.has_whole.lock() == Some(record.epoch);
        let view = self.node.board.view.borrow();
        let a_follower_has_run_on = record.in_sync.iter().any(|follower| view.member(*follower).is_some());
        !is_in_the_bucket && !has_run_on && !a_follower_has_run_on
    }

    fn begin(&mut self, owned: &LeaderLog) -> Arc<Lead> {
        let lead = Arc::new(Lead::new(self.node.clone(), self.session.clone(), self.log, owned.clone()));
        owned.serve();
        *self.desk.lead.lock() = Some(lead.clone());
        *self.desk.copy.lock() = Default::default();
        self.desk.problems.clear(OWNING);
        self.failures = 0;
        self.node.logs_changed.notify_one();
        tracing::info!("log {}: serving in epoch {}", self.log, owned.epoch());
        lead
    }

    /// Waits until the log should be handed over and can be, and gives to whom.
    async fn heir(&mut self, owned: &LeaderLog) -> Option<Holder> {
        loop {
            let view = self.node.board.view.borrow().clone();
            let is_stopping = self.node.is_stopping.load(Ordering::Relaxed);
            let record = view.record(self.log);
            let me = view.member(self.session.me);
            let is_urgent = me.is_some_and(|me| me.broker.leaving);
            let receivers = me.map(|me| plan::receivers(&view, &record, me)).unwrap_or_default();
            for member in &receivers {
                let prepare = async {
                    self.node.ask::<()>(member, &Request::CanTake { log: self.log, is_urgent }).await?;
                    owned.ship(owned.end()).await
                };
                if let Ok(Ok(())) = timeout(PREPARING, prepare).await
                    && self.pause_and_ship(owned).await
                {
                    return Some(member.holder());
                }
            }
            if is_stopping && is_urgent {
                return None;
            }
            self.rest(&view, if receivers.is_empty() && !is_urgent { Duration::MAX } else { RESTING / 2 })
                .await;
        }
    }

    /// Ships the last writes while it takes no more, and serves again if that fails. A log that had been closed with
    /// them could be neither handed over nor opened again until the bucket was back.
    async fn pause_and_ship(&mut self, owned: &LeaderLog) -> bool {
        let lead = self.desk.lead.lock().take();
        owned.pause();
        if let Ok(Ok(())) = timeout(PREPARING, owned.ship(owned.end())).await {
            return true;
        }
        owned.resume();
        *self.desk.lead.lock() = lead;
        self.node.logs_changed.notify_one();
        false
    }

    async fn let_go(&mut self, ending: Ending, is_shipped: bool) {
        let me = self.session.me;
        let mut heir = None;
        let mut is_damaged = false;
        match ending {
            Ending::Lost => return,
            Ending::HandOver(to) => heir = to.filter(|_| is_shipped),
            Ending::Failed(why) => {
                is_damaged = why.kind() == ErrorKind::Damaged;
                let rest = if why.kind() == ErrorKind::Fenced {
                    Duration::ZERO
                } else {
                    RESTING * (1 << self.failures.min(5))
                };
                *self.desk.resting_until.lock() = Some(Instant::now() + rest);
                self.failures = self.failures + 1;
                self.desk.problems.report(OWNING, why);
            }
        }
        if is_damaged {
            self.desk.copy.lock().1 = Default::default();
        }
        let let_go = |record: &mut Record| {
            record.leader = heir;
            record.serving = false;
            if is_shipped {
                // Its followers stay listed, only so that they are preferred.
                record.tail = Tail::Nowhere;
            } else if is_damaged
                && record.in_sync.extract_if(.., |it| *it == me).count() > 0
                && record.in_sync.is_empty()
            {
                record.tail = if record.tail == Tail::Tracked { Tail::Unknown } else { record.tail };
            }
            true
        };
        let _it_is_no_longer_ours_otherwise = self.session.change_own(&self.node, self.log, let_go).await;
    }

    fn describe_loss(&self, owned: &LeaderLog, record: &Record, at_risk: Durability) -> String {
        let default = record.durability.unwrap_or(self.node.engine.info().durability);
        let topics = Vec::from_iter(self.node.engine.catalog_log().read().topics().cloned());
        // Once a topic's level has been raised, there is no telling which it was.
        let at_risk = if self.node.exposed(self.log, record) == self.node.levels(self.log, default) {
            at_risk
        } else {
            Durability::Bucket
        };
        let exposed = topics.iter().filter(|topic| topic.settings.durability().unwrap_or(default) <= at_risk);
        let partitions = exposed.flat_map(|topic| topic.shards().map(move |partition| (topic, partition)));
        let partitions =
            Vec::from_iter(partitions.filter(|(_, partition)| self.node.log_of(partition.id) == self.log));
        let mut text =
            format!("the takeover in epoch {} may have lost the last group commits", owned.epoch());
        for (topic, partition) in partitions.iter().take(NAMED) {
            let name = &topic.name;
            let number = partition.partition;
            let offset = owned.next_offset(partition.id);
            let _infallible = write!(text, ", {name:?} partition {number} from offset {offset}");
        }
        if partitions.len() > NAMED {
            let _infallible = write!(text, ", and the ends of {} more partitions", partitions.len() - NAMED);
        }
        text
    }
}

/// Keeps in the record each level at which records may be unshipped, for as long as the log is this session's.
async fn keep_the_levels(node: &Node, session: &Session, log: LogId, owned: &LeaderLog) -> Result<()> {
    let catalog = node.engine.catalog_log();
    loop {
        let version = catalog.version();
        let noted = node.board.view.borrow().record(log).levels;
        let present = node.levels(log, node.engine.info().durability);
        let note =
            |levels| session.change_own(node, log, move |it| replace(&mut it.levels, levels) != levels);
        if noted.and(present) != noted {
            note(noted.and(present)).await?;
        }
        if noted.and(present) != present && owned.ship(owned.end()).await.is_ok() {
            note(present).await?;
        }
        catalog.passes(version).await;
    }
}
