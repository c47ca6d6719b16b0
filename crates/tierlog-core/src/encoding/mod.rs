//! How any value is stored: the format's number, the envelope around it, and the sections inside.
//!
//! This module knows none of tierlog's own types. Their stored forms are in [`format`](crate::format).

pub mod envelope;
mod sections;

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::sections::{Need, Sections, SectionsBuilder, Tag};
use crate::{Result, err};

/// The value, in postcard's encoding, that fills `bytes`. Bytes that are left over are refused: they could be
/// fields of a later release, which would be lost when the value is written again.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        Ok((_, rest)) => Err(err!(Damaged, "{} bytes follow its last field", rest.len())),
        Err(error) => Err(err!(Damaged, "{error}")),
    }
}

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

/// A value that names no format is from the first release.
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
    /// The earliest format that can hold it. It is written in no earlier one, whatever its writer knows of the bucket.
    fn least_format(&self) -> Format {
        Format::V1
    }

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

/// A whole value that is stored or sent in its frozen form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound = "T: Frozen")]
pub struct AsV1<T>(#[serde(with = "as_v1")] pub T);
