//! The bodies of the API's requests and answers.
//!
//! Requests refuse unknown fields, so that a typo is never ignored. Answers allow them, so that they can grow.

mod access;
mod batches;
#[cfg(feature = "server")]
mod brokers;
mod cluster;
mod cost;
mod groups;
pub(crate) mod journal;
mod mirror;
mod removals;
mod topics;
mod transactions;

use tierlog_core::{Cursor, Offset};

pub use access::*;
pub use batches::*;
#[cfg(feature = "server")]
pub(crate) use brokers::*;
pub use cluster::*;
pub use cost::*;
pub use groups::*;
pub use mirror::*;
pub use removals::*;
pub use topics::*;
pub use transactions::*;

/// The header of `/healthz` that carries the token of the broker's claim on its log.
pub(crate) const CLAIM_HEADER: &str = "tierlog-claim";

/// Whether a name needs one more `~` in front in a path. URL libraries resolve `.` and `..`, even when they are
/// percent-encoded, so those go as `~.` and `~..`.
pub(crate) fn is_dots(name: &str) -> bool {
    matches!(name.trim_start_matches('~'), "." | "..")
}

pub(crate) fn write_cursor(cursor: Cursor) -> String {
    format!("{}-{}", cursor.partition, cursor.offset)
}

pub(crate) fn read_cursor(text: &str) -> Option<Cursor> {
    let (partition, offset) = text.split_once('-')?;
    Some(Cursor { partition: partition.parse().ok()?, offset: Offset(offset.parse().ok()?) })
}
