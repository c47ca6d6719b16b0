//! Hands a schema and its references to `protox-parse` and `prost-reflect`, which resolves their names.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;
use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto, MessageOptions};
use prost_reflect::{DescriptorPool, FileDescriptor};

use crate::error::undecodable;
use crate::named::check_name;
use crate::{Reference, Undecodable};

/// A registry does not keep the name of a schema's own file.
const ROOT: &str = "(schema)";
/// What Confluent's serializers import without a reference, beside `google/protobuf/`, which the library has.
const BUILT_IN: [(&str, &str); 2] = [
    ("google/type/", include_str!("google_type.proto")),
    ("confluent/type", include_str!("confluent_type.proto")),
];

pub(super) struct Parsed {
    pub(super) file: FileDescriptor,
    /// The full names of the messages that stand for a `map<K, V>` in the schema's text.
    pub(super) implied: HashSet<String>,
}

pub(super) fn parse(text: &str, references: &[Reference]) -> Result<Parsed, Undecodable> {
    let mut files = Vec::new();
    for reference in references {
        check_name(&reference.name)?;
        files.push(read(&reference.name, &reference.text)?.0);
    }
    let (root, implied) = read(ROOT, text)?;
    files.push(root);

    let mut pool = DescriptorPool::global();
    for (directory, text) in BUILT_IN {
        let is_imported =
            files.iter().flat_map(|file| &file.dependency).any(|name| name.starts_with(directory));
        if is_imported {
            // Each is one file here, so it stands in for any of its directory that came as a reference.
            files.retain(|file| !file.name().starts_with(directory));
            add(&mut pool, read(directory, text)?.0)?;
        }
    }
    files.into_iter().try_for_each(|file| add(&mut pool, file))?;
    let file = pool.get_file_by_name(ROOT).ok_or_else(|| undecodable!("it is empty"))?;
    Ok(Parsed { file, implied })
}

/// Lets `file` see every file before it, whatever it imports. So imports cannot form a cycle, and one that serves
/// only options, such as `confluent/meta.proto`, need not be there. A type that is missing is still an error.
fn add(pool: &mut DescriptorPool, mut file: FileDescriptorProto) -> Result<(), Undecodable> {
    file.dependency = pool.files().map(|file| file.name().to_owned()).collect();
    pool.add_file_descriptor_proto(file).map_err(Undecodable::new)
}

/// One file, with only what says how a value is encoded, and the names for [`Parsed::implied`].
fn read(name: &str, text: &str) -> Result<(FileDescriptorProto, HashSet<String>), Undecodable> {
    // Text that declares anything has a space or a brace, so it is never base64.
    let (file, is_text) = match STANDARD.decode(text) {
        Ok(bytes) => (FileDescriptorProto::decode(bytes.as_slice()).map_err(Undecodable::new)?, false),
        Err(_) => (protox_parse::parse(name, text).map_err(Undecodable::new)?, true),
    };
    // `prost-reflect` panics on any other.
    if !matches!(file.syntax.as_deref(), None | Some("proto2" | "proto3")) {
        return Err(undecodable!("its syntax is neither proto2 nor proto3"));
    }
    let mut file = FileDescriptorProto {
        name: Some(name.to_owned()),
        package: file.package,
        dependency: file.dependency,
        message_type: file.message_type,
        enum_type: file.enum_type,
        syntax: file.syntax,
        ..FileDescriptorProto::default()
    };
    let package = file.package().to_owned();
    check_name(&package)?;
    let mut implied = HashSet::new();
    strip(&package, &mut file.message_type, &mut file.enum_type, &mut implied)?;
    if !is_text {
        implied.clear();
    }
    Ok((file, implied))
}

/// Both parsers have bounded the depth.
fn strip(
    scope: &str,
    messages: &mut [DescriptorProto],
    enums: &mut [EnumDescriptorProto],
    implied: &mut HashSet<String>,
) -> Result<(), Undecodable> {
    for message in messages {
        let name =
            if scope.is_empty() { message.name().to_owned() } else { format!("{scope}.{}", message.name()) };
        check_name(&name)?;
        let options = message.options.take().unwrap_or_default();
        if options.map_entry() {
            implied.insert(name.clone());
        }
        if options.map_entry() || says_map_entry(&options) {
            message.options = Some(MessageOptions { map_entry: Some(true), ..MessageOptions::default() });
        }
        message.extension.clear();
        message.extension_range.clear();
        message.reserved_range.clear();
        message.reserved_name.clear();
        message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
        for field in &mut message.field {
            check_name(field.name())?;
            check_name(field.type_name())?;
            field.options = None;
            field.default_value = None;
            field.extendee = None;
        }
        strip(&name, &mut message.nested_type, &mut message.enum_type, implied)?;
    }
    for enumeration in enums {
        check_name(enumeration.name())?;
        enumeration.options = None;
        enumeration.reserved_range.clear();
        enumeration.reserved_name.clear();
        // Of a number's aliases, the first is its name.
        let mut numbers = HashSet::new();
        enumeration.value.retain(|value| numbers.insert(value.number()));
        for value in &mut enumeration.value {
            check_name(value.name())?;
            value.options = None;
        }
    }
    Ok(())
}

/// A registry that was given a descriptor writes each map as a message with `option map_entry = true;`.
fn says_map_entry(options: &MessageOptions) -> bool {
    options.uninterpreted_option.iter().any(|option| {
        matches!(option.name.as_slice(), [name] if name.name_part == "map_entry")
            && option.identifier_value() == "true"
    })
}
