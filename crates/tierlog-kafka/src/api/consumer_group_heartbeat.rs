//! ConsumerGroupHeartbeat, the one request of KIP-848's protocol: a member joins, gets its partitions and leaves by it.

use std::time::Duration;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_response::{
    Assignment, ConsumerGroupHeartbeatResponse, TopicPartitions,
};
use tierlog_core::{Token, TopicId};
use uuid::Uuid;

use super::group_access::{GroupAuthorizer, check_group};
use super::group_configs::{self, HEARTBEAT_INTERVAL, SESSION_TIMEOUT};
use super::prelude::*;
use super::subscriptions;
use crate::group::{Assignor, Heartbeat, HeartbeatResult, LEAVE_FOR_A_WHILE, by_topic};
use crate::limits;
use crate::net::Reply;

api!(
    ConsumerGroupHeartbeat,
    0..=1,
    &[
        Str,
        Str,
        I32,
        Nullable(&Str),
        Nullable(&Str),
        I32,
        Nullable(&Array(&Str)),
        Since(1, &Nullable(&Str)),
        Nullable(&Str),
        Nullable(&Structs(&[Id, Array(&I32)])),
    ]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let mut request: ConsumerGroupHeartbeatRequest = call.decode()?;
    // Only in version 0 does the coordinator pick the id.
    if call.version() == 0 && request.member_epoch == 0 && request.member_id.is_empty() {
        request.member_id = Token::random().to_string().into();
    }
    let answer = beat(session, &call, &request).await;
    let header = call.header;
    let group = request.group_id.to_string();
    let member_id = request.member_id.to_string();
    let groups = session.broker.groups.clone();
    Ok(Reply::after(call.body.len(), async move {
        let answer = groups.store_before_reply(&group).await.map_err(ApiError::from).and(answer);
        let response = ConsumerGroupHeartbeatResponse::default()
            .with_error_code(answer.code())
            .with_error_message(answer.message());
        header.frame(&match answer {
            Ok(result) => accepted(response, result).with_member_id(Some(member_id.into())),
            Err(_) => response,
        })
    }))
}

async fn beat(
    session: &Session,
    call: &Call,
    request: &ConsumerGroupHeartbeatRequest,
) -> ApiResult<HeartbeatResult> {
    let group = request.group_id.as_str();
    session.authorize(Operation::Read, Resource::Group(group))?;
    check_request(request)?;
    check_group(session, group)?;
    if request.member_epoch == 0 {
        GroupAuthorizer::new(session).check(Operation::Read, group).await?;
    }
    for name in request.subscribed_topic_names.iter().flatten() {
        session.authorize(Operation::Describe, Resource::Topic(name))?;
    }
    let heartbeat = heartbeat(session, call, request).await?;

    let groups = &session.broker.groups;
    let mut lookup = groups.lookup(group, &heartbeat.member_id, heartbeat.is_joining()).unwrap_or_default();
    lookup.names.extend(heartbeat.names.iter().flatten().cloned());
    lookup.pattern = heartbeat.pattern.clone().or(lookup.pattern);
    let found = subscriptions::find(session, lookup).await?;
    groups.consumer_heartbeat(group, heartbeat, found)
}

fn check_request(request: &ConsumerGroupHeartbeatRequest) -> ApiResult {
    let is_blank = |text: &Option<StrBytes>| text.as_ref().is_some_and(|text| text.trim().is_empty());
    let is_joining = request.member_epoch == 0;
    let has_subscription =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let fault = if request.group_id.is_empty() {
        "GroupId can't be empty."
    } else if !(1..=limits::MEMBER_ID_BYTES).contains(&request.member_id.len()) {
        "MemberId is empty or too long."
    } else if is_blank(&request.instance_id) || is_blank(&request.rack_id) {
        "InstanceId and RackId can't be empty."
    } else if request.member_epoch < LEAVE_FOR_A_WHILE {
        "MemberEpoch is invalid."
    } else if request.member_epoch == LEAVE_FOR_A_WHILE && request.instance_id.is_none() {
        "Only a static member leaves for a while."
    } else if is_joining && (request.rebalance_timeout_ms < 0 || !has_subscription) {
        "A member that joins must give RebalanceTimeoutMs, and topics or a pattern."
    } else if is_joining && request.topic_partitions.as_ref().is_none_or(|owned| !owned.is_empty()) {
        "TopicPartitions must be empty when a member joins."
    } else {
        return Ok(());
    };
    Err(ApiError::new(Code::InvalidRequest, fault))
}

async fn heartbeat(
    session: &Session,
    call: &Call,
    request: &ConsumerGroupHeartbeatRequest,
) -> ApiResult<Heartbeat> {
    let settings =
        group_configs::stored(session, &request.group_id).await.map_err(ApiError::of_coordinator)?;
    let copy = |text: &Option<StrBytes>| text.as_deref().map(str::to_owned);
    let names =
        request.subscribed_topic_names.as_ref().map(|names| names.iter().map(|name| name.to_string()));
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let partitions = topics
            .iter()
            .map(|it| it.partitions.iter().map(|number| (TopicId(it.topic_id.as_u128()), *number as u32)));
        partitions.flatten().collect()
    });
    Ok(Heartbeat {
        member_id: request.member_id.to_string(),
        epoch: request.member_epoch,
        instance_id: copy(&request.instance_id),
        rack_id: copy(&request.rack_id),
        client_id: call.client_id().into_owned(),
        host: session.access.host(),
        user: session.user_name().map(str::to_owned),
        session_timeout: SESSION_TIMEOUT.value_in(&settings),
        interval: HEARTBEAT_INTERVAL.value_in(&settings),
        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        names: names.map(Iterator::collect),
        pattern: copy(&request.subscribed_topic_regex),
        assignor: request.server_assignor.as_deref().map(assignor).transpose()?,
        owned,
    })
}

fn assignor(name: &str) -> ApiResult<Assignor> {
    Assignor::ALL.into_iter().find(|assignor| assignor.name() == name).ok_or_else(|| {
        let message = format_args!("group.remote.assignor is uniform or range, not {name:?}");
        ApiError::new(Code::UnsupportedAssignor, message)
    })
}

fn accepted(
    response: ConsumerGroupHeartbeatResponse,
    result: HeartbeatResult,
) -> ConsumerGroupHeartbeatResponse {
    let assignment = result.assignment.map(|partitions| {
        let topics = by_topic(partitions).into_iter().map(|(id, numbers)| {
            let topic = TopicPartitions::default().with_topic_id(Uuid::from_u128(id.0));
            topic.with_partitions(numbers.into_iter().map(|number| number as i32).collect())
        });
        Assignment::default().with_topic_partitions(topics.collect())
    });
    response
        .with_member_epoch(result.epoch)
        .with_heartbeat_interval_ms(result.interval.as_millis() as i32)
        .with_assignment(assignment)
}
