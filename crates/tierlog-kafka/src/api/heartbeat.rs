//! Heartbeat, of a member of a classic group.

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::group_access::check_member;
use super::prelude::*;
use crate::group::Caller;

api!(Heartbeat, 0..=4, &[Str, I32, Str, Since(3, &Nullable(&Str))]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: HeartbeatRequest = call.decode()?;
    let caller = Caller::new(&request.member_id, request.group_instance_id.as_deref(), request.generation_id);
    let answer = check_member(session, &request.group_id)
        .and_then(|()| Ok(session.broker.groups.classic_heartbeat(&request.group_id, caller)?));
    call.reply(&HeartbeatResponse::default().with_error_code(answer.code()))
}
