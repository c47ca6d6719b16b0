//! The bytes of what version 2 adds to the brokers' protocol. Those of version 1 are in `formats`.
//!
//! These messages are made of types that have other uses. If a test here fails, brokers of two releases would misread
//! each other: leave the type as it was, and add a request in a new version.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tierlog_core::mirror::{
    Import, Lag, PartitionCopy, Report, SourceBatches, SourceTransaction, Stage, Tip,
};
use tierlog_core::parts::erasures::Erasure;
use tierlog_core::parts::group_records::{GroupChange, GroupTable};
use tierlog_core::parts::transactions::{Joining, Transaction};
use tierlog_core::{
    Aborted, BarrierEnd, Bounds, Bytes, Decision, Durability, Epoch, Error, ErrorKind, Isolation, LogId,
    Offset, OpenTransaction, PartitionId, PendingErasure, Position, ProducerId, ProducerIdAndEpoch,
    RawBounds, Rewrite, Token, TopicId, TransactionKey, TransactionState, TransactionalProducer, Want,
};
use tierlog_engine::cluster::{Answer, BarrierStep, Call};

use crate::net::{Request, WireFetchedRaw};

// Each value is followed by its bytes. A signed number is sent doubled.
const PARTITION: PartitionId = PartitionId(2);
const KEY: TransactionKey = TransactionKey { producer: ProducerId(3), serial: 4 };
const KEY_BYTES: &[u8] = &[6, 4];
const OPEN: OpenTransaction =
    OpenTransaction { key: KEY, producer_epoch: 1, first: Offset(5), began_ms: 7, is_aborted: true };
const OPEN_BYTES: &[u8] = &[6, 4, 2, 5, 14, 1];
const TIP: Tip = Tip { offset: Offset(8), epoch: Some(Epoch(9)) };
const TIP_BYTES: &[u8] = &[8, 1, 9];
const OF_SOURCE: SourceTransaction =
    SourceTransaction { producer: ProducerId(3), producer_epoch: 1, first: Offset(5), timestamp_ms: 7 };
const OF_SOURCE_BYTES: &[u8] = &[6, 2, 5, 14];

fn report() -> Report {
    Report { source_end: Some(Offset(10)), problem: Some("p".into()), is_stopped: true }
}
const REPORT_BYTES: &[u8] = &[1, 10, 1, 1, b'p', 1];

fn erasure() -> Erasure {
    let key = made_of(json!({"term": 4, "digest": vec![5; 16]}));
    Erasure {
        id: Token(1),
        topic: TopicId(7),
        at_ms: 3,
        keys: vec![key],
        until: [(PARTITION, Offset(9))].into(),
    }
}
const ERASURE_BYTES: &[u8] = &[1, 7, 6, 1, 4, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 1, 2, 9];

fn transaction() -> Transaction {
    made_of(json!({
        "producer": {"id": 3, "epoch": 1}, "owner": "u", "timeout_ms": 5, "state": {"Prepare": "Commit"}, "key": KEY,
        "partitions": [2], "groups": {"g": 1}, "began_ms": 7, "updated_ms": 8, "log_epoch": 9, "lowest_level": "sync",
        "renewed": {"id": 10, "epoch": 11}, "failed": {"id": 12, "epoch": 13},
    }))
}
const TRANSACTION_BYTES: &[u8] =
    &[6, 2, 1, 1, b'u', 5, 2, 1, 6, 4, 1, 2, 1, 1, b'g', 1, 1, 14, 16, 9, 1, 1, 20, 22, 1, 24, 26];

/// For a type whose fields are private.
fn made_of<T: DeserializeOwned>(fields: Value) -> T {
    serde_json::from_value(fields).unwrap()
}

#[track_caller]
fn assert_bytes<T: Serialize + DeserializeOwned + Debug>(message: T, parts: &[&[u8]]) {
    let bytes = parts.concat();
    assert_eq!(postcard::to_extend(&message, Vec::new()).unwrap(), bytes, "{message:?}");
    assert_eq!(format!("{:?}", postcard::from_bytes::<T>(&bytes).unwrap()), format!("{message:?}"));
}

/// Fails once an enum has a variant of this index, whose bytes are then to be added here.
#[track_caller]
fn assert_ends_before<T: DeserializeOwned + Debug>(index: u8) {
    let unpinned = postcard::from_bytes::<T>(&[&[index][..], &[0; 64]].concat());
    assert!(unpinned.is_err(), "{unpinned:?} has no bytes here");
}

