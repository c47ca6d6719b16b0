//! What one listener asks of its clients, in Kafka's words.

use std::fmt;
use std::str::FromStr;

use tierlog_core::{Error, err};

/// A way to log in with SASL. On HTTP, `PLAIN` stands for Basic and `OAUTHBEARER` for a bearer token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mechanism {
    /// The password itself (RFC 4616).
    Plain,
    /// SCRAM with SHA-256.
    ScramSha256,
    /// SCRAM with SHA-512.
    ScramSha512,
    /// A JSON Web Token (RFC 7628).
    OAuthBearer,
}

impl Mechanism {
    /// Every one.
    pub const ALL: &[Self] = &[Self::Plain, Self::ScramSha256, Self::ScramSha512, Self::OAuthBearer];

    /// Its registered name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    /// The mechanism with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|mechanism| mechanism.name() == name)
    }
}

/// A listener's mix of TLS and logins, written `SSL` or `SASL_SSL:SCRAM-SHA-512+OAUTHBEARER`.
///
/// `DEFAULT` takes all that the broker has: TLS if there is a certificate, and any way to log in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Security {
    /// `None` is the default.
    pub(crate) protocol: Option<Protocol>,
    /// With none, all that the broker has.
    pub(crate) mechanisms: Vec<Mechanism>,
}

/// Kafka's `security.protocol`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

const PROTOCOLS: [(&str, Protocol); 4] = [
    ("PLAINTEXT", Protocol { has_tls: false, has_sasl: false }),
    ("SSL", Protocol { has_tls: true, has_sasl: false }),
    ("SASL_PLAINTEXT", Protocol { has_tls: false, has_sasl: true }),
    ("SASL_SSL", Protocol { has_tls: true, has_sasl: true }),
];

impl Security {
    /// Whether a listener speaks TLS, on a broker that has a certificate or has none.
    pub fn has_tls(&self, has_certificate: bool) -> bool {
        self.protocol.map_or(has_certificate, |protocol| protocol.has_tls)
    }
}

impl FromStr for Security {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let text = typed.trim().to_ascii_uppercase();
        if text.is_empty() || text == "DEFAULT" {
            return Ok(Self::default());
        }
        let (name, mechanisms) =
            text.split_once(':').map_or((&*text, None), |(name, rest)| (name, Some(rest)));
        let protocol =
            PROTOCOLS.iter().find(|(known, _)| *known == name.trim()).map(|(_, protocol)| *protocol);
        let protocol = protocol.ok_or_else(|| {
            err!(Config, "{typed:?} is not PLAINTEXT, SSL, SASL_PLAINTEXT, SASL_SSL or DEFAULT")
        })?;
        if mechanisms.is_some() && !protocol.has_sasl {
            return Err(err!(
                Config,
                "{typed:?} has mechanisms, which only SASL_PLAINTEXT and SASL_SSL take"
            ));
        }
        let mechanism = |name: &str| {
            let known = Vec::from_iter(Mechanism::ALL.iter().map(|mechanism| mechanism.name())).join(", ");
            Mechanism::named(name.trim())
                .ok_or_else(|| err!(Config, "{name:?} is not a mechanism: join any of {known} with +"))
        };
        let mechanisms = mechanisms.into_iter().flat_map(|names| names.split('+')).map(mechanism);
        Ok(Self { protocol: Some(protocol), mechanisms: mechanisms.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, _) = PROTOCOLS.iter().find(|(_, protocol)| protocol == self).expect("all four have names");
        f.write_str(name)
    }
}
