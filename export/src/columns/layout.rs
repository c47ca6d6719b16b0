//! Where a schema's fields lie among Parquet's columns, and the Parquet schema that carries their ids.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::{Type, TypePtr};

use super::decimal;
use super::leaf::{Leaf, Packed, Values};
use crate::schema::{Field, Kind, MAX_DEPTH, Primitive, RAW_VALUE, Schema, TIMESTAMP, VALUE};

pub struct Layout {
    pub(super) partition: Node,
    pub(super) offset: Node,
    pub(super) timestamp: Node,
    pub(super) key: Node,
    pub(super) headers: Node,
    pub(super) value: Option<Node>,
    pub(super) raw_value: Node,
    pub parquet: TypePtr,
    pub columns: Vec<Column>,
    /// The ids of the table's other columns.
    pub(super) left_out: Vec<i32>,
}

/// A primitive field.
pub struct Column {
    pub id: i32,
    pub kind: Primitive,
    pub is_repeated: bool,
    max_definition: i16,
}

pub struct Node {
    pub name: String,
    /// The definition level at which it is present.
    pub definition: i16,
    pub is_required: bool,
    /// The primitive columns at or under it.
    pub leaves: Range<usize>,
    pub inside: Inside,
}

pub enum Inside {
    Primitive(Primitive),
    Struct(Members),
    /// `repetition` is the level of each element but the first.
    List {
        element: Box<Node>,
        repetition: i16,
    },
    Map {
        key: Box<Node>,
        value: Box<Node>,
        repetition: i16,
    },
}

pub struct Members {
    pub nodes: Vec<Node>,
    by_name: HashMap<String, usize>,
}

impl Members {
    /// Records mostly have their fields in one order, so `likely` is tried first.
    #[inline]
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        match self.nodes.get(likely) {
            Some(node) if node.name == name => Some(likely),
            _ => self.by_name.get(name).copied(),
        }
    }
}

impl Layout {
    /// Columns that other engines have added beside the exporter's are left out, and so read as null.
    pub fn new(schema: &Schema) -> Result<Self> {
        let base = Schema::base();
        for field in &schema.fields {
            let name = &field.name;
            match base.column(name) {
                Some(own) => ensure!(is_like(field, own), "the table's column {name:?} has been changed"),
                None => ensure!(!field.required, "the table's column {name:?} is required, and has no value"),
            }
        }
        let mut builder = Builder { columns: Vec::new(), types: Vec::new() };
        let mut add = |name: &str| {
            let field = schema.column(name).with_context(|| format!("the table has no column {name:?}"))?;
            let (node, parquet) = builder.node(field, Place::default())?;
            builder.types.push(parquet);
            anyhow::Ok(node)
        };
        let partition = add("partition")?;
        let offset = add("offset")?;
        let timestamp = add(TIMESTAMP)?;
        let key = add("key")?;
        let headers = add("headers")?;
        let value = schema.column(VALUE).map(|_| add(VALUE)).transpose()?;
        let raw_value = add(RAW_VALUE)?;
        let parquet = Arc::new(Type::group_type_builder("table").with_fields(builder.types).build()?);
        let others = schema.fields.iter().filter(|it| it.name != VALUE && base.column(&it.name).is_none());
        let left_out = others.map(|field| field.id).collect();
        let columns = builder.columns;
        Ok(Self { partition, offset, timestamp, key, headers, value, raw_value, parquet, columns, left_out })
    }
}

/// Whether `field` takes whatever the exporter writes to `own`.
fn is_like(field: &Field, own: &Field) -> bool {
    let is_same_kind = match (&field.kind, &own.kind) {
        (Kind::Struct(_), Kind::Struct(_)) | (Kind::List(_), Kind::List(_)) => true,
        (kind, own) => kind == own,
    };
    let children = field.children();
    is_same_kind
        && field.name == own.name
        && (own.required || !field.required)
        && children.len() == own.children().len()
        && children.iter().zip(own.children()).all(|(child, own)| is_like(child, own))
}

impl Column {
    pub(super) fn new_leaf(&self) -> Leaf {
        let values = match physical(self.kind) {
            Physical::BOOLEAN => Values::Boolean(Vec::new()),
            Physical::INT32 => Values::Int32(Vec::new()),
            Physical::INT64 => Values::Int64(Vec::new()),
            Physical::FLOAT => Values::Float(Vec::new()),
            Physical::DOUBLE => Values::Double(Vec::new()),
            _ => Values::Bytes(Packed::default()),
        };
        Leaf::new(values, self.max_definition, self.is_repeated)
    }
}

struct Builder {
    columns: Vec<Column>,
    types: Vec<TypePtr>,
}

