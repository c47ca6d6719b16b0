//! Protobuf's wire format: a message is a series of fields, each after a varint of `number << 3 | wire type`.

use super::Scalar;
use crate::budget::Budget;
use crate::error::undecodable;
use crate::input::{Input, unzigzag};
use crate::{Undecodable, Value};

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
const DELIMITED: u64 = 2;
const START_GROUP: u64 = 3;
const END_GROUP: u64 = 4;
const FIXED32: u64 = 5;

/// One occurrence of a field, before its type is known.
#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    /// A string, bytes, packed numbers, or the fields of a message or of a group.
    Delimited(&'a [u8]),
}

/// Reads the next field, and gives its number with it.
pub(super) fn field<'a>(input: &mut Input<'a>, budget: &mut Budget) -> Result<(u32, Wire<'a>), Undecodable> {
    let tag = input.varint()?;
    let number = u32::try_from(tag >> 3).ok().filter(|number| *number != 0);
    let number = number.ok_or_else(|| undecodable!("a field has the number {}", tag >> 3))?;
    let wire = match tag & 7 {
        START_GROUP => Wire::Delimited(budget.nested(|budget| group(number, input, budget))?),
        wire_type => plain(wire_type, input)?,
    };
    Ok((number, wire))
}

fn plain<'a>(wire_type: u64, input: &mut Input<'a>) -> Result<Wire<'a>, Undecodable> {
    Ok(match wire_type {
        VARINT => Wire::Varint(input.varint()?),
        FIXED64 => Wire::Fixed64(u64::from_le_bytes(input.array()?)),
        FIXED32 => Wire::Fixed32(u32::from_le_bytes(input.array()?)),
        DELIMITED => {
            let length = input.varint()?;
            Wire::Delimited(input.take(length)?)
        }
        _ => return Err(undecodable!("a field has the wire type {wire_type}")),
    })
}

/// A group has no length, but a tag that ends it.
fn group<'a>(number: u32, input: &mut Input<'a>, budget: &mut Budget) -> Result<&'a [u8], Undecodable> {
    let start = input.0;
    loop {
        let mut after_tag = *input;
        if after_tag.varint()? == u64::from(number) << 3 | END_GROUP {
            let fields = &start[..start.len() - input.0.len()];
            *input = after_tag;
            return Ok(fields);
        }
        field(input, budget)?;
    }
}

pub(super) fn mismatch() -> Undecodable {
    undecodable!("a field's wire type is not that of its type in the schema")
}

impl Scalar {
    /// What a field that is not set is read as.
    pub(super) fn zero(self) -> Wire<'static> {
        match self {
            Self::Fixed32 | Self::Sfixed32 | Self::Float => Wire::Fixed32(0),
            Self::Fixed64 | Self::Sfixed64 | Self::Double => Wire::Fixed64(0),
            Self::String | Self::Bytes => Wire::Delimited(&[]),
            _ => Wire::Varint(0),
        }
    }

    /// Integers are cut to their width, as Protobuf prescribes.
    pub(super) fn value(self, wire: Wire, budget: &mut Budget) -> Result<Value, Undecodable> {
        Ok(match (self, wire) {
            (Self::Bool, Wire::Varint(bits)) => Value::Boolean(bits != 0),
            (Self::Int32, Wire::Varint(bits)) => Value::Int(bits as i32),
            (Self::Sint32, Wire::Varint(bits)) => Value::Int(unzigzag((bits as u32).into()) as i32),
            (Self::Sfixed32, Wire::Fixed32(bits)) => Value::Int(bits.cast_signed()),
            (Self::Uint32, Wire::Varint(bits)) => Value::Long((bits as u32).into()),
            (Self::Fixed32, Wire::Fixed32(bits)) => Value::Long(bits.into()),
            (Self::Int64, Wire::Varint(bits)) | (Self::Sfixed64, Wire::Fixed64(bits)) => {
                Value::Long(bits.cast_signed())
            }
            (Self::Sint64, Wire::Varint(bits)) => Value::Long(unzigzag(bits)),
            (Self::Uint64, Wire::Varint(bits)) | (Self::Fixed64, Wire::Fixed64(bits)) => {
                Value::Decimal(bits.into())
            }
            (Self::Float, Wire::Fixed32(bits)) => Value::Float(f32::from_bits(bits)),
            (Self::Double, Wire::Fixed64(bits)) => Value::Double(f64::from_bits(bits)),
            (Self::String, Wire::Delimited(bytes)) => Value::String(budget.utf8(bytes)?),
            (Self::Bytes, Wire::Delimited(bytes)) => Value::Bytes(budget.bytes(bytes)?),
            _ => return Err(mismatch()),
        })
    }
}

impl Wire<'_> {
    /// Reads the next of some packed numbers, which have no tags, and the same wire type as this.
    pub(super) fn next_packed<'a>(self, input: &mut Input<'a>) -> Result<Wire<'a>, Undecodable> {
        match self {
            Self::Varint(_) => plain(VARINT, input),
            Self::Fixed64(_) => plain(FIXED64, input),
            Self::Fixed32(_) => plain(FIXED32, input),
            Self::Delimited(_) => Err(mismatch()),
        }
    }
}
