//! The other ways to show a record's key and value: always in Base64, or decoded by their schemas.

use std::io::Write;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use tierlog_core::{Result, StoredRecord};
use tierlog_schemas::{Failure, Registry, Undecodable, schema_id};

use super::write::{KEY, VALUE, begin, end, field, write};

/// How keys and values are shown.
#[derive(Clone, Default)]
pub enum Style {
    /// As text, or in Base64 if they are not UTF-8.
    #[default]
    Plain,
    /// Always in Base64.
    Base64,
    /// As JSON if they are in a registry's framing, and otherwise plainly.
    Decoded(Arc<Registry>),
}

/// A key or a value, by its schema.
enum Decoding {
    Unframed,
    Json { schema_id: u32, json: Vec<u8> },
    Failed(Undecodable),
}

impl Style {
    /// Appends a record as a JSON object, with no newline. It fails, and appends nothing, while the registry does.
    pub async fn write(&self, out: &mut Vec<u8>, stored: &StoredRecord) -> Result<()> {
        let parts = [(KEY, stored.record.key.as_deref()), (VALUE, stored.record.value.as_deref())];
        match self {
            Self::Plain => write(out, stored),
            Self::Base64 => {
                begin(out, stored);
                for (opening, bytes) in parts {
                    let text = bytes.map(|bytes| BASE64_STANDARD.encode(bytes));
                    field(out, &[opening, b"_base64"].concat(), text.as_deref().map(str::as_bytes));
                }
                end(out, &stored.record);
            }
            Self::Decoded(registry) => {
                let decodings = [decode(registry, parts[0].1).await?, decode(registry, parts[1].1).await?];
                begin(out, stored);
                write_decoded(out, parts, decodings);
                end(out, &stored.record);
            }
        }
        Ok(())
    }

    /// Appends a value by itself. If it is framed and cannot be decoded, it is appended as it is, and the reason is given.
    pub async fn write_value(&self, out: &mut Vec<u8>, value: &[u8]) -> Result<Option<String>> {
        let decoding = match self {
            Self::Plain => Decoding::Unframed,
            Self::Base64 => {
                out.extend(BASE64_STANDARD.encode(value).as_bytes());
                return Ok(None);
            }
            Self::Decoded(registry) => decode(registry, Some(value)).await?,
        };
        out.extend(if let Decoding::Json { json, .. } = &decoding { json } else { value });
        Ok(if let Decoding::Failed(why) = decoding { Some(why.to_string()) } else { None })
    }
}

async fn decode(registry: &Registry, bytes: Option<&[u8]>) -> Result<Decoding> {
    let Some((bytes, schema_id)) = bytes.and_then(|bytes| Some((bytes, schema_id(bytes)?))) else {
        return Ok(Decoding::Unframed);
    };
    let decoded = match registry.schema(schema_id).await {
        Ok(schema) => schema.decode(bytes),
        Err(Failure::Undecodable(why)) => Err(why),
        Err(Failure::Unavailable(error)) => return Err(error),
    };
    Ok(decoded.map_or_else(Decoding::Failed, |decoded| {
        let mut json = Vec::new();
        decoded.write_json(&mut json);
        Decoding::Json { schema_id, json }
    }))
}

fn write_decoded(out: &mut Vec<u8>, parts: [(&[u8], Option<&[u8]>); 2], decodings: [Decoding; 2]) {
    let mut failures = Vec::new();
    for (((opening, bytes), decoding), name) in parts.into_iter().zip(decodings).zip(["key", "value"]) {
        match decoding {
            Decoding::Json { schema_id, json } => {
                write!(out, ",\"{name}_schema_id\":{schema_id},\"{name}\":")
                    .expect("a vector takes every write");
                out.extend(json);
                continue;
            }
            Decoding::Failed(why) => failures.push(format!("the {name}: {why}")),
            Decoding::Unframed => {}
        }
        field(out, opening, bytes);
    }
    if !failures.is_empty() {
        field(out, b",\"decode_error", Some(failures.join("; ").as_bytes()));
    }
}
