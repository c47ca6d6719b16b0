//! Reads: limits, long polls, lookups by time, and leader epochs.

use std::sync::Arc;

use tierlog_core::{Epoch, Offset, Record};

use crate::faulty::STORAGE_FAULTS;
use crate::prelude::*;

#[tokio::test]
async fn the_first_batch_comes_whole_whatever_the_limits() {
    let mut client = Server::start().await.client().await;
    for (partition, value) in [(0, "a"), (0, "b"), (1, "c")] {
        client.produce(partition, batch(&[value])).await.unwrap();
    }
    let request = fetch("t", &[(0, 0), (1, 0)]).with_max_bytes(1);
    assert_eq!(fetched(&client.call(12, request).await), [values(&["a"]), values(&[])]);
}

#[tokio::test]
async fn a_long_poll_wakes_on_records_or_else_at_its_deadline() {
    let server = Server::start().await;
    let mut reader = server.client().await;
    assert_eq!(fetched(&reader.call(12, long_poll(&[(0, 0)]).with_max_wait_ms(20)).await), [values(&[])]);

    reader.send(12, long_poll(&[(0, 0), (1, 0)])).await;
    until(async || server.storage.waits() == 1).await;
    server.client().await.produce(1, batch(&["a"])).await.unwrap();
    assert_eq!(fetched(&reader.receive().await), [values(&[]), values(&["a"])]);
}

#[tokio::test]
async fn a_long_poll_ends_when_its_client_disconnects_or_its_topic_goes() {
    let server = Server::start().await;
    let mut leaving = server.client().await;
    let mut staying = server.client().await;
    leaving.send(12, long_poll(&[(0, 0)])).await;
    leaving.send(12, long_poll(&[(1, 0)])).await;
    staying.send(12, long_poll(&[(0, 0)])).await;
    until(async || server.storage.waits() == 2).await;
    drop(leaving);
    until(async || server.storage.waits() == 1).await;

    server.client().await.call(5, delete_topic("t")).await;
    assert_eq!(fetched(&staying.receive().await), [Err(Code::UnknownTopicOrPartition)]);
}

#[tokio::test]
async fn min_bytes_is_waited_for_without_spinning() {
    let server = Server::start().await;
    let mut reader = server.client().await;
    let mut writer = server.client().await;
    writer.produce(0, batch(&["a"])).await.unwrap();
    reader.send(12, long_poll(&[(0, 0)]).with_min_bytes(batch(&["a"]).len() as i32 + 1)).await;
    until(async || server.storage.waits() == 1).await;
    writer.produce(0, batch(&["b"])).await.unwrap();
    assert_eq!(fetched(&reader.receive().await), [values(&["a", "b"])]);
    assert_eq!(server.storage.faults.lock().fetch_calls, 2);
}

#[tokio::test]
async fn a_reader_that_is_behind_does_not_wait_for_min_bytes_and_a_cold_partition_does_not_spin() {
    let server = Server::start().await;
    let mut client = server.client().await;
    client.produce(0, batch(&["hot"])).await.unwrap();
    client.produce(1, batch(&["cold"])).await.unwrap();
    let cold = server.storage.topic("t").await.unwrap().shard(1).unwrap().id;
    server.storage.faults.lock().cold = Some(cold);

    let both = long_poll(&[(0, 0), (1, 0)]).with_min_bytes(1 << 20);
    assert_eq!(fetched(&client.call(12, both).await), [values(&["hot"]), values(&[])]);
    client.call(12, long_poll(&[(1, 0)]).with_max_wait_ms(100)).await;
    assert!(server.storage.faults.lock().fetch_calls < 30);
}

#[tokio::test]
async fn a_storage_fault_is_retriable_and_never_out_of_range() {
    let server = Server::start().await;
    let mut client = server.client().await;
    for kind in STORAGE_FAULTS {
        server.storage.faults.lock().reads = Some(kind);
        assert_eq!(fetched(&client.call(4, long_poll(&[(0, 0)])).await), [Err(Code::NotLeaderOrFollower)]);
        assert!(fetched(&client.call(12, long_poll(&[(0, 0)])).await).remove(0).unwrap_err().is_retriable());
        assert!(listed(&client.call(7, list_offsets("t", 0, -1)).await).unwrap_err().is_retriable());
        assert!(client.committed("g").await.unwrap_err().is_retriable());
        let partition = client.call(12, metadata(&["t"])).await.topics.remove(0).partitions.remove(0);
        assert_eq!(code(partition.error_code), Err(Code::LeaderNotAvailable));
    }
}

