//! KIP-848's groups over the wire, and both protocols' groups through a restart.

use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
    LeaveGroupRequest,
};

use crate::prelude::*;

pub fn beat(member_id: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(text("g"));
    request.with_member_id(text(member_id)).with_member_epoch(epoch)
}

pub fn joining(member_id: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    beat(member_id, 0)
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(topics.iter().map(|name| text(name)).collect()))
        .with_topic_partitions(Some(Vec::new()))
}

pub fn describe() -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![text("g")])
}

/// How many partitions the reply assigns, if it has an assignment.
pub fn assigned(response: &ConsumerGroupHeartbeatResponse) -> Result<Option<usize>, Code> {
    let topics = response.assignment.as_ref().map(|assignment| &assignment.topic_partitions);
    code(response.error_code)
        .map(|()| topics.map(|topics| topics.iter().map(|topic| topic.partitions.len()).sum()))
}

#[tokio::test]
async fn a_pattern_finds_the_topics_that_are_made_later() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let joined = client.call(1, joining("m", &[]).with_subscribed_topic_regex(Some(text("t|eu-.*")))).await;
    assert_eq!(assigned(&joined), Ok(Some(2)));
    server.create("eu-1", 3).await;
    server.create("not-eu-1", 4).await;
    until(async || assigned(&client.call(1, beat("m", joined.member_epoch)).await) == Ok(Some(5))).await;
}

#[tokio::test]
async fn an_assignments_topics_are_found_by_their_ids_beside_empty_names_as_java_sends_them() {
    let server = Server::whole().await;
    let mut request = metadata(&["", ""]);
    for (asked, name) in request.topics.iter_mut().flatten().zip(["a", "b"]) {
        asked.topic_id = uuid::Uuid::from_u128(server.create(name, 1).await.id.0);
    }
    let topics = server.client().await.call(13, request).await.topics;
    assert_eq!(
        Vec::from_iter(topics.into_iter().map(|topic| topic.name)),
        [Some(text("a")), Some(text("b"))]
    );
}

#[tokio::test]
async fn a_wrong_heartbeat_is_refused_with_its_cause() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let cases = [
        (joining("m", &[]).with_subscribed_topic_regex(Some(text("("))), Code::InvalidRegularExpression),
        (joining("m", &["t"]).with_server_assignor(Some(text("sticky"))), Code::UnsupportedAssignor),
        (joining("", &["t"]), Code::InvalidRequest),
        (beat("m", 0), Code::InvalidRequest),
        (beat("m", 3), Code::UnknownMemberId),
    ];
    for (request, expected) in cases {
        assert_eq!(assigned(&client.call(1, request).await), Err(expected));
    }
    assert_eq!(client.group_names().await, [""; 0]);
}

#[tokio::test]
async fn a_groups_settings_reach_its_members_and_outlive_the_broker() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let name = "consumer.heartbeat.interval.ms";
    let cases = [
        (name, "700", Ok(())),
        (name, "50000", Err(Code::InvalidConfig)),
        ("x", "1", Err(Code::InvalidConfig)),
    ];
    for (name, value, expected) in cases {
        let mut request = edit_config("g", 0, name, value);
        request.resources[0].resource_type = 32;
        assert_eq!(code(client.call(1, request).await.responses[0].error_code), expected);
    }
    let server = server.again().await;
    let mut client = server.client().await;
    let config = client.call(4, describe_configs(32, "g", &[name])).await.results.remove(0).configs.remove(0);
    assert_eq!((config.value, config.config_source), (Some(text("700")), 8));
    assert_eq!(client.call(1, joining("m", &["t"])).await.heartbeat_interval_ms, 700);
}

#[tokio::test]
async fn a_group_that_is_too_large_to_store_still_commits() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let joined = client.call(3, join("g", "", "t")).await;
    let mut request = sync("g", &joined);
    request.assignments[0].assignment = vec![0; 41 << 20].into();
    assert_eq!(client.call(3, request).await.error_code, 0);
    assert_eq!(client.commit(commit_as(&joined, 0)).await, Ok(()));
    assert_eq!(
        server.again().await.client().await.commit(commit_as(&joined, 0)).await,
        Err(Code::UnknownMemberId)
    );
}

#[tokio::test]
async fn a_restart_rebalances_nobody_and_lets_no_member_that_has_left_commit() {
    let server = Server::whole().await;
    let mut client = server.client().await;
    let gone = client.lead("classic", "t").await;
    client
        .call(
            2,
            LeaveGroupRequest::default()
                .with_group_id(text("classic"))
                .with_member_id(gone.member_id.clone()),
        )
        .await;
    let classic = client.lead("classic", "t").await;
    client.call(1, joining("gone", &["t"])).await;
    client.call(1, beat("gone", -1)).await;
    let epoch = client.call(1, joining("m", &["t"])).await.member_epoch;

    let server = server.again().await;
    let mut client = server.client().await;
    assert_eq!(client.group_names().await, ["classic", "g"]);
    assert_eq!(client.call(3, heartbeat("classic", &classic)).await.error_code, 0);
    let same = client.call(1, beat("m", epoch)).await;
    assert_eq!((same.member_epoch, assigned(&same)), (epoch, Ok(None)));

    let in_classic = |joined| commit_as(joined, 0).with_group_id(text("classic"));
    assert_eq!(client.commit(in_classic(&gone)).await, Err(Code::UnknownMemberId));
    assert_eq!(client.commit(in_classic(&classic)).await, Ok(()));
    for (member, expected) in [("gone", Err(Code::UnknownMemberId)), ("m", Ok(()))] {
        let request =
            commit("g", "t", 0).with_member_id(text(member)).with_generation_id_or_member_epoch(epoch);
        assert_eq!(client.commit(request).await, expected);
    }
}
