//! The real engine over a faulty disk and a faulty bucket, on one thread and a paused clock.

mod backup;
mod budget;
mod clocks;
mod damage;
mod failed_writes;
mod formats;
mod full_bucket;
mod fuzz;
mod growth;
mod lifecycle;
mod long_history;
mod mirror;
mod moved;
mod packing;
mod recovery;
mod removal;
mod simulation;
mod sizes;
mod stops;
mod tiering;
mod transactions;
mod upgrade;
mod wrong_bucket;

use std::time::Duration;

use crate::simulation::{faulty_bucket, faulty_disk, rig};

/// A rig whose brokers seal segments and delete objects after ten seconds, and do not compress.
fn short_timers_rig() -> rig::Rig {
    let mut rig = rig::Rig::new(0);
    rig.options.segment_age = Duration::from_secs(10);
    rig.options.delete_grace = Duration::from_secs(10);
    rig.options.compress = false;
    rig
}
