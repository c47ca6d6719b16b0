//! SaslHandshake. After version 0 the SASL messages follow bare; after version 1, in SaslAuthenticate.

use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::prelude::*;
use crate::error::Disconnect;

api!(SaslHandshake, 0..=1, &[Str]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: SaslHandshakeRequest = call.decode()?;
    let bare = call.version() == 0;
    let answer = session.access.start_login(&request.mechanism, bare);
    session.close_after_reply = answer.as_ref().err().map(Disconnect::new);
    let mechanisms = session.access.mechanisms.iter().map(|mechanism| mechanism.name().into()).collect();
    call.reply(&SaslHandshakeResponse::default().with_error_code(answer.code()).with_mechanisms(mechanisms))
}
