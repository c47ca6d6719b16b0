//! Writes: what is stored, what is refused, and in what order.

use kafka_protocol::messages::{
    ApiVersionsRequest, FindCoordinatorRequest, InitProducerIdRequest, MetadataResponse,
};
use tierlog_core::batch::{Batch, Codec};
use tierlog_core::{ErrorKind, err};
use tokio::io::AsyncWriteExt;

use crate::faulty::STORAGE_FAULTS;
use crate::prelude::*;

async fn stored(client: &mut Client) -> Result<Vec<String>, Code> {
    fetched(&client.call(12, fetch("t", &[(0, 0)])).await).remove(0)
}

/// Sends one batch for each sequence number without waiting, and gives the outcomes.
async fn in_flight(client: &mut Client, sequences: &[i32]) -> Vec<Result<i64, Code>> {
    let mut outcomes = Vec::new();
    for first in sequences {
        client.send(9, produce("t", 0, numbered(*first))).await;
    }
    for _ in sequences {
        outcomes.push(placed(&client.receive().await));
    }
    outcomes
}

#[tokio::test]
async fn a_batch_is_stored_in_its_own_codec_whether_checked_at_once_or_on_another_thread() {
    let mut client = Server::start().await.client().await;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(200_000).collect();
    for (codec, value) in Codec::ALL.into_iter().flat_map(|codec| [(codec, "tiny"), (codec, &noise)]) {
        let offset = client.produce(0, batch_with(&[value], codec, None)).await.unwrap();
        let response = client.call(12, fetch("t", &[(0, offset)])).await;
        let records = response.responses[0].partitions[0].records.as_ref().unwrap();
        assert_eq!(Batch::first_of(records).unwrap().codec(), Ok(codec));
        assert_eq!(fetched(&response), [values(&[value])]);
    }
}

#[tokio::test]
async fn snappy_in_javas_framing_reads_back() {
    let mut client = Server::start().await.client().await;
    let raw = batch_with(&["a", "b"], Codec::Snappy, None);
    let (header, block) = raw.split_at(61);
    let framing = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
    let framed = [header, framing, &(block.len() as u32).to_be_bytes(), block].concat();
    assert_eq!(client.produce(0, patched(&framed, 0, &[])).await, Ok(0));
    assert_eq!(stored(&mut client).await, values(&["a", "b"]));
}

#[tokio::test]
async fn bad_batches_get_kafkas_errors_and_spoil_no_other_partition() {
    let mut client = Server::start().await.client().await;
    let good = batch(&["good"]);
    let huge_count = patched(&patched(&good, 57, &i32::MAX.to_be_bytes()), 23, &(i32::MAX - 1).to_be_bytes());
    let huge_header_count =
        patched(&[&good[..good.len() - 1], &[0xfe, 0xff, 0xff, 0xff, 0x0f]].concat(), 61, &[28]);
    let bomb = zstd::encode_all(std::io::Read::take(std::io::repeat(0), 65 << 20), 1).unwrap();
    let cases = [
        ([&good[..good.len() - 2], b"!\0"].concat().into(), Code::CorruptMessage),
        (good.slice(..40), Code::CorruptMessage),
        (Bytes::new(), Code::CorruptMessage),
        (huge_count, Code::CorruptMessage),
        (huge_header_count, Code::CorruptMessage),
        (patched(&good, 16, &[1]), Code::InvalidRecord),
        (patched(&good, 22, &[0x10]), Code::InvalidRecord),
        ([&good[..], &good].concat().into(), Code::InvalidRecord),
        (batch(&[&"x".repeat(1_100_000)]), Code::MessageTooLarge),
        (patched(&[&good[..61], &bomb].concat(), 22, &[4]), Code::MessageTooLarge),
    ];
    for (index, (bad, expected)) in cases.into_iter().enumerate() {
        let response = client.call(9, produce_many("t", [(0, bad), (1, good.clone())])).await;
        let partitions = &response.responses[0].partition_responses;
        assert_eq!(
            (placed(&response), partitions[1].base_offset),
            (Err(expected), index as i64),
            "case {index}"
        );
        assert!(partitions[0].error_message.is_some());
    }
    assert_eq!(stored(&mut client).await, values(&[]));
    let odd_acks = produce("t", 0, good).with_acks(2);
    assert_eq!(placed(&client.call(9, odd_acks).await), Err(Code::InvalidRequiredAcks));
}

