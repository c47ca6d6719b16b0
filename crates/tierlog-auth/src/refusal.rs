//! Why a login failed.

use std::fmt;

/// Why a login failed. Its text is fit to send to the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The name or the password is wrong.
    Credentials,
    /// So many failed logins are queued from this address that this one was not checked.
    Busy,
    /// The message breaks the mechanism's rules, in the way given.
    Malformed(&'static str),
    /// The token is not taken, for the reason given.
    Token(&'static str),
    /// Nor is the client's certificate.
    Certificate(&'static str),
}

impl Refusal {
    /// Every mechanism lets a client ask to act as another user, which is not offered.
    pub(crate) const ACTING_AS_ANOTHER: Self = Self::Malformed("a user cannot act as another");

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Credentials => "the user name or the password is wrong",
            Self::Busy => "too many logins from this address have failed; try again later",
            Self::Malformed(cause) | Self::Token(cause) | Self::Certificate(cause) => cause,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl std::error::Error for Refusal {}
