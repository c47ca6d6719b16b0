use tierlog_core::{Commit, Epoch, Offset, Record, StorageAdapter};
use tierlog_http::Point;
use tierlog_server::GroupState;

use crate::harness::*;

/// Partition 0 of `t` has five records, at times 0, 10, 20, 30 and 40.
async fn server() -> Server {
    let server = Server::start().await.with_topic("t", 2).await;
    let records: Vec<_> = (0..5).map(|n| Record::new("x").at(n * 10)).collect();
    server.storage.batch_write("t", "0", &records).await.unwrap();
    server
}

#[tokio::test]
async fn commits_keep_their_notes_and_lag_leaves_out_what_expired() {
    let Server { client, .. } = &server().await;
    let commit = Commit { offset: Offset(1), epoch: Some(Epoch(1)), metadata: "note".into() };
    client.commit("a/b", &[("t", 0, Some(commit))]).await.unwrap();
    let place = &client.commits("a/b").await.unwrap()[0];
    assert_eq!(
        (place.offset, place.epoch, &*place.metadata, place.lag),
        (Offset(1), Some(Epoch(1)), "note", 4)
    );
    client.trim("t", 0, Offset(3)).await.unwrap();
    let listed = &client.groups().await.unwrap()[0];
    assert_eq!((listed.state, listed.lag, &listed.topics[..]), (GroupState::Empty, 2, &["t".to_owned()][..]));

    assert!(client.commit("a/b", &[("t", 0, None), ("t", 2, None)]).await.is_err());
    assert!(client.commit("a/b", &[("t", 0, Some(Commit::at(Offset::MAX)))]).await.is_err());
    assert!(client.group("a/c").await.unwrap_err().to_string().ends_with("did you mean \"a/b\"?"));
    client.delete_group("a/b").await.unwrap();
    assert_eq!(client.commits("a/b").await, Ok(vec![]));
    assert_eq!(client.delete_group("a/b").await.unwrap_err().code(), "unknown_group");
}

#[tokio::test]
async fn a_reset_moves_a_group_unless_it_is_a_dry_run() {
    let server = server().await;
    let client = &server.client;
    let places =
        async || Vec::from_iter(client.commits("g").await.unwrap().iter().map(|place| place.offset.0));
    assert_eq!(
        client.reset_group("g", None, None, Point::Latest, false).await.unwrap_err().code(),
        "unknown_group"
    );
    client.reset_group("g", Some("t"), None, Point::Latest, false).await.unwrap();
    let planned = client.reset_group("g", None, Some(0), Point::Time(15), true).await.unwrap();
    assert_eq!((planned.len(), planned[0].from, planned[0].to), (1, Some(Offset(5)), Offset(2)));
    assert_eq!(places().await, [5, 0]);
    assert_eq!(server.post("/v1/groups/g/reset", r#"{"to":3}"#).await.status, 200);
    assert_eq!(places().await, [3, 0]);
    let a_date = server.post("/v1/groups/g/reset", r#"{"to":20260301}"#).await;
    a_date.is_error(400, "invalid_request", "write 2026-03-01");
    assert_eq!(places().await, [3, 0]);
    server.post("/v1/groups/g/offsets", r#"[{"topic":"t","partition":0}]"#).await.is_error(
        400,
        "invalid_json",
        "offset",
    );
}

#[tokio::test]
async fn a_group_with_members_is_shown_and_left_alone() {
    let server = server().await;
    let client = &server.client;
    server.members.set("g", vec!["t"]);
    let group = client.group("g").await.unwrap();
    assert_eq!(
        (group.state, group.members.len(), client.groups().await.unwrap().len()),
        (GroupState::Stable, 1, 1)
    );
    let refusals = [
        client.commit("g", &[("t", 0, Some(Commit::at(Offset(1))))]).await.unwrap_err(),
        client.reset_group("g", Some("t"), None, Point::Earliest, false).await.unwrap_err(),
        client.delete_group("g").await.unwrap_err(),
    ];
    assert!(refusals.iter().all(|refusal| refusal.code() == "group_active"), "{refusals:?}");
}

#[tokio::test]
async fn assigned_partitions_show_their_backlog_until_they_have_a_commit() {
    let server = server().await.with_topic("u", 1).await;
    server.storage.batch_write("u", "0", &[Record::new("x")]).await.unwrap();
    server.client.trim("t", 0, Offset(2)).await.unwrap();
    server.members.set("g", vec!["u", "deleted", "t"]);
    let described = async || serde_json::to_value(server.client.group("g").await.unwrap()).unwrap();
    let in_t = serde_json::json!({"topic": "t", "partition": 0, "member_id": "", "first": 2, "end": 5, "backlog": 3});
    let in_u = serde_json::json!({"topic": "u", "partition": 0, "member_id": "", "first": 0, "end": 1, "backlog": 1});

    let group = described().await;
    assert_eq!(group["without_commit"], serde_json::json!([in_t, in_u]));
    assert_eq!([&group["backlog"], &group["lag"]], [4, 0]);

    server.storage.commit_offset("g", "t", "0", Offset(3)).await.unwrap();
    assert_eq!(described().await["without_commit"], serde_json::json!([in_u]));
    let listed = serde_json::to_value(server.client.groups().await.unwrap()).unwrap();
    assert_eq!([&listed[0]["backlog"], &listed[0]["lag"]], [1, 2]);
}
