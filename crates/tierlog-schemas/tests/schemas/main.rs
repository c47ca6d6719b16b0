//! The decoders and the registry's client, through the crate's public interface.

#![allow(clippy::unwrap_used, reason = "the helpers of tests fail as tests do")]

mod avro;
mod json;
mod limits;
mod memory;
mod mutation;
mod protobuf;
mod registry;

use tierlog_schemas::{Decoded, Kind, Reference, Schema, Type, Undecodable};

fn schema(kind: Kind, text: &str) -> Schema {
    Schema::parse(kind, text, &[]).unwrap()
}

fn reference(name: &str, text: &str) -> Reference {
    Reference { name: name.to_owned(), text: text.to_owned() }
}

fn decode(schema: &Schema, payload: &[u8]) -> Result<Decoded, Undecodable> {
    schema.decode(&[&[0, 0, 0, 0, 1], payload].concat())
}

fn as_json(decoded: &Decoded) -> String {
    let mut text = Vec::new();
    decoded.write_json(&mut text);
    String::from_utf8(text).unwrap()
}

fn shown(schema: &Schema, payload: &[u8]) -> String {
    as_json(&decode(schema, payload).unwrap())
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Undecodable>, part: &str) {
    let reason = result.err().expect("it was accepted").to_string();
    assert!(reason.contains(part), "{reason}");
}

/// A type in a short form, such as `{id: Long, tags: [String]}`.
fn outline(kind: &Type) -> String {
    match kind {
        Type::Struct(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|field| format!("{}: {}", field.name, outline(&field.kind))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        Type::List(inner) => format!("[{}]", outline(inner)),
        Type::Map(inner) => format!("<{}>", outline(inner)),
        Type::Decimal { precision, scale } => format!("Decimal({precision},{scale})"),
        Type::Timestamp { utc } => if *utc { "Instant" } else { "Local" }.to_owned(),
        plain => format!("{plain:?}"),
    }
}

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(number, &mut bytes);
    bytes
}

fn zigzag(number: i64) -> Vec<u8> {
    varint(((number << 1) ^ (number >> 63)).cast_unsigned())
}

#[test]
fn only_a_zero_and_an_id_are_a_frame() {
    assert_eq!(tierlog_schemas::schema_id(&[0, 0, 0, 1, 2]), Some(258));
    for unframed in [&[][..], &[0, 0, 0, 1], &[1, 0, 0, 0, 1], &7_u64.to_be_bytes()] {
        assert_eq!(tierlog_schemas::schema_id(unframed), None);
    }
}
