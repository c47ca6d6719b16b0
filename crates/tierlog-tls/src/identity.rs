//! What a server or a client presents to its peer.

use std::sync::Arc;

use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use rustls::sign::CertifiedKey;
use tierlog_core::{Result, err};

use crate::{PemFile, provider};

/// A chain of certificates, with the private key of the first.
#[derive(Clone, Debug)]
pub struct Identity(Arc<CertifiedKey>);

impl Identity {
    /// Checks that the two belong together. They may be the same file, and the chain may be in any order.
    ///
    /// Whether the certificate is good enough is for the peer to say: etcd and librdkafka take one of X.509
    /// version 1, which rustls's own check of the pair cannot even parse.
    pub fn new(cert: &PemFile, key: &PemFile) -> Result<Self> {
        let mut chain = cert.certificates()?;
        let signer = provider().key_provider.load_private_key(key.private_key()?).map_err(|_| {
            err!(
                Config,
                "{key} is not a key of a supported kind: RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or \
                 Ed25519; make one, and a certificate for it: openssl genpkey -algorithm RSA -out key.pem"
            )
        })?;
        if public_key(&chain[0]).is_none() {
            return Err(cert.damaged());
        }
        let own_key = signer.public_key();
        let own =
            chain.iter().position(|certificate| own_key.is_some() && public_key(certificate) == own_key);
        let own = own.ok_or_else(|| {
            err!(
                Config,
                "{key} is not the key of {cert}; openssl pkey -pubout -in KEY and openssl x509 -noout -pubkey -in \
                 CERT print the same for a pair"
            )
        })?;
        // TLS wants the key's own certificate first.
        chain[..=own].rotate_right(1);
        Ok(Self(Arc::new(CertifiedKey::new(chain, signer))))
    }

    /// The pair as rustls takes it.
    pub fn certified_key(&self) -> Arc<CertifiedKey> {
        self.0.clone()
    }

    /// Why tierlog's own clients would refuse a server that presents it, whatever they trust.
    pub fn why_clients_refuse(&self) -> Option<&'static str> {
        let parsed = webpki::EndEntityCert::try_from(&self.0.cert[0]);
        matches!(parsed, Err(webpki::Error::UnsupportedCertVersion)).then_some(crate::explain::VERSION_1)
    }
}

/// The public key in a certificate of any version.
pub(crate) fn public_key(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    let contents = webpki::anchor_from_trusted_cert(certificate).ok()?.subject_public_key_info;
    // An anchor lacks the header of the DER sequence that is around these contents.
    let mut der = match u16::try_from(contents.len()).ok()?.to_be_bytes() {
        [0, length @ ..0x80] => vec![0x30, length],
        [0, length] => vec![0x30, 0x81, length],
        [high, low] => vec![0x30, 0x82, high, low],
    };
    der.extend_from_slice(&contents);
    Some(der.into())
}
