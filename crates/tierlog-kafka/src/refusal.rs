//! Kafka's errors, and the one table that maps storage's onto them.

use std::fmt;

pub use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use tierlog_core::{Error, ErrorKind, Remedy};

const MESSAGE_BYTES: usize = 500;

/// The outcome of one item of a request.
pub type Answer<T = ()> = Result<T, Refusal>;

/// An error code, and a line for the replies that have room for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub message: Option<StrBytes>,
}

impl Refusal {
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES));
        Self { code, message: Some(message.into()) }
    }

    /// The same error as a group's coordinator gives it.
    pub fn of_coordinator(self) -> Self {
        let code = match self.code {
            Code::KafkaStorageError | Code::RequestTimedOut => Code::CoordinatorNotAvailable,
            Code::NotLeaderOrFollower => Code::NotCoordinator,
            Code::PolicyViolation => Code::InvalidCommitOffsetSize,
            code => code,
        };
        Self { code, ..self }
    }

    /// Its code, for a client that may be too old to know that a storage error is worth a retry.
    pub fn code_for(&self, knows_storage_errors: bool) -> i16 {
        match self.code {
            Code::KafkaStorageError if !knows_storage_errors => Code::NotLeaderOrFollower.code(),
            code => code.code(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => message.fmt(f),
            None => self.code.fmt(f),
        }
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self { code, message: None }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::UnknownTopic | ErrorKind::UnknownShard => Code::UnknownTopicOrPartition,
            ErrorKind::AlreadyExists => Code::TopicAlreadyExists,
            ErrorKind::InvalidName => Code::InvalidTopicException,
            ErrorKind::InvalidSetting => Code::InvalidConfig,
            ErrorKind::InvalidPartitions => Code::InvalidPartitions,
            ErrorKind::InvalidRequest => Code::InvalidRequest,
            ErrorKind::CorruptBatch => Code::CorruptMessage,
            ErrorKind::InvalidBatch => Code::InvalidRecord,
            ErrorKind::TooLarge => Code::MessageTooLarge,
            ErrorKind::OffsetOutOfRange => Code::OffsetOutOfRange,
            ErrorKind::OutOfOrderSequence => Code::OutOfOrderSequenceNumber,
            ErrorKind::StaleProducerEpoch => Code::InvalidProducerEpoch,
            ErrorKind::LimitReached | ErrorKind::Unsupported => Code::PolicyViolation,
            ErrorKind::NotOwner => Code::NotLeaderOrFollower,
            _ if error.remedy() == Remedy::Reopen => Code::NotLeaderOrFollower,
            _ => Code::KafkaStorageError,
        };
        Self::new(code, error)
    }
}

/// An outcome as the fields of a reply.
pub trait Fields {
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> Fields for Answer<T> {
    fn code(&self) -> i16 {
        self.as_ref().err().map_or(0, |refusal| refusal.code.code())
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().and_then(|refusal| refusal.message.clone())
    }
}

/// The reason that a connection is closed, where the protocol has no way to answer.
#[derive(Debug, PartialEq, Eq)]
pub struct Hangup(pub String);

impl Hangup {
    #[cold]
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }
}
