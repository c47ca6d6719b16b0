//! The Avro files that manifests and their lists are, with the field ids that Iceberg puts in their schemas.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, DeflateSettings, Reader, Schema, Writer};
use bytes::Bytes;
use serde_json::json;

const MAGIC: &[u8] = b"Obj\x01";

/// A record's field in a schema.
pub fn required(id: i32, name: &str, kind: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({"field-id": id, "name": name, "type": kind.into()})
}

pub fn optional(id: i32, name: &str, kind: impl Into<serde_json::Value>) -> serde_json::Value {
    json!({"field-id": id, "name": name, "type": ["null", kind.into()], "default": null})
}

pub fn record_type(name: &str, fields: Vec<serde_json::Value>) -> serde_json::Value {
    json!({"type": "record", "name": name, "fields": fields})
}

pub fn record<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// The value of an [`optional`] field.
pub fn nullable(value: Option<impl Into<Value>>) -> Value {
    match value {
        Some(value) => Value::Union(1, Box::new(value.into())),
        None => Value::Union(0, Box::new(Value::Null)),
    }
}

/// The header is written here, with the schema's own text. The library would print it again without the logical type
/// that marks an array as a map.
pub fn write(
    schema: &serde_json::Value,
    metadata: &[(&str, String)],
    records: impl Iterator<Item = Value>,
) -> Result<Bytes> {
    let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".to_owned())];
    let entries = own.iter().chain(metadata);
    let header = entries.map(|(key, text)| ((*key).to_owned(), Value::Bytes(text.clone().into())));
    let header_schema = Schema::parse_str(r#"{"type": "map", "values": "bytes"}"#)?;
    let marker = uuid::Uuid::new_v4().into_bytes();
    let mut file = MAGIC.to_vec();
    GenericDatumWriter::builder(&header_schema)
        .build()?
        .write_value(&mut file, Value::Map(header.collect()))?;
    file.extend(marker);

    let schema = Schema::parse_str(&schema.to_string())?;
    let codec = Codec::Deflate(DeflateSettings::default());
    let mut writer = Writer::append_to_with_codec(&schema, file, codec, marker)?;
    for record in records {
        writer.append_value_ref(&record)?;
    }
    Ok(writer.into_inner()?.into())
}

/// Reads each record with `read`. The fields in `names` are found by their ids, since engines name some differently.
pub fn read<T>(file: &[u8], names: &[(i64, &str)], read: impl Fn(Record<'_>) -> Result<T>) -> Result<Vec<T>> {
    let reader = Reader::new(file)?;
    let Schema::Record(schema) = reader.writer_schema() else { bail!("it holds no records") };
    let mut renamed = HashMap::new();
    for (index, field) in schema.fields.iter().enumerate() {
        let id = field.custom_attributes.get("field-id").and_then(serde_json::Value::as_i64);
        renamed.extend(names.iter().find(|(known, _)| Some(*known) == id).map(|(_, name)| (index, *name)));
    }
    let read_one = |value: Result<Value, apache_avro::Error>| {
        let Value::Record(mut fields) = value? else { bail!("it holds no records") };
        for (index, (name, _)) in fields.iter_mut().enumerate() {
            if let Some(known) = renamed.get(&index) {
                (*known).clone_into(name);
            }
        }
        read(Record(&fields))
    };
    reader.map(read_one).collect()
}

#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [(String, Value)]);

impl<'a> Record<'a> {
    /// `None` if it is absent or null.
    fn get(self, name: &str) -> Option<&'a Value> {
        let value = match &self.0.iter().find(|(field, _)| field == name)?.1 {
            Value::Union(_, value) => value,
            value => value,
        };
        (*value != Value::Null).then_some(value)
    }

    pub fn optional_number(self, name: &str) -> Option<i64> {
        match self.get(name)? {
            Value::Int(number) | Value::Date(number) => Some((*number).into()),
            Value::Long(number) => Some(*number),
            _ => None,
        }
    }

    pub fn number<T: TryFrom<i64>>(self, name: &str) -> Result<T> {
        self.optional_number(name).and_then(|number| number.try_into().ok()).with_context(|| lacks(name))
    }

    pub fn text(self, name: &str) -> Result<String> {
        let Some(Value::String(text)) = self.get(name) else { bail!(lacks(name)) };
        Ok(text.clone())
    }

    pub fn flag(self, name: &str) -> Option<bool> {
        let Value::Boolean(flag) = self.get(name)? else { return None };
        Some(*flag)
    }

    pub fn bytes(self, name: &str) -> Option<Vec<u8>> {
        let Value::Bytes(bytes) = self.get(name)? else { return None };
        Some(bytes.clone())
    }

    pub fn record(self, name: &str) -> Result<Self> {
        let Some(Value::Record(fields)) = self.get(name) else { bail!(lacks(name)) };
        Ok(Self(fields))
    }

    pub fn records(self, name: &str) -> Option<Vec<Self>> {
        let Value::Array(items) = self.get(name)? else { return None };
        items
            .iter()
            .map(|item| if let Value::Record(fields) = item { Some(Self(fields)) } else { None })
            .collect()
    }
}

fn lacks(name: &str) -> String {
    format!("a record has no valid {name}")
}
