//! A schema of any of the three kinds, and Confluent's framing.
//!
//! ```text
//! 0x00 | schema id: u32, big-endian | Protobuf only: message indexes | the value
//! ```

use std::fmt;
use std::panic::catch_unwind;

use crate::budget::Budget;
use crate::error::undecodable;
use crate::{Decoded, Undecodable, avro, json, limits, protobuf};

/// The language of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Apache Avro.
    Avro,
    /// Protocol Buffers, as text or as a file descriptor in base64.
    Protobuf,
    /// JSON Schema.
    Json,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        })
    }
}

/// A schema that another refers to.
#[derive(Clone, Debug)]
pub struct Reference {
    /// What the other calls it: a type's name in Avro, an import in Protobuf, a `$ref` in JSON Schema.
    pub name: String,
    /// The schema.
    pub text: String,
}

/// The id of the schema that a key or value names, if it is in Confluent's framing.
pub fn schema_id(framed: &[u8]) -> Option<u32> {
    unframe(framed).map(|(id, _)| id)
}

fn unframe(framed: &[u8]) -> Option<(u32, &[u8])> {
    let (id, payload) = framed.strip_prefix(&[0])?.split_first_chunk()?;
    let id = u32::from_be_bytes(*id);
    // Registries count from 1, and five zeros are how a small big-endian long begins, which is a common key.
    (id != 0).then_some((id, payload))
}

/// A schema, ready to decode with.
pub struct Schema(Decoder);

enum Decoder {
    Avro(avro::Decoder),
    Protobuf(protobuf::Decoder),
    Json(json::Decoder),
}

impl Schema {
    /// Compiles `text`. `references` has all that it refers to, directly or not, each after those that it uses.
    pub fn parse(kind: Kind, text: &str, references: &[Reference]) -> Result<Self, Undecodable> {
        let referred_bytes: usize = references.iter().map(|reference| reference.text.len()).sum();
        check_totals(text.len() + referred_bytes, references.len())?;
        let compile = || match kind {
            Kind::Avro => avro::compile(text, references).map(Decoder::Avro),
            Kind::Protobuf => protobuf::compile(text, references).map(Decoder::Protobuf),
            Kind::Json => json::compile(text, references).map(Decoder::Json),
        };
        // The libraries were written for schemas that their user trusts, and assert things about them.
        catch_unwind(compile)
            .unwrap_or_else(|_| Err(undecodable!("its parser panicked")))
            .map(Self)
            .map_err(|reason| undecodable!("the schema cannot be read as {kind}: {reason}"))
    }

    /// The language that it was written in.
    pub fn kind(&self) -> Kind {
        match self.0 {
            Decoder::Avro(_) => Kind::Avro,
            Decoder::Protobuf(_) => Kind::Protobuf,
            Decoder::Json(_) => Kind::Json,
        }
    }

    /// Decodes a whole key or value, framing included.
    pub fn decode(&self, framed: &[u8]) -> Result<Decoded, Undecodable> {
        let (_, payload) = unframe(framed).ok_or_else(|| undecodable!("the value names no schema"))?;
        let budget = &mut Budget::new(framed.len());
        match &self.0 {
            Decoder::Avro(decoder) => decoder.decode(payload, budget),
            Decoder::Protobuf(decoder) => decoder.decode(payload, budget),
            Decoder::Json(decoder) => decoder.decode(payload, budget),
        }
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schema").field(&self.kind()).finish()
    }
}

/// Checks a schema's size, and how many others it refers to.
pub(crate) fn check_totals(bytes: usize, references: usize) -> Result<(), Undecodable> {
    if bytes > limits::SCHEMA_BYTES {
        return Err(too_large());
    }
    if references > limits::REFERENCES {
        return Err(undecodable!("the schema has more references than the limit of {}", limits::REFERENCES));
    }
    Ok(())
}

pub(crate) fn too_large() -> Undecodable {
    undecodable!("the schema and its references are over the limit of {} bytes", limits::SCHEMA_BYTES)
}
