//! How far one connection has got with logging in, and the rights that it has from that.

use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tierlog_auth::{Auth, Mechanism, Origin, Rights, Sasl, Security, Session as Login, Step};
use tierlog_core::StorageAdapter;

use crate::error::{ApiError, ApiResult, Code, Disconnect};
use crate::limits;

pub struct Access {
    auth: Auth,
    origin: Origin,
    /// Those that its listener offers.
    pub mechanisms: Vec<Mechanism>,
    rights: Option<Rights>,
    exchange: Exchange,
    revoked: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

/// Of SASL messages.
enum Exchange {
    NotStarted,
    /// After a version 0 handshake the messages are `bare`: they come with no request around them.
    Started {
        sasl: Box<Sasl>,
        mechanism: Mechanism,
        bare: bool,
    },
    Over(Mechanism),
}

impl Access {
    /// `login` is what the client has from its connection alone. If it then uses SASL as well, that names its user.
    pub fn new(auth: &Auth, security: &Security, origin: Origin, login: Option<Login>) -> Self {
        let mut access = Self {
            auth: auth.clone(),
            origin,
            mechanisms: auth.mechanisms(security),
            rights: None,
            exchange: Exchange::NotStarted,
            revoked: None,
        };
        if let Some(login) = login {
            access.admit(login);
        }
        access
    }

    pub fn max_request_bytes(&self) -> usize {
        match self.exchange {
            _ if self.is_logged_in() => limits::REQUEST_BYTES,
            Exchange::Started { mechanism: Mechanism::OAuthBearer, .. } => limits::TOKEN_REQUEST_BYTES,
            _ => limits::LOGIN_REQUEST_BYTES,
        }
    }

    pub fn is_logged_in(&self) -> bool {
        self.rights.is_some()
    }

    pub fn rights(&self) -> &Rights {
        self.rights.as_ref().expect("only the requests of a login are handled before it")
    }

    pub fn host(&self) -> IpAddr {
        self.origin.host
    }

    /// Brings its rights up to date, ahead of any request that is not part of a login.
    ///
    /// As in Kafka, a client whose token has lapsed stays connected until it asks for something: it may be about to
    /// log in again.
    pub fn refresh(&mut self, storage: &dyn StorageAdapter) -> Result<(), Disconnect> {
        let rights = self.rights.as_ref().ok_or_else(|| Disconnect::new("has not logged in with SASL"))?;
        if rights.session().has_lapsed() {
            return Err(Disconnect::new("its token or certificate has expired"));
        }
        self.refresh_rules(storage)
    }

    pub fn refresh_rules(&mut self, storage: &dyn StorageAdapter) -> Result<(), Disconnect> {
        let refreshed = self.rights.as_mut().map_or(Ok(()), |rights| rights.refresh(storage));
        // Clients give up on an authorization error, but come back after a disconnect.
        refreshed.map_err(|error| Disconnect::new(format_args!("the ACLs cannot be read: {error}")))
    }

    pub fn check_revoked(&self) -> Result<(), Disconnect> {
        match &self.rights {
            Some(rights) if rights.session().is_revoked() => Err(revoked()),
            _ => Ok(()),
        }
    }

    pub fn poll_revoked(&mut self, context: &mut Context<'_>) -> Poll<Disconnect> {
        self.revoked.as_mut().map_or(Poll::Pending, |wait| wait.as_mut().poll(context).map(|()| revoked()))
    }

    pub fn expects_bare_message(&self) -> bool {
        matches!(self.exchange, Exchange::Started { bare: true, .. })
    }

    /// A login that expires may be renewed (KIP-368), by the same mechanism and for the same user.
    pub fn start_login(&mut self, name: &str, bare: bool) -> ApiResult {
        let mechanism = Mechanism::named(name).filter(|mechanism| self.mechanisms.contains(mechanism));
        let expiring = self.rights.as_ref().map(Rights::session).filter(|login| login.time_left().is_some());
        let renewed = match (&self.exchange, expiring) {
            (Exchange::NotStarted, _) => None,
            (Exchange::Over(before), Some(login)) if mechanism == Some(*before) && !bare => Some(login),
            _ => {
                let message = "a connection logs in again only to renew a token";
                return Err(ApiError::new(Code::IllegalSaslState, message));
            }
        };
        let mechanism = mechanism.ok_or_else(|| {
            ApiError::new(Code::UnsupportedSaslMechanism, "its SASL mechanism is not on offer")
        })?;
        let mut sasl = Sasl::new(&self.auth, mechanism, self.origin);
        if let Some(login) = renewed {
            sasl = sasl.renewing(login);
        }
        self.exchange = Exchange::Started { sasl: Box::new(sasl), mechanism, bare };
        Ok(())
    }

    /// Takes the client's next SASL message, and gives the answer.
    pub async fn continue_login(&mut self, message: &[u8]) -> ApiResult<Vec<u8>> {
        let Exchange::Started { sasl, mechanism, .. } = &mut self.exchange else {
            return Err(ApiError::new(Code::IllegalSaslState, "no SASL handshake is under way"));
        };
        match sasl.step(message).await.map_err(|why| ApiError::new(Code::SaslAuthenticationFailed, why))? {
            Step::Continue(answer) => Ok(answer),
            Step::Done(answer, login) => {
                self.exchange = Exchange::Over(*mechanism);
                self.admit(login);
                Ok(answer)
            }
        }
    }

    /// How long a SASL login holds, as its reply says it. 0 means for ever, so one that expires has at least 1.
    pub fn lifetime_ms(&self) -> i64 {
        let rights = self.rights.as_ref().filter(|_| matches!(self.exchange, Exchange::Over(_)));
        let time_left = rights.and_then(|rights| rights.session().time_left());
        time_left.map_or(0, |left| (left.as_millis() as i64).max(1))
    }

    fn admit(&mut self, login: Login) {
        self.rights = Some(Rights::new(&self.auth, login.clone(), self.origin));
        self.revoked = login.user().is_some().then(|| Box::pin(async move { login.revoked().await }) as _);
    }
}

fn revoked() -> Disconnect {
    Disconnect::new("its user was removed or changed")
}
