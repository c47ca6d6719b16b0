//! Moving a topic's records in bulk: what `consume`, `produce` and `replay` share.
//!
//! Each partition's order is always kept, and memory does not grow with the topic's length.

mod filter;
mod last;
mod partition_reader;
mod print;
mod registry;
mod scan;
mod selection;
mod source;
#[cfg(test)]
mod tests;
mod throttle;
mod typed_point;
mod writer;

pub use filter::Filter;
pub use partition_reader::PartitionReader;
pub use print::{Format, Printer, Printing};
pub use scan::Scan;
pub use selection::{Ambiguities, Order, Selection};
pub use source::{BrokerTopic, Source, StoredTopic};
pub use throttle::Throttle;
pub use typed_point::{Ambiguity, TypedPoint};
pub use writer::{Packed, Packer, send};
