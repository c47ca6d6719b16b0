//! The server's certificate, which can be replaced while it serves. Open connections are not touched.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tierlog_core::{Result, err};
use tierlog_tls::{Identity, PemFile, provider};

use crate::TlsAcceptor;
use crate::watched::Watched;

/// The listeners' TLS.
pub(crate) struct Tls {
    certificate: Arc<Certificate>,
    acceptor: TlsAcceptor,
}

impl Tls {
    pub(crate) fn open(cert: PathBuf, key: PathBuf) -> Result<Self> {
        let certificate = Certificate { files: Watched::new([cert, key]), loaded: RwLock::default() };
        let certificate = Arc::new(certificate);
        certificate.reload()?;
        let config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| err!(Config, "cannot set up TLS: {error}"))?
            .with_no_client_auth()
            .with_cert_resolver(certificate.clone());
        Ok(Self { certificate, acceptor: Arc::new(config).into() })
    }

    pub(crate) fn acceptor(&self) -> &TlsAcceptor {
        &self.acceptor
    }

    /// Loads the certificate and its key again, if either file has changed.
    pub(crate) fn reload(&self) -> Result<()> {
        self.certificate.reload()
    }
}

#[derive(Debug)]
struct Certificate {
    files: Watched<2>,
    loaded: RwLock<Option<Arc<CertifiedKey>>>,
}

impl Certificate {
    fn reload(&self) -> Result<()> {
        let [cert_path, key_path] = self.files.paths();
        self.files.refresh(|contents| {
            let cert = PemFile::new("tls.cert", cert_path, contents[0].clone());
            let key = PemFile::new("tls.key", key_path, contents[1].clone());
            let identity = Identity::new(&cert, &key)?;
            if let Some(reason) = identity.why_clients_refuse() {
                tracing::warn!(
                    "tierlog's commands, other brokers and some clients will refuse {cert}: {reason}"
                );
            }
            *self.loaded.write() = Some(identity.certified_key());
            tracing::info!("loaded the TLS certificate");
            Ok(())
        })
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.loaded.read().clone()
    }
}
