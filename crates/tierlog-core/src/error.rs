//! One error type: a kind for programs, and a line for people.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The result of anything that touches storage.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Match on this or on [`Remedy`], never on the text.
// Brokers send each other a kind by its index, so a new one goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No topic has that name or id.
    UnknownTopic,
    /// No such partition or shard.
    UnknownShard,
    /// A topic or shard of that name is there already.
    AlreadyExists,
    /// The name of a topic, shard or group is not allowed.
    InvalidName,
    /// A topic setting is unknown, has a bad value, or cannot be honoured.
    InvalidSetting,
    /// A partition count is zero, too high, or not above the present one.
    InvalidPartitions,
    /// Some other argument makes no sense.
    InvalidRequest,
    /// A batch fails its checksum or cannot be parsed.
    CorruptBatch,
    /// A batch parses but breaks a rule.
    InvalidBatch,
    /// A record, a batch or a commit's metadata is over its limit.
    TooLarge,
    /// The offset is before the partition's first or after its end.
    OffsetOutOfRange,
    /// An idempotent producer skipped a sequence number.
    OutOfOrderSequence,
    /// An idempotent producer used an epoch that it has left behind.
    StaleProducerEpoch,
    /// One of the [`limits`](crate::limits) on how many things there may be is reached.
    LimitReached,
    /// This back end cannot do that.
    Unsupported,
    /// The configuration is wrong: a key, a bucket, a directory.
    Config,
    /// Something that storage depends on is not answering.
    Unavailable,
    /// There is no room for more until some is freed.
    Full,
    /// The adapter was closed.
    Closed,
    /// Another broker has become the leader of the log.
    Fenced,
    /// An fsync failed, so nothing more is acknowledged until recovery has run.
    SyncFailed,
    /// Stored bytes are missing, fail their checksum, or are in an unknown format.
    Damaged,
    /// In a cluster, this broker does not lead that partition, or coordinate that group, at present. Nothing was
    /// changed.
    NotOwner,
    /// A transactional producer has been replaced, or its transaction has been failed.
    ProducerFenced,
    /// No producer has that transactional id, or it has expired.
    UnknownTransactionalId,
    /// A transactional id belongs to another user.
    TransactionalIdTaken,
    /// The request does not fit the state of its transaction.
    InvalidTransactionState,
    /// A producer's last transaction has yet to end.
    TransactionEnding,
}

/// What the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Send the same request again later.
    Retry,
    /// Change the request or the configuration.
    FixRequest,
    /// Open the storage again.
    Reopen,
    /// A person must look at the stored data.
    Repair,
}

/// A failure, with one line that names its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

impl Error {
    /// An error of this kind. Quote users' text in the message with `{:?}`, so that it stays on one line.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What to do about it.
    pub fn remedy(&self) -> Remedy {
        match self.kind {
            ErrorKind::Unavailable | ErrorKind::Full | ErrorKind::NotOwner | ErrorKind::TransactionEnding => {
                Remedy::Retry
            }
            ErrorKind::Closed | ErrorKind::Fenced | ErrorKind::SyncFailed => Remedy::Reopen,
            ErrorKind::Damaged => Remedy::Repair,
            _ => Remedy::FixRequest,
        }
    }

    /// The same error, with what was being done in front of its message.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{doing}: {}", self.message))
    }
}

/// What every call gives once its adapter is closed.
pub fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the storage is closed")
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An [`Error`] from the name of its kind and a format string: `err!(Closed, "{name} is closed")`.
#[macro_export]
macro_rules! err {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}
