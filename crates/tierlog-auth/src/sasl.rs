//! One SASL exchange: bytes in, bytes out. Framing them is the server's job.

use std::sync::Arc;

use tierlog_core::Token;

use crate::scram::{Challenge, ClientFirst};
use crate::users::Account;
use crate::verifier::Hash;
use crate::{Auth, Mechanism, Origin, Refusal, Session};

/// Of a message with a password, or with its proof.
const MAX_MESSAGE_BYTES: usize = 4096;

/// What to send after a message that was accepted.
#[derive(Debug)]
pub enum Step {
    /// Send this, and pass the client's answer to [`Sasl::step`].
    Continue(Vec<u8>),
    /// Send this. The client has logged in.
    Done(Vec<u8>, Session),
}

enum State {
    Start,
    /// SCRAM waits for the client's proof. An unknown user has no account, and has been challenged all the same.
    Challenged(Box<Challenge>, Option<Arc<Account>>),
    Over,
}

/// One client's attempt to log in.
pub struct Sasl {
    auth: Auth,
    origin: Origin,
    mechanism: Mechanism,
    state: State,
    /// Whom the client has claimed to be.
    name: Option<String>,
    /// For a client that logs in again: who it must be.
    must_be: Option<String>,
}

impl Sasl {
    /// Starts an exchange with a client.
    pub fn new(auth: &Auth, mechanism: Mechanism, origin: Origin) -> Self {
        Self { auth: auth.clone(), origin, mechanism, state: State::Start, name: None, must_be: None }
    }

    /// The same for one that has a session, and may only renew that.
    #[must_use]
    pub fn renewing(self, session: &Session) -> Self {
        Self { must_be: Some(session.name().to_owned()), ..self }
    }

    /// Takes the client's next message. A refusal ends the exchange, and has already been delayed: send it and close
    /// the connection.
    pub async fn step(&mut self, message: &[u8]) -> Result<Step, Refusal> {
        let step = self.answer(message).await.and_then(|step| match (&step, &self.must_be) {
            (Step::Done(_, session), Some(name)) if session.name() != name => {
                Err(Refusal::Malformed("a connection cannot log in again as another user"))
            }
            _ => Ok(step),
        });
        if !matches!(step, Ok(Step::Continue(_))) {
            self.auth.audit().login(
                self.name.as_deref(),
                self.origin,
                self.mechanism.name(),
                step.as_ref().err().copied(),
            );
        }
        step
    }

    async fn answer(&mut self, message: &[u8]) -> Result<Step, Refusal> {
        if self.mechanism == Mechanism::OAuthBearer {
            return self.take_token(message).await;
        }
        let state = std::mem::replace(&mut self.state, State::Over);
        let users =
            self.auth.users().ok_or(Refusal::Malformed("this broker has no users: connect without SASL"))?;
        let message = str::from_utf8(message).ok().filter(|message| message.len() <= MAX_MESSAGE_BYTES);
        let message = message.ok_or(Refusal::Malformed("a SASL message is at most 4 KiB of UTF-8"))?;
        match state {
            State::Start if self.mechanism == Mechanism::Plain => {
                let [acting_as, name, password] = message.split('\0').collect::<Vec<_>>()[..] else {
                    return Err(Refusal::Malformed("a PLAIN message has three parts"));
                };
                self.name = Some(name.to_owned());
                if !acting_as.is_empty() && acting_as != name {
                    return Err(Refusal::ACTING_AS_ANOTHER);
                }
                let session = users.login(name, password.as_bytes(), self.origin.host).await?;
                Ok(Step::Done(Vec::new(), session))
            }
            State::Start => {
                let hash = if self.mechanism == Mechanism::ScramSha256 { Hash::Sha256 } else { Hash::Sha512 };
                let first = ClientFirst::parse(message)?;
                self.name = Some(first.name.clone());
                let (verifier, account) = users.find(&first.name, hash);
                let (challenge, reply) = first.challenge(hash, verifier, &Token::random().to_string());
                self.state = State::Challenged(Box::new(challenge), account);
                Ok(Step::Continue(reply.into_bytes()))
            }
            State::Challenged(challenge, account) => {
                let check = async {
                    let reply = challenge.verify(message)?;
                    let session = account?.session().clone();
                    (!session.is_revoked()).then(|| Step::Done(reply.into_bytes(), session))
                };
                users.throttle().attempt(self.origin.host, &challenge.name, check).await
            }
            State::Over => Err(Refusal::Malformed("this SASL exchange is over")),
        }
    }

    /// The message is `n,[a=<user>],`, and then fields between bytes of 1. Any but `auth` is an extension, and ignored.
    async fn take_token(&mut self, message: &[u8]) -> Result<Step, Refusal> {
        let malformed = Refusal::Malformed("this is not the first message of OAUTHBEARER");
        let mut fields = str::from_utf8(message).map_err(|_| malformed)?.split('\x01');
        let header =
            fields.next().and_then(|header| header.strip_prefix("n,")?.strip_suffix(',')).ok_or(malformed)?;
        let (scheme, token) =
            fields.find_map(|field| field.strip_prefix("auth=")?.split_once(' ')).ok_or(malformed)?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return Err(malformed);
        }
        let session;
        (self.name, session) = self.auth.check_token(token.trim()).await;
        let session = session?;
        let acting_as = header.strip_prefix("a=").unwrap_or(header).replace("=2C", ",").replace("=3D", "=");
        if !acting_as.is_empty() && acting_as != session.name() {
            return Err(Refusal::ACTING_AS_ANOTHER);
        }
        Ok(Step::Done(Vec::new(), session))
    }
}
