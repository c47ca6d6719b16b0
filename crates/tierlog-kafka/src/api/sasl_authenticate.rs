//! SaslAuthenticate. A login by token lasts as long as the token. Any login ends when its user is removed or changed.

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use super::prelude::*;
use crate::error::Disconnect;
use crate::net::Reply;
use crate::wire::Writer;

api!(SaslAuthenticate, 0..=2, &[Blob]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: SaslAuthenticateRequest = call.decode()?;
    let answer = session.access.continue_login(&request.auth_bytes).await;
    session.close_after_reply = answer.as_ref().err().map(failed);
    let mut response = SaslAuthenticateResponse::default().with_error_code(answer.code());
    if call.version() >= 1 {
        response.session_lifetime_ms = session.access.lifetime_ms();
    }
    call.reply(
        &response.with_error_message(answer.message()).with_auth_bytes(answer.unwrap_or_default().into()),
    )
}

/// A bare message has no place for an error.
pub(super) async fn handle_bare(session: &mut Session, message: Bytes) -> Outcome {
    let answer = session.access.continue_login(&message).await.map_err(|error| failed(&error))?;
    let mut out = Writer::new(false, answer.len());
    out.raw(&answer);
    Ok(Reply::Now(out.finish()))
}

fn failed(error: &ApiError) -> Disconnect {
    Disconnect::new(format_args!("its login failed: {error}"))
}
