//! Malformed, oversized, slow and silent clients.

use kafka_protocol::messages::{MetadataResponse, ProduceRequest};
use kafka_protocol::protocol::Encodable;

use crate::client::framed;
use crate::prelude::*;

#[tokio::test]
async fn a_malformed_request_costs_its_connection_after_earlier_ones_are_answered() {
    let server = Server::start().await;
    let cases = [
        framed(b""),
        framed(b"\0\x03"),
        framed(b"\x7f\x7f\0\0\0\0\0\0\xff\xff"),
        framed(b"\0\x03\0\x63\0\0\0\0\xff\xff"),
        framed(b"\0\x03\0\x01\0\0\0\0\xff\xff\x7f\xff\xff\xff"),
        framed(b"\0\x03\0\x09\0\0\0\0\xff\xff\0\xff\xff\xff\xff\x0f"),
        framed(b"\0\x03\0\x09\0\0\0\0\xff\xff\xff\xff\xff\xff\x0f"),
        framed(b"\0\x03\0\x01\0\0\0\0\xff\xff\0\0\0\x01\0\x01\xff"),
        framed(b"\0\x0c\0\0\0\0\0\0\xff\xff\xff\xff\0\0\0\0\0\0"),
        b"\xff\xff\xff\xff".to_vec(),
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
    ];
    for bad in cases {
        let mut client = server.client().await;
        let good = client.encode(12, metadata(&["t"]));
        client.write(&[good, bad.clone()].concat()).await;
        assert_eq!(client.receive::<MetadataResponse>().await.topics.len(), 1);
        assert_eq!(client.frame().await, None, "{bad:?}");
    }
}

#[tokio::test]
async fn too_long_a_request_is_refused_while_earlier_ones_fill_the_outbox() {
    let server = Server::start().await;
    let mut client = server.client().await;
    client.send(12, long_poll(&vec![(0, 0); 20_000])).await;
    client.write(b"\xff\xff\xff\xff").await;
    assert_eq!(client.frame().await, None);
}

#[tokio::test]
async fn a_produce_cut_at_any_byte_stores_nothing() {
    let server = Server::start().await;
    let mut body = Vec::new();
    produce_many("t", [(0, batch(&["a"])), (1, batch(&["b"]))]).encode(&mut body, 9).unwrap();
    for length in 0..body.len() {
        let mut client = server.client().await;
        let request = client.encode_body::<ProduceRequest>(9, &body[..length]);
        client.write(&request).await;
        assert_eq!(client.frame().await, None);
    }
    assert_eq!(server.storage.faults.lock().append_calls, 0);
}

#[tokio::test]
async fn entries_are_limited_and_asking_twice_does_not_double_the_answer() {
    let server = Server::start().await;
    let mut client = server.client().await;
    assert_eq!(client.call(12, metadata(&vec!["t"; 100_000])).await.topics.len(), 1);
    client.send(12, metadata(&vec!["t"; 100_001])).await;
    assert_eq!(client.frame().await, None);
}

