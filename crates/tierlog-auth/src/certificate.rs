//! The user that a client's certificate names. TLS has checked the certificate by then.

use std::fmt::Write;

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode, Tag, Tagged};

/// The attributes that Java writes by name. It writes any other, such as an e-mail address, as a number and its bytes.
const KEYWORDS: [(&str, &str); 9] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];
const COMMON_NAME: &str = "2.5.4.3";

pub(crate) struct Holder {
    pub name: String,
    pub expires_ms: i64,
}

/// The name is the whole subject, as Kafka's ACLs have it, or else its one common name.
pub(crate) fn holder(der: &[u8], by_common_name: bool) -> Option<Holder> {
    let certificate = Certificate::from_der(der).ok()?;
    let subject = certificate.tbs_certificate().subject();
    let name = if by_common_name {
        let names = Vec::from_iter(subject.iter().filter(|it| it.oid.to_string() == COMMON_NAME));
        let [only] = names[..] else { return None };
        text_of(only)?
    } else {
        let mut parts = Vec::new();
        for part in subject.iter_rdn() {
            parts.push(part.iter().map(as_java_writes).collect::<Option<Vec<_>>>()?.join("+"));
        }
        parts.reverse();
        parts.join(",")
    };
    let not_after = certificate.tbs_certificate().validity().not_after.to_unix_duration();
    (!name.is_empty())
        .then(|| Holder { name, expires_ms: not_after.as_millis().try_into().unwrap_or(i64::MAX) })
}

/// As `X500Principal.getName()` does. It follows RFC 2253, but escapes `=` and `#` everywhere, which that does not ask.
fn as_java_writes(attribute: &AttributeTypeAndValue) -> Option<String> {
    let number = attribute.oid.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    let mut written = format!("{}=", keyword.unwrap_or(&number));
    let Some(text) = keyword.and(text_of(attribute)) else {
        written.push('#');
        attribute.value.to_der().ok()?.iter().try_for_each(|byte| write!(written, "{byte:02x}")).ok()?;
        return Some(written);
    };
    let is_space = |character| character == ' ' || character == '\r';
    let inner = text.len() - text.trim_start_matches(is_space).len()..text.trim_end_matches(is_space).len();
    for (at, character) in text.char_indices() {
        if character == '\0' {
            written.push_str("\\00");
            continue;
        }
        if !inner.contains(&at) || ",=+<>#;\"\\".contains(character) {
            written.push('\\');
        }
        written.push(character);
    }
    Some(written)
}

fn text_of(attribute: &AttributeTypeAndValue) -> Option<String> {
    let bytes = attribute.value.value();
    match attribute.value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => String::from_utf8(bytes.to_vec()).ok(),
        Tag::TeletexString => Some(bytes.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let units = bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes);
            char::decode_utf16(units).collect::<Result<_, _>>().ok()
        }
        _ => None,
    }
}
