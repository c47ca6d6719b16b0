//! Kafka's encoding. No I/O happens here.
//!
//! `kafka-protocol` decodes and encodes most messages, but it allocates whatever a count on the wire says. So
//! each request is first walked by its [`shape`], which allocates nothing. Produce and Fetch are read and
//! written by hand, so that records are never copied. So are the requests with versions that the crate lacks.

mod reader;
pub mod shape;
mod topic_ref;
mod writer;

pub use reader::Reader;
pub use topic_ref::TopicRef;
pub use writer::{Frame, Writer};
