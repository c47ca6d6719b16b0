//! Topics, their settings, and listeners.

use std::sync::Arc;

use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest, metadata_request};
use tierlog_kafka::{Listener, Options, serve};
use tokio::net::TcpListener;

use crate::faulty::Faulty;
use crate::prelude::*;

/// A topic's value of a setting, and where it was set.
async fn setting(client: &mut Client, name: &str) -> (String, i8) {
    let config = client.call(4, describe_configs(2, "t", &[name])).await.results.remove(0).configs.remove(0);
    (config.value.unwrap().to_string(), config.config_source)
}

#[tokio::test]
async fn bad_topics_are_refused_with_a_reason() {
    let mut client = Server::start().await.client().await;
    let mut no_replicas = create_topic("new", 1, &[]);
    no_replicas.topics[0].replication_factor = 0;
    let cases = [
        (create_topic("a/b", 1, &[]), Code::InvalidTopicException, "letters"),
        (create_topic(&"x".repeat(30_000), 1, &[]), Code::InvalidTopicException, "249"),
        (create_topic("new", 0, &[]), Code::InvalidPartitions, "above 0"),
        (create_topic("new", i32::MAX, &[]), Code::InvalidPartitions, "20000"),
        (create_topic("new", 1, &[("retension.ms", "1")]), Code::InvalidConfig, "retention.ms"),
        (create_topic("t", 1, &[]).with_validate_only(true), Code::TopicAlreadyExists, "exists"),
        (no_replicas, Code::InvalidReplicationFactor, "above 0"),
    ];
    for (request, expected, hint) in cases {
        let result = client.call(4, request).await.topics.remove(0);
        assert_eq!(code(result.error_code), Err(expected));
        assert!(result.error_message.unwrap().contains(hint), "{hint}");
    }
    assert_eq!(code(client.call(3, grow("t", 2)).await.results[0].error_code), Err(Code::InvalidPartitions));
    assert_eq!(client.topic_names().await, ["t"]);
}

#[tokio::test]
async fn validate_only_changes_nothing() {
    let server = Server::with(|options| options.partitions = 6).await;
    let mut client = server.client().await;
    let before = server.storage.topics().await;
    let result = client.call(7, create_topic("new", -1, &[]).with_validate_only(true)).await.topics.remove(0);
    assert_eq!((result.error_code, result.num_partitions), (0, 6));
    assert_eq!(client.call(3, grow("t", 9).with_validate_only(true)).await.results[0].error_code, 0);
    let replace = replace_configs("t", "retention.ms", "1").with_validate_only(true);
    assert_eq!(client.call(2, replace).await.responses[0].error_code, 0);
    let edit = edit_config("t", 0, "retention.ms", "1").with_validate_only(true);
    assert_eq!(client.call(1, edit).await.responses[0].error_code, 0);
    assert_eq!(server.storage.topics().await, before);
}

#[tokio::test]
async fn a_topic_is_created_by_asking_only_if_both_sides_allow_it() {
    for (broker_allows, client_allows) in [(true, true), (true, false), (false, true)] {
        let server = Server::with(|options| {
            options.auto_create = broker_allows;
            options.partitions = 3;
        })
        .await;
        let request = metadata(&["new"]).with_allow_auto_topic_creation(client_allows);
        let topic = server.client().await.call(12, request).await.topics.remove(0);
        let expected =
            if broker_allows && client_allows { Ok(3) } else { Err(Code::UnknownTopicOrPartition) };
        assert_eq!(code(topic.error_code).map(|()| topic.partitions.len()), expected);
    }
}

#[tokio::test]
async fn a_topic_that_is_made_again_has_a_new_id_and_the_old_one_finds_nothing() {
    let mut client = Server::start().await.client().await;
    let old = client.call(12, metadata(&["t"])).await.topics[0].topic_id;
    let by_id = metadata_request::MetadataRequestTopic::default().with_name(None).with_topic_id(old);
    let by_id = MetadataRequest::default().with_topics(Some(vec![by_id]));
    assert_eq!(client.call(12, by_id.clone()).await.topics[0].name, Some(text("t")));

    client.call(5, delete_topic("t")).await;
    assert_ne!(client.call(7, create_topic("t", 1, &[])).await.topics[0].topic_id, old);
    assert_eq!(code(client.call(12, by_id).await.topics[0].error_code), Err(Code::UnknownTopicId));
    let mut request = fetch("t", &[(0, 0)]);
    request.topics[0].topic_id = old;
    assert_eq!(fetched(&client.call(13, request).await), [Err(Code::UnknownTopicId)]);
}

