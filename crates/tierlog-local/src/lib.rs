//! The local tier: the CommitLog, and the ConsumeQueue and IndexFile that are derived from it.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! Nothing here is async or touches the network, and all of tierlog's `unsafe` is in one module of it. What
//! frames mean, and when to seal, fsync and evict, is left to the engine. Invariants:
//!
//! - The CommitLog is the only truth. A queue or an index that is missing or damaged is rebuilt from it.
//! - Bytes of the log never change once a reader can see them.
//! - Every mapped byte has a real block behind it, so a full disk is an error and never a signal.
//! - Recovery truncates only what lies beyond the last fsynced position, and what it truncates never comes back.
//!
//! The order of writes and fsyncs, with what a power cut would do otherwise:
//!
//! - A file is fsynced before it is renamed into place, and its directory after. Otherwise a name could lead to an
//!   empty file, or a file that was relied on could have no name.
//! - The `synced` file is raised only after the fsync that it reports. Were it too high, recovery would take a torn
//!   tail for damage, and refuse to start.
//! - A segment is closed before a checkpoint passes it, because recovery does not scan what is before the checkpoint.
//! - A segment's queue and index are removed before the segment. Otherwise they could outlive it, and be taken for
//!   those of other frames at the same positions.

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
mod workload;
mod writer;

pub use data_dir::{DataDir, Identity};
pub use disk::{DiskHook, DiskOp};
pub use index::{Index, Posting};
pub use queue::{Entry, PartitionQueue, Queue};
pub use recovery::{Damage, Recovered, readable_frames};
pub use restore::Restoring;
pub use segment::Segment;
pub use writer::{Spare, Writer};
