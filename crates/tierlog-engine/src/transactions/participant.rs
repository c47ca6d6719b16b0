//! A log as a place that transactions write to: its partitions, and its groups' commits.

use tierlog_core::batch::CheckedBatch;
use tierlog_core::parts::transactions::{Joining, TransactionEvent};
use tierlog_core::{
    Aborted, Ack, Commit, Decision, Durability, Error, ErrorKind, OpenTransaction, PartitionId,
    ProducerIdAndEpoch, Result, TransactionKey, TransactionProtocol, TransactionalProducer, err,
};
use tierlog_local::frame::Event;

use super::calls::Markers;
use super::{Answer, Call, Site, unexpected};
use crate::log::{Locked, Outcome, Progress, SegmentKind};

/// Beginning.
impl Site {
    /// Lets these partitions take a transaction's batches, once its coordinator has them.
    pub async fn begin_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        partitions: &[PartitionId],
    ) -> Vec<Result<()>> {
        let ProducerIdAndEpoch { id, epoch } = producer.producer;
        let verification = self.leader.verifications().begin(id);
        // For each that has yet to begin, the catalog entry by which it came here.
        let entries: Vec<Result<Option<u64>>> = {
            let mut locked = self.log().lock();
            let entry_if_new = |partition: &PartitionId| {
                locked.writable_partition(*partition)?.rules.check_not_mirrored()?;
                let open = locked.state().transactions.partitions.get(*partition, id);
                let is_begun = open.is_some_and(|open| open.producer_epoch == epoch);
                if is_begun { Ok(None) } else { locked.check_carries(*partition).map(Some) }
            };
            partitions.iter().map(entry_if_new).collect()
        };
        let new = partitions.iter().zip(&entries).filter(|(_, entry)| matches!(entry, Ok(Some(_))));
        let joining = Joining {
            only_verifies: protocol == TransactionProtocol::Explicit,
            partitions: new.map(|(partition, _)| *partition).collect(),
            group: None,
        };
        if joining.partitions.is_empty() {
            return entries.into_iter().map(|entry| entry.map(drop)).collect();
        }
        let level = highest_level(&mut self.log().lock(), joining.partitions.iter().copied());
        let key = self.ask_to_join(producer, joining, level).await;

        let mut outcomes = Vec::with_capacity(partitions.len());
        for (&partition, entry) in partitions.iter().zip(entries) {
            let begin = async {
                let Some(entry) = entry? else { return Ok(()) };
                let key = key.clone()?;
                self.abort_earlier(partition, key).await?;
                let decide = |locked: &mut Locked| {
                    // If the partition has been away meanwhile, the markers may have gone to another log.
                    if locked.check_carries(partition)? != entry {
                        return Err(err!(NotOwner, "partition {partition} has moved"));
                    }
                    if verification.has_ended(key) {
                        return Err(has_ended());
                    }
                    self.beginning(locked, partition, key, epoch)
                };
                self.leader.writer().append_event(decide).await
            };
            outcomes.push(begin.await);
        }
        outcomes
    }

    fn beginning(
        &self,
        locked: &Locked,
        partition: PartitionId,
        key: TransactionKey,
        producer_epoch: i16,
    ) -> Result<Option<Event>> {
        let open = &locked.state().transactions.partitions;
        if open.is_mirrored(partition) {
            return Err(is_mirrored());
        }
        match open.get(partition, key.producer) {
            Some(begun) if begun.key == key => return Ok(None),
            Some(_) => return Err(has_ended()),
            None => open.check_room()?,
        }
        let first = locked.state().offsets(partition).end;
        let began_ms = self.log().host().now_ms();
        let open = OpenTransaction { key, producer_epoch, first, began_ms, is_aborted: false };
        Ok(Some(Event::Transaction(TransactionEvent::Begin(partition, open))))
    }

    /// A coordinator begins no transaction until the last has all its markers. So an earlier one that is still open has
    /// lost its marker to an unclean election, and nobody else will end it.
    async fn abort_earlier(&self, partition: PartitionId, key: TransactionKey) -> Result<()> {
        let open = self.log().lock().state().transactions.partitions.get(partition, key.producer).copied();
        match open.filter(|open| open.key.serial < key.serial) {
            Some(earlier) => self.abort_alone(partition, earlier.key).await,
            None => Ok(()),
        }
    }

    pub async fn commit_group_in(
        &self,
        producer: &TransactionalProducer,
        protocol: TransactionProtocol,
        group: &str,
        commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        self.log().lock().state().groups.check(group, &commits)?;
        let verification = self.leader.verifications().begin(producer.producer.id);
        let joining = Joining {
            only_verifies: protocol == TransactionProtocol::Explicit,
            partitions: Vec::new(),
            group: Some((group.to_owned(), Some(self.log().id()))),
        };
        let level_of_commits =
            |locked: &mut Locked| highest_level(locked, commits.iter().map(|(partition, _)| *partition));
        let level = level_of_commits(&mut self.log().lock());
        let key = self.ask_to_join(producer, joining, level).await?;
        let decide = |locked: &mut Locked| {
            if verification.has_ended(key) {
                return Err(has_ended());
            }
            locked.state().transactions.offsets.check(group, &commits)?;
            Ok(Some(Event::Transaction(TransactionEvent::Offsets(group.to_owned(), key, commits.clone()))))
        };
        let request = |locked: &mut Locked| {
            let level = level_of_commits(locked);
            locked.request_across_logs(level)
        };
        Ok(self.log().ack(self.leader.writer().append_event_then(decide, request).await?))
    }

    /// The join must be as durable as the writes that follow it, which are at `level`. A coordinator that lost it, while
    /// they survived, would commit the rest of the transaction without them.
    async fn ask_to_join(
        &self,
        producer: &TransactionalProducer,
        joining: Joining,
        level: Durability,
    ) -> Result<TransactionKey> {
        let ask = async {
            let log = self.router.coordinating(&producer.id).await?;
            // In the same log, their own fsync or upload takes the join along.
            let level = if log == self.log().id() { Durability::Async } else { level };
            self.call(log, Call::Join(producer.clone(), joining, level)).await
        };
        match ask.await {
            Ok(Answer::Key(key)) => Ok(key),
            Ok(_) => Err(unexpected()),
            // It is the coordinator that has moved, and not what the caller asked about.
            Err(error) if error.kind() == ErrorKind::NotOwner => Err(err!(Unavailable, "{error}")),
            Err(error) => Err(error),
        }
    }
}

