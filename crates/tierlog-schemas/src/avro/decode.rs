//! Reads Avro's binary encoding.

use super::{Decoder, Length, Plan};
use crate::budget::Budget;
use crate::error::undecodable;
use crate::input::Input;
use crate::named::struct_value;
use crate::{Decoded, Undecodable, Value, decimal};

const DAY_MICROS: i64 = 86_400_000_000;

impl Decoder {
    pub(crate) fn decode(&self, payload: &[u8], budget: &mut Budget) -> Result<Decoded, Undecodable> {
        let input = &mut Input(payload);
        let value = match self.root {
            // Confluent's serializers write the bytes of the schema "bytes" without their length.
            Plan::Bytes(Length::Prefixed) => Value::Bytes(budget.bytes(input.take(payload.len() as u64)?)?),
            _ => self.value(&self.root, input, budget)?,
        };
        if !input.is_empty() {
            return Err(undecodable!("the value goes on after its schema ends"));
        }
        Ok(Decoded { kind_of_value: self.kind.clone(), value, document: None })
    }

    fn value(&self, plan: &Plan, input: &mut Input, budget: &mut Budget) -> Result<Value, Undecodable> {
        match plan {
            Plan::Named(index) => self.value(&self.named[*index].0, input, budget),
            Plan::Recursive(index) => {
                let (plan, kind) = &self.named[*index];
                let value = self.value(plan, input, budget)?;
                budget.json(&value, kind)
            }
            Plan::Optional(branches) => self.value(choose(branches, input)?, input, budget),
            Plan::Union { branches, width, struct_bytes } => {
                let Some((field, plan)) = choose(branches, input)? else { return Ok(Value::Null) };
                budget.spend(*struct_bytes)?;
                let mut values = vec![Value::Null; *width];
                values[*field] = budget.nested(|budget| self.value(plan, input, budget))?;
                Ok(Value::Struct(values))
            }
            Plan::Record { fields, struct_bytes } => budget.nested(|budget| {
                budget.spend(*struct_bytes)?;
                let mut values = Vec::with_capacity(fields.len());
                for plan in fields {
                    values.push(self.value(plan, input, budget)?);
                }
                Ok(struct_value(values))
            }),
            Plan::Array(plan) => {
                blocks(input, budget, |input, budget| self.value(plan, input, budget)).map(Value::List)
            }
            Plan::Map(plan) => {
                let entries = blocks(input, budget, |input, budget| {
                    Ok((budget.utf8(bytes(input, Length::Prefixed)?)?, self.value(plan, input, budget)?))
                })?;
                budget.map(entries)
            }
            _ => scalar(plan, input, budget),
        }
    }
}

/// The items of an array or a map. They come in blocks, each after its count, until a count of zero.
fn blocks<T>(
    input: &mut Input,
    budget: &mut Budget,
    item: impl Fn(&mut Input, &mut Budget) -> Result<T, Undecodable>,
) -> Result<Vec<T>, Undecodable> {
    let mut items = Vec::new();
    loop {
        let count = input.zigzag()?;
        if count == 0 {
            return Ok(items);
        }
        if count < 0 {
            let _block_bytes = input.zigzag()?;
        }
        // The count cannot be checked against the bytes that are left, since an item may take none.
        let count = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        budget.spend(count.saturating_mul(size_of::<T>()))?;
        items.reserve(count);
        for _ in 0..count {
            items.push(budget.nested(|budget| item(input, budget))?);
        }
    }
}

/// Reads what holds no other value. It is apart from [`Decoder::value`] to keep that one's stack frame small.
fn scalar(plan: &Plan, input: &mut Input, budget: &mut Budget) -> Result<Value, Undecodable> {
    Ok(match plan {
        Plan::Boolean => Value::Boolean(match input.array()? {
            [0] => false,
            [1] => true,
            _ => return Err(undecodable!("a boolean is neither 0 nor 1")),
        }),
        Plan::Int => Value::Int(int(input)?),
        Plan::Long => Value::Long(input.zigzag()?),
        Plan::Float => Value::Float(f32::from_le_bytes(input.array()?)),
        Plan::Double => Value::Double(f64::from_le_bytes(input.array()?)),
        Plan::String => Value::String(budget.utf8(bytes(input, Length::Prefixed)?)?),
        Plan::Bytes(length) => Value::Bytes(budget.bytes(bytes(input, *length)?)?),
        Plan::Enum(symbols) => Value::String(budget.string(choose::<String>(symbols, input)?)?),
        Plan::Decimal { length, precision } => {
            Value::Decimal(decimal::unscaled(bytes(input, *length)?, *precision)?)
        }
        Plan::WideDecimal { length, scale } => {
            Value::String(budget.string(&decimal::text(bytes(input, *length)?, *scale)?)?)
        }
        Plan::BigDecimal => {
            let parts = &mut Input(bytes(input, Length::Prefixed)?);
            let digits = bytes(parts, Length::Prefixed)?;
            Value::String(budget.string(&decimal::text(digits, parts.zigzag()?)?)?)
        }
        Plan::Uuid => {
            Value::String(budget.string(apache_avro::Uuid::from_bytes(input.array()?).to_string().as_str())?)
        }
        Plan::Date => Value::Date(int(input)?),
        Plan::Time { unit_micros } => match input.zigzag()?.checked_mul(*unit_micros) {
            Some(micros @ 0..DAY_MICROS) => Value::Time(micros),
            _ => return Err(undecodable!("a time is not within a day")),
        },
        Plan::Timestamp { unit_nanos } => {
            Value::timestamp(i128::from(input.zigzag()?) * i128::from(*unit_nanos))?
        }
        Plan::Duration => {
            budget.spend_values(3)?;
            let mut part = || input.array().map(|bytes| Value::Long(u32::from_le_bytes(bytes).into()));
            Value::Struct(vec![part()?, part()?, part()?])
        }
        _ => Value::Null,
    })
}

fn int(input: &mut Input) -> Result<i32, Undecodable> {
    i32::try_from(input.zigzag()?).map_err(|_| undecodable!("an int has more than 32 bits"))
}

fn bytes<'a>(input: &mut Input<'a>, length: Length) -> Result<&'a [u8], Undecodable> {
    let length = match length {
        Length::Fixed(length) => length,
        Length::Prefixed => {
            u64::try_from(input.zigzag()?).map_err(|_| undecodable!("a length is negative"))?
        }
    };
    input.take(length)
}

/// The branch of a union, or the symbol of an enum.
fn choose<'a, T>(choices: &'a [T], input: &mut Input) -> Result<&'a T, Undecodable> {
    let index = input.zigzag()?;
    let choice = usize::try_from(index).ok().and_then(|index| choices.get(index));
    choice.ok_or_else(|| undecodable!("a union or an enum of {} has no member {index}", choices.len()))
}
