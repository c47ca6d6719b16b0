//! A record as `kcat -C -J` prints it.
//!
//! ```json
//! {"topic":"t","partition":0,"offset":7,"tstype":"create","ts":5,"broker":0,"headers":["h","1"],"key":"k","payload":"v"}
//! ```
//!
//! kcat puts binary data into its strings as it is, so they are read as bytes, and a line need not be UTF-8.

use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, Visitor};
use tierlog_core::{Bytes, Header, Offset, Record, Result, err};

use super::Line;

/// The fields that tell kcat's form from an application's own event, which may well have a topic and a payload.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only their presence counts")]
struct Signature {
    topic: IgnoredAny,
    partition: IgnoredAny,
    offset: IgnoredAny,
    payload: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    partition: u32,
    offset: u64,
    ts: Option<i64>,
    /// Names and values in turn.
    #[serde(default)]
    headers: Vec<Option<ByteString>>,
    key: Option<ByteString>,
    payload: Option<ByteString>,
    #[serde(rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "tstype")]
    _timestamp_type: IgnoredAny,
    #[serde(default, rename = "broker")]
    _broker: IgnoredAny,
}

/// `None` if the line is not in kcat's form.
pub(super) fn parse(line: &[u8]) -> Option<Result<Line>> {
    // Serde would also take a list of four things for the struct.
    let is_object = line.trim_ascii_start().starts_with(b"{");
    (is_object && serde_json::from_slice::<Signature>(line).is_ok()).then(|| read_envelope(line))
}

fn read_envelope(line: &[u8]) -> Result<Line> {
    let refuse = |cause: &str| {
        let cause = &cause[..cause.floor_char_boundary(400)];
        err!(InvalidRequest, "this is not a record as `kcat -C -J` prints it: {cause}")
    };
    let envelope: Envelope = serde_json::from_slice(line).map_err(|error| {
        let text = error.to_string().replace(char::is_control, " ");
        refuse(text.rsplit_once(" at line ").map_or(&text, |(cause, _)| cause))
    })?;

    let mut headers = Vec::new();
    let mut items = envelope.headers.into_iter();
    while let Some(name) = items.next() {
        let (Some(ByteString(key)), Some(value)) = (name, items.next()) else {
            return Err(refuse("headers must be names and values in turn"));
        };
        headers.push(Header { key, value: value.map(Bytes::from) });
    }
    let record = Record {
        key: envelope.key.map(Bytes::from),
        value: envelope.payload.map(Bytes::from),
        headers,
        timestamp_ms: envelope.ts,
    };
    Ok(Line { partition: Some(envelope.partition), offset: Some(Offset(envelope.offset)), record })
}

/// The bytes of a JSON string.
struct ByteString(Bytes);

impl From<ByteString> for Bytes {
    fn from(ByteString(bytes): ByteString) -> Self {
        bytes
    }
}

impl<'de> Deserialize<'de> for ByteString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(ByteStringVisitor)
    }
}

struct ByteStringVisitor;

impl Visitor<'_> for ByteStringVisitor {
    type Value = ByteString;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, as kcat prints without -s")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<ByteString, E> {
        Ok(ByteString(Bytes::copy_from_slice(bytes)))
    }
}
