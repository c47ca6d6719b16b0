//! Parsing JSON into columns.

use std::fmt;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::layout::{Inside, Members, Node};
use super::{Columns, Misfit, NO_COLUMN, OTHER_TYPE, Scalar};
use crate::schema::MAX_DEPTH;

pub(super) fn push(columns: &mut Columns, node: &Node, json: &str) -> Result<(), Misfit> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let parsed = Cell { columns, node, repetition: 0 }.deserialize(&mut parser);
    parsed.and_then(|()| parser.end()).map_err(Misfit::of)
}

#[cold]
fn refuse<E: Error>(misfit: Misfit) -> E {
    E::custom(misfit.0)
}

/// The place that the next JSON value goes to.
struct Cell<'a> {
    columns: &'a mut Columns,
    node: &'a Node,
    repetition: i16,
}

impl Cell<'_> {
    #[inline(always)]
    fn push<E: Error>(self, scalar: Scalar<'_>) -> Result<(), E> {
        self.columns.push_scalar(self.node, self.repetition, scalar).map_err(refuse)
    }
}

impl<'de> DeserializeSeed<'de> for Cell<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Cell<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.columns.push_null(self.node, self.repetition).map_err(refuse)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.push(Scalar::Boolean(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.push(Scalar::Integer(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.visit_i64(value.try_into().map_err(|_| refuse(OTHER_TYPE))?)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.push(Scalar::Double(value))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.push(Scalar::Text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self { columns, node, repetition: first } = self;
        let Inside::List { element, repetition: later } = &node.inside else {
            return Err(refuse(OTHER_TYPE));
        };
        if items.next_element_seed(Cell { columns, node: element, repetition: first })?.is_none() {
            return columns.push_empty(node, first).map_err(refuse);
        }
        while items.next_element_seed(Cell { columns, node: element, repetition: *later })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Self { columns, node, repetition } = self;
        let Inside::Struct(members) = &node.inside else { return Err(refuse(OTHER_TYPE)) };
        let base = columns.begin_struct(members);
        let mut likely = 0;
        while let Some(found) = entries.next_key_seed(Name { members, likely })? {
            let Some(index) = found else {
                entries.next_value_seed(Untyped { depth: 0 })?;
                continue;
            };
            columns.see_field(base, index).map_err(refuse)?;
            entries.next_value_seed(Cell { columns, node: &members.nodes[index], repetition })?;
            likely = index + 1;
        }
        columns.end_struct(members, base, repetition).map_err(refuse)
    }
}

/// Finds a field by its name, without copying that.
struct Name<'a> {
    members: &'a Members,
    likely: usize,
}

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = Option<usize>;

    fn deserialize<D: serde::Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.members.find(name, self.likely))
    }
}

/// Passes over a value that needs no column: a null, or arrays and objects that hold nothing else.
#[derive(Clone, Copy)]
struct Untyped {
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Untyped {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(refuse(NO_COLUMN));
        }
        parser.deserialize_any(Self { depth: self.depth + 1 })
    }
}

impl<'de> Visitor<'de> for Untyped {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("null, as the field has no column in the table")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    /// The error that is given by default would quote the text, whatever its length.
    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        Err(refuse(NO_COLUMN))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_key::<IgnoredAny>()?.is_some() {
            entries.next_value_seed(self)?;
        }
        Ok(())
    }
}
