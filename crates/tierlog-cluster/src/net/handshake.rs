//! How two brokers agree on a version of the protocol, and prove that they know the cluster's secret.
//!
//! ```text
//! caller   its versions, its cluster, a nonce
//! callee   the highest shared version and a nonce, or a refusal
//! caller   an HMAC of both nonces and the address that it dialled
//! callee   another HMAC of them and its present session, or a refusal
//! ```
//!
//! The first two messages are the same in every version. The caller proves itself first, so a stranger that only
//! connects gets nothing to guess the secret from. With the address in the proof, one that is dialled cannot pass
//! the handshake on to another broker.

use std::ops::RangeInclusive;
use std::time::Duration;

use ring::hmac;
use tierlog_core::{Result, Token, err};

use super::Connection;
use crate::metadata::SessionId;

/// The versions that this release speaks.
pub const PROTOCOL: RangeInclusive<u16> = 1..=2;
/// How long a caller has for TLS's handshake, and again for this one.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Each proof covers its role, so that one cannot be sent back as the other.
const CALLER: u8 = 0;
const CALLEE: u8 = 1;

#[derive(Clone)]
pub struct Credentials {
    cluster: Token,
    key: hmac::Key,
    protocol: RangeInclusive<u16>,
}

/// The highest version that both speak.
pub fn shared_version(ours: &RangeInclusive<u16>, theirs: &RangeInclusive<u16>) -> Result<u16> {
    let highest = *ours.end().min(theirs.end());
    if ours.contains(&highest) && theirs.contains(&highest) {
        return Ok(highest);
    }
    Err(err!(Config, "the brokers share no protocol version: one speaks {ours:?}, and the other {theirs:?}"))
}

impl Credentials {
    pub fn new(cluster: Token, secret: &str) -> Self {
        Self { cluster, key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), protocol: PROTOCOL }
    }

    #[cfg(test)]
    pub fn speaking(self, protocol: RangeInclusive<u16>) -> Self {
        Self { protocol, ..self }
    }

    fn signed(&self, role: u8, nonces: [Token; 2], address: &str) -> Vec<u8> {
        let tokens = [self.cluster, nonces[0], nonces[1]].map(|token| token.0.to_le_bytes());
        [tokens.as_flattened(), &[role], address.as_bytes()].concat()
    }

    fn prove(&self, role: u8, nonces: [Token; 2], address: &str) -> Vec<u8> {
        hmac::sign(&self.key, &self.signed(role, nonces, address)).as_ref().to_vec()
    }

    fn verify(&self, role: u8, nonces: [Token; 2], address: &str, proof: &[u8]) -> Result<()> {
        hmac::verify(&self.key, &self.signed(role, nonces, address), proof)
            .map_err(|_| err!(Config, "their cluster.secret differs, or the address led to another broker"))
    }

    /// The caller's side. Returns the session of the broker that answers, if it has one.
    pub async fn call(&self, connection: &mut Connection, address: &str) -> Result<Option<SessionId>> {
        let ours = Token::random();
        connection.send(&(&self.protocol, self.cluster, ours)).await?;
        let (version, theirs) = connection.receive::<Result<(u16, Token)>>().await??;
        shared_version(&self.protocol, &(version..=version))?;
        connection.send(&self.prove(CALLER, [ours, theirs], address)).await?;
        let (proof, session) = connection.receive::<Result<(Vec<u8>, Option<SessionId>)>>().await??;
        self.verify(CALLEE, [ours, theirs], address, &proof)?;
        connection.finish_handshake(version);
        Ok(session)
    }

    /// The callee's side. `address` and `session` are its own.
    pub async fn answer(
        &self,
        connection: &mut Connection,
        address: &str,
        session: Option<SessionId>,
    ) -> Result<()> {
        let (protocol, cluster, theirs): (RangeInclusive<u16>, Token, Token) = connection.receive().await?;
        let agreed = if cluster == self.cluster {
            shared_version(&self.protocol, &protocol).map(|version| (version, Token::random()))
        } else {
            Err(err!(Config, "the brokers are of different clusters"))
        };
        connection.send(&agreed).await?;
        let (version, ours) = agreed?;

        let nonces = [theirs, ours];
        let proof: Vec<u8> = connection.receive().await?;
        let verified = self.verify(CALLER, nonces, address, &proof);
        let reply = verified.map(|()| (self.prove(CALLEE, nonces, address), session));
        connection.send(&reply).await?;
        reply?;
        connection.finish_handshake(version);
        Ok(())
    }
}
