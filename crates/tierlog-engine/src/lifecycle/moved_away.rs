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
use crate::log::{Locked, Log};
use crate::state::Manifest;

pub(super) struct Trimmer {
    pub writer: Arc<Writer>,
    pub store: Store,
    pub interval: Duration,
}

#[async_trait]
impl Worker for Trimmer {
    async fn step(&mut self) -> Result<()> {
        tokio::time::sleep(self.interval).await;
        trim(&self.writer, &self.store).await
    }
}

pub(super) async fn trim(writer: &Writer, store: &Store) -> Result<()> {
    for (other, partitions) in moved_away(writer.log()) {
        let Some(manifest) = trusted_manifest(store, other).await? else { continue };
        for partition in partitions {
            let trim = |locked: &mut Locked| {
                let here = locked.state().offsets(partition);
                let first = manifest.state.offsets(partition).start.min(here.end);
                Ok((first > here.start).then_some(Event::Trim(partition, first)))
            };
            writer.append_event(trim).await?;
        }
    }
    Ok(())
}

/// Another log's newest manifest, unless that log is between leaders. A fenced leader's manifest may have trims and
/// archives that the new leader never saw.
pub(super) async fn trusted_manifest(store: &Store, log: LogId) -> Result<Option<Manifest>> {
    let Some(manifest) = Manifest::newest(store, Layout(log)).await? else { return Ok(None) };
    let is_fenced = Claim::is_superseded(store, Layout(log), manifest.epoch).await?;
    Ok((!is_fenced).then_some(manifest))
}

/// The partitions that still have live records here, by the log that they are on now.
fn moved_away(log: &Log) -> BTreeMap<LogId, Vec<PartitionId>> {
    let locked = log.lock();
    let mut moved = BTreeMap::<LogId, Vec<PartitionId>>::new();
    for (partition, assignment) in log.catalog().placement().moved() {
        if assignment.log != log.id() && !locked.state().offsets(partition).is_empty() {
            moved.entry(assignment.log).or_default().push(partition);
        }
    }
    moved
}
