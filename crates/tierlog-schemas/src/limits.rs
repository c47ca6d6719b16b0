//! What a schema or a value may take. One that needs more is undecodable.

/// The text of a schema together with that of everything that it refers to. Parsing it may briefly take some
/// 150 times as much memory.
pub const SCHEMA_BYTES: usize = 1 << 20;
/// How many other schemas one may refer to, directly or not.
pub const REFERENCES: usize = 100;
/// The longest chain of references.
pub const REFERENCE_DEPTH: usize = 32;
/// The name of a type, a field or an enum's symbol.
pub const NAME_BYTES: usize = 512;
/// How deep a type may nest.
pub const TYPE_DEPTH: usize = 64;
/// The fields of a type at every depth, where a type that is used twice counts twice.
pub const FIELDS: usize = 10_000;
/// How deep a value may nest.
pub const VALUE_DEPTH: usize = 100;
/// The digits of a decimal, in binary. Printing them takes time in proportion to the square of this.
pub const DECIMAL_BYTES: usize = 128;

/// The memory that a value of `encoded_bytes` may take once decoded, with the names that its JSON repeats.
pub fn decoded_bytes(encoded_bytes: usize) -> usize {
    encoded_bytes.saturating_mul(1024).saturating_add(1 << 20).min(64 << 20)
}
