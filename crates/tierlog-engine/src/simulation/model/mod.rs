//! The one definition of "nothing is lost or doubled", for the simulations of the engine and of the cluster.
//!
//! A [`PartitionModel`] is told what clients sent and what they were answered. It is then shown what a broker has,
//! and panics unless all of this holds:
//!
//! 1. An offset has one record, whoever is told of it and whenever, unless a crash was allowed to lose it.
//! 2. A read has no gap in its offsets, and no record or commit that was never written.
//! 3. Each producer's records are there once, in the order of their sequence numbers. A retry gets its first offset.
//! 4. A record, trim or commit that has met a durability level survives every crash that the level covers.
//! 5. Records leave the front of the partition only by a trim that was requested, or by retention that is due.
//! 6. Lookups by key, tag and time find what a scan finds.
//! 7. The leader epoch never falls.
//!
//! The model does no I/O. Driving brokers, injecting faults and reading back are left to each simulation.

mod changelog;
mod promises;
#[cfg(test)]
mod tests;
mod transactions;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tierlog_core::{Durability, Epoch, Offset, ProducerId, Record, StoredRecord};
use tokio::time::Instant;

pub use self::changelog::{ChangelogModel, Known, Read};
use self::promises::Promises;
pub use self::promises::{Crash, Progress};
pub use self::transactions::{Seen, TransactionModel};

/// Who sent a record. Each producer numbers its records from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordId {
    pub producer: ProducerId,
    pub sequence: i32,
}

/// When retention may delete a partition's records.
#[derive(Clone, Copy, Debug)]
pub enum Retention {
    Forever,
    Age(Duration),
    Bytes(usize),
}

/// A batch as its producer sent it.
pub struct SentBatch {
    pub first_id: RecordId,
    pub records: Vec<Record>,
    pub size_bytes: usize,
    pub sent_at: Instant,
}

struct Entry {
    id: RecordId,
    record: Record,
    sent_at: Instant,
    /// The size of its batch if it is the first record there, and otherwise 0.
    batch_bytes: usize,
}

/// What one partition, and the commit of one group on it, may and must hold.
pub struct PartitionModel {
    name: String,
    level: Durability,
    retention: Retention,
    /// Trimmed records stay here. There are gaps while concurrent clients have yet to report their offsets.
    entries: BTreeMap<Offset, Entry>,
    promises: Promises,
    /// The furthest trim that was requested, even if the request failed.
    requested_trim: Offset,
    accepted_trim: Offset,
    /// The last commit that was requested, even if the request failed.
    requested_commit: u64,
    accepted_commit: u64,
    /// The epoch of the coordinator that acknowledged the last commit.
    coordinator_epoch: Epoch,
    highest_leader_epoch: Epoch,
    /// The first offset after the last crash, which was checked then and is not checked again. A limit in bytes may
    /// have counted records that the crash lost, since a full bucket takes the trim but not the records.
    first_after_crash: Offset,
}

/// What clients did, and what they were told.
impl PartitionModel {
    /// `name` is for the messages of failed checks.
    pub fn new(name: impl Into<String>, level: Durability, retention: Retention) -> Self {
        Self {
            name: name.into(),
            level,
            retention,
            entries: BTreeMap::new(),
            promises: Promises::default(),
            requested_trim: Offset(0),
            accepted_trim: Offset(0),
            requested_commit: 0,
            accepted_commit: 0,
            coordinator_epoch: Epoch::default(),
            highest_leader_epoch: Epoch::default(),
            first_after_crash: Offset(0),
        }
    }

    /// The offset after the last record that is known.
    pub fn end(&self) -> Offset {
        self.entries.last_key_value().map_or(Offset(0), |(offset, _)| *offset + 1)
    }

    /// The leader has appended a batch from the partition's only client. It is not acknowledged yet.
    pub fn append(&mut self, base_offset: Offset, batch: SentBatch) {
        assert_eq!(base_offset, self.end(), "{}: a batch was not appended at the end", self.name);
        for (index, record) in batch.records.into_iter().enumerate() {
            let id = RecordId { sequence: batch.first_id.sequence + index as i32, ..batch.first_id };
            let batch_bytes = if index == 0 { batch.size_bytes } else { 0 };
            let entry = Entry { id, record, sent_at: batch.sent_at, batch_bytes };
            self.entries.insert(base_offset + index as u64, entry);
        }
    }

