//! Tokens that stand for a login, so that a browser need not keep a password. They end with the process.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_auth::Session;
use tierlog_core::Token;
use tokio::time::Instant;

pub(super) const LIFETIME: Duration = Duration::from_hours(12);
/// The most tokens that a user has. Issuing another ends the user's oldest.
const PER_USER: usize = 64;

#[derive(Default)]
pub(super) struct Tokens {
    grants: Mutex<HashMap<String, Grant>>,
}

struct Grant {
    session: Session,
    expires: Instant,
}

impl Grant {
    fn is_valid(&self) -> bool {
        Instant::now() < self.expires && !self.session.is_revoked() && !self.session.has_lapsed()
    }
}

impl Tokens {
    pub(super) fn issue(&self, session: &Session) -> String {
        let mut grants = self.grants.lock();
        grants.retain(|_, grant| grant.is_valid());
        let own: Vec<_> = grants.iter().filter(|(_, grant)| grant.session.user() == session.user()).collect();
        let oldest = own.iter().min_by_key(|(_, grant)| grant.expires).filter(|_| own.len() >= PER_USER);
        if let Some(oldest) = oldest.map(|(token, _)| (*token).clone()) {
            grants.remove(&oldest);
        }
        let token = Token::random().to_string();
        grants.insert(token.clone(), Grant { session: session.clone(), expires: Instant::now() + LIFETIME });
        token
    }

    pub(super) fn session(&self, token: &str) -> Option<Session> {
        self.grants.lock().get(token).filter(|grant| grant.is_valid()).map(|grant| grant.session.clone())
    }

    pub(super) fn end(&self, token: &str) {
        self.grants.lock().remove(token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn tokens_expire_and_a_user_has_only_so_many() {
        let tokens = Tokens::default();
        let session = tierlog_auth::Auth::default().anonymous(&Default::default()).unwrap();
        let first = tokens.issue(&session);
        tokio::time::advance(Duration::from_secs(1)).await;
        let later: Vec<_> = (0..PER_USER).map(|_| tokens.issue(&session)).collect();
        assert!(
            tokens.session(&first).is_none() && later.iter().all(|token| tokens.session(token).is_some())
        );
        tokio::time::advance(LIFETIME).await;
        assert!(tokens.session(&later[0]).is_none());
    }
}
