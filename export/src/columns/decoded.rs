//! Putting into columns what was decoded with a registry's schema.

use tierlog_schemas::{Decoded, Type, Value};

use super::layout::{Inside, Node};
use super::{Columns, Misfit, NO_COLUMN, OTHER_TYPE, Scalar};
use crate::schema::{Shape, VALUE};

/// The `value` column is always a struct. A schema of any other type gives it one field, also named `value`.
pub fn shape_of(kind: &Type) -> Shape {
    match Shape::of_type(kind) {
        shape @ Shape::Struct(_) => shape,
        shape => Shape::Struct(vec![(VALUE.to_owned(), shape)]),
    }
}

pub(super) fn push(columns: &mut Columns, node: &Node, decoded: &Decoded) -> Result<(), Misfit> {
    match &*decoded.kind_of_value {
        kind @ Type::Struct(_) => push_value(columns, node, 0, kind, &decoded.value),
        kind => push_fields(columns, node, 0, &mut [(VALUE, kind, &decoded.value)].into_iter()),
    }
}

fn push_value(
    columns: &mut Columns,
    node: &Node,
    first: i16,
    kind: &Type,
    value: &Value,
) -> Result<(), Misfit> {
    let scalar = match (value, kind) {
        (Value::Null, _) => return columns.push_null(node, first),
        (Value::Struct(values), Type::Struct(fields)) => {
            let mut fields =
                fields.iter().zip(values).map(|(field, value)| (&*field.name, &field.kind, value));
            return push_fields(columns, node, first, &mut fields);
        }
        (Value::List(items), Type::List(kind)) => {
            let Inside::List { element, repetition } = &node.inside else { return Err(OTHER_TYPE) };
            for (item, level) in items.iter().zip(levels(first, *repetition)) {
                push_value(columns, element, level, kind, item)?;
            }
            return if items.is_empty() { columns.push_empty(node, first) } else { Ok(()) };
        }
        (Value::Map(entries), Type::Map(kind)) => {
            let Inside::Map { key, value, repetition } = &node.inside else { return Err(OTHER_TYPE) };
            for ((name, item), level) in entries.iter().zip(levels(first, *repetition)) {
                columns.push_scalar(key, level, Scalar::Text(name))?;
                push_value(columns, value, level, kind, item)?;
            }
            return if entries.is_empty() { columns.push_empty(node, first) } else { Ok(()) };
        }
        (&Value::Boolean(value), _) => Scalar::Boolean(value),
        (&Value::Int(value), _) => Scalar::Integer(value.into()),
        (&Value::Long(value), _) => Scalar::Integer(value),
        (&Value::Float(value), _) => Scalar::Float(value),
        (&Value::Double(value), _) => Scalar::Double(value),
        (&Value::Decimal(digits), &Type::Decimal { scale, .. }) => Scalar::Decimal { digits, scale },
        (Value::String(text) | Value::Json(text), _) => Scalar::Text(text),
        (Value::Bytes(bytes), _) => Scalar::Bytes(bytes),
        (&Value::Date(days), _) => Scalar::Date(days),
        (&Value::Time(micros), _) => Scalar::Time(micros),
        (&Value::Timestamp { micros, .. }, &Type::Timestamp { utc }) => Scalar::Timestamp { micros, utc },
        _ => return Err(OTHER_TYPE),
    };
    columns.push_scalar(node, first, scalar)
}

fn push_fields(
    columns: &mut Columns,
    node: &Node,
    repetition: i16,
    fields: &mut dyn Iterator<Item = (&str, &Type, &Value)>,
) -> Result<(), Misfit> {
    let Inside::Struct(members) = &node.inside else { return Err(OTHER_TYPE) };
    let base = columns.begin_struct(members);
    let mut likely = 0;
    for (name, kind, value) in fields {
        match members.find(name, likely) {
            Some(index) => {
                columns.see_field(base, index)?;
                push_value(columns, &members.nodes[index], repetition, kind, value)?;
                likely = index + 1;
            }
            None if matches!(value, Value::Null) => {}
            None => return Err(NO_COLUMN),
        }
    }
    columns.end_struct(members, base, repetition)
}

/// The repetition level of each element.
fn levels(first: i16, later: i16) -> impl Iterator<Item = i16> {
    std::iter::once(first).chain(std::iter::repeat(later))
}