#[tokio::test]
async fn settings_are_edited_one_by_one_or_replaced_together() {
    let mut client = Server::start().await.client().await;
    let steps = [
        (2, "compact", "delete,compact", 1),
        (3, "delete", "compact", 1),
        (1, "", "delete", 5),
        (0, "compact", "compact", 1),
    ];
    for (operation, value, expected, source) in steps {
        assert_eq!(
            client.call(1, edit_config("t", operation, "cleanup.policy", value)).await.responses[0]
                .error_code,
            0
        );
        assert_eq!(setting(&mut client, "cleanup.policy").await, (expected.to_owned(), source));
    }
    for (operation, value) in [(2, "5"), (0, "soon")] {
        let refusal =
            client.call(1, edit_config("t", operation, "retention.ms", value)).await.responses.remove(0);
        assert_eq!(code(refusal.error_code), Err(Code::InvalidConfig));
    }
    client.call(2, replace_configs("t", "message.timestamp.type", "LogAppendTime")).await;
    assert_eq!(setting(&mut client, "cleanup.policy").await, ("delete".to_owned(), 5));
    let response = client.call(9, produce("t", 0, batch(&["a"]))).await;
    assert!(response.responses[0].partition_responses[0].log_append_time_ms > 1_000_000);
}

#[tokio::test]
async fn the_brokers_settings_are_shown_and_cannot_be_altered() {
    let server = Server::with(|options| {
        options.node_id = 7;
        options.partitions = 4;
    })
    .await;
    let mut client = server.client().await;
    let config = client
        .call(4, describe_configs(4, "7", &["num.partitions"]))
        .await
        .results
        .remove(0)
        .configs
        .remove(0);
    assert_eq!((config.value, config.read_only), (Some(text("4")), true));
    assert_eq!(
        code(client.call(4, describe_configs(4, "0", &[])).await.results[0].error_code),
        Err(Code::InvalidRequest)
    );
    let mut request = edit_config("7", 0, "num.partitions", "1");
    request.resources[0].resource_type = 4;
    assert_eq!(code(client.call(1, request).await.responses[0].error_code), Err(Code::InvalidRequest));
}

#[tokio::test]
async fn deleted_records_are_out_of_range() {
    let mut client = Server::start().await.client().await;
    for value in ["a", "b"] {
        client.produce(0, batch(&[value])).await.unwrap();
    }
    for (before, expected) in
        [(1, Ok(1)), (0, Ok(1)), (3, Err(Code::OffsetOutOfRange)), (-2, Err(Code::OffsetOutOfRange))]
    {
        let result = client.call(2, delete_records("t", before)).await.topics.remove(0).partitions.remove(0);
        assert_eq!(code(result.error_code).map(|()| result.low_watermark), expected);
    }
    let response = client.call(12, fetch("t", &[(0, 0), (0, 1)])).await;
    assert_eq!(fetched(&response), [Err(Code::OffsetOutOfRange), values(&["b"])]);
}

#[tokio::test]
async fn a_read_only_broker_refuses_changes_for_good_and_its_groups_work() {
    let mut storage = Server::start().await.finish().await.reopened();
    storage.info.read_only = true;
    let mut client =
        Server::over(Arc::new(storage), Default::default(), Options::default()).await.client().await;
    assert_eq!(client.produce(0, batch(&["a"])).await, Err(Code::PolicyViolation));
    assert_eq!(code(client.call(4, idempotent()).await.error_code), Err(Code::ClusterAuthorizationFailed));
    assert_eq!(
        code(client.call(5, delete_topic("t")).await.responses[0].error_code),
        Err(Code::PolicyViolation)
    );
    assert_eq!(
        code(client.call(12, metadata(&["new"])).await.topics[0].error_code),
        Err(Code::UnknownTopicOrPartition)
    );
    let member = client.lead("g", "t").await;
    assert_eq!(client.commit(commit_as(&member, 0)).await, Ok(()));
}

#[tokio::test]
async fn each_listener_advertises_its_own_address() {
    let mut listeners = Vec::new();
    let mut addresses = Vec::new();
    for advertised in ["inside:19092", "outside.example:9092"] {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        addresses.push((socket.local_addr().unwrap(), advertised));
        listeners.push(Listener::new(socket, Some(advertised.parse().unwrap())));
    }
    let storage = Arc::new(Faulty::new().await);
    tokio::spawn(serve(
        listeners,
        storage,
        Default::default(),
        Arc::default(),
        Options::default(),
        Default::default(),
    ));
    for (address, advertised) in addresses {
        let mut client = Client::connect(address).await;
        let broker = client.call(12, metadata(&[])).await.brokers.remove(0);
        let coordinator = client.call(3, FindCoordinatorRequest::default()).await;
        assert_eq!(format!("{}:{}", broker.host, broker.port), advertised);
        assert_eq!((coordinator.host, coordinator.port), (broker.host, broker.port));
    }
}
