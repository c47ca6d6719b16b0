use tierlog_core::{ErrorKind, Offset};

use crate::harness::*;

#[tokio::test]
async fn a_topic_is_created_altered_trimmed_and_deleted() {
    let Server { client, .. } = &Server::start().await;
    let created =
        client.create_topic("orders", Some(2), &[("retention.ms".into(), "1s".into())]).await.unwrap();
    assert_eq!((&*created.settings["retention.ms"], &*created.defaults["durability"]), ("1000", "async"));
    assert_eq!(client.create_topic("orders", None, &[]).await.unwrap_err().kind(), ErrorKind::AlreadyExists);

    let changes = [("retention.ms".into(), None), ("max.message.bytes".into(), Some("2000".into()))];
    let altered = client.alter_topic("orders", Some(3), &changes).await.unwrap();
    assert_eq!((altered.id, altered.partitions.len(), altered.settings.len()), (created.id, 3, 1));
    assert_eq!(altered.max_batch_bytes(), 2000);

    client.append("orders", &[(1, one("a")), (1, one("b")), (2, one("c"))]).await.unwrap();
    assert_eq!(client.trim("orders", 1, Offset(1)).await, Ok(Offset(1)));
    let listed = &client.topics().await.unwrap()[0];
    assert_eq!((listed.partitions, listed.records), (3, 2));

    assert_eq!(client.restore_topic("orders").await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    client.delete_topic("orders").await.unwrap();
    assert_eq!(client.topics().await, Ok(vec![]));
}

#[tokio::test]
async fn an_alteration_with_one_bad_half_changes_nothing() {
    let server = Server::start().await.with_topic("t", 2).await;
    let before = server.client.topic("t").await;
    for (body, code) in [
        (r#"{"partitions":1,"settings":{"retention.ms":5}}"#, "invalid_partitions"),
        (r#"{"partitions":3,"settings":{"retention":5}}"#, "invalid_setting"),
    ] {
        server.ask("PATCH /v1/topics/t", &[], body).await.is_error(400, code, "");
    }
    assert_eq!(server.client.topic("t").await, before);
}

#[tokio::test]
async fn an_unknown_topic_suggests_the_nearest() {
    let server = Server::start().await.with_topic("orders", 1).await;
    server.get("/v1/topics/ordres/records").await.is_error(404, "unknown_topic", "did you mean \"orders\"?");
}

#[tokio::test]
async fn a_writer_creates_a_topic_only_if_the_broker_allows() {
    for allowed in [true, false] {
        let configure = |options: &mut tierlog_http::Options| {
            options.auto_create = allowed;
            options.partitions = 4;
        };
        let server = Server::starting(Default::default(), configure).await.opened();
        let partitions = server.client.topic_for_writing("new").await.map(|topic| topic.partitions.len());
        assert_eq!(partitions.ok(), allowed.then_some(4));
        assert!(server.client.topic_for_writing("a b").await.is_err());
    }
}

#[tokio::test]
async fn any_name_that_a_library_gave_stays_a_name() {
    let mut server = Server::start().await;
    for name in ["a/b", "100% ?#+", ".", "..", "~..", "~", "../groups", "ü\0"] {
        server = server.with_topic(name, 1).await;
        assert_eq!(server.client.topic(name).await.unwrap().name, name);
    }
    assert_eq!(server.client.topic("").await.unwrap_err().kind(), ErrorKind::InvalidName);
}
