//! Reads a Protobuf message.
//!
//! A field may occur any number of times, in any order. Of a scalar or a oneof the last holds, and the occurrences
//! of a message are merged. So a message is first split into occurrences, and each field is then made from its own.
//! Fields that the schema lacks are skipped.

use std::collections::BTreeMap;

use super::wire::{self, Wire, mismatch};
use super::{Declared, Decoder, Element, FieldPlan, Label, Message, Scalar};
use crate::budget::Budget;
use crate::error::undecodable;
use crate::input::Input;
use crate::named::struct_value;
use crate::{Decoded, Undecodable, Value};

/// A field's index in its message's plan, and one occurrence of it.
type Occurrence<'a> = (usize, Wire<'a>);

impl Decoder {
    pub(crate) fn decode(&self, payload: &[u8], budget: &mut Budget) -> Result<Decoded, Undecodable> {
        let input = &mut Input(payload);
        let declared = self.choose(input)?;
        let value = self.message(declared.message, &[(0, Wire::Delimited(input.0))], budget)?;
        Ok(Decoded { kind_of_value: declared.kind.clone(), value, document: None })
    }

    /// Reads the message indexes: a count, and a position for each level of nesting, all as zigzag varints. A count
    /// of zero is short for the first message.
    fn choose(&self, input: &mut Input) -> Result<&Declared, Undecodable> {
        let missing = || undecodable!("the value's message indexes name no message of the schema");
        let count = u64::try_from(input.zigzag()?).map_err(|_| missing())?;
        let mut chosen = self.declared.first();
        let mut level = &self.declared;
        for _ in 0..count {
            let position = usize::try_from(input.zigzag()?).map_err(|_| missing())?;
            // Java counts the messages that are written in the schema. Other serializers count in their
            // descriptors, where each map adds one, and that shows when the position is beyond those written.
            let written = level.iter().filter(|message| !message.is_implied).nth(position);
            chosen = written.or(level.get(position));
            level = &chosen.ok_or_else(missing)?.nested;
        }
        chosen.ok_or_else(missing)
    }

    fn message(&self, index: usize, parts: &[Occurrence], budget: &mut Budget) -> Result<Value, Undecodable> {
        let (message, _) = &self.messages[index];
        budget.spend(message.struct_bytes)?;
        let occurrences = split(message, parts, budget)?;
        let mut rest = occurrences.as_slice();
        let mut values = Vec::with_capacity(message.fields.len());
        for (index, field) in message.fields.iter().enumerate() {
            let own;
            (own, rest) = rest.split_at(rest.iter().take_while(|(field, _)| *field == index).count());
            values.push(budget.nested(|budget| self.field(field, own, budget))?);
        }
        match &message.well_known {
            Some(well_known) => well_known.value(values, budget),
            None => Ok(struct_value(values)),
        }
    }

    fn field(
        &self,
        field: &FieldPlan,
        own: &[Occurrence],
        budget: &mut Budget,
    ) -> Result<Value, Undecodable> {
        match field.label {
            Label::Optional | Label::OneOf(_) if own.is_empty() => Ok(Value::Null),
            Label::Optional | Label::OneOf(_) | Label::Implicit => self.element(&field.element, own, budget),
            Label::Repeated => self.list(&field.element, own, budget),
            Label::Map { key } => self.map(key, &field.element, own, budget),
        }
    }

    /// One value from all of its occurrences, or its type's zero from none.
    fn element(
        &self,
        element: &Element,
        own: &[Occurrence],
        budget: &mut Budget,
    ) -> Result<Value, Undecodable> {
        let last = own.last().map_or(element.zero(), |(_, wire)| *wire);
        match (element, last) {
            (Element::Scalar(scalar), _) => scalar.value(last, budget),
            (Element::Enum(symbols), Wire::Varint(number)) => match symbols.get(&(number as i32)) {
                Some(symbol) => budget.string(symbol).map(Value::String),
                None => budget.string(&(number as i32).to_string()).map(Value::String),
            },
            (Element::Enum(_), _) => Err(mismatch()),
            (Element::Message(index), _) => self.message(*index, own, budget),
            (Element::Recursive(index), _) => {
                let value = self.message(*index, own, budget)?;
                budget.json(&value, &self.messages[*index].1)
            }
        }
    }

