//! What a store said when it refused a request.

use std::fmt;

use super::keys::Keys;

const MAX_CODE_CHARS: usize = 60;
const MAX_MESSAGE_CHARS: usize = 300;

/// It displays as `400 InvalidRequest: "the store's message"`.
pub(super) struct ErrorResponse {
    pub(super) status: Option<u16>,
    /// Such as `NoSuchBucket`. It may be empty.
    pub(super) code: String,
    /// The store's message, in one line. It may be empty.
    pub(super) message: String,
}

impl ErrorResponse {
    /// `object_store` keeps the status and the body of a refusal private, so they are read from its message.
    pub(super) fn in_error(text: &str, keys: &Keys) -> Self {
        let Some((_, refusal)) = text.split_once("status code: ") else {
            // S3 sends an error with 200 if it fails while it completes an upload.
            return Self::new(None, text.find("<Error>").map_or("", |start| &text[start..]), keys);
        };
        let status = refusal.get(..3).and_then(|status| status.parse().ok());
        Self::new(status, refusal.split_once(": ").map_or("", |(_, body)| body), keys)
    }

    /// Takes only the parts of a body that are meant for people: others echo the request, with its signature.
    pub(super) fn new(status: Option<u16>, body: &str, keys: &Keys) -> Self {
        let parts = if body.contains("<Code>") {
            ["Message", "Details", "HeaderName"].iter().filter_map(|name| element(body, name)).collect()
        } else if let Ok(json) = serde_json::from_str::<serde_json::Value>(body) {
            let places = ["/error_description", "/error/message", "/message", "/error"];
            Vec::from_iter(places.iter().find_map(|place| json.pointer(place)?.as_str().map(str::to_owned)))
        } else if body.contains('<') {
            // A web page.
            Vec::new()
        } else {
            vec![body.to_owned()]
        };
        // Azure's further lines have a time and an id, which would make each failure look like a new problem.
        let first_lines = Vec::from_iter(parts.iter().filter_map(|part| part.trim().lines().next()));
        let message = keys.redact(&first_lines.join(" "));
        let code = element(body, "Code").unwrap_or_default();
        Self {
            status,
            code: code
                .chars()
                .filter(|c| c.is_ascii_alphanumeric() || *c == '.')
                .take(MAX_CODE_CHARS)
                .collect(),
            message: message.chars().filter(|c| !c.is_control()).take(MAX_MESSAGE_CHARS).collect(),
        }
    }

    /// Whether the same request may succeed later.
    pub(super) fn is_transient(&self) -> bool {
        // S3 sends these with 400, or with 200.
        let transient_codes = [
            "RequestTimeout",
            "IncompleteBody",
            "InternalError",
            "SlowDown",
            "ThrottlingException",
            "Throttling",
        ];
        let kms_throttling = self.code.strip_prefix("KMS.").filter(|code| code.starts_with("Throttling"));
        let code = kms_throttling.unwrap_or(&self.code);
        transient_codes.contains(&code) || matches!(self.status, Some(408 | 429 | 500 | 502..))
    }

    /// Whether it asks for a checksum of the upload, as a bucket with Object Lock does.
    pub(super) fn asks_for_checksum(&self) -> bool {
        let names_it =
            self.code == "MissingContentMD5" || self.message.to_lowercase().contains("content-md5");
        self.status == Some(400) && names_it
    }
}

impl fmt::Display for ErrorResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.status.map(|status| status.to_string()).unwrap_or_default();
        f.write_str(format!("{status} {}", self.code).trim())?;
        if self.message.is_empty() { Ok(()) } else { write!(f, ": \"{}\"", self.message) }
    }
}

fn element(xml: &str, name: &str) -> Option<String> {
    let (_, after_opening) = xml.split_once(&format!("<{name}>"))?;
    let (text, _) = after_opening.split_once(&format!("</{name}>"))?;
    Some(quick_xml::escape::unescape(text).map_or_else(|_| text.to_owned(), Into::into))
}
