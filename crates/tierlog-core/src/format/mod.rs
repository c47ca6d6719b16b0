//! The versions of what is stored, and the forms that live types take in them.
//!
//! A type that programs see, or that code changes freely, is never stored by its own serde form. It is converted to a
//! frozen struct in [`v1`], so that a new field cannot change what a release has written. From format 2 on, a value
//! that may grow is a list of [`Sections`], and a feature adds a section instead of a version.
//!
//! The types that format 2 adds have no such twins. No program sees them, so they are stored as they are, and a test
//! holds their fields and variants to the lists `tests/released/stored-*`.
//!
//! A bucket has one format at a time. It is created at [`Format::NEWEST`], and rises only by `tierlog upgrade`.
//! Objects of earlier formats stay as they are, and are read for ever.

pub mod v1;

pub use crate::encoding::{
    AsV1, Format, Frozen, Need, Sectioned, Sections, SectionsBuilder, Tag, as_v1, parse,
};
