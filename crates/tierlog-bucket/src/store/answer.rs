//! What a store said when it refused a request.

use std::fmt;

use super::keys::Keys;

const MAX_CODE_CHARS: usize = 60;
const MAX_WORDS_CHARS: usize = 300;

/// It displays as `400 InvalidRequest: "the store's message"`.
pub(super) struct Answer {
    pub(super) status: Option<u16>,
    /// Such as `NoSuchBucket`, or nothing.
    pub(super) code: String,
    /// One line, or nothing.
    pub(super) words: String,
}

impl Answer {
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
        let words = keys.redact(&first_lines.join(" "));
        let code = element(body, "Code").unwrap_or_default();
        Self {
            status,
            code: code
                .chars()
                .filter(|c| c.is_ascii_alphanumeric() || *c == '.')
                .take(MAX_CODE_CHARS)
                .collect(),
            words: words.chars().filter(|c| !c.is_control()).take(MAX_WORDS_CHARS).collect(),
        }
    }

    /// Whether the same request may succeed later.
    pub(super) fn may_pass(&self) -> bool {
        // S3 sends these with 400, or with 200.
        let passing = [
            "RequestTimeout",
            "IncompleteBody",
            "InternalError",
            "SlowDown",
            "ThrottlingException",
            "Throttling",
        ];
        let code = self.code.strip_prefix("KMS.").filter(|code| code.starts_with("Throttling"));
        passing.contains(&code.unwrap_or(&self.code)) || matches!(self.status, Some(408 | 429 | 500 | 502..))
    }

    /// Whether it asks for a checksum of the upload, as a bucket with Object Lock does.
    pub(super) fn asks_for_checksum(&self) -> bool {
        let names_it = self.code == "MissingContentMD5" || self.words.to_lowercase().contains("content-md5");
        self.status == Some(400) && names_it
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = self.status.map(|status| status.to_string()).unwrap_or_default();
        f.write_str(format!("{status} {}", self.code).trim())?;
        if self.words.is_empty() { Ok(()) } else { write!(f, ": \"{}\"", self.words) }
    }
}

fn element(xml: &str, name: &str) -> Option<String> {
    let text = xml.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0;
    Some(quick_xml::escape::unescape(text).map_or_else(|_| text.to_owned(), Into::into))
}