#[tokio::test]
async fn one_request_creates_only_so_many_topics() {
    let mut client = Server::start().await.client().await;
    let names: Vec<_> = (0..101).map(|number| format!("auto-{number}")).collect();
    let request = metadata(&names.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(
        code(client.call(12, request.clone()).await.topics[100].error_code),
        Err(Code::LeaderNotAvailable)
    );
    assert_eq!(client.call(12, request).await.topics[100].error_code, 0);

    let mut request = create_topic("many", 1, &[]);
    request.topics = vec![request.topics[0].clone(); 10_001];
    assert_eq!(code(client.call(7, request).await.topics[0].error_code), Err(Code::PolicyViolation));
}

#[tokio::test]
async fn the_largest_batch_fits_in_a_request_and_in_a_reply() {
    let mut client = Server::start().await.client().await;
    client.call(2, replace_configs("t", "max.message.bytes", "32MiB")).await;
    let value = "x".repeat((32 << 20) - 100);
    assert_eq!(client.produce(0, batch(&[&value])).await, Ok(0));
    assert!(fetched(&client.call(12, fetch("t", &[(0, 0)])).await) == [values(&[&value])]);
}

#[tokio::test]
async fn a_batch_over_our_limit_is_refused_by_name_whatever_the_topic_allows() {
    let mut client = Server::start().await.client().await;
    client.call(2, replace_configs("t", "max.message.bytes", "67108864")).await;
    let shown = client.call(4, describe_configs(2, "t", &["max.message.bytes"])).await;
    assert_eq!(shown.results[0].configs[0].value, Some(text("33554432")));

    let huge = patched(&[&batch(&["a"]), &vec![0; 40 << 20][..]].concat(), 0, &[]);
    assert_eq!(client.produce(0, huge).await, Err(Code::MessageTooLarge));
    assert_eq!(client.produce(0, batch(&["a"])).await, Ok(0));
}

#[tokio::test]
async fn a_connection_over_the_limit_is_closed_until_there_is_room() {
    let server = Server::with(|options| options.max_connections = 1).await;
    let mut first = server.client().await;
    assert!(first.is_served().await);
    // The reset may come before the connection is seen to be made.
    let connect = || tokio::net::TcpStream::connect(server.address);
    let refused = async { connect().await?.peek(&mut [0]).await };
    assert_eq!(refused.await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    drop(first);
    until(async || match connect().await {
        Ok(stream) => Client::over(stream).is_served().await,
        Err(_) => false,
    })
    .await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_but_not_one_that_waits_for_us() {
    let server = Server::with(|options| options.idle_timeout = Duration::from_secs(2)).await;
    let mut polling = server.client().await;
    polling.send(12, long_poll(&[(0, 0)])).await;
    until(async || server.storage.waits() == 1).await;
    assert_eq!(server.client().await.frame().await, None);
    server.storage.write("t", "0", tierlog_core::Record::new("a")).await.unwrap();
    assert_eq!(fetched(&polling.receive().await), [values(&["a"])]);
}

#[tokio::test]
async fn clients_that_stall_in_a_large_request_are_closed_once_memory_is_short() {
    let server = Server::with(|options| options.buffer_bytes = 2 << 20).await;
    let large = batch(&[&"x".repeat(1_000_000)]);
    let mut stalled = Vec::new();
    for _ in 0..4 {
        let mut client = server.client().await;
        let request = client.encode(9, produce("t", 0, large.clone()));
        client.write(&request[..70_000]).await;
        stalled.push(Box::pin(async move { client.frame().await }));
    }
    let mut client = server.client().await;
    assert_eq!(client.produce(0, batch(&["small"])).await, Ok(0));
    assert_eq!(client.produce(0, large).await, Ok(1));
    let (first_to_end, ..) = futures_util::future::select_all(stalled).await;
    assert_eq!(first_to_end, None);
}

#[tokio::test]
async fn more_large_requests_than_the_budget_holds_all_get_through() {
    let server = Server::with(|options| options.buffer_bytes = 1 << 20).await;
    let large = batch(&[&"x".repeat(1_000_000)]);
    let writers = (0..12).map(|_| async { server.client().await.produce(0, large.clone()).await.unwrap() });
    let mut offsets = futures_util::future::join_all(writers).await;
    offsets.sort();
    assert_eq!(offsets, Vec::from_iter(0..12));
}

#[tokio::test]
async fn a_client_that_does_not_read_is_not_fetched_for_and_holds_nobody_up() {
    let server = Server::start().await;
    let mut not_reading = server.client().await;
    let mut other = server.client().await;
    let value = "x".repeat(1_000_000);
    other.produce(0, batch(&[&value])).await.unwrap();
    for _ in 0..200 {
        not_reading.send(12, fetch("t", &[(0, 0)])).await;
    }
    until(async || server.storage.faults.lock().fetch_calls > 0).await;
    assert_eq!(fetched(&other.call(12, fetch("t", &[(0, 0)])).await), [values(&[&value])]);
    assert!(server.storage.faults.lock().fetch_calls < 100);
}