    fn list(&self, element: &Element, own: &[Occurrence], budget: &mut Budget) -> Result<Value, Undecodable> {
        let mut values = Vec::with_capacity(own.len());
        let mut push = |wire| {
            budget.spend_values(1)?;
            values.push(self.element(element, &[(0, wire)], budget)?);
            Ok::<_, Undecodable>(())
        };
        for (_, wire) in own {
            match (*wire, element.zero()) {
                // Numbers may come packed or not, whatever the schema says.
                (
                    Wire::Delimited(packed),
                    number @ (Wire::Varint(_) | Wire::Fixed32(_) | Wire::Fixed64(_)),
                ) => {
                    let input = &mut Input(packed);
                    while !input.is_empty() {
                        push(number.next_packed(input)?)?;
                    }
                }
                (wire, _) => push(wire)?,
            }
        }
        Ok(Value::List(values))
    }

    /// Each entry is a message, with the key in field 1 and the value in field 2.
    fn map(
        &self,
        key: Scalar,
        element: &Element,
        own: &[Occurrence],
        budget: &mut Budget,
    ) -> Result<Value, Undecodable> {
        budget.spend_values(2 * own.len())?;
        let mut entries = Vec::with_capacity(own.len());
        let mut value_parts = Vec::new();
        for (_, entry) in own {
            let Wire::Delimited(entry) = entry else { return Err(mismatch()) };
            let input = &mut Input(entry);
            let mut key_wire = key.zero();
            value_parts.clear();
            while !input.is_empty() {
                match wire::field(input, budget)? {
                    (1, wire) => key_wire = wire,
                    (2, wire) => {
                        budget.spend(size_of::<Occurrence>())?;
                        value_parts.push((0, wire));
                    }
                    _ => {}
                }
            }
            entries.push((
                key_text(key.value(key_wire, budget)?)?,
                self.element(element, &value_parts, budget)?,
            ));
        }
        budget.map(entries)
    }
}

impl Element {
    fn zero(&self) -> Wire<'static> {
        match self {
            Self::Scalar(scalar) => scalar.zero(),
            Self::Enum(_) => Wire::Varint(0),
            Self::Message(_) | Self::Recursive(_) => Wire::Delimited(&[]),
        }
    }
}

/// The occurrences that count in `parts`, ordered by field.
fn split<'a>(
    message: &Message,
    parts: &[Occurrence<'a>],
    budget: &mut Budget,
) -> Result<Vec<Occurrence<'a>>, Undecodable> {
    let mut occurrences = Vec::new();
    for (_, part) in parts {
        let Wire::Delimited(part) = part else { return Err(mismatch()) };
        let input = &mut Input(part);
        while !input.is_empty() {
            let (number, wire) = wire::field(input, budget)?;
            if let Ok(found) = message.numbers.binary_search_by_key(&number, |(number, _)| *number) {
                budget.spend(size_of::<Occurrence>())?;
                occurrences.push((message.numbers[found].1, wire));
            }
        }
    }
    drop_replaced_members(message, &mut occurrences);
    occurrences.sort_by_key(|(field, _)| *field);
    Ok(occurrences)
}

/// Setting a member of a oneof clears whichever was set before.
fn drop_replaced_members(message: &Message, occurrences: &mut Vec<Occurrence>) {
    // From the end: the member that holds in each oneof, or `None` once an occurrence of another has been passed.
    let mut holders = BTreeMap::new();
    occurrences.reverse();
    occurrences.retain(|(field, _)| {
        let Label::OneOf(oneof) = message.fields[*field].label else { return true };
        let holder = holders.entry(oneof).or_insert(Some(*field));
        holder.take_if(|holder| holder != field);
        holder.is_some()
    });
    occurrences.reverse();
}

fn key_text(key: Value) -> Result<String, Undecodable> {
    Ok(match key {
        Value::String(text) => text,
        Value::Boolean(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Long(number) => number.to_string(),
        Value::Decimal(number) => number.to_string(),
        _ => return Err(undecodable!("a map's key is not a string, an integer or a boolean")),
    })
}