    /// One of many concurrent clients has had a record acknowledged at `offset`, or has read it there.
    ///
    /// The record's age and size are not known, so this is for partitions without retention.
    pub fn observe(&mut self, offset: Offset, id: RecordId, record: Record) {
        let entry = Entry { id, record, sent_at: Instant::now(), batch_bytes: 0 };
        let known = self.entries.entry(offset).or_insert(entry);
        assert_eq!(known.id, id, "{}: offset {offset} has had two records", self.name);
        self.acknowledge(Progress::of_records(offset + 1));
    }

    /// `progress` was acknowledged or shown to a reader, so it has met the topic's level.
    pub fn acknowledge(&mut self, progress: Progress) {
        self.promises.add(progress, self.level);
    }

    /// All that the leader has accepted has met `level`, whether or not it was acknowledged.
    pub fn flush(&mut self, level: Durability) {
        let accepted = Progress { first: self.accepted_trim, end: self.end(), commit: self.accepted_commit };
        self.promises.add(accepted, level);
    }

    pub fn request_trim(&mut self, first: Offset) {
        self.requested_trim = self.requested_trim.max(first);
    }

    /// A trim is fsynced before it is acknowledged, even in an `async` topic.
    pub fn acknowledge_trim(&mut self, first: Offset) {
        self.accepted_trim = self.accepted_trim.max(first);
        self.promises.add(Progress::of_trim(first), self.level.max(Durability::Sync));
    }

    pub fn request_commit(&mut self, commit: u64) {
        self.requested_commit = commit;
    }

    /// The leader has taken a commit. It is not acknowledged yet.
    pub fn accept_commit(&mut self, commit: u64) {
        self.accepted_commit = commit;
    }

    pub fn acknowledge_commit(&mut self, commit: u64, coordinator_epoch: Epoch) {
        self.coordinator_epoch = coordinator_epoch;
        self.acknowledge(Progress::of_commit(commit));
    }

    pub fn observe_leader_epoch(&mut self, epoch: Epoch) {
        self.highest_leader_epoch = self.highest_leader_epoch.max(epoch);
    }

    /// Checks that what a broker has `found` after a crash keeps every promise, and forgets what was rightly lost.
    pub fn recover(&mut self, crash: Crash, found: Progress) {
        self.check_survived(crash, found);
        self.entries.retain(|offset, _| *offset < found.end);
        self.first_after_crash = found.first;

        // Retention's trims are not promised, so the next crash may undo them.
        let recovered = Progress { first: found.first.min(self.requested_trim), ..found };
        self.requested_trim = recovered.first;
        self.accepted_trim = recovered.first;
        self.requested_commit = recovered.commit;
        self.accepted_commit = recovered.commit;
        self.promises.restart_from(recovered);
        // Readers can see the recovered records, so those have met the topic's level.
        self.acknowledge(Progress::of_records(recovered.end));
    }
}

/// Checks of what a broker has.
impl PartitionModel {
    /// Checks a read of the whole partition, whose first offset is `first`. Returns the offset after the read.
    ///
    /// A read may rightly end early. [`Self::check_survived`] and [`Self::check_nothing_lost`] judge where it ends.
    pub fn check_records(&self, first: Offset, records: &[StoredRecord]) -> Offset {
        let name = &self.name;
        assert!(first <= self.end(), "{name}: starts at {first}, after all that was written");
        let mut end = first;
        for stored in records {
            assert_eq!(stored.offset, end, "{name}: the offsets of a read are not consecutive");
            // Not `assert_eq`, which would print two values of up to 150 KB.
            assert!(stored.record == self.entry(end).record, "{name}: offset {end} has the wrong record");
            end = end + 1;
        }
        self.check_sequences(end);
        self.check_first_offset(first);
        end
    }

    /// Checks that a stored commit is one that was requested, and not one that a crash has since lost.
    pub fn check_commit(&self, commit: u64) {
        assert!(commit <= self.requested_commit, "{}: commit {commit} should not exist", self.name);
    }

    /// Checks the commit that a coordinator returns. One that has been replaced may not know of the last commit.
    pub fn check_fetched_commit(&self, commit: u64, coordinator_epoch: Epoch) {
        let is_stale = coordinator_epoch < self.coordinator_epoch;
        let acknowledged = self.promises.must_survive(Crash::Killed).commit;
        assert!(is_stale || commit >= acknowledged, "{}: the commit has gone back to {commit}", self.name);
    }

    /// Checks that `found` has all that must survive `crash`.
    pub fn check_survived(&self, crash: Crash, found: Progress) {
        let name = &self.name;
        let promised = self.promises.must_survive(crash);
        self.check_records_survived(crash, found.end);
        assert!(found.first >= promised.first, "{name}: the trim to {} is lost ({crash:?})", promised.first);
        assert!(found.commit >= promised.commit, "{name}: commit {} is lost ({crash:?})", promised.commit);
    }

