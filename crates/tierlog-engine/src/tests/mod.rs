//! The real engine over a faulty disk and a faulty bucket, on one thread and a paused clock.

mod clocks;
mod damage;
mod failed_writes;
mod formats;
mod full_bucket;
mod fuzz;
mod growth;
mod lifecycle;
mod long_history;
mod moved;
mod recovery;
mod simulation;
mod sizes;
mod tiering;
mod upgrade;
mod wrong_bucket;

use crate::simulation::{faulty_bucket, faulty_disk, rig};
