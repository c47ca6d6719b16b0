//! Who a client is, and for how long.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::now_ms;
use tokio_util::sync::CancellationToken;

use crate::{Role, User};

/// The user of a client that has not logged in, as in Kafka.
pub(crate) const ANONYMOUS: &str = "ANONYMOUS";

/// One login. Cloning it and asking it are cheap.
#[derive(Clone, Debug)]
pub struct Session {
    /// `None` on a broker that has no way to log in.
    login: Option<Arc<Login>>,
    /// When its token or certificate expires.
    expires_ms: Option<i64>,
}

#[derive(Debug)]
struct Login {
    user: User,
    revoked: CancellationToken,
}

impl Session {
    pub(crate) const UNRESTRICTED: Self = Self { login: None, expires_ms: None };

    pub(crate) fn new(user: User) -> Self {
        Self { login: Some(Arc::new(Login { user, revoked: CancellationToken::new() })), expires_ms: None }
    }

    /// That of a user whom the users file does not list.
    pub(crate) fn without_role(name: &str) -> Self {
        Self::new(User { name: name.to_owned(), role: Role::None, topics: Vec::new() })
    }

    pub(crate) fn until(self, expires_ms: i64) -> Self {
        Self { expires_ms: Some(expires_ms), ..self }
    }

    /// Who logged in. It is `None` on a broker that has no way to, where every client may do everything.
    pub fn user(&self) -> Option<&User> {
        self.login.as_deref().map(|login| &login.user)
    }

    /// Its user's name, or `ANONYMOUS`.
    pub fn name(&self) -> &str {
        self.user().map_or(ANONYMOUS, |user| &user.name)
    }

    /// How long its token or certificate still holds, if it has one.
    pub fn time_left(&self) -> Option<Duration> {
        let left_ms = self.expires_ms?.saturating_sub(now_ms());
        Some(Duration::from_millis(left_ms.max(0).unsigned_abs()))
    }

    /// Whether that time is over.
    pub fn has_lapsed(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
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

    /// Resolves once it is revoked, or has lapsed.
    pub async fn ended(&self) {
        match self.time_left() {
            Some(left) => drop(tokio::time::timeout(left, self.revoked()).await),
            None => self.revoked().await,
        }
    }

    pub(crate) fn revoke(&self) {
        if let Some(login) = self.login.as_deref() {
            login.revoked.cancel();
        }
    }
}