#[test]
fn requests_of_version_2_keep_their_bytes() {
    let wants = || vec![Want { shard: PARTITION, offset: Offset(3), max_bytes: 4, until: Offset(5) }];
    assert_bytes(Request::Report, &[&[23]]);
    assert_bytes(Request::Call(LogId(1), Call::OpenIn(PARTITION)), &[&[25, 1, 4, 2]]);
    assert_bytes(Request::FetchRaw(wants(), 9, Isolation::Committed), &[&[26, 1, 2, 3, 4, 5, 9, 0]]);
    assert_bytes(Request::WaitRaw(wants(), Isolation::Uncommitted), &[&[27, 1, 2, 3, 4, 5, 1]]);
    assert_bytes(Request::RawBounds(PARTITION), &[&[28, 2]]);
    assert_ends_before::<Request>(29);
}

#[test]
fn moves_keep_their_bytes() {
    // The handover's epochs and producers are in format 1's form, which `tests/formats` holds.
    let moved = [2, 3, 1, 4, 5, 6, 0, 0];
    let source = json!({
        "topic": TopicId(7), "start": 1, "epoch": 8, "next_epoch": 9, "is_promoted": true, "committed": {"3": OF_SOURCE},
    });
    let carried =
        made_of(json!({"open": {"3": OPEN}, "aborted_until": 4, "has_gaps": true, "source": source}));
    assert_bytes(
        Request::RecordMoves(vec![postcard::from_bytes(&moved).unwrap()], [(PARTITION, carried)].into()),
        &[
            &[24, 1],
            &moved,
            &[1, 2, 1, 6],
            OPEN_BYTES,
            &[4, 1, 1, 1, 7, 1, 1, 8, 1, 9, 1, 1, 6],
            OF_SOURCE_BYTES,
        ],
    );
}

#[test]
fn calls_keep_their_bytes() {
    let producer = TransactionalProducer {
        id: "t".into(),
        user: Some("u".into()),
        producer: ProducerIdAndEpoch { id: ProducerId(3), epoch: 1 },
    };
    let joining = Joining {
        only_verifies: true,
        partitions: vec![PARTITION],
        group: Some(("g".into(), Some(LogId(5)))),
    };
    assert_bytes(
        Call::Join(producer, joining, Durability::Bucket),
        &[&[0], &[1, b't', 1, 1, b'u', 6, 2], &[1, 1, 2, 1, 1, b'g', 1, 5], &[3]],
    );
    let markers =
        json!({"key": KEY, "decision": "Commit", "level": "replica", "partitions": [7], "groups": ["g"]});
    assert_bytes(Call::WriteMarkers(made_of(markers)), &[&[1], KEY_BYTES, &[1, 2, 1, 7, 1, 1, b'g']]);
    assert_bytes(Call::List(Some("t".into())), &[&[2, 1, 1, b't']]);
    assert_bytes(Call::Abort("t".into()), &[&[3, 1, b't']]);
    assert_bytes(Call::OpenIn(PARTITION), &[&[4, 2]]);
    assert_bytes(Call::AbortIn(PARTITION, KEY), &[&[5, 2], KEY_BYTES]);
    assert_bytes(Call::PendingIn([PARTITION].into()), &[&[6, 1, 2]]);

    assert_bytes(Call::GroupSettings("g".into()), &[&[7, 1, b'g']]);
    let values = vec![("k".into(), Some(Bytes::from_static(b"v")))];
    assert_bytes(
        Call::ChangeGroup(GroupChange { group: "g".into(), table: GroupTable::Settings, values }),
        &[&[8, 1, b'g', 1, 1, 1, b'k', 1, 1, b'v']],
    );

    assert_bytes(Call::Erase(erasure()), &[&[9], ERASURE_BYTES]);
    assert_bytes(Call::ListErasures, &[&[10]]);
    assert_bytes(Call::Task(Token(3), made_of(json!({"Compact": TopicId(7)}))), &[&[11, 3, 0, 1, 7]]);
    assert_bytes(Call::Task(Token(3), made_of(json!({"Measure": erasure()}))), &[&[11, 3, 1], ERASURE_BYTES]);

    let fetched = SourceBatches {
        after: TIP,
        topic: Some(TopicId(7)),
        from: Offset(3),
        abandoned: vec![Offset(4)],
        batches: Bytes::from_static(b"b"),
    };
    assert_bytes(
        Call::Import(vec![Import { partition: PARTITION, fetched: Some(fetched), report: report() }]),
        &[&[12, 1, 2, 1], TIP_BYTES, &[1, 7, 3, 1, 4, 1, b'b'], REPORT_BYTES],
    );
    assert_bytes(Call::DescribeCopies(vec![PARTITION]), &[&[13, 1, 2]]);
    assert_bytes(Call::Promote(vec![PARTITION]), &[&[14, 1, 2]]);
    for (number, step) in (0..).zip([BarrierStep::Upload, BarrierStep::Pause, BarrierStep::Resume]) {
        assert_bytes(Call::Barrier(step), &[&[15, number]]);
    }
    assert_ends_before::<Call>(16);
}

