//! The model must fail on a broken log, or the simulations prove nothing.

use super::*;

fn id(sequence: i32) -> RecordId {
    RecordId { producer: ProducerId(1), sequence }
}

fn record(sequence: i32) -> Record {
    Record::new(sequence.to_string()).with_key("key")
}

/// A read from offset 0 that returns the records with these sequence numbers.
fn read(sequences: &[i32]) -> Vec<StoredRecord> {
    let numbered = (0..).zip(sequences);
    numbered.map(|(offset, sequence)| StoredRecord::new(0, Offset(offset), record(*sequence))).collect()
}

/// Records 0, 1 and 2, acknowledged at `sync` to a single client, as in the engine's simulation.
fn appended() -> PartitionModel {
    let mut model = PartitionModel::new("test", Durability::Sync, Retention::Forever);
    let records = (0..3).map(record).collect();
    model.append(Offset(0), SentBatch { first_id: id(0), records, size_bytes: 100, sent_at: Instant::now() });
    model.acknowledge(Progress::of_records(Offset(3)));
    model
}

/// These records, reported from offset 0 by concurrent clients, as in the cluster's simulation.
fn observed(sequences: &[i32]) -> PartitionModel {
    let mut model = PartitionModel::new("test", Durability::Replica, Retention::Forever);
    for (offset, &sequence) in (0..).zip(sequences) {
        model.observe(Offset(offset), id(sequence), record(sequence));
    }
    model
}

fn check(model: &PartitionModel, sequences: &[i32]) {
    let end = model.check_records(Offset(0), &read(sequences));
    model.check_nothing_lost(Progress::of_records(end));
}

#[test]
fn a_sound_log_passes() {
    check(&appended(), &[0, 1, 2]);
    check(&observed(&[0, 1, 2]), &[0, 1, 2]);
}

#[test]
#[should_panic(expected = "offsets 2..3 are lost")]
fn a_lost_last_record_fails() {
    check(&observed(&[0, 1, 2]), &[0, 1]);
}

#[test]
#[should_panic(expected = "not consecutive")]
fn a_lost_middle_record_fails() {
    let mut records = read(&[0, 1, 2]);
    records.remove(1);
    appended().check_records(Offset(0), &records);
}

#[test]
#[should_panic(expected = "deleted early")]
fn a_lost_first_record_fails() {
    appended().check_records(Offset(1), &read(&[0, 1, 2])[1..]);
}

#[test]
#[should_panic(expected = "are lost (PowerLost)")]
fn a_loss_in_a_crash_that_the_level_covers_fails() {
    appended().recover(Crash::PowerLost, Progress::of_records(Offset(2)));
}

#[test]
fn a_loss_in_a_crash_that_the_level_does_not_cover_passes() {
    let mut model = appended();
    model.recover(Crash::DiskLost, Progress::of_records(Offset(2)));
    check(&model, &[0, 1]);
}

#[test]
#[should_panic(expected = "is doubled at offset 2")]
fn a_doubled_record_fails_even_if_clients_saw_both() {
    check(&observed(&[0, 1, 1]), &[0, 1, 1]);
}

#[test]
#[should_panic(expected = "a retry was doubled")]
fn a_retry_at_a_new_offset_fails() {
    appended().check_retry(id(0), Offset(3));
}

#[test]
#[should_panic(expected = "offset 1 has the wrong record")]
fn reordered_records_fail() {
    check(&appended(), &[0, 2, 1]);
}

#[test]
#[should_panic(expected = "is out of order at offset 1")]
fn reordered_records_fail_even_if_clients_saw_that_order() {
    check(&observed(&[0, 2, 1]), &[0, 2, 1]);
}

#[test]
#[should_panic(expected = "offset 3 was never written")]
fn a_record_that_was_never_written_fails() {
    check(&appended(), &[0, 1, 2, 3]);
}

#[test]
#[should_panic(expected = "offset 1 has had two records")]
fn two_records_at_one_offset_fail() {
    observed(&[0, 1]).observe(Offset(1), id(2), record(2));
}

#[test]
#[should_panic(expected = "commit 1 is lost")]
fn a_lost_commit_fails() {
    let mut model = observed(&[]);
    model.request_commit(1);
    model.acknowledge_commit(1, Epoch(1));
    check(&model, &[]);
}

#[test]
#[should_panic(expected = "a lookup by key")]
fn a_lookup_that_misses_a_record_fails() {
    appended().check_key_lookup(&(Offset(0)..Offset(3)), b"key", &read(&[0, 1]));
}
