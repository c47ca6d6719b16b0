//! Avro: `parse` reads a schema, `compile` makes a plan of it, and `decode` follows the plan through a value.

mod compile;
mod decode;
mod parse;

use std::sync::Arc;

pub(crate) use compile::compile;

use crate::Type;

pub(crate) struct Decoder {
    root: Plan,
    kind: Arc<Type>,
    /// Records, enums and fixed types, by the index in [`Plan::Named`].
    named: Vec<(Plan, Type)>,
}

/// How to read one value.
enum Plan {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes(Length),
    Decimal {
        length: Length,
        precision: u8,
    },
    /// A decimal with too many digits for [`Type::Decimal`], which becomes text.
    WideDecimal {
        length: Length,
        scale: i64,
    },
    /// A decimal that has its scale in each value, which becomes text.
    BigDecimal,
    /// Sixteen bytes, which become text.
    Uuid,
    Date,
    Time {
        unit_micros: i64,
    },
    Timestamp {
        unit_nanos: i64,
    },
    Duration,
    Enum(Vec<String>),
    Array(Box<Plan>),
    Map(Box<Plan>),
    /// A union with at most one branch that is not null, which is just that branch.
    Optional(Vec<Plan>),
    /// Any other union, which is a struct of `width` fields. Each branch but null has its field's index.
    Union {
        branches: Vec<Option<(usize, Plan)>>,
        width: usize,
        struct_bytes: usize,
    },
    Record {
        fields: Vec<Plan>,
        struct_bytes: usize,
    },
    Named(usize),
    /// A named type inside itself, which becomes JSON.
    Recursive(usize),
}

/// Where the length of some bytes is.
#[derive(Clone, Copy)]
enum Length {
    Prefixed,
    Fixed(u64),
}
