//! ConsumerGroupDescribe. Told that a group is not a consumer group, a client asks DescribeGroups.

use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, ConsumerGroupDescribeResponse, DescribedGroup, Member, TopicPartitions,
};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, TopicName};
use tierlog_auth::{Grant, Role};
use uuid::Uuid;

use super::distinct;
use super::group_access::GroupAuthorizer;
use super::prelude::*;
use crate::group::{ConsumerGroup, Group, TopicPartition, by_topic};

api!(ConsumerGroupDescribe, 0..=1, &[Array(&Str), Bool]);

const CLASSIC_MEMBER: i8 = 0;
const CONSUMER_MEMBER: i8 = 1;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: ConsumerGroupDescribeRequest = call.decode()?;
    let mut authorizer = GroupAuthorizer::new(session);
    let mut groups = Vec::new();
    for name in distinct(request.group_ids, Clone::clone) {
        let answer = authorizer.check(Operation::Describe, &name).await.and_then(|grant| {
            let described = session.broker.groups.inspect(&name, |group| match group {
                Group::Consumer(group) => Some(describe(group, call.version())),
                Group::Classic(_) => None,
            });
            let message = format_args!("Group {} is not a consumer group.", name.as_str());
            let described =
                described.flatten().ok_or_else(|| ApiError::new(Code::GroupIdNotFound, message))?;
            check_topics(session, grant, &described)?;
            Ok(described)
        });
        let (code, message) = (answer.code(), answer.message());
        let mut group = answer.unwrap_or_default().with_error_code(code).with_error_message(message);
        if request.include_authorized_operations && code == 0 {
            group.authorized_operations = authorizer.operations(&name).await;
        }
        groups.push(group.with_group_id(name));
    }
    call.reply(&ConsumerGroupDescribeResponse::default().with_groups(groups))
}

/// As in Kafka, a group is not shown if it has a topic that the user may not describe. But a role shows a group that is
/// the user's with its other topics too, unless an ACL denies one.
fn check_topics(session: &Session, grant: Grant, group: &DescribedGroup) -> ApiResult {
    let assignments = group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
    for topic in assignments.flat_map(|assignment| &assignment.topic_partitions) {
        if grant == Grant::ByRole && !session.rights().has_role(Role::Read, &topic.topic_name) {
            continue;
        }
        // The message would reveal the topic's name.
        session
            .authorize(Operation::Describe, Resource::Topic(&topic.topic_name))
            .map_err(|denied| denied.code)?;
    }
    Ok(())
}

fn describe(group: &ConsumerGroup, version: i16) -> DescribedGroup {
    let names = group.topic_names();
    let assignment = |partitions: Vec<TopicPartition>| {
        let topics = by_topic(partitions).into_iter().filter_map(|(id, numbers)| {
            let topic = TopicPartitions::default()
                .with_topic_id(Uuid::from_u128(id.0))
                .with_topic_name(TopicName((*names.get(&id)?).clone().into()));
            Some(topic.with_partitions(numbers.into_iter().map(|number| number as i32).collect()))
        });
        Assignment::default().with_topic_partitions(topics.collect())
    };
    let members = group.members().map(|(id, member)| {
        let profile = member.profile.clone();
        let described = Member::default()
            .with_member_id(id.clone().into())
            .with_instance_id(profile.instance_id.map(StrBytes::from))
            .with_rack_id(profile.rack_id.map(StrBytes::from))
            .with_member_epoch(member.epoch)
            .with_client_id(profile.client_id.into())
            .with_client_host(format!("/{}", profile.host).into())
            .with_subscribed_topic_names(
                profile.names.into_iter().map(|name| TopicName(name.into())).collect(),
            )
            .with_subscribed_topic_regex(profile.pattern.map(StrBytes::from))
            .with_assignment(assignment(member.assigned.keys().copied().collect()))
            .with_target_assignment(assignment(member.target.iter().copied().collect()));
        match version {
            0 => described,
            _ => {
                described.with_member_type(if member.is_classic() { CLASSIC_MEMBER } else { CONSUMER_MEMBER })
            }
        }
    });
    DescribedGroup::default()
        .with_group_state(group.state().name().into())
        .with_group_epoch(group.epoch())
        .with_assignment_epoch(group.assignment_epoch())
        .with_assignor_name(group.assignor().name().into())
        .with_members(members.collect())
}
