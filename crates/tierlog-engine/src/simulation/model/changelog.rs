//! The one definition of "removed rightly". A [`ChangelogModel`] is told what a partition's only client wrote, erased
//! and trimmed. It is then shown what `read_committed` sees, and panics unless all of this holds:
//!
//! 1. A record keeps its offset, and an aborted one is never seen.
//! 2. No record is seen once its erasure has been answered.
//! 3. A key's latest value is never dropped. Without compaction, no record is.
//! 4. A tombstone stays for its grace. Once it has gone, no older value of its key is seen.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use tierlog_core::{Bytes, Offset, PartitionId, Record, StoredRecord};
use tokio::time::Instant;

/// What is known of something that was asked for. A call that fails, or is given up, leaves `Maybe`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Known {
    No,
    Maybe,
    Yes,
}

#[derive(Clone)]
struct Write {
    record: Record,
    sent_at: Instant,
    /// It is there whenever `committed` is `Yes`.
    offset: Option<Offset>,
    committed: Known,
    erased: Known,
}

/// A read of a whole partition.
pub struct Read {
    /// From the first offset to the last stable one.
    pub offsets: Range<Offset>,
    pub records: Vec<StoredRecord>,
    pub took: Duration,
}

/// Writes are numbered from 0, and a record's timestamp is its number. No crash may lose one that was acknowledged.
#[derive(Clone)]
pub struct ChangelogModel {
    pub topic: &'static str,
    pub partition: PartitionId,
    /// There is none unless the topic is compacted.
    tombstone_grace: Option<Duration>,
    writes: Vec<Write>,
    requested_trim: Offset,
    acknowledged_trim: Offset,
}

/// What the client did, and what it was told.
impl ChangelogModel {
    pub fn new(topic: &'static str, partition: PartitionId, tombstone_grace: Option<Duration>) -> Self {
        Self {
            topic,
            partition,
            tombstone_grace,
            writes: Vec::new(),
            requested_trim: Offset(0),
            acknowledged_trim: Offset(0),
        }
    }

    pub fn next_number(&self) -> usize {
        self.writes.len()
    }

    /// Gives the record as it is to be sent. It is not committed yet.
    pub fn add(&mut self, record: Record) -> Record {
        let record = record.at(self.next_number() as i64);
        self.writes.push(Write {
            record: record.clone(),
            sent_at: Instant::now(),
            offset: None,
            committed: Known::No,
            erased: Known::No,
        });
        record
    }

    /// These writes have been acknowledged as one batch.
    pub fn place(&mut self, numbers: Range<usize>, base_offset: Offset) {
        for (index, write) in (0..).zip(&mut self.writes[numbers]) {
            write.offset = Some(base_offset + index);
        }
    }

    pub fn commit(&mut self, numbers: impl IntoIterator<Item = usize>, known: Known) {
        for number in numbers {
            self.writes[number].committed = known;
        }
    }

    /// A write that was never acknowledged may land after the erasure, and so stay.
    pub fn erase(&mut self, keys: &[Bytes], known: Known) {
        for write in self.writes.iter_mut().filter(|write| keys.contains(write.key())) {
            let known = if write.offset.is_some() { known } else { Known::Maybe };
            write.erased = write.erased.max(known);
        }
    }

    pub fn trim(&mut self, first: Offset, known: Known) {
        self.requested_trim = self.requested_trim.max(first);
        if known == Known::Yes {
            self.acknowledged_trim = self.acknowledged_trim.max(first);
        }
    }

    /// The numbers of the writes that are erased or trimmed, whose bytes must go.
    pub fn removed(&self) -> Vec<usize> {
        let is_removed = |write: &Write| {
            write.erased == Known::Yes || write.offset.is_some_and(|offset| offset < self.acknowledged_trim)
        };
        (0..self.writes.len()).filter(|number| is_removed(&self.writes[*number])).collect()
    }
}

/// Checks of what a broker has.
impl ChangelogModel {
    /// Whatever it has seen is known to be committed from then on.
    pub fn check_read(&mut self, read: &Read) {
        let topic = self.topic;
        assert!(read.offsets.start <= self.requested_trim, "{topic}: records were trimmed unasked");
        assert!(read.records.is_sorted_by(|one, next| one.offset < next.offset), "{topic}: out of order");
        for stored in &read.records {
            self.check_seen(stored);
        }
        let seen = BTreeSet::from_iter(read.records.iter().map(|stored| stored.offset));
        for write in self.writes.iter().filter(|it| it.committed == Known::Yes && it.erased == Known::No) {
            let offset = write.offset.unwrap();
            if read.offsets.contains(&offset) && !seen.contains(&offset) {
                self.check_unseen(write, offset, read);
            }
        }
    }

