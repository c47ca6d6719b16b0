//! Compares the types that are stored by their own serde form with each release's list of them.
//!
//! Postcard writes no names, so a field that is added or moved, or a variant that is not added last, would make a release's
//! data unreadable. A fixture finds that only for the values that it happens to hold.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use serde::de::DeserializeOwned;
use serde_reflection::{ContainerFormat, Format, Named, Tracer, TracerConfig, VariantFormat};

pub struct StoredTypes(Tracer);

impl StoredTypes {
    pub fn new() -> Self {
        Self(Tracer::new(TracerConfig::default()))
    }

    /// Adds a type, with the structs inside it. An enum must be added before any type that holds it.
    pub fn with<T: DeserializeOwned>(mut self) -> Self {
        self.0.trace_simple_type::<T>().unwrap();
        self
    }

    /// Adds a type that holds the private enum of this name.
    #[allow(dead_code, reason = "not every crate has one")]
    pub fn with_private_enum<T: DeserializeOwned>(mut self, name: &str) -> Self {
        loop {
            self = self.with::<T>();
            if self.0.check_incomplete_enum(name).is_none() {
                return self;
            }
        }
    }

    /// Checks every list `stored-KIND-VERSION.txt`. With `TIERLOG_RECORD_RELEASE=VERSION` it first writes that one.
    pub fn assert_released_ones_stay(self, kind: &str) {
        let registry = self.0.registry().unwrap();
        let present = BTreeSet::from_iter(registry.iter().flat_map(|(name, format)| lines(name, format)));
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released");
        let prefix = format!("stored-{kind}-");
        if let Ok(version) = env::var("TIERLOG_RECORD_RELEASE") {
            let text = String::from_iter(present.iter().map(|line| format!("{line}\n")));
            fs::write(directory.join(format!("{prefix}{version}.txt")), text).unwrap();
        }

        let mut released = String::new();
        for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
            if entry.file_name().to_string_lossy().starts_with(&prefix) {
                released += &fs::read_to_string(entry.path()).unwrap();
            }
        }
        assert!(!released.is_empty(), "there is no list {prefix}*");
        let changed = Vec::from_iter(released.lines().filter(|line| !present.contains(*line)));
        assert!(changed.is_empty(), "keep these forms, and old names by #[serde(rename)]: {changed:#?}");
    }
}

/// One for a struct, or one for each variant.
fn lines(name: &str, format: &ContainerFormat) -> Vec<String> {
    let content = match format {
        ContainerFormat::UnitStruct => String::new(),
        ContainerFormat::NewTypeStruct(only) => text(only),
        ContainerFormat::TupleStruct(all) => list(all),
        ContainerFormat::Struct(all) => fields(all),
        ContainerFormat::Enum(variants) => {
            let line =
                |(index, it): (_, &Named<_>)| format!("{name} {index} {}({})", it.name, variant(&it.value));
            return variants.iter().map(line).collect();
        }
    };
    vec![format!("{name}({content})")]
}

fn variant(format: &VariantFormat) -> String {
    match format {
        VariantFormat::NewType(only) => text(only),
        VariantFormat::Tuple(all) => list(all),
        VariantFormat::Struct(all) => fields(all),
        VariantFormat::Unit | VariantFormat::Variable(_) => String::new(),
    }
}

fn fields(all: &[Named<Format>]) -> String {
    Vec::from_iter(all.iter().map(|field| format!("{}: {}", field.name, text(&field.value)))).join(", ")
}

fn list(all: &[Format]) -> String {
    Vec::from_iter(all.iter().map(text)).join(", ")
}

fn text(format: &Format) -> String {
    match format {
        Format::TypeName(name) => name.clone(),
        Format::Option(inner) => format!("Option<{}>", text(inner)),
        Format::Seq(item) => format!("[{}]", text(item)),
        Format::Map { key, value } => format!("{{{}: {}}}", text(key), text(value)),
        Format::Tuple(all) => format!("({})", list(all)),
        Format::TupleArray { content, size } => format!("[{}; {size}]", text(content)),
        primitive => format!("{primitive:?}"),
    }
}
