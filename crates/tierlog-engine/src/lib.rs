//! The tiered adapter. It joins the local tier to the bucket, and decides when each of their steps is taken.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A `Log` is what one process has of a log: its state, its segments, the newest manifest, and the reads over
//! them. An `Leader` adds the right to change it, and a `Reader` keeps logs up to date from the bucket alone. A `Site`
//! is what the logs of one process share. [`member`] has the steps that a broker in a cluster takes with its logs.
//!
//! The order of work under a crash, each rule with its reason:
//!
//! 1. A start claims the log before it reads the bucket, so it sees every write that an earlier leader checked.
//! 2. A chunk or a manifest is written, then leadership is checked, and only then does anything rely on it.
//! 3. A record is shown to readers before it is acknowledged, and neither before it has met its level.
//! 4. A segment or a chunk goes only once a checked manifest has archives that cover it.
//! 5. An object is deleted only `delete_grace` after a checked manifest stopped listing it.
//! 6. Records are dead only by a trim in a committed state, or a purge in the catalog. A trim that is just on the
//!    disk may be lost, and the records must then still be there.
//! 7. A partition's move enters the catalog only once a checked manifest has archives up to its close.
//! 8. A closed partition is opened again only by the leader that closed it, and before that has sent the catalog entry.

mod audit;
mod engine;
mod leader;
mod lifecycle;
mod log;
pub mod member;
mod options;
mod read;
mod reader;
#[cfg(any(test, feature = "simulation"))]
#[doc(hidden)]
pub mod simulation;
mod site;
mod start;
mod state;
mod status;
#[cfg(test)]
mod tests;

pub use audit::{Finding, Offsets, Report, assess, repair, salvage, verify};
pub use engine::Engine;
pub use options::{Options, Presence, ReaderMode, SEGMENT_SIZES};
pub use read::{Lookup, fetch_apart, split};
pub use tierlog_bucket::BucketOptions;