    /// Checks that a partition whose high watermark is `end` has every write that was acknowledged.
    pub fn check_end(&self, end: Offset) {
        let last = self.writes.iter().filter_map(|write| write.offset).max();
        assert!(last < Some(end), "{}: the offsets from {end} on are lost", self.topic);
    }

    /// Checks a read that follows compaction, every tombstone's grace, and compaction again.
    pub fn check_compacted(&self, read: &Read) {
        let mut keys = BTreeSet::new();
        for StoredRecord { offset, record, .. } in &read.records {
            let is_needed = record.value.is_some() && keys.insert(&record.key);
            assert!(is_needed || self.tombstone_grace.is_none(), "{}: {offset} is not compacted", self.topic);
        }
    }

    fn check_seen(&mut self, StoredRecord { offset, record, .. }: &StoredRecord) {
        let topic = self.topic;
        let write = &mut self.writes[record.timestamp_ms.unwrap() as usize];
        assert_eq!(write.record, *record, "{topic}: offset {offset} has the wrong record");
        assert_eq!(write.offset.get_or_insert(*offset), offset, "{topic}: a record has changed its offset");
        assert_ne!(write.committed, Known::No, "{topic}: an aborted record is read at {offset}");
        assert_ne!(write.erased, Known::Yes, "{topic}: an erased record is read at {offset}");
        write.committed = Known::Yes;
    }

    fn check_unseen(&self, write: &Write, offset: Offset, read: &Read) {
        let topic = self.topic;
        let Some(grace) = self.tombstone_grace else { panic!("{topic}: offset {offset} is lost") };
        let of_key = || self.writes.iter().filter(|other| other.key() == write.key());
        if of_key().any(|other| other.committed == Known::Yes && other.offset > Some(offset)) {
            return;
        }
        let may_have_deleted = |other: &Write| {
            let is_no_earlier = other.offset.is_none_or(|its| its >= offset);
            other.record.value.is_none()
                && other.committed != Known::No
                && is_no_earlier
                && other.sent_at.elapsed() >= grace
        };
        let what = if write.record.value.is_some() { "a latest value" } else { "a young tombstone" };
        assert!(of_key().any(may_have_deleted), "{topic}: {what} is dropped, at {offset}");

        // A reader that is slower than the grace may see an old value, and then miss its tombstone.
        let older = read.records.iter().find(|stored| stored.record.key == write.record.key);
        if let Some(older) = older.filter(|_| read.took < grace) {
            panic!("{topic}: a key that was deleted at {offset} is back, from {}", older.offset);
        }
    }
}

impl Write {
    fn key(&self) -> &Bytes {
        self.record.key.as_ref().unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads these offsets of: `a`, `b`, `a`, `b` deleted, `c` erased, and `a` aborted.
    fn check(tombstone_grace: Option<Duration>, offsets: &[u64]) {
        let mut model = ChangelogModel::new("test", PartitionId(0), tombstone_grace);
        let records = [("a", true), ("b", true), ("a", true), ("b", false), ("c", true), ("a", true)]
            .map(|(key, has_value)| {
                Record { value: has_value.then(Bytes::new), ..Record::default() }.with_key(key)
            })
            .map(|record| model.add(record));
        model.place(0..6, Offset(0));
        model.commit(0..5, Known::Yes);
        model.erase(&["c".into()], Known::Yes);
        model.writes.iter_mut().for_each(|write| write.sent_at -= Duration::from_secs(2));
        let stored = |offset: &u64| StoredRecord::new(0, Offset(*offset), records[*offset as usize].clone());
        let records = offsets.iter().map(stored).collect();
        model.check_read(&Read { offsets: Offset(0)..Offset(6), records, took: Duration::ZERO });
    }

    const PAST: Option<Duration> = Some(Duration::from_secs(1));

    #[test]
    fn each_stage_of_compaction_passes() {
        check(None, &[0, 1, 2, 3]);
        check(Some(Duration::MAX), &[2, 3]);
        check(PAST, &[2]);
    }

    #[test]
    #[should_panic = "a latest value is dropped"]
    fn a_dropped_latest_value_is_caught() {
        check(PAST, &[0]);
    }

    #[test]
    #[should_panic = "is back"]
    fn a_deleted_key_that_returns_is_caught() {
        check(PAST, &[1, 2]);
    }

    #[test]
    #[should_panic = "a young tombstone is dropped"]
    fn a_tombstone_that_goes_early_is_caught() {
        check(Some(Duration::MAX), &[2]);
    }

    #[test]
    #[should_panic = "an erased record"]
    fn an_erased_record_is_caught() {
        check(PAST, &[2, 4]);
    }

    #[test]
    #[should_panic = "an aborted record"]
    fn an_aborted_record_is_caught() {
        check(PAST, &[2, 5]);
    }

    #[test]
    #[should_panic = "is lost"]
    fn compaction_of_a_plain_topic_is_caught() {
        check(None, &[2, 3]);
    }
}
