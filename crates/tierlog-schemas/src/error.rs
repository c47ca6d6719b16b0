//! The two ways to fail, which call for opposite things: waiting, and going on with the raw bytes.

use std::fmt;
use std::sync::Arc;

use tierlog_core::Error;

/// Reasons quote schemas, which may be long, and are shown with every record.
const REASON_CHARS: usize = 300;

/// Why a record cannot be decoded, however often that is tried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undecodable(Arc<str>);

impl Undecodable {
    pub(crate) fn new(reason: impl fmt::Display) -> Self {
        let reason = reason.to_string();
        let one_line = reason.chars().map(|c| if c.is_control() { ' ' } else { c });
        Self(one_line.take(REASON_CHARS).collect::<String>().into())
    }
}

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Undecodable {}

/// Makes an [`Undecodable`] as `format!` makes a string.
macro_rules! undecodable {
    ($($reason:tt)*) => { $crate::Undecodable::new(format_args!($($reason)*)) };
}
pub(crate) use undecodable;

/// Why a registry gave no schema.
#[derive(Clone, Debug)]
pub enum Failure {
    /// It is down, refuses the login, or does not answer as a registry does. Wait, or fail.
    Unavailable(Error),
    /// It says that it has no such schema, or the schema cannot be used.
    Undecodable(Undecodable),
}

impl From<Undecodable> for Failure {
    fn from(reason: Undecodable) -> Self {
        Self::Undecodable(reason)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(error) => error.fmt(f),
            Self::Undecodable(reason) => reason.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}