/// The levels of what a field lies in.
#[derive(Clone, Copy, Default)]
struct Place {
    definition: i16,
    repetition: i16,
    depth: usize,
}

impl Builder {
    fn node(&mut self, field: &Field, place: Place) -> Result<(Node, TypePtr)> {
        let name = &field.name;
        ensure!(place.depth <= MAX_DEPTH, "the table's field {name:?} is nested more than {MAX_DEPTH} deep");
        let definition = place.definition + i16::from(!field.required);
        let within = Place { definition, depth: place.depth + 1, ..place };
        let repeated = Place { definition: definition + 1, repetition: place.repetition + 1, ..within };
        let presence = if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL };
        let group = Type::group_type_builder(name).with_repetition(presence).with_id(Some(field.id));
        let entries = |name, fields| {
            let entries = Type::group_type_builder(name).with_repetition(Repetition::REPEATED);
            entries.with_fields(fields).build().map(|entries| vec![Arc::new(entries)])
        };
        let first_leaf = self.columns.len();
        let (inside, parquet) = match &field.kind {
            &Kind::Primitive(kind) => {
                let is_repeated = place.repetition > 0;
                self.columns.push(Column { id: field.id, kind, is_repeated, max_definition: definition });
                (Inside::Primitive(kind), primitive(field, kind, presence)?)
            }
            Kind::Struct(fields) => {
                ensure!(!fields.is_empty(), "the table's struct {name:?} has no fields");
                let members = fields.iter().map(|field| self.node(field, within));
                let (nodes, types): (Vec<Node>, _) = members.collect::<Result<_>>()?;
                let by_name = nodes.iter().map(|node| node.name.clone()).zip(0..).collect();
                (Inside::Struct(Members { nodes, by_name }), group.with_fields(types).build()?)
            }
            Kind::List(element) => {
                let (element, parquet) = self.node(element, repeated)?;
                let group = group.with_logical_type(Some(LogicalType::List));
                let inside = Inside::List { element: element.into(), repetition: repeated.repetition };
                (inside, group.with_fields(entries("list", vec![parquet])?).build()?)
            }
            Kind::Map { key, value } => {
                let (key, key_type) = self.node(key, repeated)?;
                let (value, value_type) = self.node(value, repeated)?;
                let group = group.with_logical_type(Some(LogicalType::Map));
                let inside =
                    Inside::Map { key: key.into(), value: value.into(), repetition: repeated.repetition };
                (inside, group.with_fields(entries("key_value", vec![key_type, value_type])?).build()?)
            }
            Kind::Foreign(kind) => {
                bail!("the table's field {name:?} is a {kind:?}, which cannot be exported to")
            }
        };
        let leaves = first_leaf..self.columns.len();
        let node = Node { name: name.clone(), definition, is_required: field.required, leaves, inside };
        Ok((node, Arc::new(parquet)))
    }
}

/// As the appendix on Parquet in Iceberg's specification has it.
fn physical(kind: Primitive) -> Physical {
    match kind {
        Primitive::Boolean => Physical::BOOLEAN,
        Primitive::Int | Primitive::Date | Primitive::Decimal { precision: ..=9, .. } => Physical::INT32,
        Primitive::Long | Primitive::Time | Primitive::Timestamp { .. } => Physical::INT64,
        Primitive::Decimal { precision: ..=18, .. } => Physical::INT64,
        Primitive::Decimal { .. } => Physical::FIXED_LEN_BYTE_ARRAY,
        Primitive::Float => Physical::FLOAT,
        Primitive::Double => Physical::DOUBLE,
        Primitive::String | Primitive::Binary => Physical::BYTE_ARRAY,
    }
}

fn primitive(field: &Field, kind: Primitive, presence: Repetition) -> Result<Type> {
    let mut builder = Type::primitive_type_builder(&field.name, physical(kind));
    let unit = TimeUnit::MICROS;
    let logical = match kind {
        Primitive::String => Some(LogicalType::String),
        Primitive::Date => Some(LogicalType::Date),
        Primitive::Time => Some(LogicalType::Time { is_adjusted_to_u_t_c: false, unit }),
        Primitive::Timestamp { utc } => Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: utc, unit }),
        Primitive::Decimal { precision, scale } => {
            builder = builder.with_precision(precision.into()).with_scale(scale.into());
            if physical(kind) == Physical::FIXED_LEN_BYTE_ARRAY {
                builder = builder.with_length(decimal::width(precision) as i32);
            }
            Some(LogicalType::Decimal { precision: precision.into(), scale: scale.into() })
        }
        _ => None,
    };
    Ok(builder.with_logical_type(logical).with_repetition(presence).with_id(Some(field.id)).build()?)
}
