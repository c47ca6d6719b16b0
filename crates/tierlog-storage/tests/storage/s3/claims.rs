//! Fencing, when the store loses replies, ignores conditions, or delivers requests late.

use std::time::Duration;

use tierlog_storage::{Durability, Epoch, ErrorKind, ReaderMode, Record, open, open_read_only};

use super::place::*;
use super::server::{Fault, Op, Server};
use crate::support::*;

#[tokio::test]
async fn a_create_whose_reply_is_lost_is_read_back() {
    let (server, place) = Server::with_place().await;
    // The start's probe is the one create that must be refused, and so cannot be read back.
    let mut probed = 0;
    server.inject(move |call| {
        if call.is(Op::Put, "meta/cluster") {
            probed += 1;
        }
        let is_probe = probed == 2 && call.uri.contains("meta/cluster");
        (call.op == Op::Put && !is_probe).then_some(Fault::LoseReply)
    });
    let store = place.with(|options| options.durability = Durability::Bucket).begin().await;
    assert_eq!((store.info().epoch, server.count(Op::Put, "/epochs/")), (Epoch(1), 1));
    write(&store, 0..3).await;
    store.offload(true).await.unwrap();
    write(&store, 3..5).await;
    drop(store);
    server.heal();
    place.restores(5).await;
}

#[tokio::test]
async fn a_conflict_in_which_nothing_landed_is_tried_again() {
    let (server, place) = Server::with_place().await;
    server.fail(2, Op::Put, "/epochs/", Fault::Refuse(409, "ConditionalRequestConflict"));
    assert_eq!(place.open().await.info().epoch, Epoch(1));
    assert_eq!(server.count(Op::Put, "/epochs/"), 3);
}