/// Ending.
impl Site {
    /// Ends a transaction wherever it is open in this log. Gives what must be durable for that to hold, also if an
    /// earlier call wrote the markers.
    pub(super) async fn write_markers(&self, markers: &Markers) -> Result<Progress> {
        self.leader.verifications().note_ended(markers.key);
        // One partition that has moved must not hold up the others.
        let mut outcome = Ok(());
        for &partition in &markers.partitions {
            outcome = outcome.and(self.end_in_partition(partition, markers).await);
        }
        let mut groups_require = Progress::default();
        for group in &markers.groups {
            groups_require = groups_require.max(self.end_in_group(group, markers).await?);
        }
        let required = self.log().lock().request_across_logs(markers.level);
        self.log().consumers().wake_each(markers.partitions.iter().copied());
        outcome.map(|()| required.max(groups_require))
    }

    /// Gives what the group's commits require. The marker also meets the level of their topics, which a coordinator on
    /// another log does not know. If it were lost while they survived, they would be pending for ever.
    async fn end_in_group(&self, group: &str, markers: &Markers) -> Result<Progress> {
        let Markers { key, decision, .. } = *markers;
        let own_level = {
            let mut locked = self.log().lock();
            let partitions =
                Vec::from_iter(locked.state().transactions.offsets.of(group, key).into_iter().flatten());
            highest_level(&mut locked, partitions)
        };
        let end = |locked: &mut Locked| {
            let is_pending = locked.state().transactions.offsets.of(group, key).is_some();
            Ok(is_pending
                .then(|| Event::Transaction(TransactionEvent::EndOffsets(group.to_owned(), key, decision))))
        };
        let hold = |locked: &mut Locked| {
            let required =
                locked.required_across_logs(markers.level).max(locked.required_across_logs(own_level));
            if required != Progress::default() {
                locked.watermarks_mut().hold_commits(group, required);
                locked.watermarks_mut().request(required);
            }
            locked.watermarks().required_by_group(group)
        };
        self.leader.writer().append_event_then(end, hold).await
    }

