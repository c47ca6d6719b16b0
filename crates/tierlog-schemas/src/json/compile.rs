//! Gives each JSON Schema its [`Type`], and the plan that reads it. Whatever may be of several types is JSON.

use std::collections::HashMap;
use std::ptr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::tree::Tree;
use super::{Decoder, Object, Plan};
use crate::named::{Named, Seen, check_name, deeper, struct_bytes, struct_type};
use crate::{Field, Reference, Type, Undecodable};

/// The field that holds the members of an object for which its schema has no property.
const OTHER: &str = "_other";
const ANY: (Plan, Type) = (Plan::Any, Type::Json);

pub(crate) fn compile(text: &str, references: &[Reference]) -> Result<Decoder, Undecodable> {
    let parse = |text| serde_json::from_str::<Tree>(text).map_err(Undecodable::new);
    let root = parse(text)?;
    let referred =
        references.iter().map(|reference| parse(&reference.text)).collect::<Result<Vec<_>, _>>()?;

    let mut documents = HashMap::new();
    for document in referred.iter().chain([&root]) {
        documents.extend(document.get("$id").and_then(Tree::as_str).map(|id| (id, document)));
    }
    documents.extend(references.iter().map(|reference| reference.name.as_str()).zip(&referred));

    let mut compiler = Compiler { documents, named: Named::new() };
    let (plan, kind) = compiler.shared(&root, &root, 0)?;
    Ok(Decoder { root: plan, kind: Arc::new(kind), named: compiler.named.into_types() })
}

type Compiled = Result<(Plan, Type), Undecodable>;

/// Each method takes a schema, and the document that it is part of.
struct Compiler<'a> {
    /// By the name of their reference, and by their `$id`.
    documents: HashMap<&'a str, &'a Tree>,
    /// By address, since a `$ref` can spell one place in many ways.
    named: Named<*const Tree, Plan>,
}

impl<'a> Compiler<'a> {
    /// Any schema may be the target of a `$ref`, so each is compiled as a named type, and only once.
    fn shared(&mut self, schema: &'a Tree, document: &'a Tree, depth: usize) -> Compiled {
        match self.named.enter(ptr::from_ref(schema)) {
            Seen::Compiled(index, kind) => Ok((Plan::Named(index), kind)),
            Seen::Recursive(_) => Ok(ANY),
            Seen::New(index) => {
                let (plan, kind) = self.definition(schema, document, deeper(depth)?)?;
                // No chain of names is left for each value to follow.
                let target = if let Plan::Named(target) = plan { target } else { index };
                self.named.finish(index, plan, &kind)?;
                Ok((Plan::Named(target), kind))
            }
        }
    }

    fn definition(&mut self, schema: &'a Tree, document: &'a Tree, depth: usize) -> Compiled {
        if schema.get("properties").is_none() {
            if let Some(target) = schema.get("$ref").and_then(Tree::as_str) {
                return match self.resolve(target, document) {
                    Some((schema, document)) => self.shared(schema, document, depth),
                    None => Ok(ANY),
                };
            }
            if let Some(only) = only_alternative(schema) {
                return self.shared(only, document, depth);
            }
        }
        Ok(match only_type(schema) {
            Some("boolean") => (Plan::Boolean, Type::Boolean),
            Some("integer") => (Plan::Integer, Type::Long),
            Some("number") => (Plan::Number, Type::Double),
            Some("string") => (Plan::String, Type::String),
            Some("array") => {
                let (plan, kind) = match schema.get("items") {
                    Some(items) if schema.get("prefixItems").is_none() => {
                        self.shared(items, document, depth)?
                    }
                    _ => ANY,
                };
                (Plan::Array(Box::new(plan)), Type::List(Box::new(kind)))
            }
            Some("object") => self.object(schema, document, depth)?,
            _ => ANY,
        })
    }

    fn object(&mut self, schema: &'a Tree, document: &'a Tree, depth: usize) -> Compiled {
        let declared = schema.get("properties").map(Tree::members).unwrap_or_default();
        // With patterns, `additionalProperties` does not speak for every other member.
        let additional =
            schema.get("additionalProperties").filter(|_| schema.get("patternProperties").is_none());
        if declared.is_empty() {
            let Some(values @ Tree::Object(_)) = additional else { return Ok(ANY) };
            let (plan, kind) = self.shared(values, document, depth)?;
            return Ok((Plan::Map(Box::new(plan)), Type::Map(Box::new(kind))));
        }

        let mut properties = HashMap::new();
        let mut fields = Vec::new();
        for (name, property) in declared {
            check_name(name)?;
            let (plan, kind) = self.shared(property, document, depth)?;
            properties.insert(name.to_owned(), (fields.len(), plan));
            fields.push(Field { name: name.to_owned(), kind, omit_null: true });
        }
        let is_open = !matches!(additional, Some(Tree::Boolean(false)));
        if is_open {
            let mut name = OTHER.to_owned();
            while properties.contains_key(&name) {
                name.insert(0, '_');
            }
            fields.push(Field { name, kind: Type::Json, omit_null: true });
        }
        Ok((
            Plan::Object(Object { properties, is_open, struct_bytes: struct_bytes(&fields) }),
            struct_type(fields),
        ))
    }

    /// The schema that a `$ref` leads to, and its document. Only the registry's references are looked in: a URL is
    /// never fetched.
    fn resolve(&self, target: &str, document: &'a Tree) -> Option<(&'a Tree, &'a Tree)> {
        let (name, pointer) = target.split_once('#').unwrap_or((target, ""));
        let beside = || {
            let (directory, _) =
                document.get("$id")?.as_str().filter(|id| check_name(id).is_ok())?.rsplit_once('/')?;
            self.documents.get(format!("{directory}/{}", name.trim_start_matches("./")).as_str())
        };
        let document = if name.is_empty() { document } else { self.documents.get(name).or_else(beside)? };
        Some((document.at(&percent_decode_str(pointer).decode_utf8().ok()?)?, document))
    }
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The one alternative that is not null, which is how generators write an optional property.
fn only_alternative(schema: &Tree) -> Option<&Tree> {
    let alternatives = ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|name| schema.get(name));
    let is_null = |schema: &Tree| schema.get("type").and_then(Tree::as_str) == Some("null");
    only(alternatives.flat_map(Tree::items).filter(|schema| !is_null(schema)))
        .filter(|_| schema.get("type").is_none())
}

/// The one type beside null that `schema` allows.
fn only_type(schema: &Tree) -> Option<&str> {
    let is_text = |symbols: &Tree| symbols.items().iter().all(|symbol| symbol.as_str().is_some());
    match schema.get("type") {
        Some(Tree::Array(names)) => {
            only(names.iter().filter_map(Tree::as_str).filter(|name| *name != "null"))
        }
        Some(name) => name.as_str(),
        None if schema.get("properties").is_some() => Some("object"),
        None => schema.get("enum").is_some_and(is_text).then_some("string"),
    }
}
