//! Types as Iceberg's metadata spells them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Field, Kind, Primitive};

const NAMES: [(&str, Primitive); 11] = [
    ("boolean", Primitive::Boolean),
    ("int", Primitive::Int),
    ("long", Primitive::Long),
    ("float", Primitive::Float),
    ("double", Primitive::Double),
    ("string", Primitive::String),
    ("binary", Primitive::Binary),
    ("date", Primitive::Date),
    ("time", Primitive::Time),
    ("timestamp", Primitive::Timestamp { utc: false }),
    ("timestamptz", Primitive::Timestamp { utc: true }),
];

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Stored {
    Name(String),
    Nested(Nested),
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
pub enum Nested {
    Struct { fields: Vec<Field> },
    List { element_id: i32, element: Kind, element_required: bool },
    Map { key_id: i32, key: Kind, value_id: i32, value: Kind, value_required: bool },
}

impl From<Stored> for Kind {
    fn from(stored: Stored) -> Self {
        let field =
            |id, name, kind, required| Box::new(Field { required, ..Field::optional(id, name, kind) });
        match stored {
            Stored::Name(name) => primitive(&name).map_or(Self::Foreign(name), Self::Primitive),
            Stored::Nested(Nested::Struct { fields }) => Self::Struct(fields),
            Stored::Nested(Nested::List { element_id, element, element_required }) => {
                Self::List(field(element_id, "element", element, element_required))
            }
            Stored::Nested(Nested::Map { key_id, key, value_id, value, value_required }) => Self::Map {
                key: field(key_id, "key", key, true),
                value: field(value_id, "value", value, value_required),
            },
        }
    }
}

impl From<Kind> for Stored {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Primitive(primitive) => Self::Name(primitive.to_string()),
            Kind::Foreign(name) => Self::Name(name),
            Kind::Struct(fields) => Self::Nested(Nested::Struct { fields }),
            Kind::List(element) => Self::Nested(Nested::List {
                element_id: element.id,
                element_required: element.required,
                element: element.kind,
            }),
            Kind::Map { key, value } => Self::Nested(Nested::Map {
                key_id: key.id,
                key: key.kind,
                value_id: value.id,
                value_required: value.required,
                value: value.kind,
            }),
        }
    }
}

fn primitive(name: &str) -> Option<Primitive> {
    let Some(digits) = name.strip_prefix("decimal(") else {
        return NAMES.iter().find(|(known, _)| *known == name).map(|(_, primitive)| *primitive);
    };
    let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
    let precision = precision.trim().parse().ok().filter(|precision| (1..=38).contains(precision))?;
    Some(Primitive::Decimal { precision, scale: scale.trim().parse().ok()? })
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Decimal { precision, scale } = self {
            return write!(f, "decimal({precision}, {scale})");
        }
        f.write_str(NAMES.iter().find(|(_, known)| known == self).expect("every other type is named").0)
    }
}
