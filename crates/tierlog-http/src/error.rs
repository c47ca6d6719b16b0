//! Errors as clients see them, and the one table of their codes.

use std::fmt;

use serde::{Deserialize, Serialize};
use tierlog_core::{Error, ErrorKind};
use utoipa::ToSchema;

/// Each code with its HTTP status and its kind. The first row of a kind is the one that storage's errors get.
const CODES: &[(&str, u16, ErrorKind)] = &[
    ("unknown_topic", 404, ErrorKind::UnknownTopic),
    ("unknown_partition", 404, ErrorKind::UnknownShard),
    ("already_exists", 409, ErrorKind::AlreadyExists),
    ("invalid_name", 400, ErrorKind::InvalidName),
    ("invalid_setting", 400, ErrorKind::InvalidSetting),
    ("invalid_partitions", 400, ErrorKind::InvalidPartitions),
    ("invalid_request", 400, ErrorKind::InvalidRequest),
    ("corrupt_batch", 400, ErrorKind::CorruptBatch),
    ("invalid_batch", 400, ErrorKind::InvalidBatch),
    ("too_large", 413, ErrorKind::TooLarge),
    ("offset_out_of_range", 400, ErrorKind::OffsetOutOfRange),
    ("out_of_order_sequence", 409, ErrorKind::OutOfOrderSequence),
    ("stale_producer_epoch", 409, ErrorKind::StaleProducerEpoch),
    ("limit_reached", 409, ErrorKind::LimitReached),
    ("unsupported", 400, ErrorKind::Unsupported),
    ("misconfigured", 500, ErrorKind::Config),
    ("unavailable", 503, ErrorKind::Unavailable),
    ("full", 507, ErrorKind::Full),
    ("closed", 503, ErrorKind::Closed),
    ("fenced", 503, ErrorKind::Fenced),
    ("sync_failed", 503, ErrorKind::SyncFailed),
    ("damaged", 500, ErrorKind::Damaged),
    ("not_owner", 503, ErrorKind::NotOwner),
    ("unknown_transaction", 404, ErrorKind::UnknownTransactionalId),
    ("invalid_transaction_state", 409, ErrorKind::InvalidTransactionState),
    ("transaction_ending", 503, ErrorKind::TransactionEnding),
    ("unauthorized", 401, ErrorKind::Config),
    ("forbidden", 403, ErrorKind::Config),
    ("cross_origin", 403, ErrorKind::Config),
    ("unknown_host", 403, ErrorKind::Config),
    ("too_many_logins", 429, ErrorKind::Unavailable),
    ("throttled", 429, ErrorKind::Unavailable),
    ("tls_required", 400, ErrorKind::Config),
    ("unknown_route", 404, ErrorKind::InvalidRequest),
    ("method_not_allowed", 405, ErrorKind::InvalidRequest),
    ("invalid_json", 400, ErrorKind::InvalidRequest),
    ("unknown_group", 404, ErrorKind::InvalidRequest),
    ("group_active", 409, ErrorKind::InvalidRequest),
    ("too_slow", 408, ErrorKind::Unavailable),
    ("busy", 503, ErrorKind::Unavailable),
    ("internal", 500, ErrorKind::Unavailable),
];

/// A request that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = Error)]
pub struct ClientError {
    /// A stable name for what went wrong, such as `unknown_topic`.
    code: String,
    /// One line for people. It may change.
    message: String,
}

/// The body of every failed request.
#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Failure {
    pub error: ClientError,
}

impl ClientError {
    pub(crate) fn new(code: &'static str, message: impl fmt::Display) -> Self {
        let error = Self { code: code.to_owned(), message: message.to_string() };
        debug_assert!(error.row().is_some(), "{code} is not in the table");
        error
    }

    /// The stable code, such as `unknown_topic`. A broker that cannot be reached gives `unavailable`.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The nearest kind of storage error. A code from a newer broker counts as an invalid request.
    pub fn kind(&self) -> ErrorKind {
        self.row().map_or(ErrorKind::InvalidRequest, |(_, _, kind)| *kind)
    }

    #[cfg(feature = "server")]
    pub(crate) fn status(&self) -> u16 {
        self.row().map_or(500, |(_, status, _)| *status)
    }

    fn row(&self) -> Option<&(&str, u16, ErrorKind)> {
        CODES.iter().find(|(code, ..)| *code == self.code)
    }
}

impl From<Error> for ClientError {
    fn from(error: Error) -> Self {
        let row = CODES.iter().find(|(_, _, kind)| *kind == error.kind());
        Self::new(row.map_or("internal", |(code, ..)| *code), error)
    }
}

#[cfg(feature = "server")]
impl From<tierlog_auth::Denied> for ClientError {
    fn from(denied: tierlog_auth::Denied) -> Self {
        Self::new("forbidden", denied)
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        Self::new(error.kind(), error)
    }
}

impl fmt::Display for ClientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ClientError {}

/// The start of a user's text, quoted for a message.
pub(crate) fn quoted(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(100)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

/// The end of a message about an unknown name: the nearest known one, if any is near.
pub(crate) fn hint<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    tierlog_core::text::nearest(typed, known)
        .map(|near| format!("; did you mean {near:?}?"))
        .unwrap_or_default()
}
