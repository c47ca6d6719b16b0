//! Listings that are slow, endless, or hold what is not ours.

use std::time::Duration;

use super::environment::is_the_child;
use super::gcs;
use super::place::{expect, until_uploaded, write};
use super::server::{Fault, Op, Server};

/// The delete markers of a versioned bucket give such pages. No page is slow, but all together take longer than
/// a first attempt may. The server is the stand-in for GCS, since that lets a token be taken off a request.
#[tokio::test]
async fn a_listing_goes_on_through_empty_pages_and_from_a_page_that_failed() {
    const EMPTY_PAGES: usize = 12;
    if is_the_child().await {
        return;
    }
    let server = Server::like_gcs().await;
    let mut requests = 0;
    server.inject(move |call| {
        if !call.is(Op::List, "/tail/") {
            return None;
        }
        requests += 1;
        let token = call.uri.split(['?', '&']).find_map(|pair| pair.strip_prefix("continuation-token="));
        Some(match token.map(|token| token.parse().unwrap()) {
            None if requests == 1 => Fault::EmptyPage(Duration::ZERO, 1),
            None | Some(EMPTY_PAGES) => Fault::FirstPage,
            Some(_) if requests == 3 => Fault::Refuse(503, "SlowDown"),
            Some(page) => Fault::EmptyPage(Duration::from_secs(1), page + 1),
        })
    });
    gcs::environment().run(&gcs::settings(&server)).await.unwrap();
    assert_eq!(server.count(Op::List, &format!("continuation-token={EMPTY_PAGES}")), 1);
}

#[tokio::test]
async fn the_tail_is_listed_from_where_the_archives_end() {
    let (server, place) = Server::with_place().await;
    let proxy = server.other_proxy().await;
    let store = place.begin().await;
    write(&store, 0..5).await;
    until_uploaded(&store).await;
    store.offload(true).await.unwrap();
    write(&store, 5..8).await;
    until_uploaded(&store).await;
    drop(store);

    let place = place.through(&proxy.endpoint);
    expect(&place.open().await, 8).await;
    let first = proxy.calls().into_iter().find(|call| call.is(Op::List, "tail")).unwrap().uri;
    assert!(first.contains("start-after=") && first.contains("0000000001-n00000000000000000000"), "{first}");
}

#[tokio::test]
async fn a_listing_that_goes_in_a_circle_is_an_error() {
    let (server, place) = Server::with_place().await;
    place.begin().await.close().await.unwrap();
    server.fail(usize::MAX, Op::List, "tail", Fault::EmptyPage(Duration::ZERO, 1));
    let config = place.new_disk();
    let problems = config.tiered.problems.clone();
    tokio::select! {
        _ = tierlog_storage::open(config) => panic!("it has opened"),
        () = crate::support::until(async || !problems.list().is_empty()) => {}
    }
    assert!(problems.list()[0].contains("never ends"), "{:?}", problems.list());
}

/// Consoles and Hadoop make an empty object for each folder.
#[tokio::test]
async fn folder_markers_are_not_taken_for_a_log() {
    macro_rules! page {
        ($($key:literal),+) => {
            Fault::Say(concat!("<ListBucketResult>", $(
                "<Contents><Key>some/prefix/", $key, "</Key><Size>0</Size>",
                "<LastModified>2025-01-01T00:00:00Z</LastModified></Contents>",
            )+ "</ListBucketResult>"))
        };
    }
    let (server, place) = Server::with_place().await;
    server.inject(|call| {
        if call.is(Op::List, "meta%2F&") || (call.op == Op::List && call.uri.ends_with("meta%2F")) {
            Some(page!("meta/", "meta/0/", "meta/0/epochs/", "meta/catalog_$folder$"))
        } else {
            call.is(Op::List, "archives").then_some(page!("archives/0/"))
        }
    });
    let store = place.begin().await;
    server.heal();
    write(&store, 0..3).await;
    store.close().await.unwrap();
    place.restores(3).await;
}
