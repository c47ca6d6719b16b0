//! The types and values that every format is decoded into.

use std::sync::Arc;

use crate::error::undecodable;
use crate::{Undecodable, to_json};

/// The type of a value. Any value, element or field may also be [`Value::Null`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// True or false.
    Boolean,
    /// A signed integer of 32 bits.
    Int,
    /// A signed integer of 64 bits.
    Long,
    /// A floating-point number of 32 bits.
    Float,
    /// A floating-point number of 64 bits.
    Double,
    /// An exact number.
    Decimal {
        /// How many digits it may have, from 1 to 38.
        precision: u8,
        /// How many of those follow the point.
        scale: u8,
    },
    /// Text.
    String,
    /// Any bytes.
    Bytes,
    /// A day of the calendar.
    Date,
    /// A time of day.
    Time,
    /// A date and a time.
    Timestamp {
        /// Whether it is an instant, rather than the reading of a clock in an unknown zone.
        utc: bool,
    },
    /// At least one field, with distinct names.
    Struct(Arc<[Field]>),
    /// Elements of one type.
    List(Box<Type>),
    /// Values of one type, under distinct keys that are text.
    Map(Box<Type>),
    /// JSON text: where a type contains itself, and for what has no fixed type.
    Json,
}

/// A field of a [`Type::Struct`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    /// As in the schema, so any text.
    pub name: String,
    /// The type of its values.
    pub kind: Type,
    /// Whether null means "not set", so that the JSON form leaves the field out.
    pub omit_null: bool,
}

/// A value, whose variant is that of its [`Type`] unless it is null.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// No value.
    Null,
    /// True or false.
    Boolean(bool),
    /// A signed integer of 32 bits.
    Int(i32),
    /// A signed integer of 64 bits.
    Long(i64),
    /// May be infinite or NaN.
    Float(f32),
    /// May be infinite or NaN.
    Double(f64),
    /// The digits without the point. They are within the type's precision.
    Decimal(i128),
    /// Text.
    String(String),
    /// Any bytes.
    Bytes(Vec<u8>),
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since midnight, less than a day's.
    Time(i64),
    /// A time since 1970-01-01T00:00.
    Timestamp {
        /// Whole microseconds, rounded down.
        micros: i64,
        /// The nanoseconds after those, under 1,000.
        nanos: u16,
    },
    /// One value for each of the type's fields, in their order.
    Struct(Vec<Value>),
    /// The elements.
    List(Vec<Value>),
    /// The entries, in the order in which they were written.
    Map(Vec<(String, Value)>),
    /// Valid JSON, on one line.
    Json(String),
}

/// A record's key or value, decoded.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// The same `Arc` for every record of one [`Schema`](crate::Schema) and message type.
    pub kind_of_value: Arc<Type>,
    /// What the record holds.
    pub value: Value,
    /// What was JSON to begin with is shown as it was written, with its own order and all of its digits.
    pub(crate) document: Option<String>,
}

impl Decoded {
    /// Appends the value as JSON, on one line.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match &self.document {
            Some(document) => out.extend_from_slice(document.as_bytes()),
            None => self.value.write_json(&self.kind_of_value, out),
        }
    }
}

impl Value {
    pub(crate) fn timestamp(nanos: i128) -> Result<Self, Undecodable> {
        let micros = i64::try_from(nanos.div_euclid(1_000))
            .map_err(|_| undecodable!("a timestamp does not fit in 64 bits of microseconds"))?;
        Ok(Self::Timestamp { micros, nanos: nanos.rem_euclid(1_000) as u16 })
    }

    /// Appends this value, which is of type `kind`, as JSON on one line.
    pub fn write_json(&self, kind: &Type, out: &mut Vec<u8>) {
        to_json::write(self, kind, out);
    }
}
