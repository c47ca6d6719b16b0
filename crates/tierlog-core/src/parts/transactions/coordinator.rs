//! One transactional id's state machine.
//!
//! ```text
//! Empty ──a write joins──▶ Ongoing ──end, timeout or a new producer──▶ Prepare ──all markers written──▶ Complete
//!                             ▲────────────────────────────a write joins───────────────────────────────────┘
//! ```
//!
//! After an error the state may be half changed, so each request works on a copy.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::TransactionState::{Complete, Empty, Ongoing, Prepare};
use crate::{
    Decision, Durability, Epoch, Error, LogId, PartitionId, ProducerId, ProducerIdAndEpoch, Result,
    TransactionKey, TransactionProtocol, TransactionState, err, limits,
};

/// As in Kafka, no producer gets the highest epoch.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// What a change needs from its log.
#[derive(Clone, Copy)]
pub struct Now<'a> {
    /// The broker's clock.
    pub ms: i64,
    /// The log's epoch.
    pub log_epoch: Epoch,
    /// Gives an id that nobody has had.
    pub new_producer_id: &'a dyn Fn() -> Result<ProducerId>,
}

/// A transactional id, with its open transaction or else its last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// The only producer that may use it.
    pub producer: ProducerIdAndEpoch,
    /// The user that first took it, if there were users.
    pub owner: Option<String>,
    /// How long a transaction may stay open.
    pub timeout_ms: u32,
    /// Where it stands.
    pub state: TransactionState,
    /// The transaction.
    pub key: TransactionKey,
    /// Its partitions.
    pub partitions: BTreeSet<PartitionId>,
    /// Its groups, each with its log once that has commits to end.
    pub groups: BTreeMap<String, Option<LogId>>,
    /// When it began.
    pub began_ms: i64,
    /// When this last changed.
    pub updated_ms: i64,
    /// The log's epoch at that time.
    pub log_epoch: Epoch,
    /// The lowest level of any topic when its producer or the log's epoch began. The next start may have other settings.
    pub lowest_level: Durability,
    /// The producer whose own request raised the epoch. It may have lost the answer, and ask again.
    renewed: Option<ProducerIdAndEpoch>,
    /// The producer whose transaction was failed. It may come back, unlike one that another has replaced.
    failed: Option<ProducerIdAndEpoch>,
}

/// What is to take part in a transaction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Joining {
    /// Whether they must have been added already.
    pub only_verifies: bool,
    /// Partitions.
    pub partitions: Vec<PartitionId>,
    /// A group, and its log if that is about to take commits.
    pub group: Option<(String, Option<LogId>)>,
}

impl Transaction {
    /// For an id that is new.
    pub fn new(owner: Option<String>, timeout_ms: u32, now: Now<'_>) -> Result<Self> {
        let id = (now.new_producer_id)()?;
        Ok(Self {
            producer: ProducerIdAndEpoch { id, epoch: 0 },
            owner,
            timeout_ms,
            state: Empty,
            key: TransactionKey { producer: id, serial: 0 },
            partitions: BTreeSet::new(),
            groups: BTreeMap::new(),
            began_ms: now.ms,
            updated_ms: now.ms,
            log_epoch: now.log_epoch,
            lowest_level: Durability::Async,
            renewed: None,
            failed: None,
        })
    }

    /// A producer starts, and fences any other. One that `was` the id's producer only starts afresh.
    pub fn start(&mut self, was: Option<ProducerIdAndEpoch>, timeout_ms: u32, now: Now<'_>) -> Result<()> {
        if let Some(was) = was {
            if self.renewed == Some(was) {
                return Ok(());
            }
            if was != self.producer && !self.has_failed(was) {
                return Err(fenced());
            }
        }
        self.abort_if_ongoing();
        if !self.state.is_open() {
            self.state = Empty;
        }
        self.timeout_ms = timeout_ms;
        self.renew(was, now)
    }

    /// Adds to the open transaction, or begins one.
    pub fn join(&mut self, producer: ProducerIdAndEpoch, joining: &Joining, now: Now<'_>) -> Result<()> {
        self.check_producer(producer)?;
        if joining.only_verifies && !self.has_added(joining) {
            return Err(err!(InvalidTransactionState, "that has not been added to an open transaction"));
        }
        match self.state {
            Prepare(_) => return Err(still_ending()),
            Ongoing => {}
            Empty | Complete(_) => {
                self.state = Ongoing;
                self.key = TransactionKey { producer: producer.id, serial: self.key.serial.wrapping_add(1) };
                self.began_ms = now.ms;
                self.renewed = None;
                self.failed = None;
            }
        }
        self.partitions.extend(&joining.partitions);
        if let Some((group, log)) = &joining.group {
            let known = self.groups.entry(group.clone()).or_default();
            *known = known.or(*log);
        }
        if self.partitions.len() > limits::TRANSACTION_PARTITIONS
            || self.groups.len() > limits::TRANSACTION_GROUPS
        {
            return Err(err!(
                LimitReached,
                "a transaction may have {} partitions and {} groups",
                limits::TRANSACTION_PARTITIONS,
                limits::TRANSACTION_GROUPS
            ));
        }
        Ok(())
    }

