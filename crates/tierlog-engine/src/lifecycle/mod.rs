//! The rest of a record's life: retention makes it dead at once, and its space returns in the background.

mod archives;
mod clock;
mod commits;
mod departed;
mod expiry;
mod local_only;
mod retention;
mod rewrite;
mod runs;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::parts::Catalog;
use tierlog_core::{Offset, PartitionId};

use crate::Options;
use crate::leader::Leader;
use crate::log::Log;

/// Starts retention, and the jobs that give space back.
pub(crate) fn start(leader: &Arc<Leader>) {
    let log = &leader.log;
    let clock = Arc::new(clock::Clock::new(log));
    log.keep("retention", &Arc::new(retention::Retention::new(leader, &clock)), retention::Retention::apply);
    log.keep("compaction", &Arc::new(archives::Compaction::new(leader)), archives::Compaction::pass);
    log.keep("merging index runs", leader, runs::merge_next);
    log.keep("hearing of trims", leader, departed::hear_of_trims);
    log.keep("dropping commits", leader, commits::make_room);
    log.keep("deleting", &Arc::new(sweep::Deletion::new(leader, &clock)), sweep::Deletion::pass);
    log.keep("sweeping", &Arc::new(sweep::Sweep::new(leader)), sweep::Sweep::pass);
    if !log.options.offload {
        log.keep("dropping dead segments", leader, local_only::retire_dead);
    }
}

/// How often dead space is looked for. Short settings make it shorter.
fn interval(options: &Options) -> Duration {
    options.segment_age.min(options.delete_grace).clamp(Duration::from_secs(1), Duration::from_secs(20))
}

/// Which records are dead, at one moment.
struct Deaths {
    firsts: std::collections::BTreeMap<PartitionId, Offset>,
    catalog: Catalog,
}

impl Deaths {
    /// By the trims in the newest manifest. No later leader can undo those.
    fn committed(log: &Log) -> Self {
        let firsts =
            log.manifest().state.partitions.iter().map(|(id, partition)| (*id, partition.first)).collect();
        Self { firsts, catalog: log.catalog.read().clone() }
    }

    /// A partition's records before this are dead.
    fn before(&self, partition: PartitionId) -> Offset {
        if self.catalog.is_dead(partition) {
            Offset::MAX
        } else {
            self.firsts.get(&partition).copied().unwrap_or_default()
        }
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
