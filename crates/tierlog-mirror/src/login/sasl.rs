//! The client's side of PLAIN (RFC 4616) and SCRAM (RFC 5802 and 7677), with no I/O.
//!
//! ```text
//! client: n,,n=<user>,r=<nonce>
//! server: r=<nonce><its own>,s=<salt>,i=<iterations>
//! client: c=biws,r=<both nonces>,p=<proof>
//! server: v=<signature>
//! ```
//!
//! As in Kafka, there is no channel binding, and names and passwords are UTF-8 with no SASLprep.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use tierlog_auth::{Hash, Mechanism};
use tierlog_core::{Error, Result, Token, err};

use super::properties::shown;

/// With fewer, a false server would get a proof from which the password is cheap to guess. With more, it could keep
/// the client computing. Kafka itself allows 4,096 to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;
/// No channel binding, and no acting as another user.
const HEADER: &str = "n,,";

/// A mechanism, a user and a password.
#[derive(Clone)]
pub struct Sasl {
    /// `None` is PLAIN.
    scram: Option<Hash>,
    user: String,
    password: String,
}

impl Sasl {
    pub(super) fn new(scram: Option<Hash>, user: String, password: String) -> Self {
        Self { scram, user, password }
    }

    /// The name to send in the SaslHandshake request.
    pub fn mechanism(&self) -> &'static str {
        let mechanism = match self.scram {
            None => Mechanism::Plain,
            Some(Hash::Sha256) => Mechanism::ScramSha256,
            Some(Hash::Sha512) => Mechanism::ScramSha512,
        };
        mechanism.name()
    }

    /// Starts one login, and gives the first message to send.
    pub fn begin(&self) -> (Conversation, Vec<u8>) {
        self.begin_with(Token::random().to_string())
    }

    fn begin_with(&self, nonce: String) -> (Conversation, Vec<u8>) {
        let Some(hash) = self.scram else {
            return (
                Conversation(Awaiting::Acceptance),
                format!("\0{}\0{}", self.user, self.password).into(),
            );
        };
        let first = format!("n={},r={nonce}", self.user.replace('=', "=3D").replace(',', "=2C"));
        let message = format!("{HEADER}{first}");
        let scram = Scram { hash, password: self.password.clone(), nonce, first };
        (Conversation(Awaiting::Challenge(scram)), message.into())
    }
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl")
            .field("mechanism", &self.mechanism())
            .field("user", &self.user)
            .finish_non_exhaustive()
    }
}

/// A login that is under way.
pub struct Conversation(Awaiting);

enum Awaiting {
    /// PLAIN's one reply, which is empty. A refusal comes as an error code of Kafka's.
    Acceptance,
    Challenge(Scram),
    Signature(Vec<u8>),
    Nothing,
}

impl Conversation {
    /// The next message to send, or `None` once the client is logged in. SCRAM's takes milliseconds of CPU.
    pub fn reply_to(&mut self, from_server: &[u8]) -> Result<Option<Vec<u8>>> {
        let message = String::from_utf8_lossy(from_server);
        let awaited = std::mem::replace(&mut self.0, Awaiting::Nothing);
        if let Some(reason) = message.strip_prefix("e=") {
            return Err(err!(Config, "the server refused the login: {}", shown(reason)));
        }
        match awaited {
            Awaiting::Acceptance => Ok(None),
            Awaiting::Challenge(scram) => {
                let (reply, signature) = scram.answer(&message)?;
                self.0 = Awaiting::Signature(signature);
                Ok(Some(reply.into()))
            }
            Awaiting::Signature(expected) => {
                let signature = message.split(',').next().and_then(|field| field.strip_prefix("v="));
                // A server has one try for each nonce, so the time that this comparison takes tells it nothing.
                if signature != Some(&BASE64_STANDARD.encode(expected)) {
                    return Err(distrust("its signature does not show that it knows the password"));
                }
                Ok(None)
            }
            Awaiting::Nothing => Err(distrust("it went on after the end")),
        }
    }
}

struct Scram {
    hash: Hash,
    password: String,
    nonce: String,
    /// The first message, without its header.
    first: String,
}

impl Scram {
    /// The reply to a challenge, and the signature with which the server must answer that.
    fn answer(&self, challenge: &str) -> Result<(String, Vec<u8>)> {
        let malformed = || distrust("its challenge is malformed");
        let mut fields = challenge.split(',');
        let mut field =
            |prefix| fields.next().and_then(|field| field.strip_prefix(prefix)).ok_or_else(malformed);
        let nonce = field("r=")?;
        let salt = BASE64_STANDARD.decode(field("s=")?).map_err(|_| malformed())?;
        let iterations: NonZeroU32 = field("i=")?.parse().map_err(|_| malformed())?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(distrust("its nonce does not extend the client's"));
        }
        if !ITERATIONS.contains(&iterations.get()) {
            let (least, most) = ITERATIONS.into_inner();
            return Err(distrust(&format!("it asks for {iterations} iterations, and not {least} to {most}")));
        }
        let reply = format!("c={},r={nonce}", BASE64_STANDARD.encode(HEADER));
        let transcript = format!("{},{challenge},{reply}", self.first);
        let proofs = self.hash.prove(self.password.as_bytes(), &salt, iterations, transcript.as_bytes());
        Ok((format!("{reply},p={}", BASE64_STANDARD.encode(proofs.client)), proofs.server))
    }
}

fn distrust(cause: &str) -> Error {
    err!(Config, "the server does not follow its sasl.mechanism: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const NONCE: &str = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "s=W22ZaJ0SNY7soEsUEjb6gQ==";
    const SIGNATURE: &[u8] = b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

    fn begin(user: &str) -> (Conversation, Vec<u8>) {
        Sasl::new(Some(Hash::Sha256), user.into(), "pencil".into()).begin_with("rOprNGfwEbeRWgbNEkqO".into())
    }

    #[test]
    fn the_example_of_rfc_7677_is_followed() {
        let (mut conversation, first) = begin("user");
        assert_eq!(first, b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
        let last = conversation.reply_to(format!("{NONCE},{SALT},i=4096").as_bytes()).unwrap().unwrap();
        assert_eq!(last, format!("c=biws,{NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").as_bytes());
        assert_eq!(conversation.reply_to(SIGNATURE).unwrap(), None);
        assert!(begin("a,b=c").1.starts_with(b"n,,n=a=2Cb=3Dc,r="));
    }

    #[test]
    fn a_server_that_does_not_know_the_password_is_refused_for_good() {
        for signature in [&b""[..], b"v=", b"e=invalid-proof", &SIGNATURE[..20], b"v=AAAA"] {
            let (mut conversation, _) = begin("user");
            conversation.reply_to(format!("{NONCE},{SALT},i=4096").as_bytes()).unwrap();
            assert!(conversation.reply_to(signature).is_err());
            assert!(conversation.reply_to(SIGNATURE).is_err());
        }
    }

    #[test]
    fn a_bad_challenge_gets_no_proof() {
        for (challenge, cause) in [
            (format!("{NONCE},{SALT},i=4095"), "4095 iterations"),
            (format!("{NONCE},{SALT},i=4000000000"), "4000000000 iterations"),
            (format!("{NONCE},{SALT},i=0"), "malformed"),
            (format!("r=another,{SALT},i=4096"), "nonce"),
            (format!("r=rOprNGfwEbeRWgbNEkqO,{SALT},i=4096"), "nonce"),
            (format!("m=required,{NONCE},{SALT},i=4096"), "malformed"),
            (String::new(), "malformed"),
        ] {
            let error = begin("user").0.reply_to(challenge.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{challenge}: {error}");
        }
    }
}
