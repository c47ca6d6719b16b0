//! ListGroups: those with commits, those with members, and those that had members in the last ten minutes.

use std::collections::BTreeMap;

use kafka_protocol::messages::list_groups_response::{ListGroupsResponse, ListedGroup};
use kafka_protocol::messages::{GroupId, ListGroupsRequest};
use tierlog_server::GroupState;

use super::group_access::GroupAuthorizer;
use super::prelude::*;
use crate::group::{CONSUMER, GroupSummary};

api!(ListGroups, 0..=5, &[Since(4, &Array(&Str)), Since(5, &Array(&Str))]);

const GROUP_TYPE: &str = "classic";

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = list(session, &call.decode()?).await;
    let response = ListGroupsResponse::default().with_error_code(answer.code());
    call.reply(&response.with_groups(answer.unwrap_or_default()))
}

async fn list(session: &Session, request: &ListGroupsRequest) -> ApiResult<Vec<ListedGroup>> {
    let passes = |filter: &[StrBytes], value| {
        filter.is_empty() || filter.iter().any(|one| one.eq_ignore_ascii_case(value))
    };
    if !passes(&request.types_filter, GROUP_TYPE) {
        return Ok(Vec::new());
    }
    let stored =
        session.broker.storage.groups().await.map_err(|error| ApiError::from(error).of_coordinator())?;
    let mut all: BTreeMap<_, _> = stored
        .into_iter()
        .map(|name| (name, GroupSummary { state: GroupState::Empty, protocol_type: CONSUMER.to_owned() }))
        .collect();
    all.extend(session.broker.groups.list());

    let mut authorizer = GroupAuthorizer::new(session);
    let mut wanted_states = BTreeMap::new();
    let mut listed = Vec::new();
    for (name, GroupSummary { state, protocol_type }) in all {
        let state = state.name();
        // The filter may be long, so it is searched once for each state.
        let is_wanted = *wanted_states.entry(state).or_insert_with(|| passes(&request.states_filter, state));
        if !is_wanted {
            continue;
        }
        match authorizer.check(&name).await {
            Err(hidden) if matches!(hidden.code, Code::GroupAuthorizationFailed | Code::NotCoordinator) => {
                continue;
            }
            checked => checked?,
        }
        let group = ListedGroup::default().with_group_id(GroupId(name.into())).with_group_state(state.into());
        listed.push(group.with_protocol_type(protocol_type.into()).with_group_type(GROUP_TYPE.into()));
    }
    Ok(listed)
}
