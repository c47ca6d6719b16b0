//! The versions of what is stored, and the forms that live types take in them.
//!
//! A type that programs see, or that code changes freely, is never stored by its own serde form. It is converted to a
//! frozen struct in [`v1`], so that a new field cannot change what a release has written. From format 2 on, a value
//! that may grow is a list of [`Sections`], and a feature adds a section instead of a version.
//!
//! A bucket has one format at a time. It is founded at [`Format::NEWEST`], and rises only by `tierlog upgrade`.
//! Objects of earlier formats stay as they are, and are read for ever.

mod sections;
pub mod v1;

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::sections::{Need, Sections, SectionsBuilder, Tag};
use crate::Result;

/// A version of the stored formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Format(pub u16);

impl Format {
    #[doc(hidden)]
    pub const V1: Self = Self(1);
    #[doc(hidden)]
    pub const V2: Self = Self(2);
    /// The newest that this release reads and writes.
    pub const NEWEST: Self = Self::V2;
}

/// What does not name a format is from the first release.
impl Default for Format {
    fn default() -> Self {
        Self::V1
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A live type with a form in version 1. Later versions use that form too, until they need another.
pub trait Frozen: Sized {
    /// That form. Its fields never change.
    type V1: Serialize + DeserializeOwned;

    /// The value in that form.
    fn freeze(&self) -> Self::V1;

    /// The live value.
    fn thaw(stored: Self::V1) -> Self;
}

/// A value that is one frozen struct in format 1, and sections in every later one.
pub trait Sectioned: Frozen {
    /// Adds its sections.
    fn write_sections(&self, sections: &mut SectionsBuilder);

    /// Takes the sections that it knows. The caller refuses any other that must be understood.
    fn read_sections(sections: &mut Sections<'_>) -> Result<Self>;
}

/// For `#[serde(with = "as_v1")]`, on a field of a live type inside a value that is stored or sent.
pub mod as_v1 {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Frozen;

    /// Writes the frozen form.
    pub fn serialize<T: Frozen, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        value.freeze().serialize(serializer)
    }

    /// Reads the frozen form.
    pub fn deserialize<'de, T: Frozen, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        T::V1::deserialize(deserializer).map(T::thaw)
    }
}

/// The same for a whole value.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound = "T: Frozen")]
pub struct AsV1<T>(#[serde(with = "as_v1")] pub T);
