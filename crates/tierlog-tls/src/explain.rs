//! What a failed handshake means, and what fixes it.

use std::error::Error as StdError;
use std::time::{Duration, UNIX_EPOCH};

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription, CertificateError, Error, OtherError};

pub(crate) const VERSION_1: &str = "its certificate is of X.509 version 1, which has no subjectAltName to name a \
    host; sign it again, adding to openssl x509 -req: -extfile <(echo subjectAltName=DNS:HOST)";
const NOT_FOR_SERVERS: &str =
    "its certificate is not for servers; make it again with extendedKeyUsage=serverAuth";
/// The end of the year 9999, which is the last that a certificate can name.
const LAST_SECOND: u64 = 253_402_300_799;

/// The TLS error behind a failed request, if there is one.
pub fn failure<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Error> {
    if let Some(tls) = error.downcast_ref() {
        return Some(tls);
    }
    // The `source` of an I/O error skips the error that it wraps.
    match error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref()) {
        Some(wrapped) => failure(wrapped),
        None => failure(error.source()?),
    }
}

/// Why a client's handshake failed, in words that follow the server's name and a colon. `ca_setting` is where
/// the user would name a CA file.
pub fn explain(error: &Error, ca_setting: &str) -> String {
    match webpki_cause(error) {
        Some(webpki::Error::UnsupportedCertVersion) => return VERSION_1.to_owned(),
        Some(webpki::Error::CaUsedAsEndEntity) => {
            return "its certificate is marked as a CA, as openssl req -x509 does by default; make it again with \
                    -addext basicConstraints=CA:FALSE"
                .to_owned();
        }
        Some(webpki::Error::EndEntityUsedAsCa) => {
            return "a certificate in its chain has signed another, but is not marked as a CA; sign that one \
                    again, adding to openssl x509 -req: -extfile <(echo basicConstraints=CA:TRUE)"
                .to_owned();
        }
        Some(cause) => return format!("its certificate is not valid ({cause})"),
        None => {}
    }
    match error {
        Error::InvalidCertificate(cause) => explain_certificate(cause, ca_setting),
        Error::InvalidMessage(_) => "it does not speak TLS".to_owned(),
        Error::AlertReceived(AlertDescription::CertificateRequired) => {
            "it demands a client certificate from a CA that it trusts".to_owned()
        }
        Error::AlertReceived(
            AlertDescription::BadCertificate
            | AlertDescription::UnknownCA
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnsupportedCertificate,
        ) => "it demands a client certificate that is in date, is for clientAuth, and is from a CA that it trusts"
            .to_owned(),
        other => other.to_string(),
    }
}

fn explain_certificate(cause: &CertificateError, ca_setting: &str) -> String {
    match cause {
        // A CA that was made again under the same name shows as a bad signature.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => format!(
            "its certificate is not trusted; give its CA, or the certificate itself if it is self-signed, in \
             {ca_setting}"
        ),
        CertificateError::NotValidForNameContext { expected, presented } => {
            let host = expected.to_str();
            let kind = if host.parse::<std::net::IpAddr>().is_ok() { "IP" } else { "DNS" };
            let names = format!("subjectAltName={kind}:{host}");
            let found = if presented.is_empty() {
                "has no subjectAltName, and a common name does not count".to_owned()
            } else {
                let presented: String = presented.join(", ").chars().filter(|c| !c.is_control()).take(200).collect();
                format!("is for {presented}, not for {host}")
            };
            format!(
                "its certificate {found}; make it again, adding -addext {names} to openssl req -x509, or -extfile \
                 <(echo {names}) to openssl x509 -req"
            )
        }
        CertificateError::ExpiredContext { not_after, .. } => {
            format!("its certificate expired at {}; renew it", date(*not_after))
        }
        CertificateError::Expired => "its certificate has expired; renew it".to_owned(),
        CertificateError::NotValidYetContext { not_before, .. } => {
            format!("its certificate is valid only from {}; check this machine's clock", date(*not_before))
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "its certificate has a signature of an unsupported kind, such as SHA-1; sign it again with -sha256, by \
             a CA whose key is RSA, P-256, P-384 or Ed25519"
                .to_owned()
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => NOT_FOR_SERVERS.to_owned(),
        // The system's verifier reports the same with a type that it keeps private.
        CertificateError::Other(cause) if format!("{cause:?}").contains("EkuError") => NOT_FOR_SERVERS.to_owned(),
        CertificateError::Other(cause) => format!("its certificate is not valid ({cause})"),
        other => format!("its certificate is not valid ({other})"),
    }
}

/// The causes for which rustls has no name of its own.
pub(crate) fn webpki_cause(error: &Error) -> Option<&webpki::Error> {
    match error {
        Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => cause.downcast_ref(),
        _ => None,
    }
}

fn date(time: UnixTime) -> humantime::Rfc3339Timestamp {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs().min(LAST_SECOND)))
}
