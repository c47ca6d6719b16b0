//! Files of certificates and keys.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tierlog_core::{Error, Result, err, text};

const MAX_FILE_BYTES: u64 = 16 << 20;
const BEGIN: &str = "-----BEGIN ";
/// The first byte of every DER file, PKCS #12 among them.
const DER_SEQUENCE: u8 = 0x30;
const JAVA_KEYSTORE: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

/// The contents of a file of certificates or of a key. It displays as its setting and its path.
pub struct PemFile {
    name: String,
    bytes: Vec<u8>,
}

impl PemFile {
    /// Reads the file that `setting` names.
    pub fn read(setting: &str, path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| err!(Config, "cannot read {setting} {path:?}: {error}"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(err!(
                Config,
                "{setting} {path:?} is over the limit of {}",
                text::size(MAX_FILE_BYTES)
            ));
        }
        Ok(Self::new(setting, path, bytes))
    }

    /// The same, for contents that have been read already.
    pub fn new(setting: &str, path: &Path, bytes: Vec<u8>) -> Self {
        Self { name: format!("{setting} {path:?}"), bytes }
    }

    /// Contents that are not a file's own, such as a setting's value. It displays as `name`.
    pub fn named(name: impl fmt::Display, bytes: Vec<u8>) -> Self {
        Self { name: name.to_string(), bytes }
    }

    /// The contents, in whatever format they are.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Its certificates, of which there is at least one. A file of one certificate may also be in DER.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let pem = self.text();
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let certificates = certificates.map_err(|_| self.damaged())?;
        if !certificates.is_empty() {
            return Ok(certificates);
        }
        let der = CertificateDer::from(self.bytes.clone());
        if webpki::anchor_from_trusted_cert(&der).is_ok() {
            return Ok(vec![der]);
        }
        let cause = if pem.contains("CERTIFICATE REQUEST-----") {
            "it is a request, which a CA has yet to sign: openssl x509 -req -in FILE -CA ca.pem -CAkey ca.key \
             -copy_extensions copy -out cert.pem"
        } else if pem.contains("TRUSTED CERTIFICATE-----") {
            "it is in OpenSSL's trusted form; convert it: openssl x509 -in FILE -out cert.pem"
        } else if pem.contains("PKCS7-----") {
            "it is a PKCS #7 bundle; convert it: openssl pkcs7 -print_certs -in FILE -out cert.pem"
        } else if pem.contains("PRIVATE KEY-----") {
            "it holds a private key; name the certificate's file"
        } else {
            self.other_format()
        };
        Err(err!(Config, "{self} holds no PEM certificate: {cause}"))
    }

    pub(crate) fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        let pem = self.text();
        if pem.contains("ENCRYPTED PRIVATE KEY-----") || pem.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(err!(
                Config,
                "{self} is encrypted; take its passphrase off: openssl pkey -in FILE -out key.pem"
            ));
        }
        let cause = if pem.contains("OPENSSH PRIVATE KEY-----") {
            "it is an SSH key; name the key that the certificate was made with"
        } else if pem.contains("PRIVATE KEY-----") {
            return PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| self.damaged());
        } else if pem.contains(BEGIN) {
            "it holds a certificate, a request or a public key; name the private key's file"
        } else {
            self.other_format()
        };
        Err(err!(Config, "{self} holds no PEM private key: {cause}"))
    }

    /// The text as the PEM parser needs it. The parser silently skips a section unless BEGIN starts a line, which it
    /// may not in a file that is indented, or that was joined from several with `cat`.
    fn text(&self) -> String {
        // Bytes that are not text are no error here: the file may be in DER, or have comments in Latin-1.
        let (text, ..) = encoding_rs::UTF_8.decode(&self.bytes);
        let text = text.replace(BEGIN, &format!("\n{BEGIN}"));
        text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
    }

    fn other_format(&self) -> &'static str {
        if self.bytes.is_empty() {
            "it is empty"
        } else if self.bytes.starts_with(&JAVA_KEYSTORE) {
            "it is a Java keystore; convert it: keytool -importkeystore -srckeystore FILE -destkeystore both.p12, \
             and then openssl pkcs12 -in both.p12 -nodes -out both.pem"
        } else if self.bytes[0] == DER_SEQUENCE {
            "it is binary; convert a PKCS #12 keystore with openssl pkcs12 -in FILE -nodes -out both.pem, or a key \
             in DER with openssl pkey -inform der -in FILE -out key.pem"
        } else if self.text().contains('\0') {
            "it has NUL bytes, as in UTF-32 or in UTF-16 with no byte-order mark; save the file as UTF-8"
        } else {
            "no line of it is a -----BEGIN line of that kind"
        }
    }

    pub(crate) fn damaged(&self) -> Error {
        err!(Config, "{self} is cut short or damaged, or has lost its line breaks; copy it again")
    }
}

impl fmt::Display for PemFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
