//! The tiered adapter. It joins the local tier to the bucket, and decides when each of their steps is taken.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A *log* holds the batches of many partitions, as *frames* one after the other. A *position* is a place in the log,
//! in bytes, and an *offset* is a place in one partition. Each leader of a log has an *epoch* of its own.
//!
//! Each module uses only those below it:
//!
//! | Module | Does |
//! |---|---|
//! | [`cluster`] | The steps that a broker in a cluster takes with its logs |
//! | `backup` | Copying the bucket as it is at one moment |
//! | `engine`, `audit` | The `StorageAdapter`; `verify` and `repair` |
//! | `start`, `lifecycle` | Becoming a leader, after a restart or a failover; retention, compaction, erasure and deletion |
//! | `transactions` | Coordinating transactions, and writing their markers |
//! | `leader`, `read_only`, `replication` | Writes, uploads and manifests; following the bucket; following a leader |
//! | `read`, `earlier_logs` | Fetches and searches, over the disk and the bucket |
//! | `local`, `remote` | The jobs on a log's directory; reading its manifests and tail chunks |
//! | `log` | What a process holds of a log in memory, under one lock |
//! | `snapshot`, `exposed`, `state` | Where a log's frames are; which transactions a loss of them bears on; what follows from them |
//! | `packing`, `blocks` | Compressing a tail chunk into the blocks that its archive will have |
//!
//! A write goes to `leader::Writer::append`. That puts it in the active segment, and `log::watermarks` holds it
//! back from consumers until its topic's durability is met. `local::fsync`, `leader::upload` and the cluster's
//! [acknowledgements](cluster::LeaderLog::note_replicated) each call `Log::advance`, which raises high watermarks and
//! then acknowledges producers.
//!
//! The order of work under a crash:
//!
//! 1. A start claims the log, and stops the old leader's chunks, before it reads them. Otherwise the old leader could
//!    acknowledge a write that the new one never sees.
//! 2. A manifest is written, then leadership is checked, and only then does anything rely on it. This is the other
//!    half of rule 1. It holds too for a chunk of format 1, which cannot be stopped.
//! 3. A record meets its durability, is then shown to consumers, and is then acknowledged.
//! 4. A segment or a chunk goes only once a checked manifest has archives that cover it.
//! 5. An object is deleted only `delete_grace` after a checked manifest stopped listing it, as readers may still have
//!    an older manifest.
//! 6. Records are dead only by a trim in a committed state, or a purge in the catalog. A trim that is just on the
//!    disk may be lost, and the records must then still be there.
//! 7. A partition's move enters the catalog only once a checked manifest has archives up to its close, since its
//!    next log reads nothing else of this one.
//! 8. A closed partition is opened again only by the leader that closed it, and before that has sent the catalog
//!    entry. Otherwise two logs could give out the same offsets.
//! 9. A transaction's coordinator has a partition durably before the partition takes a batch, and its decision before
//!    any marker. Within one log the order of the frames sees to both.
//! 10. A record is compacted away only for a later one that is archived, and committed by a marker in the bucket. A
//!     tombstone goes only in a later pass than the values before it, in every log.
//! 11. An erasure is forgotten only once the last object that may have its records is deleted.
//! 12. The manifest that accepts a loss has the transactions that it may bear on as in doubt. Compaction removes nothing
//!     for their sake, and none of their records for being aborted.

mod audit;
mod backup;
mod blocks;
pub mod cluster;
mod coverage;
mod earlier_logs;
mod engine;
mod exposed;
mod job;
mod leader;
mod lifecycle;
mod local;
mod log;
mod options;
mod packing;
mod read;
mod read_only;
mod reload;
mod remote;
mod replication;
mod retry;
mod scatter;
mod shared;
#[cfg(any(test, feature = "simulation"))]
#[doc(hidden)]
pub mod simulation;
mod snapshot;
mod start;
mod state;
mod status;
#[cfg(test)]
mod tests;
mod transactions;

pub use audit::{Finding, Offsets, Report, assess, repair, salvage, verify};
pub use backup::{BackedUp, Backup, Brokers};
pub use engine::Engine;
pub use options::{Options, Presence, ReaderMode, SEGMENT_SIZES};
pub use scatter::{fetch_from_each, split};
pub use snapshot::Lookup;
pub use tierlog_bucket::BucketOptions;
