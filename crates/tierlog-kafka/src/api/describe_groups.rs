//! DescribeGroups, of classic groups. As in Kafka, subscriptions and assignments are shown only while a group is stable.

use kafka_protocol::messages::DescribeGroupsRequest;
use kafka_protocol::messages::describe_groups_response::{
    DescribeGroupsResponse, DescribedGroup, DescribedGroupMember,
};
use tierlog_server::GroupState;

use super::distinct;
use super::group_access::{GroupAuthorizer, commits};
use super::prelude::*;
use crate::group::{CONSUMER, ClassicGroup, Group};

api!(DescribeGroups, 0..=6, &[Array(&Str), Since(3, &Bool)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DescribeGroupsRequest = call.decode()?;
    let mut authorizer = GroupAuthorizer::new(session);
    let mut groups = Vec::new();
    for name in distinct(request.groups, Clone::clone) {
        let dead = DescribedGroup::default().with_group_state("Dead".into());
        let mut group = match describe(session, &mut authorizer, &name).await {
            Ok(Some(group)) => group,
            Ok(None) if call.version() < 6 => dead,
            Ok(None) => dead
                .with_error_code(Code::GroupIdNotFound.code())
                .with_error_message(Some(format!("Group {} not found.", name.as_str()).into())),
            Err(error) => dead.with_error_code(error.code.code()),
        };
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = authorizer.operations(&name).await;
        }
        groups.push(group.with_group_id(name));
    }
    call.reply(&DescribeGroupsResponse::default().with_groups(groups))
}

async fn describe(
    session: &Session,
    authorizer: &mut GroupAuthorizer<'_>,
    name: &str,
) -> ApiResult<Option<DescribedGroup>> {
    authorizer.check(Operation::Describe, name).await?;
    let described = session.broker.groups.inspect(name, |group| match group {
        Group::Classic(group) => Some(live(group)),
        Group::Consumer(_) => None,
    });
    if let Some(group) = described {
        return Ok(group);
    }
    let empty = DescribedGroup::default().with_group_state(GroupState::Empty.name().into());
    Ok((!commits(session, name).await?.is_empty()).then(|| empty.with_protocol_type(CONSUMER.into())))
}

fn live(group: &ClassicGroup) -> DescribedGroup {
    let protocol = group.stable_protocol();
    let members = group.members().map(|(id, member)| {
        let described = DescribedGroupMember::default()
            .with_member_id(id.clone().into())
            .with_group_instance_id(member.profile.instance_id.clone().map(StrBytes::from))
            .with_client_id(member.profile.client_id.clone().into())
            .with_client_host(format!("/{}", member.profile.host).into());
        let Some(protocol) = protocol else { return described };
        described
            .with_member_metadata(member.profile.metadata(protocol).cloned().unwrap_or_default())
            .with_member_assignment(member.assignment.clone())
    });
    DescribedGroup::default()
        .with_group_state(group.state().name().into())
        .with_protocol_type(group.protocol_type().to_owned().into())
        .with_protocol_data(protocol.unwrap_or_default().to_owned().into())
        .with_members(members.collect())
}
