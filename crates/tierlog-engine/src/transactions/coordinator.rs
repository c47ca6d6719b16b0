//! A log as the coordinator of its transactional ids. The state machine is [`Transaction`].

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use tierlog_core::parts::transactions::{Joining, Now, Transaction, TransactionEvent};
use tierlog_core::{
    Decision, Durability, Error, ErrorKind, LogId, PartitionId, ProducerIdAndEpoch, Remedy, Result,
    TransactionKey, TransactionProtocol, TransactionState, TransactionalProducer, err,
};
use tierlog_local::frame::Event;
use tokio::time::timeout;

use super::calls::Markers;
use super::{Call, Site};
use crate::log::{Locked, Progress};

/// How long a request waits for markers. After that the producer is answered, or told to ask again.
const MARKER_WAIT: Duration = Duration::from_secs(2);

/// An id's state after a request, and what must be durable before anybody acts on it.
struct Changed {
    transaction: Transaction,
    required: Progress,
}

/// Which level a change must meet.
#[derive(Clone, Copy)]
enum Stake {
    /// The one that the joining log asks for.
    Joining(Durability),
    /// The lowest of any topic. A crash that loses it then counts as one that may have lost a tail. Otherwise its producer
    /// would be told that it has no transaction, which is fatal to clients.
    Adding,
    /// That of the transaction's topics.
    Decision,
    /// The highest of any topic, since a producer that was fenced must stay so wherever it goes on to write.
    Producer,
}

/// Requests.
impl Site {
    pub async fn init_producer(
        &self,
        id: &str,
        user: Option<&str>,
        timeout_ms: u32,
        was: Option<ProducerIdAndEpoch>,
    ) -> Result<ProducerIdAndEpoch> {
        let start = |known: Option<Transaction>, now: Now<'_>| {
            let Some(mut transaction) = known else {
                return Transaction::new(user.map(str::to_owned), timeout_ms, now);
            };
            check_owner(id, &transaction, user)?;
            transaction.owner = transaction.owner.take().or(user.map(str::to_owned));
            transaction.start(was, timeout_ms, now)?;
            Ok(transaction)
        };
        let changed = self.change(id, Stake::Producer, start).await?;
        // The job that ends transactions sleeps while there is no id.
        self.log().update(|_| ());
        self.conclude(id, changed).await
    }

    /// For the older protocol, whose producer is answered before it writes.
    pub async fn add(&self, producer: &TransactionalProducer, joining: &Joining) -> Result<()> {
        self.join_at(Stake::Adding, producer, joining).await.map(drop)
    }

    pub(super) async fn join(
        &self,
        producer: &TransactionalProducer,
        joining: &Joining,
        level: Durability,
    ) -> Result<TransactionKey> {
        self.join_at(Stake::Joining(level), producer, joining).await
    }

    async fn join_at(
        &self,
        stake: Stake,
        producer: &TransactionalProducer,
        joining: &Joining,
    ) -> Result<TransactionKey> {
        let join =
            |transaction: &mut Transaction, now: Now<'_>| transaction.join(producer.producer, joining, now);
        let Changed { transaction, required } = self.change_for(producer, stake, join).await?;
        self.log().ack(required).await?;
        Ok(transaction.key)
    }

    pub async fn end(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        decision: Decision,
    ) -> Result<ProducerIdAndEpoch> {
        let end = |transaction: &mut Transaction, now: Now<'_>| {
            transaction.end(producer.producer, decision, protocol, now)
        };
        let changed = self.change_for(producer, Stake::Decision, end).await?;
        self.conclude(&producer.id, changed).await
    }

    /// Says whether there was a transaction to abort.
    pub(super) async fn abort(&self, id: &str) -> Result<bool> {
        self.fail_if(id, |transaction, _| transaction.state == TransactionState::Ongoing).await
    }

    /// Fails an id's producer if that `is_due` at this time, and says whether it was.
    pub(super) async fn fail_if(
        &self,
        id: &str,
        is_due: impl Fn(&Transaction, i64) -> bool + Sync,
    ) -> Result<bool> {
        let was_due = AtomicBool::new(false);
        let fail = |known: Option<Transaction>, now: Now<'_>| {
            let mut transaction = known.ok_or_else(|| unknown(id))?;
            let is_due = is_due(&transaction, now.ms);
            was_due.store(is_due, Ordering::Relaxed);
            if is_due {
                transaction.fail(now)?;
            }
            Ok(transaction)
        };
        let changed = self.change(id, Stake::Decision, fail).await?;
        self.conclude(id, changed).await?;
        Ok(was_due.into_inner())
    }

    pub(super) fn list(&self, only: Option<&str>) -> Result<Vec<(String, Transaction)>> {
        let locked = self.log().lock_if_running()?;
        let ids = &locked.state().transactions.ids;
        Ok(match only {
            Some(id) => vec![(id.to_owned(), ids.get(id).ok_or_else(|| unknown(id))?.clone())],
            None => ids.iter().map(|(id, transaction)| (id.clone(), transaction.clone())).collect(),
        })
    }
}

