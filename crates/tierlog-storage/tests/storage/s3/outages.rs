//! A bucket that is down, slow, throttling or answering wrongly.

use std::time::Duration;

use tierlog_storage::{Durability, Offset, Remedy, open};

use super::place::*;
use super::server::{Fault, Op, Server};
use crate::support::*;

const WEB_PAGE: Fault = Fault::Say("<html><body>We will be back soon</body></html>");

/// Gives every request a fault while records are written past `local_size`, and then lifts it.
async fn rides_out(fault: Fault, says: &str) {
    let (server, place) = Server::with_place().await;
    let place = place.with(|options| {
        options.segment_size = 1 << 20;
        options.local_size = 0;
    });
    let store = place.begin().await;
    write(&store, 0..10).await;
    store.offload(true).await.unwrap();

    server.inject(move |_| Some(fault));
    let uploaded = tiers(&store).await.bucket.requests.uploaded_bytes;
    for start in (10..200).step_by(10) {
        write(&store, start..start + 10).await;
    }
    until_it_says(&store, says).await;
    let hot = store.read_by_offset("n", "s", Offset(10), EVERYTHING).await.unwrap();
    assert_eq!(hot.len(), 190);
    assert!(tiers(&store).await.bucket.requests.uploaded_bytes < uploaded + RECORD_BYTES as u64);
    assert!(tiers(&store).await.unshipped_bytes > 190 * RECORD_BYTES as u64);

    server.heal();
    until(async || tiers(&store).await.disk.bytes <= 1 << 20).await;
    until_uploaded(&store).await;
    until_all_is_well(&store).await;
    until(async || read(&store).await == Ok(200)).await;
    drop(store);
    place.restores(200).await;
}

#[tokio::test]
async fn a_bucket_that_fails_is_ridden_out() {
    tokio::join!(
        rides_out(Fault::HangUp, "failed"),
        rides_out(Fault::Refuse(503, "SlowDown"), "503 SlowDown"),
        rides_out(Fault::Refuse(429, "TooManyRequests"), "429"),
        rides_out(Fault::Refuse(500, "InternalError"), "500"),
        rides_out(Fault::Hold, "no answer"),
    );
}

#[tokio::test]
async fn a_bucket_that_answers_wrongly_is_ridden_out() {
    tokio::join!(
        rides_out(Fault::Refuse(403, "AccessDenied"), "denies access"),
        rides_out(Fault::Refuse(400, "ExpiredToken"), "expired"),
        rides_out(Fault::Refuse(403, "RequestTimeTooSkewed"), "clock"),
        rides_out(Fault::Refuse(404, "NoSuchBucket"), "does not exist"),
        rides_out(Fault::Refuse(404, ""), "404"),
        rides_out(WEB_PAGE, "some/prefix"),
    );
}

#[tokio::test]
async fn a_bucket_that_throttles_at_random_gets_everything() {
    let (server, place) = Server::with_place().await;
    let place = place.with(|options| {
        options.segment_size = 1 << 20;
        options.durability = Durability::Bucket;
    });
    let mut random = fastrand::Rng::with_seed(6);
    let store = place.begin().await;
    server.inject(move |_| match random.u8(..8) {
        0 => Some(Fault::Refuse(503, "SlowDown")),
        1 => Some(Fault::LoseReply),
        2 => Some(Fault::Delay(Duration::from_millis(random.u64(..200)))),
        _ => None,
    });
    for start in (0..200).step_by(10) {
        write(&store, start..start + 10).await;
    }
    until(async || store.offload(true).await.is_ok()).await;
    until(async || read(&store).await == Ok(200)).await;
    assert!(tiers(&store).await.bucket.requests.failed > 0);
    drop(store);
    server.heal();
    place.restores(200).await;
}

