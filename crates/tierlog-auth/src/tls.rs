//! The server's certificate and its clients' authority, which can be replaced while it serves. Open connections are not touched.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::RootCertStore;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use tierlog_core::{Result, err};
use tierlog_tls::{Identity, PemFile, provider};

use crate::TlsAcceptor;
use crate::watched::Watched;

/// The listeners' TLS.
pub(crate) struct Tls {
    certificate: Arc<Certificate>,
    /// It asks for no certificate of the client's.
    acceptor: TlsAcceptor,
    client_ca: Option<Watched<1>>,
    /// There are these if there is a `client_ca`.
    asking: RwLock<Option<Asking>>,
}

/// Acceptors that ask for a client's certificate, and fail the handshake on a bad one.
struct Asking {
    optional: TlsAcceptor,
    required: TlsAcceptor,
}

/// What a listener wants of clients' certificates, if there is an authority for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClientCertificate {
    Unwanted,
    Optional,
    Required,
}

impl Tls {
    pub(crate) fn open(cert: PathBuf, key: PathBuf, client_ca: Option<PathBuf>) -> Result<Self> {
        let certificate =
            Arc::new(Certificate { files: Watched::new([cert, key]), loaded: RwLock::default() });
        let acceptor = acceptor(&certificate, WebPkiClientVerifier::no_client_auth())?;
        let client_ca = client_ca.map(|path| Watched::new([path]));
        let tls = Self { certificate, acceptor, client_ca, asking: RwLock::default() };
        tls.reload()?;
        Ok(tls)
    }

    pub(crate) fn has_client_ca(&self) -> bool {
        self.client_ca.is_some()
    }

    pub(crate) fn acceptor(&self, wanted: ClientCertificate) -> TlsAcceptor {
        match (wanted, &*self.asking.read()) {
            (ClientCertificate::Optional, Some(asking)) => asking.optional.clone(),
            (ClientCertificate::Required, Some(asking)) => asking.required.clone(),
            _ => self.acceptor.clone(),
        }
    }

    /// Loads the files again that have changed.
    pub(crate) fn reload(&self) -> Result<()> {
        self.certificate.reload().and(self.reload_client_ca())
    }

    /// New acceptors resume no earlier TLS session, so a client of an authority that has gone cannot come back by one.
    fn reload_client_ca(&self) -> Result<()> {
        let Some(watched) = &self.client_ca else { return Ok(()) };
        watched.refresh(|contents| {
            let file = PemFile::new("tls.client_ca", &watched.paths()[0], contents[0].clone());
            let unusable = |error: &dyn std::fmt::Display| err!(Config, "{file} cannot be used: {error}");
            let mut roots = RootCertStore::empty();
            for certificate in file.certificates()? {
                roots.add(certificate).map_err(|error| unusable(&error))?;
            }
            let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider());
            let optional =
                builder.clone().allow_unauthenticated().build().map_err(|error| unusable(&error))?;
            let required = builder.build().map_err(|error| unusable(&error))?;
            let optional = acceptor(&self.certificate, optional)?;
            *self.asking.write() =
                Some(Asking { optional, required: acceptor(&self.certificate, required)? });
            Ok(())
        })
    }
}

fn acceptor(certificate: &Arc<Certificate>, clients: Arc<dyn ClientCertVerifier>) -> Result<TlsAcceptor> {
    let config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| err!(Config, "cannot set up TLS: {error}"))?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(certificate.clone());
    Ok(Arc::new(config).into())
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