/// Changing an id's state.
impl Site {
    /// A producer that comes back before the last markers are written waits for them here, and not in its own back-off.
    async fn change_for(
        &self,
        TransactionalProducer { id, user, .. }: &TransactionalProducer,
        stake: Stake,
        request: impl Fn(&mut Transaction, Now<'_>) -> Result<()> + Sync,
    ) -> Result<Changed> {
        let change = |known: Option<Transaction>, now: Now<'_>| {
            let mut transaction = known.ok_or_else(|| unknown(id))?;
            check_owner(id, &transaction, user.as_deref())?;
            request(&mut transaction, now)?;
            Ok(transaction)
        };
        match self.change(id, stake, &change).await {
            Err(ending) if ending.kind() == ErrorKind::TransactionEnding => {
                self.try_to_complete(id).await;
                self.change(id, stake, &change).await
            }
            // Such a refusal is fatal to its producer, and a deposed leader would give it from an old state.
            Err(refusal) if refusal.remedy() == Remedy::FixRequest => {
                self.log().ack(self.prove_it_leads().await?).await.and(Err(refusal))
            }
            changed => changed,
        }
    }

    /// Writes the state that `next` gives, unless it is the same.
    async fn change(
        &self,
        id: &str,
        stake: Stake,
        next: impl Fn(Option<Transaction>, Now<'_>) -> Result<Transaction> + Sync,
    ) -> Result<Changed> {
        self.fail_if_from_before_loss(id).await?;
        let decide = |locked: &mut Locked| {
            let ids = &locked.state().transactions.ids;
            let next = self.with_now(locked, |now| next(ids.get(id).cloned(), now))?;
            if ids.get(id) != Some(&next) {
                ids.check(id, &next)?;
                return Ok(Some(self.coordinated(locked, id, next)));
            }
            // A deposed leader would answer from a state that the new one has left, and a partition would begin a
            // transaction whose markers have passed. It gets no frame acknowledged, even one that says nothing.
            let must_prove_it_leads =
                matches!(stake, Stake::Joining(_)) && locked.watermarks().is_in_cluster();
            Ok(must_prove_it_leads.then_some(Event::EpochStart))
        };
        let request = |locked: &mut Locked| {
            let transaction = locked.state().transactions.ids.get(id).expect("it has just been set").clone();
            let level = match stake {
                Stake::Joining(level) => level,
                Stake::Adding => transaction.lowest_level,
                Stake::Decision => self.level_of(locked, &transaction),
                Stake::Producer => self.leader.options().highest_level(&self.log().catalog().read()),
            };
            Changed { transaction, required: locked.required_across_logs(level) }
        };
        let changed = self.leader.writer().append_event_then(decide, request).await?;
        // A decision's markers follow at once in one log, and share its fsync or its chunk.
        if !matches!(changed.transaction.state, TransactionState::Prepare(_)) {
            self.log().lock().watermarks_mut().request(changed.required);
        }
        Ok(changed)
    }

    /// It has a frame of its own, as the request that comes upon it will most likely be refused.
    pub(super) async fn fail_if_from_before_loss(&self, id: &str) -> Result<()> {
        let fail = |locked: &mut Locked| {
            let ids = &locked.state().transactions.ids;
            let Some(mut transaction) = ids.get(id).filter(|it| ids.is_from_before_loss(it)).cloned() else {
                return Ok(None);
            };
            self.with_now(locked, |now| transaction.fail_after_loss(now))?;
            Ok(Some(self.coordinated(locked, id, transaction)))
        };
        self.leader.writer().append_event(fail).await
    }

    fn with_now<T>(&self, locked: &Locked, work: impl FnOnce(Now<'_>) -> T) -> T {
        let new_producer_id = || self.leader.writer().next_producer_id();
        work(Now {
            ms: self.log().host().now_ms(),
            log_epoch: locked.epoch(),
            new_producer_id: &new_producer_id,
        })
    }

    fn coordinated(&self, locked: &Locked, id: &str, mut transaction: Transaction) -> Event {
        transaction.updated_ms = self.log().host().now_ms();
        // It takes a look at every topic, which is too much for each transaction.
        if transaction.log_epoch != locked.epoch() || transaction.state == TransactionState::Empty {
            let options = self.leader.options();
            transaction.lowest_level =
                options.levels(&self.log().catalog().read()).min().unwrap_or(options.durability);
        }
        transaction.log_epoch = locked.epoch();
        Event::Transaction(TransactionEvent::Coordinated(id.to_owned(), Some(Box::new(transaction))))
    }

    /// The highest level of the topics that a transaction writes to or commits in, as far as this log knows them. One
    /// that has ended no longer names them, and a retry of its end must not be answered sooner than the first try.
    fn level_of(&self, locked: &Locked, transaction: &Transaction) -> Durability {
        let options = self.leader.options();
        let catalog = self.log().catalog().read();
        if !transaction.state.is_open() {
            return options.highest_level(&catalog);
        }
        let offsets = &locked.state().transactions.offsets;
        let committed_in =
            transaction.groups.keys().filter_map(|group| offsets.of(group, transaction.key)).flatten();
        let level = |partition| {
            let topic = catalog.topic_of(partition).ok()?;
            Some(topic.settings.durability().unwrap_or(options.durability))
        };
        let levels = transaction.partitions.iter().copied().chain(committed_in).filter_map(level);
        // It may have nothing but commits, in other logs' groups.
        levels.max().unwrap_or(transaction.lowest_level)
    }
}

/// Writing markers.
impl Site {
    /// Waits until a change is durable, and a little for its markers, so that the producer's next read sees what it has
    /// committed.
    async fn conclude(
        &self,
        id: &str,
        Changed { transaction, required }: Changed,
    ) -> Result<ProducerIdAndEpoch> {
        let markers_require = self.try_to_complete(id).await;
        self.log().lock().watermarks_mut().request(required);
        self.log().ack(required.max(markers_require)).await?;
        Ok(transaction.producer)
    }

    /// If this fails, the job that ends transactions takes over.
    async fn try_to_complete(&self, id: &str) -> Progress {
        timeout(MARKER_WAIT, self.complete(id)).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// Writes the markers of a transaction that is decided, if there is one. Gives what those in this log require.
    pub(super) async fn complete(&self, id: &str) -> Result<Progress> {
        let (mut by_log, key, decided) = {
            let mut locked = self.log().lock_if_running()?;
            let Some(transaction) = locked.state().transactions.ids.get(id) else {
                return Ok(Progress::default());
            };
            let TransactionState::Prepare(decision) = transaction.state else {
                return Ok(Progress::default());
            };
            let level = self.level_of(&locked, transaction);
            (
                self.markers_by_log(transaction, decision, level),
                transaction.key,
                locked.required_across_logs(level),
            )
        };
        let mut required = Progress::default();
        if let Some(own) = by_log.remove(&self.log().id()) {
            required = self.write_markers(&own).await?;
        }
        if !by_log.is_empty() {
            // If the decision were lost after another log had acted on it, a timeout could abort the rest.
            self.log().lock().watermarks_mut().request(decided);
            self.log().ack(decided).await?;
            try_join_all(
                by_log.into_iter().map(|(log, markers)| self.call(log, Call::WriteMarkers(markers))),
            )
            .await?;
        }
        let complete = |locked: &mut Locked| {
            let present = locked.state().transactions.ids.get(id);
            let is_ending =
                |it: &&Transaction| it.key == key && matches!(it.state, TransactionState::Prepare(_));
            let Some(mut transaction) = present.filter(is_ending).cloned() else { return Ok(None) };
            transaction.complete();
            // It keeps its epoch, or it would no longer count as from before a loss.
            Ok(Some(Event::Transaction(TransactionEvent::Coordinated(
                id.to_owned(),
                Some(Box::new(transaction)),
            ))))
        };
        self.leader.writer().append_event(complete).await?;
        Ok(required)
    }

    fn markers_by_log(
        &self,
        transaction: &Transaction,
        decision: Decision,
        level: Durability,
    ) -> BTreeMap<LogId, Markers> {
        let none =
            Markers { key: transaction.key, decision, level, partitions: Vec::new(), groups: Vec::new() };
        let catalog = self.log().catalog();
        let mut by_log = BTreeMap::<LogId, Markers>::new();
        let is_live = |partition: &&PartitionId| !catalog.read().is_dead(**partition);
        for &partition in transaction.partitions.iter().filter(is_live) {
            let log = catalog.placement().assignment(partition).log;
            by_log.entry(log).or_insert_with(|| none.clone()).partitions.push(partition);
        }
        for (group, log) in &transaction.groups {
            if let Some(log) = log {
                by_log.entry(*log).or_insert_with(|| none.clone()).groups.push(group.clone());
            }
        }
        by_log
    }
}

/// With no users, anybody may use any id.
fn check_owner(id: &str, transaction: &Transaction, user: Option<&str>) -> Result<()> {
    match (transaction.owner.as_deref(), user) {
        (Some(owner), Some(user)) if owner != user => {
            Err(err!(TransactionalIdTaken, "the transactional id {id:?} belongs to another user"))
        }
        _ => Ok(()),
    }
}

fn unknown(id: &str) -> Error {
    err!(UnknownTransactionalId, "there is no transactional id {:?}", &id[..id.floor_char_boundary(300)])
}
