//! ListGroups: those with commits, those with members, and those that had members in the last ten minutes.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::list_groups_response::{ListGroupsResponse, ListedGroup};
use kafka_protocol::messages::{GroupId, ListGroupsRequest};
use tierlog_auth::Grant;

use super::group_access::{GroupAuthorizer, check_group};
use super::prelude::*;
use crate::group::GroupSummary;

api!(ListGroups, 0..=5, &[Since(4, &Array(&Str)), Since(5, &Array(&Str))]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = list(session, &call.decode()?).await;
    let response = ListGroupsResponse::default().with_error_code(answer.code());
    call.reply(&response.with_groups(answer.unwrap_or_default()))
}

async fn list(session: &Session, request: &ListGroupsRequest) -> ApiResult<Vec<ListedGroup>> {
    let lowercase =
        |filter: &[StrBytes]| BTreeSet::from_iter(filter.iter().map(|one| one.to_ascii_lowercase()));
    let states = lowercase(&request.states_filter);
    let types = lowercase(&request.types_filter);
    let passes =
        |filter: &BTreeSet<_>, value: &str| filter.is_empty() || filter.contains(&value.to_ascii_lowercase());
    let stored =
        session.broker.storage.groups().await.map_err(|error| ApiError::from(error).of_coordinator())?;
    let mut all: BTreeMap<_, _> =
        stored.into_iter().map(|name| (name, GroupSummary::without_members())).collect();
    all.extend(session.broker.groups.list());

    let sees_all = session.rights().grant(Operation::Describe, Resource::Cluster) == Some(Grant::Outright);
    let mut authorizer = GroupAuthorizer::new(session);
    let mut listed = Vec::new();
    for (name, GroupSummary { group_type, state, protocol_type }) in all {
        if !passes(&states, state) || !passes(&types, group_type) {
            continue;
        }
        let is_visible = match sees_all {
            true => check_group(session, &name).map(|()| true),
            false => authorizer.grant(Operation::Describe, &name).await.map(|grant| grant.is_some()),
        };
        if is_visible.code() == Code::NotCoordinator.code() || !is_visible? {
            continue;
        }
        let group = ListedGroup::default().with_group_id(GroupId(name.into())).with_group_state(state.into());
        listed.push(group.with_protocol_type(protocol_type.into()).with_group_type(group_type.into()));
    }
    Ok(listed)
}
