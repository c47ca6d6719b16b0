//! Letting go of the records that a partition left here, once the log that it has moved to has trimmed them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::layout::Layout;
use tierlog_bucket::{Claim, Store};
use tierlog_core::{LogId, PartitionId, Result, async_trait};
use tierlog_local::frame::Event;

use crate::job::Worker;
use crate::leader::Writer;
use crate::log::Locked;
use crate::state::Manifest;

pub(super) struct Trimmer {
    writer: Arc<Writer>,
    store: Store,
    interval: Duration,
}

#[async_trait]
impl Worker for Trimmer {
    async fn step(&mut self) -> Result<()> {
        tokio::time::sleep(self.interval).await;
        for (other, partitions) in self.moved_away() {
            let Some(manifest) = Manifest::newest(&self.store, Layout(other)).await? else { continue };
            // A fenced leader's manifest may have trims that the new leader never saw.
            if Claim::is_superseded(&self.store, Layout(other), manifest.epoch).await? {
                continue;
            }
            for partition in partitions {
                let trim = |locked: &mut Locked| {
                    let here = locked.state().offsets(partition);
                    let first = manifest.state.offsets(partition).start.min(here.end);
                    Ok((first > here.start).then_some(Event::Trim(partition, first)))
                };
                self.writer.append_event(trim).await?;
            }
        }
        Ok(())
    }
}

impl Trimmer {
    pub fn new(writer: &Arc<Writer>, store: &Store, grace: Duration) -> Self {
        // Each look costs three requests for each of the other logs, and space is not back before the grace anyway.
        let interval = grace.clamp(Duration::from_secs(1), Duration::from_mins(10));
        Self { writer: writer.clone(), store: store.clone(), interval }
    }

    /// The partitions that still have live records here, by the log that they are on now.
    fn moved_away(&self) -> BTreeMap<LogId, Vec<PartitionId>> {
        let log = self.writer.log();
        let locked = log.lock();
        let mut moved = BTreeMap::<LogId, Vec<PartitionId>>::new();
        for (partition, assignment) in log.catalog().placement().moved() {
            if assignment.log != log.id() && !locked.state().offsets(partition).is_empty() {
                moved.entry(assignment.log).or_default().push(partition);
            }
        }
        moved
    }
}
