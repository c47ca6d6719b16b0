//! JSON Schema: `compile` takes types from a schema, which `tree` has parsed, and `decode` sorts a document into them.
//!
//! A document is not validated. It is undecodable only if one of its values cannot be put in that value's type.

mod compile;
mod decode;
mod tree;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use compile::compile;

use crate::Type;

pub(crate) struct Decoder {
    root: Plan,
    kind: Arc<Type>,
    /// What each `$ref` leads to, by the index in [`Plan::Named`].
    named: Vec<(Plan, Type)>,
}

/// How to read one value.
enum Plan {
    Any,
    Boolean,
    Integer,
    Number,
    String,
    Array(Box<Plan>),
    Map(Box<Plan>),
    Object(Object),
    Named(usize),
}

struct Object {
    /// Each property's index among the fields, and its plan.
    properties: HashMap<String, (usize, Plan)>,
    /// Whether there is a last field, which gathers the members that are not properties.
    is_open: bool,
    struct_bytes: usize,
}
