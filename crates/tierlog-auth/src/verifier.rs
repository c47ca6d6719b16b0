//! The salted hash of a password, as SCRAM (RFC 5802) defines it. It checks a plain password too.
//!
//! As text it is `<iterations>:<salt>$<stored key>:<server key>`, in Base64 (RFC 5803).

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use tierlog_core::Token;

/// Clients pay for these at each connection. Kafka itself allows 4,096 to 16,384.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(8192).expect("it is not zero");
const ACCEPTED_ITERATIONS: RangeInclusive<u32> = 4096..=1_000_000;
const SALT_BYTES: usize = 16;

/// The hash function of a SCRAM mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    /// That of `SCRAM-SHA-256`.
    Sha256,
    /// That of `SCRAM-SHA-512`.
    Sha512,
}

/// What the two sides of one SCRAM exchange send, to show that they know the password.
pub struct Proofs {
    /// The client's proof.
    pub client: Vec<u8>,
    /// The server's signature.
    pub server: Vec<u8>,
}

impl Hash {
    /// The client's side of SCRAM's arithmetic. `transcript` is what RFC 5802 calls the AuthMessage.
    pub fn prove(self, password: &[u8], salt: &[u8], iterations: NonZeroU32, transcript: &[u8]) -> Proofs {
        let (client_key, server_key) = self.keys(password, salt, iterations);
        let signature = self.hmac(&self.digest(&client_key), transcript);
        Proofs { client: xor(&client_key, &signature), server: self.hmac(&server_key, transcript) }
    }

    /// The client's key and the server's.
    fn keys(self, password: &[u8], salt: &[u8], iterations: NonZeroU32) -> (Vec<u8>, Vec<u8>) {
        let mut salted = vec![0; self.digest_algorithm().output_len()];
        pbkdf2::derive(self.pbkdf2_algorithm(), iterations, salt, password, &mut salted);
        (self.hmac(&salted, b"Client Key"), self.hmac(&salted, b"Server Key"))
    }

    fn hmac_algorithm(self) -> hmac::Algorithm {
        match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha512 => hmac::HMAC_SHA512,
        }
    }

    fn pbkdf2_algorithm(self) -> pbkdf2::Algorithm {
        match self {
            Self::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
            Self::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
        }
    }

    fn digest_algorithm(self) -> &'static digest::Algorithm {
        self.hmac_algorithm().digest_algorithm()
    }

    pub(crate) fn hmac(self, key: &[u8], message: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hmac_algorithm(), key), message).as_ref().to_vec()
    }

    fn digest(self, message: &[u8]) -> Vec<u8> {
        digest::digest(self.digest_algorithm(), message).as_ref().to_vec()
    }
}

fn xor(one: &[u8], other: &[u8]) -> Vec<u8> {
    one.iter().zip(other).map(|(a, b)| a ^ b).collect()
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Verifier {
    pub iterations: NonZeroU32,
    pub salt: Vec<u8>,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl Verifier {
    pub(crate) fn new(hash: Hash, password: &[u8]) -> Self {
        Self::derive(hash, password, &Token::random().0.to_le_bytes(), ITERATIONS)
    }

    pub(crate) fn derive(hash: Hash, password: &[u8], salt: &[u8], iterations: NonZeroU32) -> Self {
        let (client_key, server_key) = hash.keys(password, salt, iterations);
        Self { iterations, salt: salt.to_vec(), stored_key: hash.digest(&client_key), server_key }
    }

    /// A verifier for an unknown user, which no password matches. Its salt is the same at each attempt, as a real
    /// one is, so that a client cannot tell which names exist.
    pub(crate) fn decoy(hash: Hash, secret: &str, name: &str) -> Self {
        let salt = hash.hmac(secret.as_bytes(), name.as_bytes())[..SALT_BYTES].to_vec();
        let key = vec![0; hash.digest_algorithm().output_len()];
        Self { iterations: ITERATIONS, salt, stored_key: key.clone(), server_key: key }
    }

    /// Whether its keys have the length that this hash gives.
    pub(crate) fn has_key_lengths_of(&self, hash: Hash) -> bool {
        [&self.stored_key, &self.server_key]
            .iter()
            .all(|key| key.len() == hash.digest_algorithm().output_len())
    }

    /// This takes milliseconds of CPU.
    pub(crate) fn accepts_password(&self, hash: Hash, password: &[u8]) -> bool {
        Self::derive(hash, password, &self.salt, self.iterations).stored_key.ct_eq(&self.stored_key).into()
    }

    /// The server's signature of `transcript`, if the client's proof of it is right.
    pub(crate) fn verify_proof(&self, hash: Hash, transcript: &[u8], proof: &[u8]) -> Option<Vec<u8>> {
        let signature = hash.hmac(&self.stored_key, transcript);
        let client_key = xor(proof, &signature);
        let is_right = bool::from(hash.digest(&client_key).ct_eq(&self.stored_key));
        (is_right && proof.len() == signature.len()).then(|| hash.hmac(&self.server_key, transcript))
    }

    fn parse(text: &str) -> Option<Self> {
        let (parameters, keys) = text.split_once('$')?;
        let (iterations, salt) = parameters.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        let bytes = |text| BASE64_STANDARD.decode(text).ok();
        let iterations = iterations.parse().ok().filter(|count| ACCEPTED_ITERATIONS.contains(count))?;
        Some(Self {
            iterations: NonZeroU32::new(iterations)?,
            salt: bytes(salt)?,
            stored_key: bytes(stored_key)?,
            server_key: bytes(server_key)?,
        })
    }
}

impl TryFrom<String> for Verifier {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("this is not a salted hash as `tierlog user add` writes it")
    }
}

impl From<Verifier> for String {
    fn from(verifier: Verifier) -> Self {
        let salt = BASE64_STANDARD.encode(verifier.salt);
        let stored_key = BASE64_STANDARD.encode(verifier.stored_key);
        let server_key = BASE64_STANDARD.encode(verifier.server_key);
        format!("{}:{salt}${stored_key}:{server_key}", verifier.iterations)
    }
}
