//! Moving a topic's records in bulk: what `consume`, `produce` and `replay` share.
//!
//! Each partition's order is always kept, and memory does not grow with the topic's length.

mod lane;
mod pace;
mod print;
mod scan;
mod selection;
mod source;
#[cfg(test)]
mod tests;
mod typed_point;
mod writer;

pub use lane::Lane;
pub use pace::Pace;
pub use print::{Format, Printer};
pub use scan::Scan;
pub use selection::{Doubts, Filter, Order, Selection};
pub use source::{BrokerTopic, Source, StoredTopic};
pub use typed_point::{Doubt, TypedPoint};
pub use writer::{Packed, Packer, send};
