//! How to log in to the source, read from the `client.properties` of a Java or a librdkafka client.
//!
//! This module reads files and computes messages. Connections are its caller's.
//!
//! Invariants:
//!
//! - No error, warning or `Debug` output repeats a password, a key, or a line that may be a piece of one.
//! - A property that is not followed is named in a warning. If the login would be another one without it, or a
//!   weaker one, that is an error instead.

mod credentials;
mod jaas;
mod keys;
mod names;
mod properties;
mod sasl;
mod stores;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use tierlog_core::{Result, decode_text, err, text};

use properties::Properties;
pub use sasl::Sasl;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// What a client needs to connect. The default is plain TCP with no login.
#[derive(Clone, Default)]
pub struct Login {
    /// `bootstrap.servers`, as `HOST:PORT,HOST:PORT`.
    pub bootstrap: Option<String>,
    /// `client.id`.
    pub client_id: Option<String>,
    /// For the protocols `SSL` and `SASL_SSL`.
    pub tls: Option<Arc<rustls::ClientConfig>>,
    /// For the protocols `SASL_PLAINTEXT` and `SASL_SSL`.
    pub sasl: Option<Sasl>,
}

impl Login {
    /// Reads a file of properties, and the keys and certificates that it names. The strings are warnings.
    pub fn read(path: &Path) -> Result<(Self, Vec<String>)> {
        let text = read_text(path).map_err(|error| err!(Config, "cannot read {path:?}: {error}"))?;
        let (login, warnings) = Self::parse(&text).map_err(|error| err!(Config, "{path:?}: {error}"))?;
        Ok((login, warnings.iter().map(|warning| format!("{path:?}: {warning}")).collect()))
    }

    fn parse(text: &str) -> Result<(Self, Vec<String>)> {
        let mut warnings = Vec::new();
        let properties = Properties::parse(text, &mut warnings)?;
        let protocol = properties.get("security.protocol")?;
        let name = protocol.map_or("PLAINTEXT".to_owned(), |protocol| protocol.value.to_ascii_uppercase());
        let (has_sasl, has_tls) = match (name.as_str(), protocol) {
            ("SASL_SSL", _) => (true, true),
            ("SASL_PLAINTEXT", _) => (true, false),
            ("SSL", _) => (false, true),
            ("PLAINTEXT", _) | (_, None) => (false, false),
            (_, Some(other)) => return Err(other.is_not("PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
        };
        for (is_used, prefix) in [(has_sasl, "sasl."), (has_tls, "ssl.")] {
            let unused = properties.names_with(prefix).join(", ");
            if !is_used && !unused.is_empty() {
                let default = if protocol.is_none() { " by default" } else { "" };
                warnings.push(format!("security.protocol is {name}{default}, which ignores {unused}"));
            }
        }
        let servers = properties.any(&["bootstrap.servers", "metadata.broker.list"])?;
        let login = Self {
            bootstrap: servers.map(|servers| addresses(&servers.value)),
            client_id: properties.get("client.id")?.map(|id| id.value.clone()),
            sasl: has_sasl.then(|| credentials::read(&properties, &mut warnings)).transpose()?,
            tls: has_tls.then(|| tls::read(&properties, &mut warnings)).transpose()?.map(Arc::new),
        };
        Ok((login, warnings))
    }
}

fn read_text(path: &Path) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(std::io::Error::other(format!("it is over the limit of {}", text::size(MAX_FILE_BYTES))));
    }
    decode_text(&bytes)
}

/// Both clients allow spaces between servers, and a `PROTOCOL://` before each.
fn addresses(list: &str) -> String {
    let servers = list.split([',', ' ', '\t']).filter(|server| !server.is_empty());
    Vec::from_iter(servers.map(|server| server.split_once("://").map_or(server, |(_, address)| address)))
        .join(",")
}
