//! DeleteGroups: removes the commits of groups with no members. It takes `admin` on all of a group's topics.

use kafka_protocol::messages::DeleteGroupsRequest;
use kafka_protocol::messages::delete_groups_response::*;

use super::group_access::{Gate, commits, remove};
use super::prelude::*;

api!(DeleteGroups, 0..=2, &[Array(&Str)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let mut gate = Gate::new(session);
    let mut results = Vec::new();
    for group in call.decode::<DeleteGroupsRequest>()?.groups_names {
        let answer = delete(session, &mut gate, &group).await;
        results.push(DeletableGroupResult::default().with_group_id(group).with_error_code(answer.code()));
    }
    call.reply(&DeleteGroupsResponse::default().with_results(results))
}

async fn delete(session: &Session, gate: &mut Gate<'_>, group: &str) -> Answer {
    gate.check(group).await?;
    let shards: Vec<_> = commits(session, group).await?.into_iter().map(|(shard, _)| shard).collect();
    gate.check_admin_of(&shards).await?;
    let was_known = session.broker.groups.forget(group)?;
    if !was_known && shards.is_empty() {
        return Err(Code::GroupIdNotFound.into());
    }
    remove(session, group, shards).await
}
