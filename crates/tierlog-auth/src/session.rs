//! Roles, and what one logged-in client may do.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tierlog_core::{Error, err};
use tokio_util::sync::CancellationToken;

/// What a user may do to its topics. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// See topics, read records, join groups and commit offsets.
    Read,
    /// Write records too, to a topic that the write itself creates if the broker allows that.
    Write,
    /// Create, alter, trim, delete and restore topics too, and delete groups.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut roles = [Self::Read, Self::Write, Self::Admin].into_iter();
        let role = roles.find(|role| role.to_string().eq_ignore_ascii_case(text));
        role.ok_or_else(|| err!(Config, "{text:?} is not a role: use read, write or admin"))
    }
}

/// A user, without its secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct User {
    /// Its name.
    pub name: String,
    /// Its role.
    pub role: Role,
    /// The prefixes of the topics that the role holds for. With none, it holds for all.
    pub topics: Vec<String>,
}

/// A client's rights. Cloning it and asking it are cheap.
#[derive(Clone, Debug)]
pub struct Session {
    /// `None` for an anonymous client.
    login: Option<Arc<Login>>,
}

#[derive(Debug)]
struct Login {
    user: User,
    revoked: CancellationToken,
}

impl Session {
    pub(crate) const ANONYMOUS: Self = Self { login: None };

    pub(crate) fn new(user: User) -> Self {
        Self { login: Some(Arc::new(Login { user, revoked: CancellationToken::new() })) }
    }

    /// Who logged in. It is `None` on a broker without users, where every client may do everything.
    pub fn user(&self) -> Option<&User> {
        self.login.as_deref().map(|login| &login.user)
    }

    /// Whether it has at least this role for a topic, which need not exist.
    pub fn may(&self, role: Role, topic: &str) -> bool {
        self.user().is_none_or(|user| {
            let covered =
                user.topics.is_empty() || user.topics.iter().any(|prefix| topic.starts_with(prefix));
            user.role >= role && covered
        })
    }

    /// Whether it has at least this role for some topics: enough for, say, a producer id.
    pub fn may_somewhere(&self, role: Role) -> bool {
        self.user().is_none_or(|user| user.role >= role)
    }

    /// Whether it has at least this role for every topic, as an act on the whole broker needs.
    pub fn may_everywhere(&self, role: Role) -> bool {
        self.user().is_none_or(|user| user.role >= role && user.topics.is_empty())
    }

    /// Whether its user has been removed, or has had its password, role or topics changed.
    pub fn is_revoked(&self) -> bool {
        self.login.as_deref().is_some_and(|login| login.revoked.is_cancelled())
    }

    /// Resolves once [`is_revoked`](Self::is_revoked) is true. The connection must then be closed.
    pub async fn revoked(&self) {
        match self.login.as_deref() {
            Some(login) => login.revoked.cancelled().await,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn revoke(&self) {
        if let Some(login) = self.login.as_deref() {
            login.revoked.cancel();
        }
    }
}
