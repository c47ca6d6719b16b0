use std::time::Duration;

use tierlog_core::batch::{Codec, Sequence};
use tierlog_core::{Bounds, Epoch, Error, ErrorKind, Offset, Record};
use tierlog_http::api::PartitionWant;

use crate::harness::*;

fn want(partition: u32, offset: u64) -> PartitionWant {
    PartitionWant { partition, offset: Offset(offset), max_bytes: usize::MAX, until: Offset::MAX }
}

#[tokio::test]
async fn batches_come_back_as_they_were_sent_and_each_want_has_its_own_outcome() {
    let server = Server::start().await.with_topic("t", 4).await;
    let sent = [(0, batch(&[Record::new("a"), Record::new("b")], Codec::Zstd, None)), (2, one("c"))];
    server.client.append("t", &sent).await.unwrap();
    let wants = [want(2, 0), want(1, 0), want(3, 9), want(0, 1)];
    let fetched = server.client.fetch("t", &wants, usize::MAX, Duration::ZERO).await.unwrap();
    let stored = |index: usize| {
        let (_, batch) = &sent[index];
        let (front, rest) = batch.placed(Offset(0), Epoch(1));
        Ok([&front, rest].concat())
    };
    let bytes: Vec<_> =
        fetched.iter().map(|it| it.as_ref().map(|it| it.batches.concat()).map_err(Error::kind)).collect();
    assert_eq!(bytes, [stored(1), Ok(vec![]), Err(ErrorKind::OffsetOutOfRange), stored(0)]);
    assert_eq!(
        fetched[3].as_ref().unwrap().bounds,
        Bounds { first: Offset(0), end: Offset(2), epoch: Epoch(1) }
    );
}

#[tokio::test]
async fn a_batch_sent_twice_is_stored_once() {
    let server = Server::start().await.with_topic("t", 1).await;
    let producer = server.client.new_producer_id().await.unwrap();
    let numbered =
        |first| (0, batch(&[Record::new("a")], Codec::None, Some(Sequence { producer, epoch: 0, first })));
    server.client.append("t", &[numbered(0)]).await.unwrap();
    let places = server.client.append("t", &[numbered(0), numbered(1), numbered(5)]).await.unwrap();
    let offsets: Vec<_> =
        places.iter().map(|it| it.as_ref().map(|it| it.base_offset.0).map_err(Error::kind)).collect();
    assert_eq!(offsets, [Ok(0), Ok(1), Err(ErrorKind::OutOfOrderSequence)]);
    let known = server.client.producers("t", 0).await.unwrap();
    assert_eq!((known[0].id, known[0].last_sequence), (producer, 1));
}

#[tokio::test]
async fn a_fetch_waits_for_a_record_or_its_deadline() {
    let server = Server::start().await.with_topic("t", 2).await;
    let fetch = async |wait| {
        let fetched = server.client.fetch("t", &[want(0, 0), want(1, 0)], 1, wait).await.unwrap();
        fetched.into_iter().map(|it| it.unwrap().batches.len()).collect::<Vec<_>>()
    };
    let write_later = async {
        assert_eq!(fetch(Duration::from_millis(100)).await, [0, 0]);
        server.client.append("t", &[(1, one("a"))]).await.unwrap();
    };
    let (batch_counts, ()) = tokio::join!(fetch(Duration::MAX), write_later);
    assert_eq!(batch_counts, [0, 1]);
}

#[tokio::test]
async fn an_unsound_body_writes_nothing() {
    let server = Server::start().await.with_topic("t", 1).await;
    for body in ["\0\0", "\0\0\0\0not a batch"] {
        server.post("/v1/topics/t/batches", body).await.is_error(400, "corrupt_batch", "batch 1");
    }
    let error = server.client.append("t", &[(0, one("a")), (1, one("b"))]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownShard);
    assert_eq!(server.client.topics().await.unwrap()[0].records, 0);
}
