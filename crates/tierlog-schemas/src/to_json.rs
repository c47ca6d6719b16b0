//! The JSON form of a value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::SignedDuration;
use jiff::civil::{self, DateTime};
use serde::Serialize;

use crate::{Type, Value, decimal};

const EPOCH: DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);

pub(crate) fn write(value: &Value, kind: &Type, out: &mut Vec<u8>) {
    match (value, kind) {
        (Value::Boolean(flag), _) => plain(flag, out),
        (Value::Int(number), _) => plain(number, out),
        (Value::Long(number), _) => plain(number, out),
        (Value::Float(number), _) if number.is_finite() => plain(number, out),
        (Value::Double(number), _) if number.is_finite() => plain(number, out),
        (Value::Float(number), _) => plain(not_finite(f64::from(*number)), out),
        (Value::Double(number), _) => plain(not_finite(*number), out),
        (Value::Decimal(digits), Type::Decimal { scale, .. }) => {
            out.extend_from_slice(decimal::with_point(&digits.to_string(), i64::from(*scale)).as_bytes());
        }
        (Value::String(text), _) => plain(text, out),
        (Value::Bytes(bytes), _) => plain(&STANDARD.encode(bytes), out),
        // What is beyond the year 9999 has no form in RFC 3339, and stays a number.
        (Value::Date(days), _) => {
            match EPOCH.checked_add(SignedDuration::from_hours(i64::from(*days) * 24)) {
                Ok(midnight) => plain(&midnight.date().to_string(), out),
                Err(_) => plain(days, out),
            }
        }
        (Value::Time(micros), _) => {
            plain(&EPOCH.time().wrapping_add(SignedDuration::from_micros(*micros)).to_string(), out);
        }
        (Value::Timestamp { micros, nanos }, Type::Timestamp { utc }) => {
            let since = SignedDuration::from_micros(*micros) + SignedDuration::from_nanos(i64::from(*nanos));
            match EPOCH.checked_add(since) {
                Ok(time) => plain(&format!("{time}{}", if *utc { "Z" } else { "" }), out),
                Err(_) => plain(micros, out),
            }
        }
        (Value::Struct(values), Type::Struct(fields)) => {
            let shown = fields.iter().zip(values);
            let shown = shown.filter(|(field, value)| !(field.omit_null && matches!(value, Value::Null)));
            object(shown.map(|(field, value)| (&field.name, value, &field.kind)), out);
        }
        (Value::Map(entries), Type::Map(kind)) => {
            object(entries.iter().map(|(key, value)| (key, value, &**kind)), out);
        }
        (Value::List(values), Type::List(kind)) => {
            out.push(b'[');
            for (index, value) in values.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write(value, kind, out);
            }
            out.push(b']');
        }
        (Value::Json(text), _) => out.extend_from_slice(text.as_bytes()),
        _ => {
            debug_assert!(matches!(value, Value::Null), "{value:?} is not a {kind:?}");
            out.extend_from_slice(b"null");
        }
    }
}

fn object<'a>(members: impl Iterator<Item = (&'a String, &'a Value, &'a Type)>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (name, value, kind)) in members.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        plain(name, out);
        out.push(b':');
        write(value, kind, out);
    }
    out.push(b'}');
}

/// Writes a string, a boolean or a finite number.
pub(crate) fn plain(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    // None of those can fail to be written to memory.
    let _ = serde_json::to_writer(out, value);
}

/// JSON has no such numbers. These are the strings of Protobuf's JSON form.
fn not_finite(number: f64) -> &'static str {
    match number {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    }
}
