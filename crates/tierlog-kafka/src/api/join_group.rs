//! JoinGroup. An empty group's first rebalance waits 300 ms for more members, where Kafka's waits 3 s.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::JoinGroupRequest;
use kafka_protocol::messages::join_group_response::{JoinGroupResponse, JoinGroupResponseMember};

use super::group_access::GroupAuthorizer;
use super::prelude::*;
use crate::group::{Found, JoinRequest, JoinResult, JoinedMember, MemberMetadata};
use crate::limits;
use crate::net::Reply;

api!(
    JoinGroup,
    0..=9,
    &[
        Str,
        I32,
        Since(1, &I32),
        Str,
        Since(5, &Nullable(&Str)),
        Str,
        Structs(&[Str, Blob]),
        Since(8, &Nullable(&Str)),
    ]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: JoinGroupRequest = call.decode()?;
    let header = call.header;
    let joining = async {
        GroupAuthorizer::new(session).check(Operation::Read, &request.group_id).await?;
        let join = join_request(session, &call, &request)?;
        let found = topics_for(session, &request.group_id, &join).await?;
        ApiResult::Ok(session.broker.groups.join(&request.group_id, join, found))
    };
    let joining = joining.await;
    let groups = session.broker.groups.clone();
    let group = request.group_id.to_string();
    let mut member_id = request.member_id.to_string();
    Ok(Reply::poll(group.len() + member_id.len(), async move {
        let outcome = match joining {
            Ok((given_id, joined)) => {
                member_id = given_id;
                let joined = joined.await;
                groups.store_before_reply(&group).await.and(joined)
            }
            Err(error) => Err(error.code),
        };
        let response = outcome
            .map_or_else(|code| refused(code, header.version), |joined| accepted(joined, header.version));
        header.frame(&response.with_member_id(member_id.into()))
    }))
}

fn join_request(session: &Session, call: &Call, request: &JoinGroupRequest) -> ApiResult<JoinRequest> {
    let millis = |ms: i32| u64::try_from(ms).ok().map(Duration::from_millis);
    let session_timeout =
        millis(request.session_timeout_ms).filter(|time| limits::SESSION_TIMEOUTS.contains(time));
    let session_timeout = session_timeout.ok_or(Code::InvalidSessionTimeout)?;
    if request.protocol_type.is_empty() || !(1..=limits::MEMBER_PROTOCOLS).contains(&request.protocols.len())
    {
        return Err(Code::InconsistentGroupProtocol.into());
    }
    let protocols =
        request.protocols.iter().map(|one| (one.name.to_string(), Bytes::copy_from_slice(&one.metadata)));
    let profile = MemberMetadata {
        instance_id: request.group_instance_id.as_deref().map(str::to_owned),
        client_id: call.client_id().into_owned(),
        host: session.access.host(),
        user: session.user_name().map(str::to_owned),
        session_timeout,
        rebalance_timeout: millis(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
    };
    Ok(JoinRequest {
        member_id: request.member_id.to_string(),
        asks_for_id_first: call.version() >= 4,
        profile,
    })
}

/// In a consumer group it is the coordinator that assigns, so it must know the topics.
async fn topics_for(session: &Session, group: &str, join: &JoinRequest) -> ApiResult<Found> {
    let Some(mut lookup) = session.broker.groups.lookup(group, &join.member_id, false) else {
        return Ok(Found::default());
    };
    lookup.names.extend(join.profile.topics().into_iter().flatten().map(str::to_owned));
    super::subscriptions::find(session, lookup).await
}

fn refused(code: Code, version: i16) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(code.code())
        .with_protocol_name((version < 7).then(StrBytes::new))
}

fn accepted(mut joined: JoinResult, version: i16) -> JoinGroupResponse {
    // An older leader cannot be told to keep the assignment, so it is told that its former member id still leads.
    let former_id = joined.replaced_leader.take();
    let skip_assignment = former_id.is_some() && version >= 9;
    if let Some(former_id) = former_id.filter(|_| !skip_assignment) {
        joined.leader = former_id;
        joined.members = Vec::new();
    }
    let members = joined.members.into_iter().map(|JoinedMember { member_id, instance_id, metadata }| {
        JoinGroupResponseMember::default()
            .with_member_id(member_id.into())
            .with_group_instance_id(instance_id.map(StrBytes::from))
            .with_metadata(metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(skip_assignment)
        .with_members(members.collect())
}
