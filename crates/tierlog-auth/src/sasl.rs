//! One SASL exchange: bytes in, bytes out. Framing them is the server's job.

use std::net::IpAddr;
use std::sync::Arc;

use tierlog_core::Token;

use crate::scram::{Challenge, ClientFirst};
use crate::users::Account;
use crate::verifier::Hash;
use crate::{Auth, Refusal, Session};

const MAX_MESSAGE_BYTES: usize = 4096;

/// A way to log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mechanism {
    /// The password itself (RFC 4616).
    Plain,
    /// SCRAM with SHA-256.
    ScramSha256,
    /// SCRAM with SHA-512.
    ScramSha512,
}

impl Mechanism {
    /// Every mechanism on offer.
    pub const ALL: &[Self] = &[Self::Plain, Self::ScramSha256, Self::ScramSha512];

    /// Its registered name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }

    /// The mechanism with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|mechanism| mechanism.name() == name)
    }
}

/// What to send after a message that was accepted.
#[derive(Debug)]
pub enum Step {
    /// Send this, and pass the client's answer to [`Sasl::step`].
    Continue(Vec<u8>),
    /// Send this. The client has logged in.
    Done(Vec<u8>, Session),
}

enum State {
    Start(Mechanism),
    /// SCRAM waits for the client's proof. An unknown user has no account, and has been challenged all the same.
    Challenged(Box<Challenge>, Option<Arc<Account>>),
    Over,
}

/// One client's attempt to log in.
pub struct Sasl {
    auth: Auth,
    peer: IpAddr,
    state: State,
}

impl Sasl {
    /// Starts an exchange with the client at `peer`.
    pub fn new(auth: &Auth, mechanism: Mechanism, peer: IpAddr) -> Self {
        Self { auth: auth.clone(), peer, state: State::Start(mechanism) }
    }

    /// Takes the client's next message, of at most 4 KiB. A refusal ends the exchange, and has already been
    /// delayed: send it and close the connection.
    pub async fn step(&mut self, message: &[u8]) -> Result<Step, Refusal> {
        let state = std::mem::replace(&mut self.state, State::Over);
        let users =
            self.auth.users().ok_or(Refusal::Malformed("this broker has no users: connect without SASL"))?;
        let message = str::from_utf8(message).ok().filter(|message| message.len() <= MAX_MESSAGE_BYTES);
        let message = message.ok_or(Refusal::Malformed("a SASL message is at most 4 KiB of UTF-8"))?;
        match state {
            State::Start(Mechanism::Plain) => {
                let [acting_as, name, password] = message.split('\0').collect::<Vec<_>>()[..] else {
                    return Err(Refusal::Malformed("a PLAIN message has three parts"));
                };
                if !acting_as.is_empty() && acting_as != name {
                    return Err(Refusal::ACTING_AS_ANOTHER);
                }
                let session = users.login(name, password.as_bytes(), self.peer).await?;
                Ok(Step::Done(Vec::new(), session))
            }
            State::Start(scram) => {
                let hash = if scram == Mechanism::ScramSha256 { Hash::Sha256 } else { Hash::Sha512 };
                let first = ClientFirst::parse(message)?;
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
                users.throttle().attempt(self.peer, &challenge.name, check).await
            }
            State::Over => Err(Refusal::Malformed("this SASL exchange is over")),
        }
    }
}
