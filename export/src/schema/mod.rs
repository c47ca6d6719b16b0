//! A table's columns, as Iceberg describes them. Plain Parquet has the same, with the same field ids.

mod evolve;
mod json;
mod shape;

pub use self::evolve::{MAX_DEPTH, MAX_FIELDS};
pub use self::shape::Shape;

pub const TIMESTAMP: &str = "timestamp";
pub const VALUE: &str = "value";
pub const RAW_VALUE: &str = "raw_value";

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    pub fields: Vec<Field>,
    /// The highest id that the table has ever given out. That of a dropped field is not used again.
    pub last_column_id: i32,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub kind: Kind,
    /// What other engines have added, such as a comment.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(from = "json::Stored", into = "json::Stored")]
pub enum Kind {
    Primitive(Primitive),
    Struct(Vec<Field>),
    List(Box<Field>),
    Map {
        key: Box<Field>,
        value: Box<Field>,
    },
    /// A type that the exporter does not write, in a column that another engine has added.
    Foreign(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    String,
    Binary,
    Date,
    Time,
    Timestamp { utc: bool },
}

/// Why a value is kept raw.
#[derive(Debug)]
pub struct Misfit(pub std::borrow::Cow<'static, str>);

impl Misfit {
    pub const fn because(reason: &'static str) -> Self {
        Self(std::borrow::Cow::Borrowed(reason))
    }

    pub fn of(reason: impl std::fmt::Display) -> Self {
        Self(reason.to_string().into())
    }
}

impl Schema {
    /// That of a new table. It lacks `value`, which is added once its type is known.
    pub fn base() -> Self {
        let binary = || Kind::Primitive(Primitive::Binary);
        let header = Kind::Struct(vec![
            Field::required(8, "key", Kind::Primitive(Primitive::String)),
            Field::optional(9, "value", binary()),
        ]);
        let fields = vec![
            Field::required(1, "partition", Kind::Primitive(Primitive::Int)),
            Field::required(2, "offset", Kind::Primitive(Primitive::Long)),
            Field::optional(3, TIMESTAMP, Kind::Primitive(Primitive::Timestamp { utc: true })),
            Field::optional(4, "key", binary()),
            Field::optional(5, "headers", Kind::List(Field::required(7, "element", header).into())),
            Field::optional(6, RAW_VALUE, binary()),
        ];
        Self { fields, last_column_id: 9 }
    }

    pub fn column(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

impl Field {
    fn optional(id: i32, name: &str, kind: Kind) -> Self {
        Self { id, name: name.to_owned(), required: false, kind, other: Default::default() }
    }

    fn required(id: i32, name: &str, kind: Kind) -> Self {
        Self { required: true, ..Self::optional(id, name, kind) }
    }

    /// The fields directly inside it.
    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::Struct(fields) => fields.iter().collect(),
            Kind::List(element) => vec![element],
            Kind::Map { key, value } => vec![key, value],
            Kind::Primitive(_) | Kind::Foreign(_) => Vec::new(),
        }
    }
}
