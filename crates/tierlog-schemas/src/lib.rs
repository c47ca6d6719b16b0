//! Decodes keys and values that were written through a Confluent-style schema registry.
//!
//! This crate is internal to tierlog: it may change in any release.
//!
//! A [`Registry`] gives the [`Schema`] for the id that [`schema_id`] finds in a record. Avro, Protobuf and JSON
//! Schema are all decoded into one model, [`Type`] and [`Value`], from which JSON and a table's columns are made.
//!
//! Libraries parse the schemas, but values are read here: the libraries' readers allocate what a value claims to
//! need, and cannot be given a limit for one record.
//!
//! Invariants:
//!
//! - A decoded value has the shape of its type.
//! - No schema or value takes more memory or stack than [`limits`] allows.
//! - A registry that fails to answer is [`Failure::Unavailable`], and never makes a record [`Undecodable`].
//! - No error repeats a password.

mod avro;
mod budget;
mod decimal;
mod error;
mod input;
mod json;
pub mod limits;
mod model;
mod named;
mod protobuf;
mod registry;
mod schema;
mod to_json;

pub use error::{Failure, Undecodable};
pub use model::{Decoded, Field, Type, Value};
pub use registry::Registry;
pub use schema::{Kind, Reference, Schema, schema_id};
pub use tierlog_core::RegistryOptions;
