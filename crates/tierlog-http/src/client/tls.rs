//! Which servers a client believes.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::ClientError;

pub(super) enum Trust {
    /// For plain HTTP, which should not pay for reading the system's certificates.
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

pub(super) fn config(trust: Trust) -> Result<ClientConfig, ClientError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it needs only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let failed = |error| ClientError::new("misconfigured", format!("cannot set up TLS: {error}"));
    let algorithms = provider.signature_verification_algorithms;
    let verifier: Arc<dyn ServerCertVerifier> = match trust {
        Trust::Nobody => Arc::new(Listed { certificates: Some(Vec::new()), algorithms }),
        Trust::System => Arc::new(rustls_platform_verifier::Verifier::new(provider.clone()).map_err(failed)?),
        Trust::File(path) => Arc::new(Listed { certificates: Some(read_certificates(&path)?), algorithms }),
        Trust::Anybody => Arc::new(Listed { certificates: None, algorithms }),
    };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    Ok(builder.map_err(failed)?.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, ClientError> {
    let cause = match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if !certificates.is_empty() => return Ok(certificates),
        Ok(_) => "it holds no PEM certificate".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(ClientError::new("misconfigured", format!("cannot use the CA file {path:?}: {cause}")))
}

/// The TLS error behind a failed request, if there is one. An I/O error hides its own from `source`.
pub(super) fn failure<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Error> {
    let inner = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
    error.downcast_ref().or_else(|| failure(inner.map(|inner| inner as _).or(error.source())?))
}

/// Believes the listed certificates and what they signed, or with no list anybody.
///
/// The stock verifier would refuse what `openssl req -x509` makes: a server's certificate that is its own CA.
#[derive(Debug)]
struct Listed {
    certificates: Option<Vec<CertificateDer<'static>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Listed {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(listed) = &self.certificates {
            let (parsed, mut roots) = (ParsedCertificate::try_from(presented)?, RootCertStore::empty());
            roots.add_parsable_certificates(listed.iter().cloned());
            match verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                intermediates,
                now,
                self.algorithms.all,
            ) {
                // Being a CA is reported so. Dates are checked before that, and have errors of their own.
                Err(Error::InvalidCertificate(CertificateError::Other(_))) if listed.contains(presented) => {}
                chain => chain?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
