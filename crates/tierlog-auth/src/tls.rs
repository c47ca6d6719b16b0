//! The server's certificate, which can be replaced while it serves. Open connections are not touched.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tierlog_core::{Result, err};

use crate::TlsAcceptor;
use crate::watched::Watched;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it needs only a C compiler")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[derive(Debug)]
pub(crate) struct Certificate {
    files: Watched<2>,
    loaded: RwLock<Option<Arc<CertifiedKey>>>,
}

impl Certificate {
    pub(crate) fn open(cert: PathBuf, key: PathBuf) -> Result<(Arc<Self>, TlsAcceptor)> {
        let certificate = Arc::new(Self { files: Watched::new([cert, key]), loaded: RwLock::default() });
        certificate.reload()?;
        let config = rustls::ServerConfig::builder_with_provider(Arc::new(provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| err!(Config, "cannot set up TLS: {error}"))?
            .with_no_client_auth()
            .with_cert_resolver(certificate.clone());
        Ok((certificate, Arc::new(config).into()))
    }

    pub(crate) fn reload(&self) -> Result<()> {
        let [cert_path, key_path] = &self.files.paths;
        self.files.refresh(|contents| {
            let chain = CertificateDer::pem_slice_iter(&contents[0]).collect::<Result<Vec<_>, _>>().ok();
            let chain = chain
                .filter(|chain| !chain.is_empty())
                .ok_or_else(|| err!(Config, "tls.cert {cert_path:?} is not a chain of PEM certificates"))?;
            let key = PrivateKeyDer::from_pem_slice(&contents[1])
                .map_err(|_| err!(Config, "tls.key {key_path:?} is not an unencrypted PEM private key"))?;
            let pair = CertifiedKey::from_der(chain, key, &provider()).map_err(|error| {
                err!(Config, "tls.key {key_path:?} cannot be used with tls.cert {cert_path:?}: {error}")
            })?;
            *self.loaded.write() = Some(Arc::new(pair));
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
