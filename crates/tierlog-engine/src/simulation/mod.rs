//! What runs the real engine over a faulty disk and a faulty bucket, on one thread and a paused clock.
#![allow(missing_docs, clippy::unwrap_used, reason = "it is for tests")]

pub mod faulty_bucket;
pub mod faulty_disk;
pub mod life;
pub mod rig;
pub mod stored;
