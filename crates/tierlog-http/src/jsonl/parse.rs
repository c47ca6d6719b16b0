//! Reading a record. Nothing is dropped silently: an unknown, repeated or contradicting field is an error.

use std::borrow::Cow;
use std::fmt;

use base64::engine::{DecodePaddingMode, Engine, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use tierlog_core::{Bytes, Header, Offset, Record, Result, err};

use super::kcat;
use crate::error::{hint, quoted};
use crate::point::parse_date;

const RECORD_FIELDS: [&str; 10] = [
    "partition",
    "offset",
    "timestamp",
    "key",
    "value",
    "tag",
    "headers",
    "key_base64",
    "value_base64",
    "tag_base64",
];
const HEADER_FIELDS: [&str; 4] = ["key", "value", "key_base64", "value_base64"];
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A record that was read, with the partition and offset that its line names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// Its partition.
    pub partition: Option<u32>,
    /// Its offset.
    pub offset: Option<Offset>,
    /// The record.
    pub record: Record,
}

/// Reads one JSON object. Every field may be left out.
///
/// A key, value or tag that is an object, a list, a number or a boolean stands for its JSON text as written.
/// `timestamp` may be a date, and `headers` an object. A line that `kcat -C -J` printed gives its record too.
pub fn parse(line: &[u8]) -> Result<Line> {
    let error = match read_json(line) {
        Ok(parsed) => return Ok(parsed),
        Err(error) => error,
    };
    if let Some(parsed) = kcat::parse(line) {
        return parsed;
    }
    // If the JSON itself is broken, report that. A truncated kcat line would otherwise be blamed on its first
    // field.
    read_json::<IgnoredAny>(line)?;
    Err(error)
}

fn read_json<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    let line = str::from_utf8(line).map_err(|error| {
        let column = error.valid_up_to() + 1;
        err!(InvalidRequest, "byte {column} is not UTF-8 text; put binary data in value_base64 or key_base64")
    })?;
    serde_json::from_str(line).map_err(|error| {
        let text = error.to_string();
        let place = format!(" at line {} column {}", error.line(), error.column());
        let cause = text.strip_suffix(&place).unwrap_or(&text);
        let cause = &cause[..cause.floor_char_boundary(400)];
        let stop = line.as_bytes().get(..error.column()).unwrap_or_default();
        match error.is_data() {
            true if line.starts_with('[') => {
                err!(InvalidRequest, "this is a list, where one record is expected; `jq -c '.[]'` splits one")
            }
            false if stop.ends_with(b"}\r{") => {
                err!(InvalidRequest, "a record ends with a bare carriage return; end lines with LF or CRLF")
            }
            true => err!(InvalidRequest, "{cause}"),
            false => err!(InvalidRequest, "this is not JSON: {cause} at column {}", error.column()),
        }
    })
}

/// The form that [`write`](super::write) gives, inside a larger JSON text.
impl<'de> Deserialize<'de> for Line {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = deserializer.deserialize_map(Fields { what: "a record", names: &RECORD_FIELDS })?;
        Self::from_fields(fields).map_err(de::Error::custom)
    }
}

/// A field's JSON text, unless it is null or missing.
type Field<'a> = Option<&'a str>;

impl Line {
    fn from_fields(fields: [Field<'_>; 10]) -> Result<Self, String> {
        let [partition, offset, timestamp, key, value, tag, headers, key_base64, value_base64, tag_base64] =
            fields;
        let mut record = Record {
            key: bytes("key", key, key_base64)?,
            value: bytes("value", value, value_base64)?,
            headers: headers.map(read_headers).transpose()?.unwrap_or_default(),
            timestamp_ms: timestamp.map(read_timestamp).transpose()?,
        };
        if let Some(tag) = bytes("tag", tag, tag_base64)? {
            match record.headers.iter().find(|header| header.key == "tag") {
                None => record = record.with_tag(tag),
                Some(header) if header.value.as_ref() == Some(&tag) => {}
                Some(_) => return Err("tag differs from the first header named tag: drop one of them".into()),
            }
        }
        Ok(Self {
            partition: count("partition", partition)?,
            offset: count("offset", offset)?.map(Offset),
            record,
        })
    }
}

fn count<T: std::str::FromStr>(name: &str, json: Field<'_>) -> Result<Option<T>, String> {
    let wrong = |json| format!("{name} is {}, not a whole number from 0", quoted(json));
    json.map(|json| json.trim_matches('"').parse().map_err(|_| wrong(json))).transpose()
}

/// The text of a JSON string, or any other JSON as it is.
fn text<'a>(name: &str, json: &'a str) -> Result<Cow<'a, str>, String> {
    match json.strip_prefix('"').and_then(|json| json.strip_suffix('"')) {
        Some(inner) if inner.contains('\\') => serde_json::from_str(json).map(Cow::Owned).map_err(|_| {
            format!("{name} has half of a surrogate pair, which is not text; use {name}_base64")
        }),
        inner => Ok(Cow::Borrowed(inner.unwrap_or(json))),
    }
}

