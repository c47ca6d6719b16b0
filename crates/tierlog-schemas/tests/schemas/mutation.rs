//! Damages the other tests' schemas and values at random. Whatever is still accepted must be well formed.

use fastrand::Rng;
use serde_json::value::RawValue;
use tierlog_schemas::{Kind, Schema, Type, Value};

use crate::memory::within;
use crate::{as_json, avro, decode, json, protobuf, schema, varint};

fn examples() -> impl Iterator<Item = (Kind, String, Vec<u8>)> {
    [(Kind::Avro, avro::examples()), (Kind::Protobuf, protobuf::examples()), (Kind::Json, json::examples())]
        .into_iter()
        .flat_map(|(kind, examples)| {
            examples.into_iter().map(move |(text, payload, ..)| (kind, text, payload))
        })
}

fn mutate(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..=2) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..3));
        let from = rng.usize(..=original.len());
        let piece = &original[from..original.len().min(from + rng.usize(1..12))];
        let replacement = match rng.u8(..5) {
            0 => Vec::new(),
            1 => vec![rng.u8(..32); end - start],
            2 => varint(rng.u64(..) >> rng.u8(..64)),
            3 => piece.to_vec(),
            _ => piece.repeat(rng.usize(..200)),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}

/// What whoever makes columns of a value relies on.
fn fits(value: &Value, kind: &Type) -> bool {
    match (value, kind) {
        (Value::Struct(values), Type::Struct(fields)) => {
            values.len() == fields.len()
                && values.iter().zip(&**fields).all(|(value, field)| fits(value, &field.kind))
        }
        (Value::List(values), Type::List(kind)) => values.iter().all(|value| fits(value, kind)),
        (Value::Map(entries), Type::Map(kind)) => entries.iter().all(|(_, value)| fits(value, kind)),
        (Value::Decimal(digits), Type::Decimal { precision, .. }) => {
            digits.abs() < 10_i128.pow((*precision).into())
        }
        (Value::Json(text), Type::Json) => serde_json::from_str::<&RawValue>(text).is_ok(),
        (Value::Null, _)
        | (Value::Boolean(_), Type::Boolean)
        | (Value::Int(_), Type::Int)
        | (Value::Long(_), Type::Long)
        | (Value::Float(_), Type::Float)
        | (Value::Double(_), Type::Double)
        | (Value::String(_), Type::String)
        | (Value::Bytes(_), Type::Bytes)
        | (Value::Date(_), Type::Date)
        | (Value::Time(0..86_400_000_000), Type::Time)
        | (Value::Timestamp { nanos: ..1_000, .. }, Type::Timestamp { .. }) => true,
        _ => false,
    }
}

/// Whether `payload` is accepted.
fn check(schema: &Schema, payload: &[u8], seed: u64) -> bool {
    let Ok(decoded) = within(8 << 20, || decode(schema, payload)) else { return false };
    assert!(fits(&decoded.value, &decoded.kind_of_value), "seed {seed}: {decoded:?}");
    let json = as_json(&decoded);
    assert!(serde_json::from_str::<&RawValue>(&json).is_ok() && !json.contains('\n'), "seed {seed}: {json}");
    true
}

/// `TIERLOG_MUTATIONS` multiplies the number of seeds.
fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("TIERLOG_MUTATIONS").map_or(1, |factor| factor.parse().unwrap())
}

#[test]
fn a_damaged_value_is_refused_or_well_formed() {
    let mut accepted = 0;
    for (kind, text, payload) in examples() {
        let schema = schema(kind, &text);
        for seed in seeds(300) {
            accepted += usize::from(check(&schema, &mutate(&payload, &mut Rng::with_seed(seed)), seed));
        }
    }
    assert!(accepted > 1_000, "{accepted}");
}

#[test]
fn a_damaged_schema_is_refused_or_gives_well_formed_values() {
    let mut accepted = 0;
    for (number, (kind, text, payload)) in (0_u64..).zip(examples()) {
        for seed in seeds(12).map(|seed| seed * 1_000 + number) {
            let rng = &mut Rng::with_seed(seed);
            let damaged = if kind == Kind::Protobuf && rng.bool() {
                protobuf::base64(&mutate(&protobuf::descriptor(&text), rng))
            } else {
                String::from_utf8_lossy(&mutate(text.as_bytes(), rng)).into_owned()
            };
            match within(8 << 20, || Schema::parse(kind, &damaged, &[])) {
                Ok(schema) => accepted += usize::from(check(&schema, &payload, seed)),
                Err(reason) => assert!(!reason.to_string().contains("panicked"), "seed {seed}: {damaged}"),
            }
        }
    }
    assert!(accepted > 20, "{accepted}");
}
