use tierlog_auth::Auth;
use tierlog_core::{Commit, Offset, StorageAdapter, err};

use crate::harness::*;

#[track_caller]
fn assert_has(metrics: &str, lines: &[&str]) {
    for line in lines {
        assert!(metrics.lines().any(|found| found == *line), "no {line} in:\n{metrics}");
    }
}

#[tokio::test]
async fn writes_reads_and_failures_are_counted_from_before_storage_opens() {
    let server = Server::starting(Auth::default(), |_| ()).await;
    assert_has(&server.get("/metrics").await.body, &["tierlog_ready 0"]);
    let server = server.opened();
    server.post("/v1/topics/t/records", r#"[{"value": "a"}, {"value": "bc"}]"#).await;
    server.get("/v1/topics/t/records").await;
    server.get("/v1/topics/t/records?key=none").await;
    *server.storage.durable.lock().unwrap() = Err(err!(Unavailable, "the bucket is away"));
    server.post("/v1/topics/t/records", r#"{"value": "d"}"#).await;
    assert_has(
        &server.get("/metrics").await.body,
        &[
            "tierlog_ready 1",
            r#"tierlog_written_records_total{protocol="http"} 3"#,
            r#"tierlog_written_records_total{protocol="kafka"} 0"#,
            r#"tierlog_request_duration_seconds_count{protocol="http",operation="write"} 2"#,
            r#"tierlog_request_duration_seconds_count{protocol="http",operation="read"} 1"#,
            r#"tierlog_request_failures_total{protocol="http",operation="write"} 1"#,
        ],
    );
}

#[tokio::test]
async fn lag_is_given_for_a_bounded_number_of_groups_the_furthest_behind_first() {
    let server = Server::start().await.with_topic("t", 1).await;
    server.client.append("t", &[(0, one("a"))]).await.unwrap();
    let partition = server.storage.topic("t").await.unwrap().shard(0).unwrap().id;
    let caught_up = (0..1002).map(|number| (format!("g{number}"), 1));
    for (group, offset) in caught_up.chain([(r#"z"} 1 \"#.to_owned(), 0)]) {
        let commits = vec![(partition, Some(Commit::at(Offset(offset))))];
        server.storage.commit_group(&group, commits).await.unwrap().await.unwrap();
    }
    let metrics = server.get("/metrics").await.body;
    assert_eq!(metrics.matches("\ntierlog_group_lag_records{").count(), 1000);
    assert_has(
        &metrics,
        &[r#"tierlog_group_lag_records{group="z\"} 1 \\",topic="t"} 1"#, "tierlog_group_lag_omitted 3"],
    );
}