#[tokio::test]
async fn storage_faults_are_retriable_at_every_version() {
    let server = Server::start().await;
    let mut client = server.client().await;
    for kind in STORAGE_FAULTS {
        server.storage.faults.lock().appends.extend([kind; 2]);
        assert_eq!(
            placed(&client.call(3, produce("t", 0, batch(&["a"]))).await),
            Err(Code::NotLeaderOrFollower)
        );
        assert!(client.produce(0, batch(&["a"])).await.unwrap_err().is_retriable(), "{kind:?}");
    }
}

#[tokio::test]
async fn writes_go_on_while_earlier_ones_wait_and_none_is_acknowledged_before_it_is_durable() {
    for outcome in [Ok(()), Err(err!(SyncFailed, "the fsync failed"))] {
        let server = Server::start().await;
        let mut client = server.client().await;
        server.storage.durable.send_replace(None);
        for first in 0..5 {
            client.send(9, produce("t", 0, numbered(first))).await;
        }
        client.send(12, metadata(&["t"])).await;
        until(async || server.storage.faults.lock().append_calls == 5).await;

        server.storage.durable.send_replace(Some(outcome.clone()));
        for offset in 0..5 {
            let expected = outcome.clone().map(|()| offset).map_err(|_| Code::NotLeaderOrFollower);
            assert_eq!(placed(&client.receive().await), expected);
        }
        assert_eq!(client.receive::<MetadataResponse>().await.topics.len(), 1);
    }
}

#[tokio::test]
async fn a_write_that_is_not_durable_in_time_times_out_and_its_retry_is_a_duplicate() {
    let server = Server::start().await;
    let mut client = server.client().await;
    server.storage.durable.send_replace(None);
    let without_timeout = produce("t", 0, numbered(0)).with_timeout_ms(0);
    assert_eq!(placed(&client.call(9, without_timeout).await), Err(Code::RequestTimedOut));
    server.storage.durable.send_replace(Some(Ok(())));
    assert_eq!(in_flight(&mut client, &[0, 1]).await, [Ok(0), Ok(1)]);
}

#[tokio::test]
async fn waiting_writes_are_bounded_and_all_are_answered_in_the_end() {
    let server = Server::start().await;
    let mut client = server.client().await;
    server.storage.durable.send_replace(None);
    let requests: Vec<_> = (0..1200).map(|_| client.encode(9, produce("t", 0, batch(&["a"])))).collect();
    client.write(&requests.concat()).await;
    until(async || server.storage.faults.lock().append_calls > 500).await;
    assert!(server.client().await.is_served().await);
    assert!(server.storage.faults.lock().append_calls < 1024);

    server.storage.durable.send_replace(Some(Ok(())));
    for offset in 0..1200 {
        assert_eq!(placed(&client.receive().await), Ok(offset));
    }
}

#[tokio::test]
async fn a_stopping_server_answers_the_writes_that_it_took() {
    let server = Server::start().await;
    let mut writer = server.client().await;
    let mut reader = server.client().await;
    server.storage.durable.send_replace(None);
    writer.send(9, produce("t", 0, batch(&["a"]))).await;
    reader.send(12, long_poll(&[(1, 0)])).await;
    until(async || server.storage.faults.lock().append_calls == 1 && server.storage.waits() == 1).await;

    server.stop.cancel();
    assert_eq!(reader.frame().await, None);
    server.storage.durable.send_replace(Some(Ok(())));
    assert_eq!((placed(&writer.receive().await), writer.frame().await), (Ok(0), None));
    server.finish().await;
}

