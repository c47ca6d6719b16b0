//! SyncGroup.

use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::prelude::*;
use crate::group::{Caller, Proposal};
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
    let head: _ = call.head;
    if let Err(code) = session.routing.check_coordinator(&request.group_id) {
        return call.reply(&SyncGroupResponse::default().with_error_code(code.code()));
    }
    let caller = Caller::new(&request.member_id, request.group_instance_id.as_deref(), request.generation_id);
    let proposal = Proposal {
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: request
            .assignments
            .iter()
            .map(|one| (one.member_id.as_str(), &one.assignment[..]))
            .collect(),
    };
    let syncing = session.broker.groups.sync(&request.group_id, caller, &proposal);
    Ok(Reply::poll(0, async move {
        head.frame(&match syncing.await {
            Ok(share) => SyncGroupResponse::default()
                .with_protocol_type(Some(share.protocol_type.into()))
                .with_protocol_name(Some(share.protocol.into()))
                .with_assignment(share.assignment),
            Err(code) => SyncGroupResponse::default().with_error_code(code.code()),
        })
    }))
}
