//! DeleteGroups: removes the commits and settings of groups with no members.

use kafka_protocol::messages::DeleteGroupsRequest;
use kafka_protocol::messages::delete_groups_response::{DeletableGroupResult, DeleteGroupsResponse};
use serde_json::Value;

use super::group_access::{GroupAuthorizer, commits, remove};
use super::prelude::*;

api!(DeleteGroups, 0..=2, &[Array(&Str)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let mut authorizer = GroupAuthorizer::new(session);
    let mut results = Vec::new();
    for group in call.decode::<DeleteGroupsRequest>()?.groups_names {
        let answer = delete(session, &mut authorizer, &group).await;
        results.push(DeletableGroupResult::default().with_group_id(group).with_error_code(answer.code()));
    }
    call.reply(&DeleteGroupsResponse::default().with_results(results))
}

async fn delete(session: &Session, authorizer: &mut GroupAuthorizer<'_>, group: &str) -> ApiResult {
    if !authorizer.may_delete(group).await? {
        return Err(session.rights().refuse(Operation::Delete, Resource::Group(group)).into());
    }
    let partition_ids: Vec<_> =
        commits(session, group).await?.into_iter().map(|(partition_id, _)| partition_id).collect();
    let was_known = session.broker.groups.forget(group).await?;
    if !was_known && partition_ids.is_empty() {
        return Err(Code::GroupIdNotFound.into());
    }
    remove(session, group, partition_ids, "delete_group", Value::Null).await?;
    super::group_configs::remove(session, group).await.map_err(ApiError::of_coordinator)
}
