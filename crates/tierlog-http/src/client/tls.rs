//! Which servers' certificates a client trusts, and its own.

use std::path::PathBuf;

use rustls::ClientConfig;
use tierlog_tls::{Identity, PemFile};

use crate::ClientError;

pub(super) enum Trust {
    Nobody,
    System,
    File(PathBuf),
    Anybody,
}

impl Trust {
    pub(super) fn new(ca_file: Option<PathBuf>, is_used: bool) -> Self {
        ca_file.map_or(if is_used { Self::System } else { Self::Nobody }, Self::File)
    }
}

pub(super) fn config(
    trust: Trust,
    certificate: Option<(PathBuf, PathBuf)>,
) -> Result<ClientConfig, ClientError> {
    let trust = match trust {
        Trust::Nobody => Ok(tierlog_tls::Trust::Nobody),
        Trust::System => Ok(tierlog_tls::Trust::System),
        Trust::File(path) => PemFile::read("the CA file", &path).map(tierlog_tls::Trust::File),
        Trust::Anybody => Ok(tierlog_tls::Trust::Anybody),
    };
    let identity = |(cert, key): (PathBuf, PathBuf)| {
        Identity::new(
            &PemFile::read("the client certificate", &cert)?,
            &PemFile::read("the client's key", &key)?,
        )
    };
    let config =
        trust.and_then(|trust| tierlog_tls::client_config(trust, certificate.map(identity).transpose()?));
    config.map_err(|error| ClientError::new("misconfigured", error.to_string()))
}
