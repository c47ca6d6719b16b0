//! What the simulations of the engine and of the cluster share: a faulty disk and a faulty bucket to run the real
//! engine over, on one thread and a paused clock, and the [`model`] that says what must have survived.
#![allow(missing_docs, clippy::unwrap_used, reason = "it is for tests")]

pub mod acls;
pub mod backups;
pub mod changelog;
pub mod copies;
pub mod entries;
pub mod faulty_bucket;
pub mod faulty_disk;
pub mod life;
pub mod mirror;
pub mod model;
pub mod rig;
pub mod stored;
pub mod traces;
pub mod transactor;
