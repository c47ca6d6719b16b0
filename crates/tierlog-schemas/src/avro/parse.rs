//! Hands a schema and its references to `apache-avro`.

use apache_avro::Schema;
use serde_json::{Value as Json, json};

use crate::named::check_name;
use crate::{Reference, Undecodable};

/// All that says how a value is encoded. The rest is dropped unread: registries hold schemas whose defaults the
/// library refuses, and it copies a whole type for each alias.
const ATTRIBUTES: [&str; 11] = [
    "type",
    "name",
    "namespace",
    "fields",
    "symbols",
    "items",
    "values",
    "size",
    "logicalType",
    "precision",
    "scale",
];

/// Each of `references`, and last `text`.
pub(super) fn parse(text: &str, references: &[Reference]) -> Result<Vec<Schema>, Undecodable> {
    // As the fields of one record, each can use the names before it. The library's own way to give references
    // takes only those that are one named type, and parses them in a random order.
    let mut fields = Vec::new();
    for text in references.iter().map(|reference| reference.text.as_str()).chain([text]) {
        let mut schema = serde_json::from_str(text).map_err(Undecodable::new)?;
        strip(&mut schema)?;
        let mut field = json!({"name": format!("_{}", fields.len())});
        field["type"] = schema;
        fields.push(field);
    }
    let mut all = json!({"type": "record", "name": "_SchemaAndReferences"});
    all["fields"] = Json::Array(fields);
    Ok(match Schema::parse(all).map_err(Undecodable::new)? {
        Schema::Record(record) => record.fields.into_iter().map(|field| field.schema).collect(),
        _ => Vec::new(),
    })
}

/// `serde_json` has bounded the depth.
fn strip(schema: &mut Json) -> Result<(), Undecodable> {
    match schema {
        Json::String(name) => check_name(name),
        Json::Array(items) => items.iter_mut().try_for_each(strip),
        Json::Object(attributes) => {
            attributes.retain(|name, value| ATTRIBUTES.contains(&name.as_str()) && !value.is_null());
            attributes.values_mut().try_for_each(strip)
        }
        _ => Ok(()),
    }
}