    /// Checks that a partition that ends at `end` has all the records that must survive `crash`.
    pub fn check_records_survived(&self, crash: Crash, end: Offset) {
        let promised = self.promises.must_survive(crash).end;
        assert!(end >= promised, "{}: offsets {end}..{promised} are lost ({crash:?})", self.name);
    }

    /// Checks that `found` has all that was acknowledged or read, at any level.
    pub fn check_nothing_lost(&self, found: Progress) {
        // Every level survives a kill.
        self.check_survived(Crash::Killed, found);
    }

    /// Checks the offset that a producer got when it sent a record again.
    pub fn check_retry(&self, id: RecordId, offset: Offset) {
        let original = self.entries.get(&offset).map(|entry| entry.id);
        assert_eq!(original, Some(id), "{}: a retry was doubled at offset {offset}", self.name);
    }

    /// Checks a record that a fenced leader acknowledged. At `bucket`, the new leader must have it.
    pub fn check_late_acknowledgement(&self, offset: Offset, record: &Record) {
        if self.level == Durability::Bucket {
            let is_kept = self.entries.get(&offset).is_some_and(|entry| entry.record == *record);
            assert!(is_kept, "{}: a fenced leader acknowledged offset {offset}, which is lost", self.name);
        }
    }

    pub fn check_leader_epoch(&self, epoch: Epoch) {
        assert!(epoch >= self.highest_leader_epoch, "{}: the leader epoch has fallen to {epoch}", self.name);
    }

    pub fn check_key_lookup(&self, within: &Range<Offset>, key: &[u8], found: &[StoredRecord]) {
        let expected = self.scan(within, |record| record.key.as_deref() == Some(key));
        assert_eq!(offsets_of(found), expected, "{}: a lookup by key", self.name);
    }

    pub fn check_tag_lookup(&self, within: &Range<Offset>, tag: &[u8], found: &[StoredRecord]) {
        let expected = self.scan(within, |record| record.tag().is_some_and(|own| own == tag));
        assert_eq!(offsets_of(found), expected, "{}: a lookup by tag", self.name);
    }

    pub fn check_time_lookup(&self, within: &Range<Offset>, timestamp_ms: i64, found: Option<Offset>) {
        let since = self.scan(within, |record| record.timestamp_ms >= Some(timestamp_ms));
        assert_eq!(found, since.first().copied(), "{}: a lookup by time", self.name);
    }

    /// Checks that up to `end`, each producer's sequence numbers count from 0 with no repeat and no gap.
    fn check_sequences(&self, end: Offset) {
        let name = &self.name;
        let mut next_sequences = BTreeMap::new();
        for (offset, Entry { id, .. }) in self.entries.range(..end) {
            let next = next_sequences.entry(id.producer).or_insert(0);
            assert!(id.sequence >= *next, "{name}: {id:?} is doubled at offset {offset}");
            assert!(id.sequence == *next, "{name}: {id:?} is out of order at offset {offset}");
            *next += 1;
        }
    }

    /// Checks that the records before `first` were trimmed on request, or were due to expire.
    fn check_first_offset(&self, first: Offset) {
        let is_trimmed = first <= self.requested_trim.max(self.first_after_crash);
        let has_expired = match self.retention {
            Retention::Forever => false,
            Retention::Age(age) => {
                self.entries.range(..first).all(|(_, entry)| entry.sent_at.elapsed() >= age)
            }
            Retention::Bytes(limit) => {
                let kept: usize = self.entries.range(first..).map(|(_, entry)| entry.batch_bytes).sum();
                kept >= limit
            }
        };
        assert!(is_trimmed || has_expired, "{}: records before {first} were deleted early", self.name);
    }

    fn scan(&self, within: &Range<Offset>, is_wanted: impl Fn(&Record) -> bool) -> Vec<Offset> {
        let offsets = (within.start.0..within.end.0).map(Offset);
        offsets.filter(|offset| is_wanted(&self.entry(*offset).record)).collect()
    }

    fn entry(&self, offset: Offset) -> &Entry {
        let Some(entry) = self.entries.get(&offset) else {
            panic!("{}: offset {offset} was never written", self.name);
        };
        entry
    }
}

fn offsets_of(records: &[StoredRecord]) -> Vec<Offset> {
    records.iter().map(|stored| stored.offset).collect()
}