#[tokio::test]
async fn a_claim_that_reads_back_as_anothers_is_lost() {
    let (server, place) = Server::with_place().await;
    place.begin().await.close().await.unwrap();
    let slow = server.other_proxy().await;
    slow.fail(1, Op::Put, "/epochs/", Fault::Hold);
    let loser = tokio::spawn(open(place.through(&slow.endpoint).new_disk()));
    until(async || slow.count(Op::Put, "/epochs/") == 1).await;
    let winner = place.open().await;
    slow.heal();
    assert_eq!(loser.await.unwrap().map(drop).unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(slow.count(Op::Put, "/manifests/"), 0);
    write(&winner, 0..1).await;
    winner.close().await.unwrap();
    place.restores(1).await;
}

#[tokio::test]
async fn a_store_that_ignores_create_if_absent_is_refused() {
    let (server, place) = Server::with_place().await;
    server.inject(|call| (call.op == Op::Put).then_some(Fault::Overwrite));
    let line = place.refusal().await;
    assert!(line.contains("ignores create-if-absent"), "{line}");
    assert_eq!(server.count(Op::Put, "/epochs/"), 0);
}

#[tokio::test]
async fn a_store_that_does_not_implement_create_if_absent_is_refused() {
    let (server, place) = Server::with_place().await;
    server.inject(|call| (call.op == Op::Put).then_some(Fault::Refuse(501, "NotImplemented")));
    let line = place.refusal().await;
    assert!(line.contains("needs create-if-absent"), "{line}");
}

#[tokio::test]
async fn an_old_leader_that_wakes_after_the_new_one_has_swept_deletes_nothing() {
    let (server, place) = Server::with_place().await;
    let place = place.with(|options| {
        options.durability = Durability::Bucket;
        options.delete_grace = Duration::ZERO;
    });
    let paused = server.other_proxy().await;
    let old = place.through(&paused.endpoint).begin().await;
    write(&old, 0..10).await;

    // It stops with an archive uploaded, a manifest on its way, and a write waiting.
    let mut is_paused = false;
    paused.inject(move |call| {
        if call.is(Op::Put, "/manifests/") {
            is_paused = true;
        }
        is_paused.then_some(Fault::Hold)
    });
    let offloader = old.clone();
    let writer = old.clone();
    let manifests = paused.count(Op::Put, "/manifests/");
    let offloading = tokio::spawn(async move { offloader.offload(true).await });
    until(async || paused.count(Op::Put, "/manifests/") > manifests).await;
    let writing = tokio::spawn(async move { writer.write("n", "s", Record::new("late")).await });
    let orphan = place.list("archives").await.remove(0);
    let asleep_since = paused.calls().len();

    let new = place.open().await;
    write(&new, 10..20).await;
    new.offload(true).await.unwrap();
    until(async || !place.list("archives").await.contains(&orphan)).await;

    paused.heal();
    assert_eq!(old.stopped().await.kind(), ErrorKind::Fenced);
    assert!(writing.await.unwrap().is_err() && offloading.await.unwrap().is_err());
    assert!(tiers(&old).await.disk.bytes > 10 * RECORD_BYTES as u64, "it evicted");
    assert!(paused.calls()[asleep_since..].iter().all(|call| call.op != Op::Delete));
    write(&new, 20..21).await;
    drop(new);
    place.restores(21).await;
}

#[tokio::test]
async fn a_leader_that_cannot_check_its_claim_is_fenced_by_the_stop_alone() {
    let (server, place) = Server::with_place().await;
    let place = place.with(|options| options.durability = Durability::Bucket);
    let proxy = server.other_proxy().await;
    let old = place.through(&proxy.endpoint).begin().await;
    // Its first chunk loses its reply, too.
    let mut has_landed = false;
    proxy.inject(move |call| match call.is(Op::Put, "/tail/") {
        true if !std::mem::replace(&mut has_landed, true) => Some(Fault::LoseReply),
        _ if call.is(Op::Get, "/epochs/") => Some(Fault::Refuse(503, "SlowDown")),
        _ => None,
    });
    write(&old, 0..1).await;

    let new = place.open().await;
    let stop = ("tail/0/0000000001-n00000000000000000001".to_owned(), STOP_BYTES);
    assert!(place.list("tail").await.contains(&stop));
    assert_eq!(old.write("n", "s", Record::new("late")).await.unwrap_err().kind(), ErrorKind::Fenced);
    write(&new, 1..3).await;
    drop(new);
    place.restores(3).await;
}

#[tokio::test]
async fn verify_reads_the_tail_behind_a_claim_whose_broker_died() {
    let (server, place) = Server::with_place().await;
    let place = place.with(|options| options.durability = Durability::Bucket);
    // The second manifest's state covers the first chunks.
    write(&place.begin().await, 0..5).await;
    write(&place.open().await, 5..10).await;
    let proxy = server.other_proxy().await;
    proxy.fail(1, Op::Put, "/manifests/", Fault::Hold);
    tokio::select! {
        _ = open(place.through(&proxy.endpoint).new_disk()) => panic!("it started"),
        () = until(async || proxy.count(Op::Put, "/manifests/") == 1) => {}
    }
    let report = place.verify().await.unwrap();
    assert!(report.is_sound() && report.records == 10, "{report:?}");
}

#[tokio::test]
async fn a_reader_and_verify_need_no_right_to_write() {
    let (server, place) = Server::with_place().await;
    let store = place.begin().await;
    write(&store, 0..5).await;
    store.offload(false).await.unwrap();
    write(&store, 5..10).await;
    store.close().await.unwrap();

    let proxy = server.other_proxy().await;
    let place = place.through(&proxy.endpoint);
    for mode in [ReaderMode::Snapshot, ReaderMode::SnapshotWithTrimmed, ReaderMode::Follow] {
        let reader = open_read_only(place.new_disk(), mode).await.unwrap();
        expect(&reader, 10).await;
        reader.close().await.unwrap();
    }
    assert_eq!(place.verify().await.unwrap().records, 10);
    assert!(!proxy.calls().iter().any(|call| call.changes()));
}
