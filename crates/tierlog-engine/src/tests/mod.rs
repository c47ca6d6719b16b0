//! The real engine over a faulty disk and a faulty bucket, on one thread and a paused clock.

mod damage;
mod faulty_bucket;
mod faulty_disk;
mod formats;
mod fuzz;
mod life;
mod lifecycle;
mod long_history;
mod model;
mod recovery;
mod rig;
mod simulation;
mod tiering;