#[test]
fn answers_to_calls_keep_their_bytes() {
    assert_bytes(Answer::Done, &[&[0]]);
    assert_bytes(Answer::Key(KEY), &[&[1], KEY_BYTES]);
    assert_bytes(
        Answer::Transactions(vec![("t".into(), transaction())]),
        &[&[2, 1, 1, b't'], TRANSACTION_BYTES],
    );
    assert_bytes(Answer::WasOpen(true), &[&[3, 1]]);
    assert_bytes(Answer::Open(vec![OPEN]), &[&[4, 1], OPEN_BYTES]);
    assert_bytes(Answer::Pending(vec![("g".into(), KEY)]), &[&[5, 1, 1, b'g'], KEY_BYTES]);
    let records = BTreeMap::from([("k".into(), Bytes::from_static(b"v"))]);
    assert_bytes(Answer::Records(records), &[&[6, 1, 1, b'k', 1, b'v']]);

    let pending: PendingErasure =
        made_of(json!({"id": Token(3), "topic": TopicId(7), "keys": 4, "since_ms": 5, "is_rewritten": true}));
    assert_bytes(Answer::Erasures(vec![pending]), &[&[7, 1, 3, 7, 4, 10, 1]]);
    let rewrite: Rewrite =
        made_of(json!({"records": 1, "archives": 2, "rewritten_bytes": 3, "freed_bytes": 4}));
    assert_bytes(Answer::Finished(rewrite), &[&[8, 1, 2, 3, 4]]);
    assert_bytes(Answer::Unfinished, &[&[9]]);

    let copy = PartitionCopy {
        stage: Stage::Mirrored,
        first: Offset(3),
        tip: TIP,
        topic: Some(TopicId(7)),
        open: vec![OF_SOURCE],
        committed: vec![SourceTransaction { first: Offset(4), ..OF_SOURCE }],
        lag: Lag { report: report(), reported_ms_ago: Some(11), behind_ms: 12 },
    };
    assert_bytes(
        Answer::Copies(vec![Ok(copy), Err(Error::new(ErrorKind::NotOwner, "x"))]),
        &[
            &[10, 2, 0, 2, 3],
            TIP_BYTES,
            &[1, 7, 1],
            OF_SOURCE_BYTES,
            &[1, 6, 2, 4, 14],
            REPORT_BYTES,
            &[1, 11, 12],
            &[1, 22, 1, b'x'],
        ],
    );
    assert_bytes(Answer::End(BarrierEnd { epoch: Epoch(5), position: Position(6) }), &[&[11, 5, 6]]);
    assert_ends_before::<Answer>(12);
}

#[test]
fn raw_batches_and_bounds_keep_their_bytes() {
    let bounds = Bounds { first: Offset(3), end: Offset(9), epoch: Epoch(5) };
    let raw = RawBounds { bounds, stable: Offset(7), has_gaps: true };
    let aborted = Aborted { first: Offset(4), last: Offset(6), producer: ProducerId(1) };
    assert_bytes(raw, &[&[3, 9, 5, 7, 1]]);
    assert_bytes::<WireFetchedRaw>(
        Ok((vec![Bytes::from_static(b"b")], raw, vec![aborted], 8)),
        &[&[0, 1, 1, b'b'], &[3, 9, 5, 7, 1], &[1, 4, 6, 2], &[8]],
    );
}

#[test]
fn the_variants_within_messages_keep_their_numbers() {
    use TransactionState::{Complete, Empty, Ongoing, Prepare};
    assert_bytes(
        [Empty, Ongoing, Prepare(Decision::Abort), Complete(Decision::Commit)],
        &[&[0, 1, 2, 0, 3, 1]],
    );
    assert_bytes(
        [Durability::Async, Durability::Sync, Durability::Replica, Durability::Bucket],
        &[&[0, 1, 2, 3]],
    );
    assert_bytes([Stage::Empty, Stage::Own, Stage::Mirrored, Stage::Promoted], &[&[0, 1, 2, 3]]);
    assert_bytes([GroupTable::Members, GroupTable::Settings], &[&[0, 1]]);
    let kinds = [
        ErrorKind::ProducerFenced,
        ErrorKind::UnknownTransactionalId,
        ErrorKind::TransactionalIdTaken,
        ErrorKind::InvalidTransactionState,
        ErrorKind::TransactionEnding,
    ];
    for (number, kind) in (23..).zip(kinds) {
        assert_bytes(Error::new(kind, "x"), &[&[number, 1, b'x']]);
    }
}
