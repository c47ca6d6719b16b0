//! Gives each Avro type its [`Type`], and the plan that reads it.

use std::collections::HashMap;
use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::schema::{DecimalSchema, InnerDecimalSchema, Name, RecordSchema, SchemaKind, UuidSchema};

use super::parse::parse;
use super::{Decoder, Length, Plan};
use crate::decimal::MAX_PRECISION;
use crate::error::undecodable;
use crate::named::{Named, Seen, check_size, deeper, struct_bytes, struct_type};
use crate::{Field, Reference, Type, Undecodable};

pub(crate) fn compile(text: &str, references: &[Reference]) -> Result<Decoder, Undecodable> {
    let schemas = parse(text, references)?;
    let mut compiler = Compiler { definitions: HashMap::new(), named: Named::new() };
    schemas.iter().for_each(|schema| compiler.define(schema));
    let (root, kind) = compiler.any(schemas.last().unwrap_or(&Schema::Null), 0)?;
    check_size(&kind)?;
    Ok(Decoder { root, kind: Arc::new(kind), named: compiler.named.into_types() })
}

type Compiled = Result<(Plan, Type), Undecodable>;

struct Compiler<'a> {
    definitions: HashMap<&'a Name, &'a Schema>,
    named: Named<&'a Name, Plan>,
}

impl<'a> Compiler<'a> {
    /// Notes each named type in `schema`. A schema's own definition replaces that of a reference.
    fn define(&mut self, schema: &'a Schema) {
        match schema {
            Schema::Ref { .. } => return,
            Schema::Array(array) => self.define(&array.items),
            Schema::Map(map) => self.define(&map.types),
            Schema::Union(union) => union.variants().iter().for_each(|branch| self.define(branch)),
            Schema::Record(record) => record.fields.iter().for_each(|field| self.define(&field.schema)),
            _ => {}
        }
        if let Some(name) = schema.name() {
            self.definitions.insert(name, schema);
        }
    }

    fn any(&mut self, schema: &'a Schema, depth: usize) -> Compiled {
        let Some(name) = schema.name() else { return self.definition(schema, depth) };
        match self.named.enter(name) {
            Seen::Compiled(index, kind) => Ok((Plan::Named(index), kind)),
            Seen::Recursive(index) => Ok((Plan::Recursive(index), Type::Json)),
            Seen::New(index) => {
                let schema = self.definitions.get(name).copied().unwrap_or(schema);
                let (plan, kind) = self.definition(schema, depth)?;
                self.named.finish(index, plan, &kind)?;
                Ok((Plan::Named(index), kind))
            }
        }
    }

    fn definition(&mut self, schema: &'a Schema, depth: usize) -> Compiled {
        let timestamp = |unit_nanos, utc| (Plan::Timestamp { unit_nanos }, Type::Timestamp { utc });
        Ok(match schema {
            Schema::Null => (Plan::Null, Type::Json),
            Schema::Boolean => (Plan::Boolean, Type::Boolean),
            Schema::Int => (Plan::Int, Type::Int),
            Schema::Long => (Plan::Long, Type::Long),
            Schema::Float => (Plan::Float, Type::Float),
            Schema::Double => (Plan::Double, Type::Double),
            Schema::String | Schema::Uuid(UuidSchema::String) => (Plan::String, Type::String),
            Schema::Bytes | Schema::Uuid(UuidSchema::Bytes) => (Plan::Bytes(Length::Prefixed), Type::Bytes),
            Schema::Fixed(fixed) => (Plan::Bytes(Length::Fixed(fixed.size as u64)), Type::Bytes),
            Schema::Uuid(UuidSchema::Fixed(_)) => (Plan::Uuid, Type::String),
            Schema::Decimal(schema) => decimal(schema),
            Schema::BigDecimal => (Plan::BigDecimal, Type::String),
            Schema::Date => (Plan::Date, Type::Date),
            Schema::TimeMillis => (Plan::Time { unit_micros: 1_000 }, Type::Time),
            Schema::TimeMicros => (Plan::Time { unit_micros: 1 }, Type::Time),
            Schema::TimestampMillis => timestamp(1_000_000, true),
            Schema::TimestampMicros => timestamp(1_000, true),
            Schema::TimestampNanos => timestamp(1, true),
            Schema::LocalTimestampMillis => timestamp(1_000_000, false),
            Schema::LocalTimestampMicros => timestamp(1_000, false),
            Schema::LocalTimestampNanos => timestamp(1, false),
            Schema::Duration(_) => {
                let part = |name: &str| Field { name: name.to_owned(), kind: Type::Long, omit_null: false };
                (Plan::Duration, Type::Struct(["months", "days", "milliseconds"].map(part).into()))
            }
            Schema::Enum(schema) => (Plan::Enum(schema.symbols.clone()), Type::String),
            Schema::Array(array) => {
                let (plan, kind) = self.any(&array.items, deeper(depth)?)?;
                (Plan::Array(Box::new(plan)), Type::List(Box::new(kind)))
            }
            Schema::Map(map) => {
                let (plan, kind) = self.any(&map.types, deeper(depth)?)?;
                (Plan::Map(Box::new(plan)), Type::Map(Box::new(kind)))
            }
            Schema::Union(union) => self.union(union.variants(), deeper(depth)?)?,
            Schema::Record(record) => self.record(record, deeper(depth)?)?,
            Schema::Ref { name } => return Err(undecodable!("the type {name} is not defined")),
        })
    }

