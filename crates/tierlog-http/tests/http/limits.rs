use std::time::Duration;

use tierlog_core::{ErrorKind, Record, StorageAdapter};
use tierlog_http::Options;
use tokio::io::AsyncWriteExt;

use crate::harness::*;

async fn server(configure: impl FnOnce(&mut Options)) -> Server {
    Server::starting(Default::default(), configure).await.opened().with_topic("t", 1).await
}

fn upload(declared: usize, sent: usize) -> String {
    format!("POST /v1/topics/t/records HTTP/1.0\r\nContent-Length: {declared}\r\n\r\n{}", " ".repeat(sent))
}

#[tokio::test]
async fn an_oversized_body_is_refused_whether_declared_or_chunked() {
    let server = server(|_| ()).await;
    server.connect(&upload(1 << 40, 0)).await.answer().await.is_error(413, "too_large", "8.0 MiB");
    let size = (8 << 20) + 1;
    let head = "POST /v1/topics HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked";
    let chunked =
        server.connect(&format!("{head}\r\n\r\n{size:x}\r\n{}\r\n0\r\n\r\n", " ".repeat(size))).await;
    chunked.answer().await.is_error(413, "too_large", "8.0 MiB");
}

#[tokio::test]
async fn a_client_that_is_still_sending_learns_why_it_was_refused() {
    let server = server(|_| ()).await;
    let error = server.client.append("missing", &[(0, one(vec![0; 16 << 20]))]).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");
}

#[tokio::test]
async fn silent_and_slow_clients_are_dropped() {
    let server = server(|options| options.client_timeout = Duration::from_millis(500)).await;
    let silent = server.connect("").await;
    let half_a_head = server.connect("GET /heal").await;
    server.connect(&upload(10, 5)).await.answer().await.is_error(408, "too_slow", "in time");
    assert_eq!([silent.rest().await, half_a_head.rest().await], ["", ""]);
}

#[tokio::test]
async fn a_client_that_does_not_read_is_dropped() {
    let server = server(|options| options.client_timeout = Duration::from_millis(500)).await;
    server.storage.batch_write("t", "0", &vec![Record::new(vec![b'x'; 1_000_000]); 32]).await.unwrap();
    let mut stream = server.open("GET /v1/topics/t/stream", &[], "").await;
    until(async || stream.socket.write_all(b" ").await.is_err()).await;
}

#[tokio::test]
async fn connections_past_the_limit_are_told_so_until_one_leaves() {
    let server = server(|options| options.max_connections = 2).await;
    let held = [server.connect("").await, server.connect("").await];
    server.connect("").await.answer().await.is_error(503, "busy", "limit of 2");
    drop(held);
    until(async || server.client.status().await.is_ok()).await;
}

#[tokio::test]
async fn full_buffers_refuse_large_bodies_but_not_small_ones() {
    let server = server(|options| options.buffer_bytes = 256 << 10).await;
    let large = async || server.client.append("t", &[(0, one(vec![0; 200 << 10]))]).await;
    // A length that is only declared takes nothing from the budget.
    let _connection = server.connect(&upload(8 << 20, 0)).await;
    large().await.unwrap();
    let mut hog = None;
    until(async || {
        hog = Some(server.connect(&upload(8 << 20, 300 << 10)).await);
        large().await.is_err_and(|error| error.code() == "busy")
    })
    .await;
    server.client.append("t", &[(0, one("small"))]).await.unwrap();
    drop(hog);
    until(async || large().await.is_ok()).await;
}
