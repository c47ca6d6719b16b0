//! Protobuf: `parse` reads a schema, `compile` makes a plan of each message, and `decode` follows one through a
//! value, which `wire` splits into fields.

mod compile;
mod decode;
mod parse;
mod well_known;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use compile::compile;
use well_known::WellKnown;

use crate::Type;

pub(crate) struct Decoder {
    /// The schema's own top-level messages, which a record's message indexes choose from.
    declared: Vec<Declared>,
    /// Every message that those use, by the index in [`Element::Message`].
    messages: Vec<(Message, Type)>,
}

/// A message that a record can hold.
struct Declared {
    message: usize,
    kind: Arc<Type>,
    nested: Vec<Declared>,
    /// Whether it is the entry type that the parser made up for a `map<K, V>`, and so is not in the schema's text.
    is_implied: bool,
}

/// How to read a message.
struct Message {
    fields: Vec<FieldPlan>,
    /// Each field's number with its index in `fields`, sorted.
    numbers: Vec<(u32, usize)>,
    struct_bytes: usize,
    well_known: Option<WellKnown>,
}

struct FieldPlan {
    element: Element,
    label: Label,
}

enum Label {
    /// Its type's zero if it is not set.
    Implicit,
    /// Null if it is not set.
    Optional,
    /// A member of the message's oneof with this index.
    OneOf(i32),
    Repeated,
    /// The field's element is that of the map's values.
    Map {
        key: Scalar,
    },
}

enum Element {
    Scalar(Scalar),
    Enum(Arc<HashMap<i32, String>>),
    Message(usize),
    /// A message inside itself, which becomes JSON.
    Recursive(usize),
}

#[derive(Clone, Copy)]
enum Scalar {
    Bool,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Float,
    Double,
    String,
    Bytes,
}
