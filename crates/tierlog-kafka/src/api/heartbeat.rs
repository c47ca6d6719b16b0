//! Heartbeat. A member's id cannot be guessed, so knowing it is all the permission that this needs.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::prelude::*;
use crate::group::Caller;

api!(Heartbeat, 0..=4, &[Str, I32, Str, Since(3, &Nullable(&Str))]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: HeartbeatRequest = call.decode()?;
    let caller = Caller::new(&request.member_id, request.group_instance_id.as_deref(), request.generation_id);
    let here = session.routing.check_coordinator(&request.group_id);
    let answer = here
        .and_then(|()| session.broker.groups.classic_heartbeat(&request.group_id, caller))
        .map_err(ApiError::from);
    call.reply(&HeartbeatResponse::default().with_error_code(answer.code()))
}
