//! The bucket tier: what is where in the bucket, how it is written safely, and how it is read back quickly.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! This crate has the formats and the single steps. The engine decides when each step is taken.
//!
//! The modules are in layers, and each uses only those before it:
//!
//! 1. `layout` names the objects, `piece` frames their parts, and `store` sends the requests.
//! 2. `claim` fences old leaders, and `upload` writes a large object as the leader.
//! 3. `cluster`, `placement` and `catalog` say what the bucket holds. `cache` keeps the pieces that were read.
//! 4. `chunk`, `node`, `archive` and `runs` are the objects of one log.
//! 5. `tree` and `history` work on all of a log's archives. `manifest` commits them, with what is
//!    `removed` from them, and `tail` continues from there.
//! 6. `backup` takes a second bucket from one moment of the first to the next.
//!
//! Invariants:
//!
//! - No object is overwritten, and a name is bound to its bytes: a retry sends the same ones.
//! - The only conditional request is create-if-absent, so every store behaves alike.
//! - A request that fails is never taken to mean that the object is absent.
//! - Every byte that is read is checked against a checksum that also says where it belongs.

pub mod archive;
pub mod backup;
mod cache;
mod catalog;
mod chunk;
mod claim;
pub mod cluster;
mod history;
pub mod layout;
mod manifest;
pub mod mounts;
mod node;
mod piece;
mod placement;
mod removed;
pub mod runs;
mod store;
#[cfg(test)]
mod stored_types;
pub mod tail;
pub mod tree;
mod upload;

pub use cache::{Cache, Urgency};
pub use catalog::CatalogLog;
pub use claim::{Claim, Leadership};
pub use history::{Block, History};
pub use manifest::{Contents, Manifest, PendingDeletion, TailStart};
pub use piece::decompress_pieces;
pub use placement::{Assignment, Move, Placement, Slot};
pub use removed::{AwaitingDeletion, Removed, Rewritten, Tombstones};
pub use store::{BucketOptions, Listed, Store};
