//! The client, against a server on loopback whose answers each test scripts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tierlog_schemas::{Failure, Registry, RegistryOptions, limits};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::shown;

type Answer = (u16, String);

struct Server {
    address: String,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` is given each request's path, and how many came before it.
    async fn start(answer: impl Fn(&str, usize) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        tokio::spawn(async move {
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
                let (status, body) = answer(head.split(' ').nth(1).unwrap(), requests.lock().len());
                requests.lock().push(head);
                let response = format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{body}");
                // The client hangs up on an answer that is too long.
                let _ = stream.write_all(response.as_bytes()).await;
            }
        });
        server
    }

    fn registry(&self) -> Registry {
        registry(&format!("http://{}", self.address))
    }

    fn count(&self) -> usize {
        self.requests.lock().len()
    }
}

fn options(url: &str) -> RegistryOptions {
    RegistryOptions { url: url.to_owned(), ..RegistryOptions::default() }
}

fn registry(url: &str) -> Registry {
    Registry::new(options(url)).unwrap()
}

/// A JSON Schema that refers to version 1 of each of `subjects`.
fn found(schema: &str, subjects: &[String]) -> Answer {
    let references: Vec<_> =
        subjects.iter().map(|name| json!({"name": name, "subject": name, "version": 1})).collect();
    (200, json!({"schema": schema, "schemaType": "JSON", "references": references}).to_string())
}

fn not_found(code: u32) -> Answer {
    (404, json!({"error_code": code, "message": "not found"}).to_string())
}

async fn undecodable(registry: &Registry, id: u32) -> String {
    match registry.schema(id).await {
        Err(Failure::Undecodable(reason)) => reason.to_string(),
        other => panic!("{other:?}"),
    }
}

async fn unavailable(registry: &Registry) -> String {
    match registry.schema(1).await {
        Err(Failure::Unavailable(error)) => error.to_string(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn misses_share_one_request_whether_it_fails_or_not() {
    let server =
        Server::start(|_, before| if before == 0 { (500, String::new()) } else { found("{}", &[]) }).await;
    let registry = server.registry();
    join_all((0..20).map(|_| unavailable(&registry))).await;
    assert_eq!(server.count(), 1);
    let schemas = join_all((0..20).map(|_| registry.schema(1))).await;
    let cached = registry.schema(1).await.unwrap();
    assert!(schemas.into_iter().all(|schema| Arc::ptr_eq(&schema.unwrap(), &cached)));
    assert_eq!(server.count(), 2);
}

#[tokio::test]
async fn only_the_registrys_own_word_makes_a_record_undecodable() {
    let statuses = [301, 401, 403, 404, 429, 500, 503].map(|status| (status, String::new()));
    for answer in
        statuses.into_iter().chain([not_found(404), (200, "<html>".to_owned()), (200, r#"{"sch"#.to_owned())])
    {
        let server = Server::start(move |_, _| answer.clone()).await;
        assert!(unavailable(&server.registry()).await.contains(&server.address));
    }
    for (reference_answer, is_final) in
        [(not_found(40401), true), (not_found(40402), true), ((503, String::new()), false)]
    {
        let answer = move |_: &str, before| {
            if before == 0 { found("{}", &["a".to_owned()]) } else { reference_answer.clone() }
        };
        let failure = Server::start(answer).await.registry().schema(1).await.unwrap_err();
        assert_eq!(matches!(failure, Failure::Undecodable(_)), is_final, "{failure}");
    }
    let server = Server::start(|_, _| found("{", &[])).await;
    assert!(undecodable(&server.registry(), 1).await.contains("cannot be read"));
    assert!(undecodable(&server.registry(), u32::MAX).await.contains("no schema"));
}

#[tokio::test(start_paused = true)]
async fn a_registry_that_never_answers_is_unavailable() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let registry = registry(&format!("http://{}", listener.local_addr().unwrap()));
    assert!(unavailable(&registry).await.contains("in time"));
}

#[tokio::test]
async fn an_unknown_id_is_remembered_for_a_while() {
    let server =
        Server::start(|_, before| if before == 0 { not_found(40403) } else { found("{}", &[]) }).await;
    let registry = server.registry();
    assert_eq!(undecodable(&registry, 7).await, "the registry has no schema 7");
    undecodable(&registry, 7).await;
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(10)).await;
    tokio::time::resume();
    registry.schema(7).await.unwrap();
}

#[tokio::test]
async fn the_cache_is_bounded_and_unknown_ids_do_not_empty_it() {
    let large = format!("{{}}{}", " ".repeat(limits::SCHEMA_BYTES - 2));
    let large = found(&large, &[]);
    let server =
        Server::start(move |path, _| if path.ends_with("/1") { found("{}", &[]) } else { large.clone() })
            .await;
    let registry = server.registry();
    registry.schema(1).await.unwrap();
    // These ids are refused without a request.
    for id in u32::MAX - 1_100..u32::MAX {
        undecodable(&registry, id).await;
    }
    registry.schema(1).await.unwrap();
    assert_eq!(server.count(), 1);
    for id in (2..=9).chain([9, 1]) {
        registry.schema(id).await.unwrap();
    }
    assert_eq!(server.count(), 10);
}

#[tokio::test]
async fn references_are_followed_once_each_even_in_a_cycle() {
    let both = ["a/b?".to_owned(), "c".to_owned()];
    let server = Server::start(move |path, _| match path {
        "/under/schemas/ids/1" => found(r#"{"$ref":"a/b?"}"#, &both[..1]),
        "/under/subjects/a%2Fb%3F/versions/1?deleted=true" => found(r#"{"$ref":"c"}"#, &both),
        "/under/subjects/c/versions/1?deleted=true" => found(r#"{"type":"integer"}"#, &both),
        _ => not_found(404),
    })
    .await;
    let schema = registry(&format!("http://{}/under/", server.address)).schema(1).await.unwrap();
    assert_eq!(shown(&schema, b"1"), "1");
    crate::assert_refused(crate::decode(&schema, b"true"), "not an integer");
    assert_eq!(server.count(), 3);
}

#[tokio::test]
async fn references_are_bounded_in_depth_count_and_size() {
    let chain = Server::start(|_, before| found("{}", &[format!("s{before}")])).await;
    assert!(undecodable(&chain.registry(), 1).await.contains("deeper"));
    assert_eq!(chain.count(), 1 + limits::REFERENCE_DEPTH);

    let names = |prefix: usize| (0..60).map(|n| format!("s{prefix}-{n}")).collect::<Vec<_>>();
    let wide =
        Server::start(move |_, before| found("{}", &if before < 2 { names(before) } else { Vec::new() }))
            .await;
    assert!(undecodable(&wide.registry(), 1).await.contains("more references"));
    assert_eq!(wide.count(), 1 + limits::REFERENCES);

    let large =
        Server::start(|_, before| found(&" ".repeat(limits::SCHEMA_BYTES / 2), &[format!("s{before}")]))
            .await;
    assert!(undecodable(&large.registry(), 1).await.contains("over the limit"));
    assert_eq!(large.count(), 3);

    let endless = Server::start(|_, _| (200, " ".repeat(4 * limits::SCHEMA_BYTES))).await;
    assert!(undecodable(&endless.registry(), 1).await.contains("over the limit"));
}

#[tokio::test]
async fn a_login_is_sent_and_never_shown() {
    let server = Server::start(|_, _| (401, String::new())).await;
    let in_url = options(&format!("http://ann:secret%2F@{}", server.address));
    let beside = RegistryOptions { login: Some(("bob".to_owned(), "secret".to_owned())), ..in_url.clone() };
    for (options, header) in [(in_url, "Basic YW5uOnNlY3JldC8="), (beside, "Basic Ym9iOnNlY3JldA==")] {
        let registry = Registry::new(options.clone()).unwrap();
        let said = format!("{options:?} {registry:?} {}", unavailable(&registry).await);
        assert!(said.contains("401") && !said.contains("secret"), "{said}");
        assert!(server.requests.lock().last().unwrap().contains(header));
    }
    for url in [
        "ann:secret@localhost",
        "http://ann:secret@",
        "http://ann:1/secret@localhost",
        "http://ann:#secret@localhost",
    ] {
        let error = Registry::new(options(url)).unwrap_err().to_string();
        assert!(!error.contains("secret"), "{error}");
    }
}
