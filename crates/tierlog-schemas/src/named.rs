//! What the three formats share in turning a schema into a [`Type`]: types that are used by name, and the limits.
//!
//! Each named type is compiled once, and shared by its uses. A use from inside the type itself would make the
//! [`Type`] endless, so it is [`Type::Json`].

use std::collections::HashMap;
use std::hash::Hash;

use crate::error::undecodable;
use crate::{Field, Type, Undecodable, Value, limits};

/// The named types of a schema. `P` is the plan by which a format reads one.
pub(crate) struct Named<K, P> {
    indexes: HashMap<K, usize>,
    /// `None` from [`Named::enter`] until [`Named::finish`].
    types: Vec<Option<(P, Type)>>,
}

/// What is known of a name.
pub(crate) enum Seen {
    /// Nothing. The caller compiles it, and calls [`Named::finish`].
    New(usize),
    /// It is being compiled, so it contains itself.
    Recursive(usize),
    Compiled(usize, Type),
}

impl<K: Eq + Hash, P> Named<K, P> {
    pub(crate) fn new() -> Self {
        Self { indexes: HashMap::new(), types: Vec::new() }
    }

    pub(crate) fn enter(&mut self, name: K) -> Seen {
        let index = *self.indexes.entry(name).or_insert(self.types.len());
        match self.types.get(index) {
            Some(Some((_, kind))) => Seen::Compiled(index, kind.clone()),
            Some(None) => Seen::Recursive(index),
            None => {
                self.types.push(None);
                Seen::New(index)
            }
        }
    }

    pub(crate) fn finish(&mut self, index: usize, plan: P, kind: &Type) -> Result<(), Undecodable> {
        check_size(kind)?;
        self.types[index] = Some((plan, kind.clone()));
        Ok(())
    }

    /// Every type, by its index. All that were entered must have been finished.
    pub(crate) fn into_types(self) -> Vec<(P, Type)> {
        debug_assert!(self.types.iter().all(Option::is_some));
        self.types.into_iter().flatten().collect()
    }
}

/// Thirty types that each use the next one twice are small in memory, but a billion columns in a table.
pub(crate) fn check_size(kind: &Type) -> Result<(), Undecodable> {
    fn walk(kind: &Type, depth: usize, count: &mut usize) -> Result<(), Undecodable> {
        match kind {
            Type::Struct(fields) => {
                *count += fields.len();
                if *count > limits::FIELDS {
                    return Err(undecodable!("a type has more fields than the limit of {}", limits::FIELDS));
                }
                let depth = deeper(depth)?;
                fields.iter().try_for_each(|field| walk(&field.kind, depth, count))
            }
            Type::List(inner) | Type::Map(inner) => walk(inner, deeper(depth)?, count),
            _ => Ok(()),
        }
    }
    walk(kind, 0, &mut 0)
}

/// The depth of what a type at `depth` contains.
pub(crate) fn deeper(depth: usize) -> Result<usize, Undecodable> {
    if depth == limits::TYPE_DEPTH {
        return Err(undecodable!("a type is nested deeper than the limit of {}", limits::TYPE_DEPTH));
    }
    Ok(depth + 1)
}

/// A name is copied for each use of it, here and in the libraries.
pub(crate) fn check_name(name: &str) -> Result<(), Undecodable> {
    if name.len() > limits::NAME_BYTES {
        return Err(undecodable!("a name is over the limit of {} bytes", limits::NAME_BYTES));
    }
    Ok(())
}

/// Parquet has no struct without fields, so that is the JSON `{}`.
pub(crate) fn struct_type(fields: Vec<Field>) -> Type {
    if fields.is_empty() { Type::Json } else { Type::Struct(fields.into()) }
}

/// A value of a [`struct_type`].
pub(crate) fn struct_value(values: Vec<Value>) -> Value {
    if values.is_empty() { Value::Json("{}".to_owned()) } else { Value::Struct(values) }
}

/// What one value of a struct costs apart from its contents: room for each field, and its name in JSON.
pub(crate) fn struct_bytes(fields: &[Field]) -> usize {
    fields.iter().map(|field| size_of::<Value>() + field.name.len()).sum()
}