    async fn end_in_partition(&self, partition: PartitionId, markers: &Markers) -> Result<()> {
        while self.append_marker(&mut self.log().lock(), partition, markers)? == Outcome::MustWait {
            self.log().wait_to_append(SegmentKind::Regular).await?;
        }
        Ok(())
    }

    /// A deleted topic gets its markers too, since it may be restored.
    fn append_marker(
        &self,
        locked: &mut Locked,
        partition: PartitionId,
        markers: &Markers,
    ) -> Result<Outcome> {
        locked.health().check_writable()?;
        if self.log().catalog().read().is_dead(partition) {
            return Ok(Outcome::Appended);
        }
        // Where such a partition would be placed is a guess, and this log would find nothing open in it.
        if partition >= self.log().catalog().placement().next_partition_id() {
            return Err(err!(NotOwner, "this broker has not read of partition {partition} yet"));
        }
        locked.check_carries(partition)?;
        let producer = markers.key.producer;
        let open = locked.state().transactions.partitions.get(partition, producer);
        let Some(&open) = open.filter(|open| open.key == markers.key) else { return Ok(Outcome::Appended) };
        if locked.state().transactions.partitions.is_mirrored(partition) {
            return Err(is_mirrored());
        }

        let origin = self.leader.writer().origin();
        let offset = locked.state().offsets(partition).end;
        let decision = if open.is_aborted { Decision::Abort } else { markers.decision };
        // The entry goes first. A marker without one would show aborted records as committed.
        if decision == Decision::Abort {
            let entry = CheckedBatch::abort_entry(Aborted { first: open.first, last: offset, producer });
            if locked.append_own_batch(origin, partition.abort_index(), &entry)? == Outcome::MustWait {
                return Ok(Outcome::MustWait);
            }
        }
        let producer = ProducerIdAndEpoch { id: producer, epoch: open.producer_epoch };
        let outcome = locked.append_own_batch(
            origin,
            partition,
            &CheckedBatch::marker(producer, decision, origin.broker_ms),
        )?;

        let own_level = locked.rules(partition).map_or(Durability::Async, |rules| rules.durability);
        let required = locked.required_across_logs(markers.level).max(locked.required_across_logs(own_level));
        if outcome == Outcome::Appended && required != Progress::default() {
            let watermarks = locked.watermarks_mut();
            watermarks.hold_batch(partition, offset, required);
            watermarks.hold_marker(partition, open.first, required);
            watermarks.request(required);
        }
        Ok(outcome)
    }

    pub(super) fn open_in(&self, partition: PartitionId) -> Result<Vec<OpenTransaction>> {
        let mut locked = self.log().lock_if_running()?;
        locked.partition(partition)?;
        let open = &locked.state().transactions.partitions;
        // A copy's transactions have their coordinator at the source, and would be taken to hang.
        Ok(if open.is_mirrored(partition) { Vec::new() } else { open.of(partition).copied().collect() })
    }

    pub(super) async fn abort_alone(&self, partition: PartitionId, key: TransactionKey) -> Result<()> {
        let level = self.log().lock().rules(partition)?.durability;
        let markers = Markers {
            key,
            decision: Decision::Abort,
            level,
            partitions: vec![partition],
            groups: Vec::new(),
        };
        self.log().ack(self.write_markers(&markers).await?).await
    }
}

/// That of these partitions' topics.
fn highest_level(locked: &mut Locked, partitions: impl IntoIterator<Item = PartitionId>) -> Durability {
    let rules = partitions.into_iter().filter_map(|partition| locked.rules(partition).ok());
    rules.map(|rules| rules.durability).max().unwrap_or_default()
}

fn has_ended() -> Error {
    err!(InvalidTransactionState, "the transaction has ended")
}

/// A marker of ours would take an offset that is the source's.
fn is_mirrored() -> Error {
    err!(Unsupported, "the partition is mirrored, and only its source begins and ends transactions")
}
