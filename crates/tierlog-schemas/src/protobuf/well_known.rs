//! The messages that stand for something simpler. Each is read as any other, and its fields are then converted.

use crate::budget::Budget;
use crate::error::undecodable;
use crate::{Field, Type, Undecodable, Value, decimal};

const SECOND_NANOS: i128 = 1_000_000_000;

pub(super) enum WellKnown {
    Timestamp,
    /// Text such as `1.5s`.
    Duration,
    /// `Int32Value` and the like, which are their one field.
    Wrapper,
    /// `Struct`, `ListValue` and `Value`, which are the JSON of whichever of these fields is set.
    Json(Vec<Field>),
    /// Confluent's decimal. It is text, since each value has its own scale.
    Decimal,
}

impl WellKnown {
    /// What the message called `full_name` stands for, if anything, and the type of that.
    pub(super) fn of(full_name: &str, fields: &[Field]) -> Option<(Self, Type)> {
        if full_name == "confluent.type.Decimal" {
            return Some((Self::Decimal, Type::String));
        }
        Some(match full_name.strip_prefix("google.protobuf.")? {
            "Timestamp" => (Self::Timestamp, Type::Timestamp { utc: true }),
            "Duration" => (Self::Duration, Type::String),
            "Struct" | "ListValue" | "Value" => (Self::Json(fields.to_vec()), Type::Json),
            "BoolValue" | "Int32Value" | "Int64Value" | "UInt32Value" | "UInt64Value" | "FloatValue"
            | "DoubleValue" | "StringValue" | "BytesValue" => (Self::Wrapper, fields.first()?.kind.clone()),
            _ => return None,
        })
    }

    pub(super) fn value(&self, mut values: Vec<Value>, budget: &mut Budget) -> Result<Value, Undecodable> {
        let total_nanos =
            |seconds: &i64, nanos: &i32| i128::from(*seconds) * SECOND_NANOS + i128::from(*nanos);
        match (self, values.as_slice()) {
            (Self::Timestamp, [Value::Long(seconds), Value::Int(nanos)]) => {
                Value::timestamp(total_nanos(seconds, nanos))
            }
            (Self::Duration, [Value::Long(seconds), Value::Int(nanos)]) => {
                let seconds = decimal::with_point(&total_nanos(seconds, nanos).to_string(), 9);
                Ok(Value::String(format!("{}s", seconds.trim_end_matches('0').trim_end_matches('.'))))
            }
            (Self::Wrapper, [_]) => Ok(values.remove(0)),
            (Self::Json(fields), _) => {
                let mut members = fields.iter().zip(&values);
                match members.find(|(field, value)| **value != Value::Null && field.name != "null_value") {
                    Some((field, value)) => budget.json(value, &field.kind),
                    None => Ok(Value::Null),
                }
            }
            (Self::Decimal, [Value::Bytes(digits), _precision, Value::Int(scale)]) => {
                budget.string(&decimal::text(digits, i64::from(*scale))?).map(Value::String)
            }
            _ => Err(undecodable!("the schema gives a well-known type other fields than its own")),
        }
    }
}