    /// Decides the open transaction, or repeats the answer to a request that has.
    pub fn end(
        &mut self,
        producer: ProducerIdAndEpoch,
        decision: Decision,
        protocol: TransactionProtocol,
        now: Now<'_>,
    ) -> Result<()> {
        let renews = protocol == TransactionProtocol::Implicit;
        if renews && self.renewed == Some(producer) {
            return self.check_decided(decision);
        }
        if self.has_failed(producer) && decision == Decision::Abort {
            return if renews { self.abort_nothing(producer, now) } else { Ok(()) };
        }
        self.check_producer(producer)?;
        match (self.state, renews) {
            (Ongoing, _) => {
                self.state = Prepare(decision);
                if renews { self.renew(Some(producer), now) } else { Ok(()) }
            }
            // The producer cannot know whether its writes had begun a transaction. One that is still on its way must
            // not begin the next.
            (_, true) if decision == Decision::Abort => self.abort_nothing(producer, now),
            (_, true) => Err(err!(InvalidTransactionState, "there is no open transaction to commit")),
            (_, false) => self.check_decided(decision),
        }
    }

    /// Whether the open transaction has had its time.
    pub fn has_timed_out(&self, now_ms: i64) -> bool {
        self.state == Ongoing && now_ms.saturating_sub(self.began_ms) > self.timeout_ms.into()
    }

    /// Aborts the open transaction, and refuses whatever else its producer sends until that has aborted or started afresh.
    pub fn fail(&mut self, now: Now<'_>) -> Result<()> {
        let failed = self.producer;
        self.abort_if_ongoing();
        self.renew(None, now)?;
        self.failed = Some(failed);
        Ok(())
    }

    /// The same, in a log that may have lost its tail.
    ///
    /// The producer may be in a transaction whose first writes were lost, and must not commit the rest. Later epochs
    /// may have been given out and lost too, so only a new id is sure to match no producer.
    pub fn fail_after_loss(&mut self, now: Now<'_>) -> Result<()> {
        self.abort_if_ongoing();
        // One that has not heard of an earlier failure is still the one to come back.
        self.failed = self.failed.or(Some(self.producer));
        self.producer = ProducerIdAndEpoch { id: (now.new_producer_id)()?, epoch: 0 };
        Ok(())
    }

    /// Notes that every marker is written.
    pub fn complete(&mut self) {
        if let Prepare(decision) = self.state {
            self.state = Complete(decision);
            self.partitions.clear();
            self.groups.clear();
        }
    }

    /// The memory that it counts as, against [`limits::TRANSACTIONS_BYTES`].
    pub(super) fn weight(&self) -> usize {
        let groups: usize = self.groups.keys().map(|group| 64 + group.len()).sum();
        256 + self.owner.as_ref().map_or(0, String::len) + 16 * self.partitions.len() + groups
    }

    fn abort_if_ongoing(&mut self) {
        if self.state == Ongoing {
            self.state = Prepare(Decision::Abort);
        }
    }

    fn abort_nothing(&mut self, producer: ProducerIdAndEpoch, now: Now<'_>) -> Result<()> {
        match self.state {
            Prepare(_) => return Err(still_ending()),
            _ => self.state = Complete(Decision::Abort),
        }
        self.renew(Some(producer), now)
    }

    /// Moves on to the next epoch, at the request of `asker` if there is one.
    fn renew(&mut self, asker: Option<ProducerIdAndEpoch>, now: Now<'_>) -> Result<()> {
        self.producer = match self.producer {
            ProducerIdAndEpoch { id, epoch: epoch @ ..LAST_EPOCH } => {
                ProducerIdAndEpoch { id, epoch: epoch + 1 }
            }
            _ => ProducerIdAndEpoch { id: (now.new_producer_id)()?, epoch: 0 },
        };
        self.renewed = asker;
        self.failed = None;
        Ok(())
    }

    /// After a lost tail, a producer may have a later epoch than the log knows of.
    fn has_failed(&self, producer: ProducerIdAndEpoch) -> bool {
        self.failed.is_some_and(|failed| {
            failed == producer
                || (failed.id == producer.id
                    && failed.id != self.producer.id
                    && failed.epoch < producer.epoch)
        })
    }

    fn has_added(&self, Joining { partitions, group, .. }: &Joining) -> bool {
        self.state == Ongoing
            && partitions.iter().all(|partition| self.partitions.contains(partition))
            && group.as_ref().is_none_or(|(group, _)| self.groups.contains_key(group))
    }

    fn check_producer(&self, producer: ProducerIdAndEpoch) -> Result<()> {
        if producer == self.producer { Ok(()) } else { Err(fenced()) }
    }

    fn check_decided(&self, decision: Decision) -> Result<()> {
        match self.state {
            Prepare(decided) | Complete(decided) if decided == decision => Ok(()),
            state => Err(err!(InvalidTransactionState, "the transaction is in the state {}", state.name())),
        }
    }
}

fn fenced() -> Error {
    err!(
        ProducerFenced,
        "the transaction has timed out or been aborted, or a newer producer has its transactional id"
    )
}

fn still_ending() -> Error {
    err!(TransactionEnding, "the last transaction's markers are still being written")
}
