//! SyncGroup. The leader sends the assignments, and every member waits here for its own.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::group_access::check_member;
use super::prelude::*;
use crate::group::{Caller, SyncRequest};
use crate::net::Reply;

api!(
    SyncGroup,
    0..=5,
    &[
        Str,
        I32,
        Str,
        Since(3, &Nullable(&Str)),
        Since(5, &Nullable(&Str)),
        Since(5, &Nullable(&Str)),
        Structs(&[Str, Blob]),
    ]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: SyncGroupRequest = call.decode()?;
    let header = call.header;
    if let Err(error) = check_member(session, &request.group_id) {
        return call.reply(&SyncGroupResponse::default().with_error_code(error.code.code()));
    }
    let caller = Caller::new(&request.member_id, request.group_instance_id.as_deref(), request.generation_id);
    let sync = SyncRequest {
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request
            .assignments
            .iter()
            .map(|one| (one.member_id.as_str(), &one.assignment[..]))
            .collect(),
    };
    let syncing = session.broker.groups.sync(&request.group_id, caller, &sync);
    let groups = session.broker.groups.clone();
    let group = request.group_id.to_string();
    Ok(Reply::poll(group.len(), async move {
        let synced = syncing.await;
        header.frame(&match groups.store_before_reply(&group).await.and(synced) {
            Ok(synced) => SyncGroupResponse::default()
                .with_protocol_type(Some(synced.protocol_type.into()))
                .with_protocol_name(Some(synced.protocol.into()))
                .with_assignment(synced.assignment),
            Err(code) => SyncGroupResponse::default().with_error_code(code.code()),
        })
    }))
}
