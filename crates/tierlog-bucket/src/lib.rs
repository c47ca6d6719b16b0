//! The bucket tier: what is where in the bucket, how it is written safely, and how it is read back quickly.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! This crate has the formats and the single steps. The engine decides when each step is taken. Invariants:
//!
//! - No object is overwritten, and a name is bound to its bytes: a retry sends the same ones.
//! - The only conditional request is create-if-absent, so every store behaves alike.
//! - An error is never taken for absence.
//! - Every byte that is read is checked against a checksum that also says where it belongs.

pub mod archive;
mod cache;
mod catalog;
mod claim;
pub mod cluster;
mod history;
pub mod layout;
mod manifest;
pub mod mounts;
mod piece;
mod placement;
pub mod runs;
mod store;
pub mod tail;
pub mod tree;

pub use cache::{Cache, Urgency};
pub use catalog::CatalogLog;
pub use claim::{Claim, Leadership};
pub use history::{Block, History};
pub use manifest::{Condemned, Contents, Manifest};
pub use placement::{Assignment, Move, Placement, Slot};
pub use store::{BucketOptions, Listed, Store};
