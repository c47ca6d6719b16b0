//! ApiVersions, SaslHandshake and SaslAuthenticate, with which a connection begins.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use tierlog_core::{Result, err};
use tierlog_kafka::for_clients::{ApiKey, Code, Writer};

use super::{Read, Reply, Request};

pub struct ApiVersionsRequest;

/// The versions that a broker has of each API.
#[derive(Default)]
pub struct Versions(BTreeMap<i16, RangeInclusive<i16>>);

impl Versions {
    /// The highest that both sides have.
    pub fn choose(&self, key: ApiKey, ours: RangeInclusive<i16>) -> Result<i16> {
        let theirs = self.0.get(&(key as i16));
        let shared = ours.clone().rfind(|version| theirs.is_some_and(|theirs| theirs.contains(version)));
        shared.ok_or_else(|| {
            err!(Config, "it has no version {} of {key:?}; a source must be Kafka 2.1 or later", ours.start())
        })
    }
}

impl Request for ApiVersionsRequest {
    const KEY: ApiKey = ApiKey::ApiVersions;
    type Reply = Versions;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=0
    }

    fn encode(&self, _: &mut Writer, _: i16) {}

    fn decode(reply: &mut Reply<'_>) -> Read<Versions> {
        reply.i16()?; // An error leaves the list empty.
        let mut versions = Versions::default();
        reply.each(|reply| {
            let key = reply.i16()?;
            versions.0.insert(key, reply.i16()?..=reply.i16()?);
            Ok(())
        })?;
        Ok(versions)
    }
}

/// Names the mechanism.
pub struct SaslHandshake(pub &'static str);

impl Request for SaslHandshake {
    const KEY: ApiKey = ApiKey::SaslHandshake;
    type Reply = Result<()>;

    fn versions(&self) -> RangeInclusive<i16> {
        1..=1
    }

    fn encode(&self, out: &mut Writer, _: i16) {
        out.string(Some(self.0));
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Result<()>> {
        let outcome = reply.outcome()?;
        let offered = (0..reply.entry_count()?).map(|_| reply.text()).collect::<Read<Vec<_>>>()?;
        Ok(outcome.map_err(|code| match code {
            Code::UnsupportedSaslMechanism => {
                err!(Config, "it does not offer this sasl.mechanism, only {offered:?}")
            }
            _ => err!(Config, "this listener takes no SASL login; check security.protocol"),
        }))
    }
}

/// One message of the login.
pub struct SaslAuthenticate<'a>(pub &'a [u8]);

/// The broker's answer to it.
pub struct SaslStep {
    pub message: Vec<u8>,
    /// How long the login holds, unless that is for ever.
    pub lifetime: Option<Duration>,
}

impl Request for SaslAuthenticate<'_> {
    const KEY: ApiKey = ApiKey::SaslAuthenticate;
    type Reply = Result<SaslStep>;

    fn versions(&self) -> RangeInclusive<i16> {
        0..=1
    }

    fn encode(&self, out: &mut Writer, _: i16) {
        out.length(self.0.len());
        out.raw(self.0);
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Result<SaslStep>> {
        let outcome = reply.outcome()?;
        let reason = reply.text()?;
        if outcome.is_err() {
            return Ok(Err(err!(Config, "it refuses the login: {reason:?}")));
        }
        let message = reply.bytes()?.unwrap_or_default().to_vec();
        let lifetime_ms = if reply.version >= 1 { reply.i64()? } else { 0 };
        let lifetime = (lifetime_ms > 0).then(|| Duration::from_millis(lifetime_ms.unsigned_abs()));
        Ok(Ok(SaslStep { message, lifetime }))
    }
}