#[tokio::test]
async fn nothing_is_acknowledged_or_shown_before_its_chunk_has_landed() {
    for fault in [Fault::Refuse(503, "SlowDown"), Fault::Refuse(403, "AccessDenied"), WEB_PAGE] {
        let (server, place) = Server::with_place().await;
        let store = place.with(|options| options.durability = Durability::Bucket).begin().await;
        server.fail(usize::MAX, Op::Put, "/tail/", fault);
        let writer = store.clone();
        let writing = tokio::spawn(async move { write(&writer, 0..1).await });
        until(async || !store.status().await.problems.is_empty()).await;
        assert!(store.status().await.ready && !writing.is_finished(), "{:?}", store.status().await);
        expect(&store, 0).await;
        server.heal();
        writing.await.unwrap();
        until_all_is_well(&store).await;
    }
}

#[tokio::test]
async fn a_wrong_answer_to_a_cold_read_is_an_error_and_is_not_kept() {
    let (server, place) = Server::with_place().await;
    let store = place.begin().await;
    write(&store, 0..10).await;
    for (fault, remedy) in [
        (Fault::Flip, Remedy::Repair),
        (Fault::Refuse(404, "NoSuchKey"), Remedy::Repair),
        (Fault::Cut, Remedy::Retry),
        (Fault::Refuse(403, "AccessDenied"), Remedy::Retry),
        (WEB_PAGE, Remedy::Retry),
    ] {
        store.offload(true).await.unwrap();
        server.fail(usize::MAX, Op::Get, "/archives/", fault);
        let error = read(&store).await.unwrap_err();
        assert!(
            error.remedy() == remedy && error.to_string().contains("archives/0/"),
            "{fault:?}: {error:?}"
        );
        server.heal();
        until(async || read(&store).await == Ok(10)).await;
    }
}

#[tokio::test]
async fn a_start_waits_for_the_bucket_and_says_so() {
    let wait = async |fault, says| {
        let (server, place) = Server::with_place().await;
        let config = place.new_disk();
        let problems = config.tiered.problems.clone();
        server.inject(move |_| Some(fault));
        let starting = tokio::spawn(open(config));
        until(async || problems.list().iter().any(|line| line.contains(says))).await;
        assert!(server.calls().len() < 10 && !starting.is_finished());
        server.heal();
        until_all_is_well(&starting.await.unwrap().unwrap()).await;
    };
    tokio::join!(
        wait(Fault::Refuse(503, "SlowDown"), "waiting for the bucket"),
        wait(Fault::Hold, "no answer")
    );
}

/// Before the attempts that follow, which take over a minute.
#[tokio::test]
async fn silence_is_reported_at_the_first_deadline() {
    let (server, place) = Server::with_place().await;
    let store = place.begin().await;
    server.inject(|_| Some(Fault::Hold));
    write(&store, 0..1).await;
    until(async || !store.status().await.problems.is_empty()).await;
    let problems = store.status().await.problems;
    assert!(problems[0].contains("no answer") && problems[0].contains("in 10s"), "{problems:?}");
}

#[tokio::test]
async fn a_listing_that_never_ends_is_given_up() {
    const PAGE: &str = "<ListBucketResult><NextContinuationToken>more</NextContinuationToken><Contents>\
        <Key>some/prefix/meta/0/epochs/0000000001</Key><Size>1</Size>\
        <LastModified>2025-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>";
    let (server, place) = Server::with_place().await;
    place.begin().await.close().await.unwrap();
    server.fail(usize::MAX, Op::List, "epochs", Fault::Say(PAGE));
    let config = place.new_disk();
    let problems = config.tiered.problems.clone();
    let starting = tokio::spawn(open(config));
    until(async || problems.list().iter().any(|line| line.contains("twice"))).await;
    server.heal();
    starting.await.unwrap().unwrap();
}

#[tokio::test]
async fn deletes_that_fail_are_made_up_for() {
    let (server, place) = Server::with_place().await;
    let store = place.begin().await;
    write(&store, 0..10).await;
    until_uploaded(&store).await;
    server.fail(usize::MAX, Op::Delete, "", Fault::Refuse(403, "AccessDenied"));
    store.offload(true).await.unwrap();
    until_it_says(&store, "denies access").await;
    assert_ne!(place.chunks().await, []);
    server.heal();
    until(async || place.chunks().await.is_empty()).await;
    until_all_is_well(&store).await;
    assert_eq!(place.list("meta/0/manifests").await.len(), 1);
}
