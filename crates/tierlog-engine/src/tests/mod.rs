//! The real engine over a faulty disk and a faulty bucket, on one thread and a paused clock.

mod faulty_bucket;
mod faulty_disk;
mod life;
mod model;
mod rig;
mod simulation;
