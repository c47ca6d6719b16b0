//! Kafka's errors, and the one table that maps storage's onto them.

use std::fmt;

pub use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use tierlog_auth::Denied;
use tierlog_core::access::ResourceType;
use tierlog_core::{Error, ErrorKind, Remedy};

const MESSAGE_BYTES: usize = 500;

/// The outcome of one item of a request.
pub type ApiResult<T = ()> = Result<T, ApiError>;

/// An error code, and a message for the replies that have room for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiError {
    pub code: Code,
    pub message: Option<StrBytes>,
}

impl ApiError {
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

    /// The same error as a transaction's coordinator gives it.
    pub fn of_transaction_coordinator(self, knows_fencing: bool) -> Self {
        match self.code {
            Code::ProducerFenced if !knows_fencing => Self { code: Code::InvalidProducerEpoch, ..self },
            Code::PolicyViolation => self,
            _ => self.of_coordinator(),
        }
    }

    /// The same error as a write or a commit in a transaction gives it.
    pub fn of_transactional_write(self, knows_abortable: bool) -> Self {
        let code = match self.code {
            Code::ProducerFenced => Code::InvalidProducerEpoch,
            Code::InvalidTxnState if knows_abortable => Code::TransactionAbortable,
            // Clients don't expect it here, and retry a storage error.
            Code::ConcurrentTransactions => Code::KafkaStorageError,
            code => code,
        };
        Self { code, ..self }
    }

    /// Whether it refuses a request's group or transactional id. Kafka checks those first, and then says nothing of topics.
    pub fn refuses_whole_request(&self) -> bool {
        matches!(self.code, Code::GroupAuthorizationFailed | Code::TransactionalIdAuthorizationFailed)
    }

    /// Its code, for a client that may be too old to know that a storage error is retriable.
    pub fn code_for(&self, knows_storage_errors: bool) -> i16 {
        match self.code {
            Code::KafkaStorageError if !knows_storage_errors => Code::NotLeaderOrFollower.code(),
            code => code.code(),
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.message {
            Some(message) => message.fmt(f),
            None => self.code.fmt(f),
        }
    }
}

impl From<Code> for ApiError {
    fn from(code: Code) -> Self {
        Self { code, message: None }
    }
}

impl From<Denied> for ApiError {
    fn from(denied: Denied) -> Self {
        let code = match denied.resource_type {
            ResourceType::Topic => Code::TopicAuthorizationFailed,
            ResourceType::Group => Code::GroupAuthorizationFailed,
            ResourceType::Cluster => Code::ClusterAuthorizationFailed,
            ResourceType::TransactionalId => Code::TransactionalIdAuthorizationFailed,
        };
        Self::new(code, denied)
    }
}

impl From<Error> for ApiError {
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
            ErrorKind::ProducerFenced => Code::ProducerFenced,
            ErrorKind::UnknownTransactionalId => Code::InvalidProducerIdMapping,
            ErrorKind::TransactionalIdTaken => Code::TransactionalIdAuthorizationFailed,
            ErrorKind::InvalidTransactionState => Code::InvalidTxnState,
            ErrorKind::TransactionEnding => Code::ConcurrentTransactions,
            ErrorKind::LimitReached | ErrorKind::Unsupported => Code::PolicyViolation,
            ErrorKind::NotOwner => Code::NotLeaderOrFollower,
            _ if error.remedy() == Remedy::Reopen => Code::NotLeaderOrFollower,
            _ => Code::KafkaStorageError,
        };
        Self::new(code, error)
    }
}

/// An outcome as the fields of a reply.
pub trait ErrorFields {
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> ErrorFields for ApiResult<T> {
    fn code(&self) -> i16 {
        self.as_ref().err().map_or(0, |error| error.code.code())
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().and_then(|error| error.message.clone())
    }
}

/// The reason that a connection is closed, where the protocol has no way to answer.
#[derive(Debug, PartialEq, Eq)]
pub struct Disconnect(pub String);

impl Disconnect {
    #[cold]
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }
}