    fn record(&mut self, record: &'a RecordSchema, depth: usize) -> Compiled {
        let mut plans = Vec::new();
        let mut fields = Vec::new();
        for field in &record.fields {
            let (plan, kind) = self.any(&field.schema, depth)?;
            plans.push(plan);
            fields.push(Field { name: field.name.clone(), kind, omit_null: false });
        }
        Ok((Plan::Record { fields: plans, struct_bytes: struct_bytes(&fields) }, struct_type(fields)))
    }

    fn union(&mut self, schemas: &'a [Schema], depth: usize) -> Compiled {
        let is_null = |schema: &Schema| matches!(schema, Schema::Null);
        if schemas.iter().filter(|schema| !is_null(schema)).count() <= 1 {
            let mut plans = Vec::new();
            let mut only_kind = Type::Json;
            for schema in schemas {
                let (plan, kind) = self.any(schema, depth)?;
                plans.push(plan);
                if !is_null(schema) {
                    only_kind = kind;
                }
            }
            return Ok((Plan::Optional(plans), only_kind));
        }

        let mut uses = HashMap::<&str, usize>::new();
        schemas.iter().for_each(|schema| *uses.entry(branch_name(schema)).or_default() += 1);
        let mut branches = Vec::new();
        let mut fields = Vec::new();
        for schema in schemas {
            if is_null(schema) {
                branches.push(None);
                continue;
            }
            let name = match schema.name() {
                // With a dot even if it has no namespace, since a record may be called `map`.
                Some(name) if uses[name.name()] > 1 => {
                    format!("{}.{}", name.namespace().unwrap_or_default(), name.name())
                }
                _ => branch_name(schema).to_owned(),
            };
            let (plan, kind) = self.any(schema, depth)?;
            branches.push(Some((fields.len(), plan)));
            fields.push(Field { name, kind, omit_null: true });
        }
        let plan = Plan::Union { branches, width: fields.len(), struct_bytes: struct_bytes(&fields) };
        Ok((plan, struct_type(fields)))
    }
}

fn decimal(schema: &DecimalSchema) -> (Plan, Type) {
    let length = match &schema.inner {
        InnerDecimalSchema::Bytes => Length::Prefixed,
        InnerDecimalSchema::Fixed(fixed) => Length::Fixed(fixed.size as u64),
    };
    match (u8::try_from(schema.precision.get()), u8::try_from(schema.scale)) {
        (Ok(precision @ ..=MAX_PRECISION), Ok(scale)) => {
            (Plan::Decimal { length, precision }, Type::Decimal { precision, scale })
        }
        _ => (Plan::WideDecimal { length, scale: schema.scale.try_into().unwrap_or(i64::MAX) }, Type::String),
    }
}

/// As in Avro's JSON encoding, a logical type goes by the type under it, of which a union has only one.
fn branch_name(schema: &Schema) -> &str {
    use SchemaKind as Kind;
    if let Some(name) = schema.name() {
        return name.name();
    }
    match Kind::from(schema) {
        Kind::Null => "null",
        Kind::Boolean => "boolean",
        Kind::Int | Kind::Date | Kind::TimeMillis => "int",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::Array => "array",
        Kind::Map => "map",
        Kind::String => "string",
        Kind::Uuid if matches!(schema, Schema::Uuid(UuidSchema::String)) => "string",
        Kind::Bytes | Kind::Uuid | Kind::Decimal | Kind::BigDecimal => "bytes",
        _ => "long",
    }
}
