use tierlog_auth::Auth;
use tierlog_core::{ErrorKind, Problems, StorageAdapter};
use tierlog_http::claim_at;

use crate::harness::*;
use crate::scripted::CLAIM;

#[tokio::test]
async fn it_is_alive_before_it_is_ready_and_says_what_it_waits_for() {
    let problems = Problems::default();
    problems.report("bucket", "unreachable");
    let server = Server::starting(Auth::default(), |options| options.problems = problems.clone()).await;
    let url = format!("http://{}", server.address);
    assert_eq!((server.get("/healthz").await.status, claim_at(&url).await), (200, None));
    for path in ["/readyz", "/v1/topics"] {
        server.get(path).await.is_error(503, "unavailable", "bucket: unreachable");
    }
    assert!(!server.ask("GET /readyz", &["Host: other.example"], "").await.body.contains("bucket"));
    let status = server.client.status().await.unwrap();
    assert_eq!((status.ready, status.problems), (false, problems.list()));

    let server = server.opened();
    assert_eq!(server.get("/readyz").await.status, 200);
    until(async || claim_at(&url).await == Some(CLAIM)).await;
    server.storage.close().await.unwrap();
    assert_eq!(server.get("/readyz").await.status, 503);
    assert_eq!(server.client.topics().await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test]
async fn offload_evicts_only_when_asked() {
    let server = Server::start().await;
    server.client.offload(false).await.unwrap();
    server.client.offload(true).await.unwrap();
    for path in ["/v1/offload", "/v1/offload?evict"] {
        assert_eq!(server.post(path, "").await.status, 200);
    }
    server.post("/v1/offload?evict=maybe", "").await.is_error(400, "invalid_request", "true or false");
    assert_eq!(*server.storage.offloads.lock().unwrap(), [false, true, false, true]);
}

#[tokio::test]
async fn every_mistake_gets_the_one_shape_of_error() {
    let server = Server::start().await;
    server.get("/v2/topics").await.is_error(404, "unknown_route", "/v2/topics");
    server.get("/v1/offload").await.is_error(405, "method_not_allowed", "GET");
    server.post("/healthz", "").await.is_error(405, "method_not_allowed", "POST");
    server.get("/v1/topics/%ff").await.is_error(400, "invalid_request", "UTF-8");
    server.get("/v1/topics/a/partitions/x/producers").await.is_error(400, "invalid_request", "number");
    server.post("/v1/topics", "{\"name\":").await.is_error(400, "invalid_json", "EOF");
    server.post("/v1/topics", r#"{"name":"a","partition":2}"#).await.is_error(
        400,
        "invalid_json",
        "partition",
    );
}

#[tokio::test]
async fn a_parameter_or_a_field_that_a_route_lacks_stops_the_request() {
    let server = Server::start().await.with_topic("t", 1).await;
    server.ask("DELETE /v1/topics/t?dry_run=true", &[], "").await.is_error(400, "invalid_request", "dry_run");
    server.post("/v1/offload", r#"{"evict":true}"#).await.is_error(400, "invalid_json", "evict");
    assert_eq!(server.post("/v1/topics/t/records", r#"{"records":[{}],"partition":1}"#).await.status, 400);
    assert_eq!(server.client.topics().await.unwrap()[0].records, 0);
}

#[tokio::test]
async fn every_described_route_exists_and_every_reference_resolves() {
    let server = Server::start().await;
    let answer = server.get("/openapi.json").await;
    let document = answer.json();
    for reference in answer.body.split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
    let paths = document["paths"].as_object().unwrap();
    let table = include_str!("../../src/server/routes/mod.rs");
    assert_eq!(paths.len(), table.matches(".route(").count() - 1, "all but /openapi.json are described");
    for (path, item) in paths {
        let concrete = path.replace("{topic}", "t").replace("{group}", "g").replace("{partition}", "0");
        for method in ["get", "post", "patch", "delete", "put"] {
            let answer = server.ask(&format!("{} {concrete}?limit=0", method.to_uppercase()), &[], "").await;
            assert_eq!(item.get(method).is_some(), answer.status != 405, "{method} {path}");
            assert!(!answer.body.contains("unknown_route"), "{method} {path}");
        }
    }
}

#[tokio::test]
async fn the_manual_has_every_route_and_every_code() {
    let Ok(manual) = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/http.md"))
    else {
        return eprintln!("skipped: a packaged crate has no manual");
    };
    let document = Server::start().await.get("/openapi.json").await.json();
    let codes = include_str!("../../src/error.rs")
        .lines()
        .filter_map(|line| line.strip_prefix("    (\"")?.split('"').next());
    for name in document["paths"].as_object().unwrap().keys().map(String::as_str).chain(codes) {
        assert!(manual.contains(&format!("{name}`")), "{name}");
    }
}

#[tokio::test]
async fn stopping_ends_streams_and_idle_connections() {
    let server = Server::start().await.with_topic("t", 1).await;
    let mut stream = server.open("GET /v1/topics/t/stream", &[], "").await;
    let _idle_connection = server.connect("").await;
    stream.expect("200 OK").await;
    server.stop.cancel();
    stream.answer().await.is_error(200, "unavailable", "stopping");
    soon(server.serving).await.unwrap();
    assert_eq!(server.client.status().await.unwrap_err().kind(), ErrorKind::Unavailable);
}
