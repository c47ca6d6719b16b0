//! LeaveGroup, by which a member leaves or an operator removes static members.

use kafka_protocol::messages::LeaveGroupRequest;
use kafka_protocol::messages::leave_group_response::{LeaveGroupResponse, MemberResponse};
use serde_json::json;

use super::group_access::{GroupAuthorizer, check_member};
use super::prelude::*;

api!(
    LeaveGroup,
    0..=5,
    &[Str, Until(2, &Str), Since(3, &Structs(&[Str, Nullable(&Str), Since(5, &Nullable(&Str))]))]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: LeaveGroupRequest = call.decode()?;
    let group = &request.group_id;
    let response = LeaveGroupResponse::default();
    let code = |outcome: &Result<(), Code>| outcome.err().map_or(0, |code| code.code());
    if let Err(error) = check_member(session, group) {
        return call.reply(&response.with_error_code(error.code.code()));
    }
    if call.version() < 3 {
        let outcomes = leave(session, group, &[(&request.member_id, None)]).await;
        return call.reply(&response.with_error_code(code(&outcomes[0])));
    }
    // A member may always leave, but an instance's name can be guessed.
    if request.members.iter().any(|member| member.member_id.is_empty())
        && let Err(error) = GroupAuthorizer::new(session).check(Operation::Read, group).await
    {
        return call.reply(&response.with_error_code(error.code.code()));
    }
    let leavers =
        request.members.iter().map(|one| (one.member_id.as_str(), one.group_instance_id.as_deref()));
    let outcomes = leave(session, group, &leavers.collect::<Vec<_>>()).await;
    for (member, _) in request
        .members
        .iter()
        .zip(&outcomes)
        .filter(|(it, outcome)| it.member_id.is_empty() && outcome.is_ok())
    {
        let details = json!({"instance_id": member.group_instance_id.as_deref()});
        session.rights().note_change("remove_member", Resource::Group(group), details);
    }
    let members = request.members.into_iter().zip(&outcomes).map(|(member, outcome)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code(outcome))
    });
    call.reply(&response.with_members(members.collect()))
}

async fn leave(session: &Session, group: &str, leavers: &[(&str, Option<&str>)]) -> Vec<Result<(), Code>> {
    let outcomes = session.broker.groups.leave(group, leavers);
    let stored = session.broker.groups.store_before_reply(group).await;
    outcomes.into_iter().map(|outcome| stored.and(outcome)).collect()
}