#[tokio::test]
async fn the_last_five_batches_are_stored_once_however_often_they_are_sent() {
    let server = Server::start().await;
    let offsets = [0, 1, 2, 3, 4].map(Ok);
    assert_eq!(in_flight(&mut server.client().await, &[0, 1, 2, 3, 4]).await, offsets);
    let mut client = server.client().await;
    assert_eq!(in_flight(&mut client, &[0, 1, 2, 3, 4]).await, offsets);
    assert_eq!(client.produce(0, numbered(9)).await, Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(stored(&mut client).await, values(&["0", "1", "2", "3", "4"]));
}

#[tokio::test]
async fn the_last_five_batches_are_stored_once_after_a_restart_or_a_restore_from_the_tail_or_the_archives() {
    let mut server = Server::start().await;
    let cases = [
        (Restart::Stopped, false),
        (Restart::Replaced, false),
        (Restart::Stopped, true),
        (Restart::Replaced, true),
    ];
    for (first, (restart, is_archived)) in (0..).step_by(5).zip(cases) {
        let sequences = Vec::from_iter(first..first + 5);
        let offsets = Vec::from_iter(sequences.iter().map(|first| Ok(i64::from(*first))));
        assert_eq!(in_flight(&mut server.client().await, &sequences).await, offsets);
        if is_archived {
            server.storage.offload(true).await.unwrap();
        }
        server = server.after(restart).await;
        assert_eq!(in_flight(&mut server.client().await, &sequences).await, offsets, "{restart:?}");
    }
    assert_eq!(listed(&server.client().await.call(9, list_offsets("t", 0, -1)).await), Ok((20, -1)));
}

#[tokio::test]
async fn later_batches_do_not_overtake_one_that_failed() {
    let server = Server::start().await;
    let mut client = server.client().await;
    server.storage.faults.lock().appends.push_back(ErrorKind::Full);
    assert_eq!(in_flight(&mut client, &[0, 1, 2]).await, [Err(Code::KafkaStorageError); 3]);
    assert_eq!(client.produce(1, numbered(5)).await, Ok(0));
    assert_eq!(in_flight(&mut client, &[0, 1, 2]).await, [0, 1, 2].map(Ok));
}

#[tokio::test]
async fn later_batches_do_not_overtake_one_that_was_sent_before_its_topic_existed() {
    let server = Server::start().await;
    let mut client = server.client().await;
    let mut send = async |first| placed(&client.call(9, produce("late", 0, numbered(first))).await);
    assert_eq!(send(0).await, Err(Code::UnknownTopicOrPartition));
    server.create("late", 1).await;
    assert_eq!([send(1).await, send(0).await, send(1).await], [Err(Code::KafkaStorageError), Ok(0), Ok(1)]);
}

#[tokio::test]
async fn acks_0_gets_no_reply_and_hears_of_a_failure_by_a_disconnect() {
    let server = Server::start().await;
    let mut client = server.client().await;
    client.send(9, produce("t", 0, batch(&["a"])).with_acks(0)).await;
    client.awaited.clear();
    assert_eq!(stored(&mut client).await, values(&["a"]));
    client.send(9, produce("t", 9, batch(&["b"])).with_acks(0)).await;
    assert_eq!(client.frame().await, None);
}

#[tokio::test]
async fn what_a_client_sent_before_it_closed_is_stored_and_answered() {
    let server = Server::start().await;
    let mut client = server.client().await;
    let requests: Vec<_> = (0..100).map(|first| client.encode(9, produce("t", 0, numbered(first)))).collect();
    client.write(&requests.concat()).await;
    client.stream.shutdown().await.unwrap();
    for offset in 0..100 {
        assert_eq!(placed(&client.receive().await), Ok(offset));
    }
    assert_eq!(client.frame().await, None);
}

#[tokio::test]
async fn five_thousand_partitions_take_one_call_each_way() {
    let server = Server::start().await;
    let mut client = server.client().await;
    server.create("wide", 5000).await;
    let value = "x".repeat(1100);
    client.call(9, produce_many("wide", (0..5000).map(|partition| (partition, batch(&[&value]))))).await;
    let places: Vec<_> = (0..5000).map(|partition| (partition, 0)).collect();
    assert_eq!(fetched(&client.call(12, fetch("wide", &places)).await), vec![values(&[&value]); 5000]);
    let faults = server.storage.faults.lock();
    assert_eq!((faults.append_calls, faults.fetch_calls), (1, 1));
}

#[tokio::test]
async fn a_transactional_producer_is_told_why_in_the_way_that_its_client_shows() {
    let server = Server::start().await;
    let fatal = [
        ("apache-kafka-java", Code::UnsupportedVersion),
        ("librdkafka", Code::TransactionalIdAuthorizationFailed),
    ];
    for (software, expected) in fatal {
        let mut client = server.client().await;
        client.call(3, ApiVersionsRequest::default().with_client_software_name(text(software))).await;
        let refusal =
            client.call(3, FindCoordinatorRequest::default().with_key(text("id")).with_key_type(1)).await;
        assert_eq!(code(refusal.error_code), Err(expected));
        assert!(refusal.error_message.unwrap().contains("has no transactions"));
        let request = InitProducerIdRequest::default().with_transactional_id(Some(text("id")));
        assert_eq!(code(client.call(4, request).await.error_code), Err(expected));
    }
}