#[tokio::test]
async fn storage_that_cannot_tell_what_has_changed_grants_no_fetch_session() {
    let mut client = Server::start().await.client().await;
    let opening = client.call(12, fetch("t", &[(0, 0)]).with_session_epoch(0)).await;
    assert_eq!((opening.error_code, opening.session_id), (0, 0));
    let continuing = client.call(12, fetch("t", &[]).with_session_id(5).with_session_epoch(1)).await;
    assert_eq!(code(continuing.error_code), Err(Code::FetchSessionIdNotFound));
}

#[tokio::test]
async fn times_are_found_though_the_producer_left_the_batchs_maximum_at_minus_one() {
    let server = Server::start().await;
    let mut client = server.client().await;
    let unset = |batch: Bytes| patched(&batch, 35, &(-1i64).to_be_bytes());
    assert_eq!(client.produce(0, unset(numbered(0))).await, Ok(0));
    assert_eq!(client.produce(0, unset(batch(&["a", "b", "c"]))).await, Ok(1));
    assert_eq!(client.produce(0, unset(numbered(1))).await, Ok(4));
    let cases =
        [(1001, (2, 1001)), (1003, (-1, -1)), (-3, (3, 1002)), (-2, (0, -1)), (-4, (0, -1)), (-5, (-1, -1))];
    for tier in ["disk", "bucket"] {
        for (timestamp, expected) in cases {
            let found = listed(&client.call(9, list_offsets("t", 0, timestamp)).await);
            assert_eq!(found, Ok(expected), "{timestamp} in the {tier}");
        }
        server.storage.offload(true).await.unwrap();
    }
}

#[tokio::test]
async fn a_reader_from_before_a_lost_tail_is_led_to_the_loss_and_not_reset() {
    let first = Server::start().await;
    first.client().await.produce(0, batch(&["a", "b", "c"])).await.unwrap();
    let mut storage = first.finish().await.reopened();
    storage.info.epoch = Epoch(4);
    storage.epochs.record(Epoch(1), Offset(0));
    storage.epochs.record(Epoch(3), Offset(2));
    let mut client =
        Server::over(Arc::new(storage), Default::default(), Default::default()).await.client().await;

    let cases =
        [(1, 9, Code::FencedLeaderEpoch), (1, 3, Code::FencedLeaderEpoch), (5, 3, Code::UnknownLeaderEpoch)];
    for (client_epoch, offset, expected) in cases.into_iter().chain([(4, 9, Code::OffsetOutOfRange)]) {
        let mut request = long_poll(&[(0, offset)]);
        request.topics[0].partitions[0].current_leader_epoch = client_epoch;
        assert_eq!(fetched(&client.call(12, request).await), [Err(expected)]);
    }
    assert_eq!(client.call(12, metadata(&["t"])).await.topics[0].partitions[0].leader_epoch, 4);
    for (epoch, expected) in
        [(1, (1, 2)), (2, (1, 2)), (3, (3, 3)), (4, (4, 3)), (5, (-1, -1)), (-1, (-1, -1))]
    {
        let end = client.call(4, end_of_epoch(epoch)).await.topics.remove(0).partitions.remove(0);
        assert_eq!((end.leader_epoch, end.end_offset), expected, "epoch {epoch}");
    }
}

#[tokio::test]
async fn a_namespace_with_an_odd_name_and_a_hole_is_read_like_any_topic() {
    let server = Server::start().await;
    let name = "made by/the library";
    for shard in ["gone", "kept"] {
        server.storage.create_shard(name, shard).await.unwrap();
        server.storage.write(name, shard, Record::new(shard)).await.unwrap();
    }
    server.storage.delete_shard(name, "gone").await.unwrap();
    let mut client = server.client().await;

    let topic = client.call(12, metadata(&[name])).await.topics.remove(0);
    assert_eq!(
        topic.partitions.iter().map(|one| (one.partition_index, one.error_code)).collect::<Vec<_>>(),
        [(0, 0), (1, 0)]
    );
    assert_eq!(listed(&client.call(7, list_offsets(name, 0, -1)).await), Ok((0, -1)));
    assert_eq!(
        fetched(&client.call(12, fetch(name, &[(0, 0), (1, 0)])).await),
        [values(&[]), values(&["kept"])]
    );
    assert_eq!(client.commit(commit("g", name, 0)).await, Ok(()));
    assert_eq!(placed(&client.call(9, produce(name, 0, batch(&["a"]))).await), Err(Code::PolicyViolation));
}
