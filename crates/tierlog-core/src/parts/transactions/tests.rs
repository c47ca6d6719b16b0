use std::cell::Cell;

use super::*;
use crate::Decision::{Abort, Commit as CommitIt};
use crate::TransactionProtocol::{Explicit, Implicit};
use crate::TransactionState::{Complete, Prepare};
use crate::{Epoch, ErrorKind, Offset, ProducerId, ProducerIdAndEpoch, Result, TransactionProtocol, limits};

/// Keeps a state only if its request succeeds, as a log does.
struct Rig {
    state: Transaction,
    last_id: Cell<i64>,
}

impl Rig {
    fn new() -> Self {
        let now = Now { ms: 0, log_epoch: Epoch(1), new_producer_id: &|| Ok(ProducerId(0)) };
        Self { state: Transaction::new(None, 1000, now).unwrap(), last_id: Cell::new(0) }
    }

    fn ask(
        &mut self,
        request: impl FnOnce(&mut Transaction, Now<'_>) -> Result<()>,
    ) -> Result<ProducerIdAndEpoch, ErrorKind> {
        let new_producer_id = || Ok(ProducerId(self.last_id.replace(self.last_id.get() + 1) + 1));
        let mut next = self.state.clone();
        let now = Now { ms: 0, log_epoch: Epoch(1), new_producer_id: &new_producer_id };
        request(&mut next, now).map_err(|error| error.kind())?;
        self.state = next;
        Ok(self.state.producer)
    }

    fn write(
        &mut self,
        producer: ProducerIdAndEpoch,
        protocol: TransactionProtocol,
    ) -> Result<(), ErrorKind> {
        let joining =
            Joining { only_verifies: protocol == Explicit, partitions: vec![PartitionId(1)], group: None };
        self.ask(|state, now| state.join(producer, &joining, now)).map(drop)
    }

    fn end(
        &mut self,
        producer: ProducerIdAndEpoch,
        decision: Decision,
        protocol: TransactionProtocol,
    ) -> Result<ProducerIdAndEpoch, ErrorKind> {
        self.ask(|state, now| state.end(producer, decision, protocol, now))
    }

    fn start(&mut self, was: Option<ProducerIdAndEpoch>) -> Result<ProducerIdAndEpoch, ErrorKind> {
        self.ask(|state, now| state.start(was, 1000, now))
    }

    /// With a transaction open at this epoch.
    fn open_at(epoch: i16) -> (Self, ProducerIdAndEpoch) {
        let mut rig = Self::new();
        rig.state.producer.epoch = epoch;
        let producer = rig.state.producer;
        rig.write(producer, Implicit).unwrap();
        (rig, producer)
    }
}

#[test]
fn a_late_end_or_write_changes_nothing_in_the_next_transaction() {
    let (mut rig, first) = Rig::open_at(0);
    let second = rig.end(first, CommitIt, Implicit).unwrap();
    assert_eq!(rig.write(second, Implicit), Err(ErrorKind::TransactionEnding));
    rig.state.complete();
    rig.write(second, Implicit).unwrap();
    assert_eq!(rig.end(first, CommitIt, Implicit), Err(ErrorKind::ProducerFenced));
    assert_eq!(rig.write(first, Implicit), Err(ErrorKind::ProducerFenced));
}

#[test]
fn the_older_protocol_writes_only_where_it_has_added() {
    let mut rig = Rig::new();
    let producer = rig.state.producer;
    assert_eq!(rig.write(producer, Explicit), Err(ErrorKind::InvalidTransactionState));
    rig.write(producer, Implicit).unwrap();
    rig.write(producer, Explicit).unwrap();
    for _ in 0..2 {
        assert_eq!(rig.end(producer, CommitIt, Explicit), Ok(producer));
        assert_eq!(rig.end(producer, Abort, Explicit), Err(ErrorKind::InvalidTransactionState));
        assert_eq!(rig.write(producer, Explicit), Err(ErrorKind::InvalidTransactionState));
        rig.state.complete();
    }
}

#[test]
fn at_the_last_epoch_each_way_on_gives_a_new_id_and_the_same_answer_twice() {
    type Way = fn(&mut Rig, ProducerIdAndEpoch) -> Result<ProducerIdAndEpoch, ErrorKind>;
    let ways: [(bool, Way); 4] = [
        (false, |rig, old| rig.end(old, CommitIt, Implicit)),
        (false, |rig, old| rig.start(Some(old))),
        (true, |rig, old| rig.start(Some(old))),
        (true, |rig, old| rig.end(old, Abort, Implicit)),
    ];
    for (times_out, way) in ways {
        let (mut rig, old) = Rig::open_at(32766);
        if times_out {
            rig.ask(Transaction::fail).unwrap();
            rig.state.complete();
        }
        let new = way(&mut rig, old).unwrap();
        assert!(new.id != old.id && new.epoch >= 0, "{new:?}");
        assert_eq!(way(&mut rig, old), Ok(new));
    }
}

#[test]
fn an_empty_transaction_is_aborted_once_the_last_has_ended() {
    let (mut rig, first) = Rig::open_at(0);
    let second = rig.end(first, CommitIt, Implicit).unwrap();
    assert_eq!(rig.end(second, Abort, Implicit), Err(ErrorKind::TransactionEnding));
    assert_eq!(rig.state.state, Prepare(CommitIt));
    rig.state.complete();
    assert_eq!(rig.end(second, CommitIt, Implicit), Err(ErrorKind::InvalidTransactionState));
    assert_eq!(rig.end(second, Abort, Implicit).map(|third| third.epoch), Ok(2));
}

#[test]
fn a_failed_producer_cannot_commit_but_may_come_back_and_a_replaced_one_may_not() {
    let (mut rig, old) = Rig::open_at(4);
    assert!(!rig.state.has_timed_out(1000) && rig.state.has_timed_out(1001));
    rig.ask(Transaction::fail).unwrap();
    rig.state.complete();
    assert_eq!(rig.state.state, Complete(Abort));
    assert_eq!(rig.write(old, Implicit), Err(ErrorKind::ProducerFenced));
    assert_eq!(rig.end(old, CommitIt, Implicit), Err(ErrorKind::ProducerFenced));
    let back = rig.start(Some(old)).unwrap();

    rig.start(None).unwrap();
    assert_eq!(rig.start(Some(back)), Err(ErrorKind::ProducerFenced));
    assert_eq!(rig.end(back, Abort, Implicit), Err(ErrorKind::ProducerFenced));
}

#[test]
fn after_a_loss_no_epoch_of_the_old_producer_goes_on() {
    for lost_epochs in 0..3 {
        let mut rig = Rig::new();
        let ahead = ProducerIdAndEpoch { epoch: lost_epochs, ..rig.state.producer };
        rig.ask(Transaction::fail_after_loss).unwrap();
        assert_eq!(rig.write(ahead, Implicit), Err(ErrorKind::ProducerFenced));
        let back = rig.end(ahead, Abort, Implicit).unwrap();
        rig.write(back, Implicit).unwrap();
    }
}

#[test]
fn a_transaction_and_all_ids_are_bounded() {
    let (mut rig, producer) = Rig::open_at(0);
    let partitions = (0..=limits::TRANSACTION_PARTITIONS as u64).map(PartitionId).collect();
    let joining = Joining { partitions, ..Joining::default() };
    assert_eq!(rig.ask(|state, now| state.join(producer, &joining, now)), Err(ErrorKind::LimitReached));

    let mut ids = TransactionalIds::default();
    let name = |number: usize| format!("{number:01000}");
    let mut count = 0;
    while ids.check(&name(count), &rig.state).is_ok() {
        ids.set(name(count), Some(rig.state.clone()));
        count += 1;
    }
    assert_eq!(ids.check(&name(count), &rig.state).unwrap_err().kind(), ErrorKind::LimitReached);
    assert_eq!(ids.check(&name(0), &rig.state), Ok(()));
    ids.set(name(0), None);
    assert_eq!(ids.check(&name(count), &rig.state), Ok(()));
}

#[test]
fn pending_commits_count_only_at_their_own_marker_and_give_way_to_later_ones() {
    let key = |serial| TransactionKey { producer: ProducerId(1), serial };
    let at = |partition, offset| (PartitionId(partition), Some(Commit::at(Offset(offset))));
    let mut tables = TransactionTables::default();
    let mut groups = GroupOffsets::default();
    tables.apply(TransactionEvent::Offsets("g".into(), key(2), vec![at(0, 5), at(1, 6)]), &mut groups);
    tables.apply(TransactionEvent::EndOffsets("g".into(), key(1), CommitIt), &mut groups);
    assert_eq!((groups.of("g").count(), tables.offsets.unstable("g").count()), (0, 2));

    tables.offsets.supersede("g", &[at(1, 9)]);
    tables.apply(TransactionEvent::EndOffsets("g".into(), key(2), CommitIt), &mut groups);
    assert_eq!(Vec::from_iter(groups.of("g").map(|(id, commit)| (id.0, commit.offset.0))), [(0, 5)]);
    assert_eq!(tables, TransactionTables::default());
}

#[test]
fn totals_are_added_up_at_load_and_not_stored() {
    let mut tables = TransactionTables::default();
    // Three empty maps, and the epoch of the last loss.
    assert_eq!(postcard::to_stdvec(&tables).unwrap(), [0; 4]);

    let transaction = Rig::open_at(0).0.state;
    let key = transaction.key;
    let open = OpenTransaction { key, producer_epoch: 0, first: Offset(3), began_ms: 0, is_aborted: false };
    let commits = vec![(PartitionId(1), Some(Commit::at(Offset(5))))];
    let events = [
        TransactionEvent::Coordinated("id".into(), Some(Box::new(transaction))),
        TransactionEvent::Begin(PartitionId(1), open),
        TransactionEvent::Offsets("g".into(), key, commits),
    ];
    for event in events {
        tables.apply(event, &mut GroupOffsets::default());
    }
    tables.ids.note_loss_before(Epoch(7));
    assert_eq!(postcard::from_bytes(&postcard::to_stdvec(&tables).unwrap()), Ok(tables));
}
