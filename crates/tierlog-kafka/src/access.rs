//! How far one connection has got with logging in, and what it may do.

use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use tierlog_auth::{Auth, Mechanism, Role, Sasl, Session as Rights, Step, User};

use crate::error::{ApiError, ApiResult, Code, Disconnect};

pub struct Access {
    rights: Option<Rights>,
    login: Login,
    revoked: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

enum Login {
    NotStarted,
    /// After a version 0 handshake the messages are `bare`: they come with no request around them.
    Started {
        exchange: Box<Sasl>,
        bare: bool,
    },
    Over,
}

impl Access {
    pub fn new(auth: &Auth) -> Self {
        Self { rights: auth.anonymous(), login: Login::NotStarted, revoked: None }
    }

    pub fn is_logged_in(&self) -> bool {
        self.rights.is_some()
    }

    pub fn user(&self) -> Option<&User> {
        self.rights.as_ref()?.user()
    }

    pub fn user_name(&self) -> Option<&str> {
        self.user().map(|user| user.name.as_str())
    }

    pub fn may(&self, role: Role, topic: &str) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.may(role, topic))
    }

    pub fn may_somewhere(&self, role: Role) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.may_somewhere(role))
    }

    pub fn may_everywhere(&self, role: Role) -> bool {
        self.rights.as_ref().is_some_and(|rights| rights.may_everywhere(role))
    }

    /// [`may`](Self::may), as Kafka's error.
    pub fn check(&self, role: Role, topic: &str) -> ApiResult {
        if self.may(role, topic) {
            return Ok(());
        }
        Err(ApiError::new(
            Code::TopicAuthorizationFailed,
            format_args!("this needs the {role} role for the topic"),
        ))
    }

    pub fn check_revoked(&self) -> Result<(), Disconnect> {
        if self.rights.as_ref().is_some_and(Rights::is_revoked) { Err(revoked()) } else { Ok(()) }
    }

    pub fn poll_revoked(&mut self, context: &mut Context<'_>) -> Poll<Disconnect> {
        self.revoked.as_mut().map_or(Poll::Pending, |wait| wait.as_mut().poll(context).map(|()| revoked()))
    }

    pub fn expects_bare_message(&self) -> bool {
        matches!(self.login, Login::Started { bare: true, .. })
    }

    pub fn start_login(&mut self, auth: &Auth, mechanism: &str, peer: IpAddr, bare: bool) -> ApiResult {
        let Login::NotStarted = self.login else {
            return Err(ApiError::new(Code::IllegalSaslState, "a connection logs in only once"));
        };
        let mechanism = Mechanism::named(mechanism).ok_or_else(|| {
            ApiError::new(Code::UnsupportedSaslMechanism, "its SASL mechanism is not on offer")
        })?;
        self.login = Login::Started { exchange: Box::new(Sasl::new(auth, mechanism, peer)), bare };
        Ok(())
    }

    /// Takes the client's next SASL message, and gives the answer.
    pub async fn continue_login(&mut self, message: &[u8]) -> ApiResult<Vec<u8>> {
        let Login::Started { exchange, .. } = &mut self.login else {
            return Err(ApiError::new(Code::IllegalSaslState, "no SASL handshake is under way"));
        };
        match exchange
            .step(message)
            .await
            .map_err(|why| ApiError::new(Code::SaslAuthenticationFailed, why))?
        {
            Step::Continue(answer) => Ok(answer),
            Step::Done(answer, rights) => {
                self.login = Login::Over;
                self.rights = Some(rights.clone());
                self.revoked = Some(Box::pin(async move { rights.revoked().await }));
                Ok(answer)
            }
        }
    }
}

fn revoked() -> Disconnect {
    Disconnect::new("its user was removed or changed")
}
