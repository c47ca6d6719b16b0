//! The local tier: the CommitLog, and the ConsumeQueue and IndexFile that are derived from it.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! Nothing here is async or touches the network, and all of tierlog's `unsafe` is in one module of it. What
//! frames mean, and when to seal, sync and evict, is left to the engine. Invariants:
//!
//! - The CommitLog is the only truth. A queue or an index that is missing or damaged is rebuilt from it.
//! - Bytes of the log never change once a reader can see them.
//! - Every mapped byte has a real block behind it, so a full disk is an error and never a signal.
//! - Recovery cuts off only what lies beyond the last synced position, and what it cuts never comes back.

mod data_dir;
mod disk;
pub mod frame;
mod index;
mod mapping;
mod queue;
mod recovery;
mod restore;
mod segment;
mod table;
#[cfg(test)]
mod tests;
mod writer;

pub use data_dir::{DataDir, Identity};
pub use disk::{DiskHook, DiskOp};
pub use index::{Index, Posting};
pub use queue::{Entry, PartitionQueue, Queue};
pub use recovery::{Damage, Recovered, readable_frames};
pub use restore::Restoring;
pub use segment::Segment;
pub use writer::{Spare, Writer};
