//! Private keys that `tierlog_tls` does not take as they are: encrypted ones, and Java's elliptic ones.

use base64::prelude::{BASE64_STANDARD, Engine};
use der::asn1::{AnyRef, ObjectIdentifier};
use der::{Decode, Encode, Tag, TagNumber};
use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as StoreError;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tierlog_core::{Result, err};
use tierlog_tls::{Identity, PemFile};

use super::stores::{self, Password};

const DATA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.7.1");
const ENCRYPTED_KEY_BAG: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.12.10.1.2");

/// The key in `file`, if it is encrypted.
pub(super) fn decrypt(file: &PemFile, password: Password) -> Result<Option<PemFile>> {
    let unsupported = || {
        err!(
            Config,
            "{file} is damaged, or is encrypted in a way that is not supported; convert it: openssl pkcs8 -topk8 \
             -in FILE -out key.pem"
        )
    };
    let text = String::from_utf8_lossy(file.bytes());
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(unsupported());
    }
    let Some((_, section)) = text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
        return Ok(None);
    };
    let base64: String = section.chars().take_while(|c| *c != '-').filter(|c| !c.is_whitespace()).collect();
    let encrypted = BASE64_STANDARD.decode(base64).map_err(|_| unsupported())?;
    AnyRef::from_der(&encrypted).map_err(|_| unsupported())?;
    let store = store_of(&encrypted).map_err(|_| unsupported())?;
    match Pkcs12Archive::from_pkcs12(&store, password.value) {
        Ok(store) => {
            Ok(Some(stores::pem(file, "PRIVATE KEY", store.keys.iter().map(|bag| bag.key.as_der()))))
        }
        Err(StoreError::UnsupportedEncryptionScheme | StoreError::InvalidParameters) => Err(unsupported()),
        Err(_) => Err(password.does_not_open(file)),
    }
}

/// A PKCS #12 store that holds only this encrypted PKCS #8 key.
///
/// Keys for Java are often encrypted with `-v1 PBE-SHA1-3DES`. That is a cipher of PKCS #12, which the library for
/// stores knows, as it does the modern ones, and the library for PKCS #8 does not.
fn store_of(key: &[u8]) -> der::Result<Vec<u8>> {
    let typed = |kind: ObjectIdentifier, value: &[u8]| {
        encode(Tag::Sequence, &[&kind.to_der()?, &encode(explicit(0), &[value])?])
    };
    let data = |item: &[u8]| typed(DATA, &encode(Tag::OctetString, &[&encode(Tag::Sequence, &[item])?])?);
    let bag = typed(ENCRYPTED_KEY_BAG, key)?;
    let version = 3u8.to_der()?;
    encode(Tag::Sequence, &[&version, &data(&data(&bag)?)?])
}

/// The pair. Java leaves the public half out of an elliptic key, and ring needs it, so it is taken from the
/// certificate. ring checks that the halves belong together.
pub(super) fn identity(chain: &PemFile, key: &PemFile) -> Result<Identity> {
    Identity::new(chain, key).or_else(|error| {
        let completed = |certificate: &[u8]| {
            let whole = with_public_half(key, certificate)?;
            Identity::new(chain, &stores::pem(key, "EC PRIVATE KEY", [whole.as_slice()])).ok()
        };
        chain.certificates()?.iter().find_map(|certificate| completed(certificate)).ok_or(error)
    })
}

/// The key as an ECPrivateKey (RFC 5915): a version, the secret, and `[1]` the public key.
fn with_public_half(key: &PemFile, certificate: &[u8]) -> Option<Vec<u8>> {
    let key = PrivateKeyDer::from_pem_slice(key.bytes()).ok()?;
    let mut fields = Vec::<AnyRef>::from_der(key.secret_der()).ok()?;
    if matches!(key, PrivateKeyDer::Pkcs8(_)) {
        // PKCS #8 has a version, an algorithm, and then the key.
        fields = Vec::from_der(fields.get(2)?.value()).ok()?;
    }
    let version = fields.first()?.to_der().ok()?;
    let secret = fields.get(1)?.to_der().ok()?;
    let certificate = x509_cert::Certificate::from_der(certificate).ok()?;
    let public = certificate.tbs_certificate().subject_public_key_info().subject_public_key.to_der().ok()?;
    encode(Tag::Sequence, &[&version, &secret, &encode(explicit(1), &[&public]).ok()?]).ok()
}

fn explicit(number: u32) -> Tag {
    Tag::ContextSpecific { constructed: true, number: TagNumber(number) }
}

fn encode(tag: Tag, contents: &[&[u8]]) -> der::Result<Vec<u8>> {
    AnyRef::new(tag, &contents.concat())?.to_der()
}