fn bytes(name: &str, plain: Field<'_>, base64: Field<'_>) -> Result<Option<Bytes>, String> {
    match (plain, base64) {
        (None, None) => Ok(None),
        (Some(json), None) => Ok(Some(text(name, json)?.into_owned().into())),
        (None, Some(json)) => match BASE64.decode(text(name, json)?.as_bytes()) {
            Ok(bytes) if json.starts_with('"') => Ok(Some(bytes.into())),
            _ => Err(format!("{name}_base64 is not a string of Base64")),
        },
        (Some(_), Some(_)) => Err(format!("give {name} or {name}_base64, not both")),
    }
}

fn read_timestamp(json: &str) -> Result<i64, String> {
    let text = text("timestamp", json)?;
    let ambiguous = |doubt| {
        format!(
            "timestamp {} is ambiguous: {doubt}; give whole milliseconds or a date such as 2026-03-04",
            quoted(&text)
        )
    };
    if let Ok(ms) = text.parse() {
        let date_like = json.starts_with('"') && text.len() == "20260304".len();
        return if date_like { Err(ambiguous("it may be a date")) } else { Ok(ms) };
    }
    match text.parse::<f64>() {
        Ok(ms) if ms.fract() == 0.0 && ms.abs() < 2f64.powi(53) => Ok(ms as i64),
        Ok(_) => Err(ambiguous("it may count seconds")),
        Err(_) => parse_date(&text).map_err(|error| format!("timestamp {error}")),
    }
}

fn read_headers(json: &str) -> Result<Vec<Header>, String> {
    serde_json::Deserializer::from_str(json).deserialize_any(Headers).map_err(|error| {
        let text = error.to_string();
        format!("headers: {}", text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause))
    })
}

/// A name in an object, borrowed unless it has an escape.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

fn unless_null(json: &RawValue) -> Field<'_> {
    Some(json.get()).filter(|json| *json != "null")
}

/// Sorts the fields of an object by a list of their names.
struct Fields<const N: usize> {
    /// What the object is, for errors.
    what: &'static str,
    names: &'static [&'static str; N],
}

impl<'de, const N: usize> Visitor<'de> for Fields<N> {
    type Value = [Field<'de>; N];

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, such as {{\"key\": \"k\", \"value\": \"v\"}}", self.what)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let Self { what, names } = self;
        let mut fields = [None; N];
        while let Some(Name(name)) = map.next_key()? {
            let Some(index) = names.iter().position(|known| *known == name) else {
                let hint = Some(hint(&name, *names)).filter(|hint| !hint.is_empty());
                let hint = hint.as_deref().unwrap_or("; its content goes in \"value\"");
                return Err(de::Error::custom(format!("{what} has no field {}{hint}", quoted(&name))));
            };
            if fields[index].replace(map.next_value()?).is_some() {
                return Err(de::Error::custom(format!("{name} is given twice")));
            }
        }
        Ok(fields.map(|field| field.and_then(unless_null)))
    }
}

struct ListedHeader(Header);

impl<'de> Deserialize<'de> for ListedHeader {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let [key, value, key_base64, value_base64] =
            deserializer.deserialize_map(Fields { what: "a header", names: &HEADER_FIELDS })?;
        let key = bytes("key", key, key_base64).map_err(de::Error::custom)?;
        let key = key.ok_or_else(|| de::Error::custom("a header needs a key"))?;
        Ok(Self(Header { key, value: bytes("value", value, value_base64).map_err(de::Error::custom)? }))
    }
}

struct Headers;

impl<'de> Visitor<'de> for Headers {
    type Value = Vec<Header>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of {\"key\", \"value\"}, or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .map(|next| next.map(|ListedHeader(it)| it))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut headers = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            let value = bytes("value", unless_null(value), None).map_err(de::Error::custom)?;
            headers.push(Header { key: key.into(), value });
        }
        Ok(headers)
    }
}
