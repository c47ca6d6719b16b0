//! Which servers a client trusts.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tierlog_core::{Result, err};

use crate::explain::webpki_cause;
use crate::identity::public_key;
use crate::{Identity, PemFile, provider};

/// Whose certificates a client accepts.
pub enum Trust {
    /// For plain HTTP, which should not pay for reading the system's certificates.
    Nobody,
    /// The system's authorities.
    System,
    /// The certificates in a file, and what they have signed.
    File(PemFile),
    /// Both of those.
    SystemAndFile(PemFile),
    /// As `File`, whichever host the certificate is for. Many a Kafka cluster is set up for clients that do this.
    FileForAnyHost(PemFile),
    /// For a request that holds no secret, and whose answer itself shows who gave it.
    Anybody,
}

/// The settings of a client, which presents `identity` to a server that asks for a certificate.
pub fn client_config(trust: Trust, identity: Option<Identity>) -> Result<ClientConfig> {
    let verifier = Verifier {
        checks_host: !matches!(trust, Trust::FileForAnyHost(_)),
        policy: policy(trust)?,
        algorithms: provider().signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| err!(Config, "cannot set up TLS: {error}"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certified_key())))
        }
        None => builder.with_no_client_auth(),
    })
}

fn policy(trust: Trust) -> Result<Policy> {
    Ok(match trust {
        Trust::Nobody => Policy::Refuse,
        Trust::Anybody => Policy::Accept,
        Trust::System => {
            let authorities = rustls_platform_verifier::Verifier::new(provider()).map_err(|error| {
                err!(
                    Config,
                    "cannot read the system's CAs ({error}); install ca-certificates, or give a CA file"
                )
            })?;
            Policy::Verify { authorities: Arc::new(authorities), in_ca_file: Vec::new() }
        }
        Trust::File(file) | Trust::FileForAnyHost(file) => {
            let in_ca_file = file.certificates()?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(in_ca_file.iter().cloned());
            let authorities =
                WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build();
            Policy::Verify { authorities: authorities.map_err(|_| file.damaged())?, in_ca_file }
        }
        Trust::SystemAndFile(file) => {
            let in_ca_file = file.certificates()?;
            let authorities =
                rustls_platform_verifier::Verifier::new_with_extra_roots(in_ca_file.clone(), provider());
            Policy::Verify { authorities: Arc::new(authorities.map_err(|_| file.damaged())?), in_ca_file }
        }
    })
}

#[derive(Debug)]
enum Policy {
    Refuse,
    Accept,
    Verify { authorities: Arc<dyn ServerCertVerifier>, in_ca_file: Vec<CertificateDer<'static>> },
}

/// The stock verifiers refuse what `openssl req -x509` makes: a server's certificate that is marked as a CA.
/// This one takes it if that very certificate is in the CA file.
#[derive(Debug)]
struct Verifier {
    policy: Policy,
    checks_host: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (authorities, in_ca_file) = match &self.policy {
            Policy::Refuse => return Err(CertificateError::UnknownIssuer.into()),
            Policy::Accept => return Ok(ServerCertVerified::assertion()),
            Policy::Verify { authorities, in_ca_file } => (authorities, in_ca_file),
        };
        let verdict = authorities.verify_server_cert(presented, intermediates, name, ocsp, now);
        // webpki checks the name last, so a certificate that is refused for its name has a valid chain.
        if !self.checks_host && verdict.as_ref().is_err_and(is_for_another_host) {
            return Ok(ServerCertVerified::assertion());
        }
        // webpki checks the dates first, so a certificate that is refused for being a CA has valid dates.
        let cause = verdict.as_ref().err().and_then(webpki_cause);
        if cause != Some(&webpki::Error::CaUsedAsEndEntity) {
            return verdict;
        }
        if in_ca_file.contains(presented) {
            if self.checks_host {
                verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
            }
            Ok(ServerCertVerified::assertion())
        } else if is_self_issued(presented) {
            // This error tells the user to put it in the CA file, which is all that it needs.
            Err(CertificateError::UnknownIssuer.into())
        } else {
            verdict
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// A standalone broker that starts asks the current leader whether it is running, with [`Trust::Anybody`]. If that
    /// handshake failed, it would take the leader for dead and fence it. rustls cannot parse a certificate of X.509
    /// version 1, so the signature is checked against the bare public key, which every version has.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate).ok_or(CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_for_another_host(error: &Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(error, Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }))
}

fn is_self_issued(certificate: &CertificateDer<'_>) -> bool {
    webpki::EndEntityCert::try_from(certificate).is_ok_and(|parsed| parsed.issuer() == parsed.subject())
}
