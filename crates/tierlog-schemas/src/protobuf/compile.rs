//! Gives each Protobuf message its [`Type`], and the plan that reads it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};

use super::parse::parse;
use super::{Declared, Decoder, Element, FieldPlan, Label, Message, Scalar, WellKnown};
use crate::error::undecodable;
use crate::named::{Named, Seen, deeper, struct_bytes, struct_type};
use crate::{Field, Reference, Type, Undecodable};

/// The largest `uint64` has twenty digits, and is too large for a long.
const UINT64: Type = Type::Decimal { precision: 20, scale: 0 };

pub(crate) fn compile(text: &str, references: &[Reference]) -> Result<Decoder, Undecodable> {
    let parsed = parse(text, references)?;
    let mut compiler = Compiler { implied: parsed.implied, messages: Named::new(), enums: HashMap::new() };
    let declared =
        parsed.file.messages().map(|message| compiler.declare(&message)).collect::<Result<_, _>>()?;
    Ok(Decoder { declared, messages: compiler.messages.into_types() })
}

struct Compiler {
    implied: HashSet<String>,
    messages: Named<String, Message>,
    enums: HashMap<String, Arc<HashMap<i32, String>>>,
}

impl Compiler {
    fn declare(&mut self, descriptor: &MessageDescriptor) -> Result<Declared, Undecodable> {
        let (message, kind) = self.message(descriptor, 0)?;
        let nested =
            descriptor.child_messages().map(|child| self.declare(&child)).collect::<Result<_, _>>()?;
        let is_implied = self.implied.contains(descriptor.full_name());
        Ok(Declared { message, kind: Arc::new(kind.unwrap_or(Type::Json)), nested, is_implied })
    }

    /// A message's index, and its type unless this use is inside the message itself.
    fn message(
        &mut self,
        descriptor: &MessageDescriptor,
        depth: usize,
    ) -> Result<(usize, Option<Type>), Undecodable> {
        let index = match self.messages.enter(descriptor.full_name().to_owned()) {
            Seen::Compiled(index, kind) => return Ok((index, Some(kind))),
            Seen::Recursive(index) => return Ok((index, None)),
            Seen::New(index) => index,
        };
        let mut plans = Vec::new();
        let mut numbers = Vec::new();
        let mut fields = Vec::new();
        // In the order of the schema, which `descriptor.fields()` does not keep.
        let declared = descriptor.descriptor_proto().field.iter();
        for field in declared.filter_map(|field| descriptor.get_field_by_name(field.name())) {
            let (plan, kind) = self.field(&field, deeper(depth)?)?;
            let omit_null = matches!(plan.label, Label::Optional | Label::OneOf(_));
            numbers.push((field.number(), plans.len()));
            plans.push(plan);
            fields.push(Field { name: field.name().to_owned(), kind, omit_null });
        }
        numbers.sort_unstable();
        let struct_bytes = struct_bytes(&fields);
        let (well_known, kind) = match WellKnown::of(descriptor.full_name(), &fields) {
            Some((well_known, kind)) => (Some(well_known), kind),
            None => (None, struct_type(fields)),
        };
        self.messages.finish(index, Message { fields: plans, numbers, struct_bytes, well_known }, &kind)?;
        Ok((index, Some(kind)))
    }

    fn field(&mut self, field: &FieldDescriptor, depth: usize) -> Result<(FieldPlan, Type), Undecodable> {
        if let Kind::Message(entry) = field.kind()
            && field.is_map()
        {
            let bad_entry = || undecodable!("{} is not the entry of a map", entry.full_name());
            let (key, value) = entry.get_field(1).zip(entry.get_field(2)).ok_or_else(bad_entry)?;
            let (Element::Scalar(key), _) = self.element(key.kind(), depth)? else { return Err(bad_entry()) };
            let (element, kind) = self.element(value.kind(), depth)?;
            return Ok((FieldPlan { element, label: Label::Map { key } }, Type::Map(Box::new(kind))));
        }
        let (element, kind) = self.element(field.kind(), depth)?;
        if field.is_list() {
            return Ok((FieldPlan { element, label: Label::Repeated }, Type::List(Box::new(kind))));
        }
        let label = match field.field_descriptor_proto().oneof_index {
            Some(oneof) => Label::OneOf(oneof),
            None if field.supports_presence() => Label::Optional,
            None => Label::Implicit,
        };
        Ok((FieldPlan { element, label }, kind))
    }

    fn element(&mut self, kind: Kind, depth: usize) -> Result<(Element, Type), Undecodable> {
        let (scalar, kind) = match kind {
            Kind::Message(descriptor) => {
                return Ok(match self.message(&descriptor, depth)? {
                    (index, Some(kind)) => (Element::Message(index), kind),
                    (index, None) => (Element::Recursive(index), Type::Json),
                });
            }
            Kind::Enum(descriptor) => return Ok((Element::Enum(self.symbols(&descriptor)), Type::String)),
            Kind::Bool => (Scalar::Bool, Type::Boolean),
            Kind::Int32 => (Scalar::Int32, Type::Int),
            Kind::Sint32 => (Scalar::Sint32, Type::Int),
            Kind::Sfixed32 => (Scalar::Sfixed32, Type::Int),
            Kind::Uint32 => (Scalar::Uint32, Type::Long),
            Kind::Fixed32 => (Scalar::Fixed32, Type::Long),
            Kind::Int64 => (Scalar::Int64, Type::Long),
            Kind::Sint64 => (Scalar::Sint64, Type::Long),
            Kind::Sfixed64 => (Scalar::Sfixed64, Type::Long),
            Kind::Uint64 => (Scalar::Uint64, UINT64),
            Kind::Fixed64 => (Scalar::Fixed64, UINT64),
            Kind::Float => (Scalar::Float, Type::Float),
            Kind::Double => (Scalar::Double, Type::Double),
            Kind::String => (Scalar::String, Type::String),
            Kind::Bytes => (Scalar::Bytes, Type::Bytes),
        };
        Ok((Element::Scalar(scalar), kind))
    }

    fn symbols(&mut self, descriptor: &EnumDescriptor) -> Arc<HashMap<i32, String>> {
        let symbols = || descriptor.values().map(|value| (value.number(), value.name().to_owned())).collect();
        self.enums.entry(descriptor.full_name().to_owned()).or_insert_with(|| Arc::new(symbols())).clone()
    }
}
