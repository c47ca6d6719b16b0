//! Large uploads and slow downloads.

use std::time::Duration;

use tierlog_storage::{Offset, Record, Remedy, TopicChange, open};

use super::place::*;
use super::server::{Fault, Op, Server};
use crate::support::*;

const PART_BYTES: u64 = 8 << 20;
/// Records that make an archive of two parts.
const TWO_PARTS: u64 = 600;

/// A log that sends nothing but archives, and sweeps soon after its start.
async fn archiving() -> (Server, Place) {
    let (server, place) = Server::with_place().await;
    (
        server,
        place.with(|options| {
            options.ship_interval = None;
            options.delete_grace = Duration::from_secs(1);
        }),
    )
}

/// Archives one record of this size, and gives the archive's size and those of its parts.
async fn archive_of(record_bytes: u64) -> (u64, Vec<u64>) {
    let (server, place) = archiving().await;
    let store = place.with(|options| options.compress = false).open().await;
    let settings = [("max.message.bytes".to_owned(), Some((30 << 20).to_string()))];
    store.create_shard("n", "s").await.unwrap();
    let change = TopicChange::Configure { topic: "n".into(), values: settings.into(), reset_others: false };
    store.change_topic(change).await.unwrap();
    let record = Record::new(vec![7; record_bytes as usize]).at(1_700_000_000_000);
    store.write("n", "s", record.clone()).await.unwrap();
    store.offload(true).await.unwrap();
    assert!(store.read_by_offset("n", "s", Offset(0), EVERYTHING).await.unwrap()[0].record == record);

    let mut parts = Vec::from_iter(server.calls().into_iter().filter(|call| call.op == Op::PutPart));
    parts.sort_by(|one, other| one.uri.cmp(&other.uri));
    let (_, archive_bytes) = place.list("archives").await.remove(0);
    (archive_bytes, parts.iter().map(|part| part.size as u64).collect())
}

/// R2 takes only equal parts of at least 5 MiB, and a last one that is no larger.
#[tokio::test]
async fn parts_are_equal_at_sizes_around_their_edges() {
    let (archive_bytes, _) = archive_of(PART_BYTES).await;
    let overhead = archive_bytes - PART_BYTES;
    let whole = PART_BYTES;
    for (size, parts) in [
        (whole - 1, vec![]),
        (whole, vec![]),
        (whole + 1, vec![whole, 1]),
        (2 * whole, vec![whole, whole]),
        (2 * whole + 1, vec![whole, whole, 1]),
    ] {
        assert_eq!(archive_of(size - overhead).await, (size, parts));
    }
}

#[tokio::test]
async fn an_upload_whose_part_is_refused_is_aborted() {
    let (server, place) = archiving().await;
    let store = place.begin().await;
    write(&store, 0..TWO_PARTS).await;
    server.fail(1, Op::PutPart, "partNumber=2", Fault::Refuse(403, "AccessDenied"));
    store.offload(true).await.unwrap();
    until(async || server.pending_uploads() == 0 && place.list("meta/0/uploads").await.is_empty()).await;
    assert_eq!((server.count(Op::BeginUpload, ""), server.count(Op::AbortUpload, "") > 0), (2, true));
    drop(store);
    place.restores(TWO_PARTS).await;
}

#[tokio::test]
async fn an_upload_that_a_kill_cut_off_is_aborted_by_the_next_leader() {
    let (server, place) = archiving().await;
    let config = place.new_disk();
    let proxy = server.other_proxy().await;
    let mut through_proxy = config.clone();
    through_proxy.tiered.bucket.endpoint = Some(proxy.endpoint.url.clone());
    let store = open(through_proxy).await.unwrap();
    store.create_shard("n", "s").await.unwrap();
    write(&store, 0..TWO_PARTS).await;
    proxy.fail(usize::MAX, Op::PutPart, "partNumber=2", Fault::Hold);
    tokio::select! {
        ended = store.offload(false) => panic!("{ended:?}"),
        () = until(async || proxy.count(Op::PutPart, "") == 2) => drop(store),
    }
    assert_eq!(server.pending_uploads(), 1);

    // The lock on the disk goes when the old leader's threads have ended.
    let mut reopened = None;
    until(async || {
        reopened = open(config.clone()).await.ok();
        reopened.is_some()
    })
    .await;
    reopened.as_ref().unwrap().offload(true).await.unwrap();
    until(async || server.pending_uploads() == 0 && place.list("meta/0/uploads").await.is_empty()).await;
    assert_eq!(server.count(Op::AbortUpload, ""), 1);
    drop(reopened);
    place.restores(TWO_PARTS).await;
}

/// Else an archive of a hundred parts would never get through a bucket that throttles.
#[tokio::test]
async fn passing_faults_do_not_make_an_upload_start_again() {
    const SLOW_DOWN: Fault = Fault::Refuse(503, "SlowDown");
    for (times, op, fault) in [
        (5, Op::PutPart, SLOW_DOWN),
        (2, Op::PutPart, Fault::LoseReply),
        (4, Op::CompleteUpload, SLOW_DOWN),
        (1, Op::CompleteUpload, Fault::LoseReply),
        (1, Op::CompleteUpload, Fault::Say("<Error><Code>InternalError</Code></Error>")),
    ] {
        let (server, place) = archiving().await;
        let store = place.begin().await;
        write(&store, 0..TWO_PARTS).await;
        server.fail(times, op, if op == Op::PutPart { "partNumber=2" } else { "" }, fault);
        store.offload(true).await.unwrap();
        assert_eq!((server.count(Op::BeginUpload, ""), server.pending_uploads()), (1, 0), "{op:?} {fault:?}");
        expect(&store, TWO_PARTS).await;
    }
}

/// Reads a cold log whose first download of records has this fault, and says how many downloads that took.
async fn downloads_with(fault: Fault) -> usize {
    let (server, place) = archiving().await;
    let store = place.begin().await;
    write(&store, 0..10).await;
    store.offload(true).await.unwrap();
    server.fail(1, Op::Get, "/archives/", fault);
    until(async || match read(&store).await {
        Ok(count) => count == 10,
        Err(error) if error.remedy() == Remedy::Retry => false,
        Err(error) => panic!("{error}"),
    })
    .await;
    server.count(Op::Get, "/archives/")
}

/// `object_store` would give up on any download after 30 seconds.
#[tokio::test]
async fn a_slow_download_completes_and_a_broken_one_is_repeated() {
    let (healthy, slow, stalled, cut) = tokio::join!(
        downloads_with(Fault::Delay(Duration::ZERO)),
        downloads_with(Fault::Trickle(Duration::from_secs(31))),
        downloads_with(Fault::Stall),
        downloads_with(Fault::Cut),
    );
    assert_eq!((slow, stalled, cut), (healthy, healthy + 1, healthy + 1));
}
