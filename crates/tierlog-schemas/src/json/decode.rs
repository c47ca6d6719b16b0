//! Sorts a JSON document into its schema's types, one level at a time, so that what stays JSON keeps its own text.

use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Decoder, Object, Plan};
use crate::budget::{Budget, too_deep};
use crate::error::undecodable;
use crate::{Decoded, Undecodable, Value, limits, to_json};

/// Up to here, a double that is whole is exactly the integer that was written.
const EXACT_DOUBLE: f64 = (1_u64 << 53) as f64;

impl Decoder {
    pub(crate) fn decode(&self, payload: &[u8], budget: &mut Budget) -> Result<Decoded, Undecodable> {
        budget.spend(payload.len())?;
        let document = compact(payload)?;
        let value = self.value(&self.root, &document, budget)?;
        Ok(Decoded { kind_of_value: self.kind.clone(), value, document: Some(document) })
    }

    /// `text` is valid JSON with no spaces, of bounded depth.
    fn value(&self, plan: &Plan, text: &str, budget: &mut Budget) -> Result<Value, Undecodable> {
        let not = |expected: &str| undecodable!("a value is not {expected}, as its schema says");
        Ok(match plan {
            _ if text == "null" => Value::Null,
            Plan::Named(index) => self.value(&self.named[*index].0, text, budget)?,
            Plan::Any => Value::Json(budget.string(text)?),
            Plan::Boolean => Value::Boolean(text.parse().map_err(|_| not("a boolean"))?),
            Plan::Integer => Value::Long(integer(text).ok_or_else(|| not("an integer of 64 bits"))?),
            Plan::Number => Value::Double(text.parse().map_err(|_| not("a number"))?),
            Plan::String => {
                budget.spend(text.len())?;
                Value::String(serde_json::from_str(text).map_err(|_| not("a string"))?)
            }
            Plan::Array(_) if !text.starts_with('[') => return Err(not("an array")),
            Plan::Map(_) | Plan::Object(_) if !text.starts_with('{') => return Err(not("an object")),
            Plan::Array(plan) => {
                let mut values = Vec::new();
                each_member(text, &mut |_, item| {
                    budget.spend_values(1)?;
                    values.push(self.value(plan, item, budget)?);
                    Ok(())
                })?;
                Value::List(values)
            }
            Plan::Map(plan) => {
                let mut entries = Vec::new();
                each_member(text, &mut |name, member| {
                    budget.spend(size_of::<(String, Value)>() + name.len())?;
                    entries.push((name, self.value(plan, member, budget)?));
                    Ok(())
                })?;
                budget.map(entries)?
            }
            Plan::Object(object) => self.object(object, text, budget)?,
        })
    }

    fn object(&self, object: &Object, text: &str, budget: &mut Budget) -> Result<Value, Undecodable> {
        budget.spend(object.struct_bytes)?;
        let mut values = vec![Value::Null; object.properties.len() + usize::from(object.is_open)];
        let mut other = Vec::new();
        each_member(text, &mut |name, member| {
            match object.properties.get(&name) {
                Some((field, plan)) => values[*field] = self.value(plan, member, budget)?,
                None if object.is_open => {
                    other.push(if other.is_empty() { b'{' } else { b',' });
                    to_json::plain(&name, &mut other);
                    other.push(b':');
                    other.extend_from_slice(member.as_bytes());
                }
                None => return Err(undecodable!("an object has a member that its schema forbids")),
            }
            Ok(())
        })?;
        if !other.is_empty() {
            other.push(b'}');
            values[object.properties.len()] = Value::Json(budget.utf8(&other)?);
        }
        Ok(Value::Struct(values))
    }
}

/// JSON Schema counts `1.0` as an integer.
fn integer(text: &str) -> Option<i64> {
    let whole =
        || text.parse::<f64>().ok().filter(|number| number.fract() == 0.0 && number.abs() < EXACT_DOUBLE);
    text.parse().ok().or_else(|| whole().map(|number| number as i64))
}

/// Checks that `payload` is JSON within the limit of depth, and drops the space between its tokens.
fn compact(payload: &[u8]) -> Result<String, Undecodable> {
    let not_json = |error: &dyn fmt::Display| undecodable!("the value is not JSON: {error}");
    let mut compacted = Vec::with_capacity(payload.len());
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut is_escaped = false;
    for &byte in payload {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => in_string = !in_string,
            b'\\' if in_string => is_escaped = true,
            _ if in_string => {}
            b' ' | b'\t' | b'\n' | b'\r' => continue,
            b'[' | b'{' if depth == limits::VALUE_DEPTH => return Err(too_deep()),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        compacted.push(byte);
    }
    // The original is checked, since dropping spaces would make one number of `1 2`.
    serde_json::from_slice::<&RawValue>(payload).map_err(|error| not_json(&error))?;
    String::from_utf8(compacted).map_err(|error| not_json(&error))
}

type OnMember<'a> = &'a mut dyn FnMut(String, &str) -> Result<(), Undecodable>;

/// Calls `on_member` with the name and text of each member of an object, or with each item of an array and no name.
fn each_member(text: &str, on_member: OnMember) -> Result<(), Undecodable> {
    let mut failure = None;
    let members = Members { on_member, failure: &mut failure };
    let visited = serde_json::Deserializer::from_str(text).deserialize_any(members);
    visited.map_err(|error| failure.unwrap_or_else(|| undecodable!("the value is not JSON: {error}")))
}

struct Members<'a> {
    on_member: OnMember<'a>,
    /// Where the callback's error is kept, since serde's cannot carry it.
    failure: &'a mut Option<Undecodable>,
}

impl Members<'_> {
    fn call<E: Error>(&mut self, name: String, member: &RawValue) -> Result<(), E> {
        *self.failure = (self.on_member)(name, member.get()).err();
        if self.failure.is_some() { Err(E::custom("")) } else { Ok(()) }
    }
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut access: A) -> Result<(), A::Error> {
        while let Some(item) = access.next_element()? {
            self.call(String::new(), item)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<(), A::Error> {
        while let Some((name, member)) = access.next_entry()? {
            self.call(name, member)?;
        }
        Ok(())
    }
}
