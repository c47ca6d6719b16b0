//! Transactions over one log or many. [`coordinator`] decides them, and [`participant`] writes what they leave in
//! partitions and groups.
//!
//! ```text
//! a partition's leader   the producer's first batch there ──Call::Join──▶ the coordinator notes the partition
//!                        `Begin`, and the batches
//! the coordinator        `Prepare` ──Call::WriteMarkers──▶ each log writes its markers
//!                        `Complete`
//! ```
//!
//! Each step follows from frames, and can be repeated. So whoever leads a log next carries on: see [`timeouts`].

mod after_loss;
mod calls;
mod coordinator;
mod participant;
mod promotion;
mod timeouts;

use std::sync::Arc;

pub use self::calls::{Answer, Call, LogRouter};
pub(crate) use self::calls::{Markers, RouterSlot, Site, unexpected};
use crate::job::Job;
use crate::leader::Leader;

/// Starts the job that ends the transactions which nobody else does.
pub(crate) fn start(leader: &Arc<Leader>, router: RouterSlot) {
    leader.log().repeat(Job::EndTransactions, timeouts::Ender::new(Site { leader: leader.clone(), router }));
}
