//! Truststores and keystores, turned into the PEM that `tierlog_tls` takes.

use std::fmt::Display;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use p12_keystore::error::Error as StoreError;
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use tierlog_core::{Error, Result, decode_text, err};
use tierlog_tls::PemFile;

const JAVA_FORMATS: [(&str, [u8; 4]); 2] = [("JKS", [0xfe, 0xed, 0xfe, 0xed]), ("JCEKS", [0xce; 4])];
const DASHES: &str = "-----";

/// A password, with the property that has it or should have it.
#[derive(Clone, Copy)]
pub(super) struct Password<'a> {
    pub name: &'static str,
    pub value: &'a str,
}

impl Password<'_> {
    /// The error for a file that it does not open.
    pub(super) fn does_not_open(self, file: &PemFile) -> Error {
        let cause = if self.value.is_empty() { "is not set" } else { "is not its password" };
        err!(Config, "{file} is encrypted, and {} {cause}", self.name)
    }
}

/// Reads the file that the property `name` names.
pub(super) fn read(name: &str, path: &Path) -> Result<PemFile> {
    let file = PemFile::read(name, path)?;
    if let Some((format, _)) = JAVA_FORMATS.iter().find(|(_, magic)| file.bytes().starts_with(magic)) {
        return Err(err!(
            Config,
            "{file} is in Java's format {format}; convert it: keytool -importkeystore -srckeystore {path:?} \
             -srcstoretype {format} -destkeystore {:?} -deststoretype PKCS12",
            path.with_added_extension("p12")
        ));
    }
    Ok(match decode_text(file.bytes()) {
        Ok(text) => with_line_breaks(&file, &text),
        Err(_) => file,
    })
}

/// Puts BEGIN and END on lines of their own. In a property they seldom are, and Java does not mind.
pub(super) fn with_line_breaks(name: impl Display, text: &str) -> PemFile {
    let mut pem = String::new();
    for piece in text.split(DASHES) {
        if piece.starts_with("BEGIN ") || piece.starts_with("END ") {
            pem.extend(["\n", DASHES, piece, DASHES, "\n"]);
        } else {
            pem.push_str(piece);
        }
    }
    PemFile::named(name, pem.into())
}

/// PEM with one section for each of `items`.
pub(super) fn pem<'a>(name: impl Display, label: &str, items: impl IntoIterator<Item = &'a [u8]>) -> PemFile {
    let section =
        |der| format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der));
    PemFile::named(name, items.into_iter().map(section).collect::<String>().into())
}

/// PKCS #12 starts with a SEQUENCE, its length, and the INTEGER 3.
pub(super) fn is_pkcs12(file: &PemFile) -> bool {
    let [0x30, length, rest @ ..] = file.bytes() else { return false };
    let more_length_bytes = usize::from(length.saturating_sub(0x80));
    rest.get(more_length_bytes..).is_some_and(|contents| contents.starts_with(&[0x02, 0x01, 0x03]))
}

/// Every certificate in a PKCS #12 store, whether or not it has the attribute with which Java marks trusted ones.
pub(super) fn certificates(file: &PemFile, password: Password) -> Result<PemFile> {
    let archive = Pkcs12Archive::from_pkcs12(file.bytes(), password.value);
    let bags = archive.map_err(|error| explain(&error, file, password))?.certs;
    if bags.is_empty() {
        return Err(err!(Config, "{file} holds no certificate"));
    }
    Ok(pem(file, "CERTIFICATE", bags.iter().map(|bag| bag.cert.as_der())))
}

/// The first key in a PKCS #12 store, after its chain of certificates.
pub(super) fn chain_and_key(
    file: &PemFile,
    password: Password,
    warnings: &mut Vec<String>,
) -> Result<(PemFile, PemFile)> {
    let store = KeyStore::from_pkcs12(file.bytes(), password.value, Pkcs12ImportPolicy::Strict);
    let store = store.map_err(|error| explain(&error, file, password))?;
    let Some((alias, entry)) = store.private_key_chain() else {
        return Err(err!(Config, "{file} holds no private key with a certificate; is it the truststore?"));
    };
    if store.entries().filter(|(_, entry)| matches!(entry, KeyStoreEntry::PrivateKeyChain(_))).count() > 1 {
        warnings.push(format!("{file} holds several keys, of which only {alias:?} is used"));
    }
    let chain = pem(file, "CERTIFICATE", entry.certs().iter().map(Certificate::as_der));
    Ok((chain, pem(file, "PRIVATE KEY", [entry.key().as_der()])))
}

fn explain(error: &StoreError, file: &PemFile, password: Password) -> Error {
    match error {
        StoreError::MacError(_) | StoreError::UnpadError | StoreError::Pkcs5Error(_) => {
            password.does_not_open(file)
        }
        _ => err!(
            Config,
            "{file} is damaged, or is a kind of PKCS #12 that is not supported; convert it: openssl pkcs12 -legacy \
             -in FILE -nodes -out store.pem"
        ),
    }
}
