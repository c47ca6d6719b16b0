//! The leader epochs that go with listed and committed offsets.

use kafka_protocol::messages::{OffsetFetchRequest, offset_fetch_request};

use crate::prelude::*;

/// Offsets 0 and 1 are of epoch 1, and 2 and 3 of epoch 2, which began on an empty disk and so cannot tell
/// whether a tail was lost. The group `g` has committed 2.
async fn replaced() -> Server {
    let server = Server::start().await;
    let mut client = server.client().await;
    client.produce(0, batch(&["a", "b"])).await.unwrap();
    client.commit(commit("g", "t", 2)).await.unwrap();
    let server = server.after(Restart::Replaced).await;
    server.client().await.produce(0, batch(&["c", "d"])).await.unwrap();
    server
}

/// The offset and epoch of a group in partition 0, asked for as a consumer does.
async fn fetch_commit(client: &mut Client, group: &str) -> (i64, i32) {
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default()
        .with_name(text("t"))
        .with_partition_indexes(vec![0]);
    let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
    let found = client.call(7, request).await.topics.remove(0).partitions.remove(0);
    (found.committed_offset, found.committed_leader_epoch)
}

#[tokio::test]
async fn a_client_that_resends_the_epoch_it_fetched_makes_progress() {
    let server = replaced().await;
    let mut sarama = server.client().await;
    assert_eq!(fetch_commit(&mut sarama, "g").await, (2, 1));
    sarama.commit(commit("g", "t", 3)).await.unwrap();
    assert_eq!(fetch_commit(&mut server.client().await, "g").await, (3, 2));

    let mut reconnected = server.client().await;
    reconnected.commit(commit("g", "t", 4)).await.unwrap();
    assert_eq!(fetch_commit(&mut reconnected, "g").await, (4, 2));
}

#[tokio::test]
async fn a_reader_from_before_the_start_does_not_get_a_later_epoch_from_another_connection_or_group() {
    let server = replaced().await;
    let mut monitor = server.client().await;
    assert_eq!(fetch_commit(&mut monitor, "g").await, (2, 1));
    server.client().await.commit(commit("g", "t", 4)).await.unwrap();
    monitor.commit(commit("other", "t", 4)).await.unwrap();
    for group in ["g", "other"] {
        assert_eq!(fetch_commit(&mut monitor, group).await, (2, 1), "{group}");
    }
}

#[tokio::test]
async fn a_listed_offset_has_the_epoch_of_the_record_at_it() {
    const LATEST: i64 = -1;
    const EARLIEST: i64 = -2;
    let server = replaced().await.after(Restart::Stopped).await;
    let partition = server.storage.topic("t").await.unwrap().shard(0).unwrap().id;
    let mut client = server.client().await;
    // The first offset, what is asked for, and the answer. Where no record is yet, the epoch is the present one.
    let cases = [(0, LATEST, (4, 3)), (0, EARLIEST, (0, 1)), (2, EARLIEST, (2, 2)), (4, EARLIEST, (4, 3))];
    for (first, timestamp, expected) in cases {
        server.storage.trim(partition, tierlog_core::Offset(first)).await.unwrap();
        let found =
            client.call(7, list_offsets("t", 0, timestamp)).await.topics.remove(0).partitions.remove(0);
        assert_eq!((found.offset, found.leader_epoch), expected);
    }
}
