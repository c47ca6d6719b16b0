//! Who may use and see transactions.
//!
//! By its role, a user that may write anywhere may take a transactional id, which is then that user's until it expires.
//! An ACL on the id holds whoever took it.

use std::fmt::Display;

use tierlog_auth::Grant;
use tierlog_core::{ProducerId, ProducerIdAndEpoch, TransactionalProducer, Transactions, limits};

use super::prelude::*;

/// Storage's transactions, if one can begin.
pub fn enabled(session: &Session) -> ApiResult<&dyn Transactions> {
    let transactions = session.broker.storage.transactions();
    let transactions = transactions.ok_or_else(|| refusal(session, "this storage has no transactions"))?;
    transactions.check_enabled().map_err(|why| refusal(session, why))?;
    Ok(transactions)
}

/// Other clients retry anything but an authorization error until they time out. Java gives up on any error,
/// but shows our message only if it is not that one.
fn refusal(session: &Session, why: impl Display) -> ApiError {
    let code =
        if session.is_java { Code::UnsupportedVersion } else { Code::TransactionalIdAuthorizationFailed };
    ApiError::new(code, format_args!("transactional.id cannot be used: {why}"))
}

pub fn check_id(id: &str) -> ApiResult {
    if (1..=limits::TRANSACTIONAL_ID_BYTES).contains(&id.len()) {
        return Ok(());
    }
    let message = format_args!("a transactional id has 1 to {} bytes", limits::TRANSACTIONAL_ID_BYTES);
    Err(ApiError::new(Code::InvalidRequest, message))
}

/// Storage's transactions, for a request of a producer with this id.
pub fn for_producer<'a>(session: &'a Session, id: &str) -> ApiResult<&'a dyn Transactions> {
    session.authorize(Operation::Write, Resource::TransactionalId(id))?;
    check_id(id)?;
    enabled(session)
}

pub fn producer(session: &Session, id: &str, producer_id: i64, epoch: i16) -> TransactionalProducer {
    TransactionalProducer {
        id: id.to_owned(),
        user: session.user_name().filter(|_| !may_share(session, id)).map(str::to_owned),
        producer: ProducerIdAndEpoch { id: ProducerId(producer_id), epoch },
    }
}

/// Whether the user may use the id even if another took it first.
pub fn may_share(session: &Session, id: &str) -> bool {
    session.rights().grant(Operation::Write, Resource::TransactionalId(id)) == Some(Grant::Outright)
}
