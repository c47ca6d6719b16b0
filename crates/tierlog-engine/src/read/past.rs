//! The logs that partitions have moved away from, as far as their archives go.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Assignment;
use tierlog_bucket::layout::Layout;
use tierlog_core::{LogId, Offset, PartitionId, Result};

use crate::ReaderMode;
use crate::log::{Log, Parts, View, for_caller};
use crate::reader::trimmed;
use crate::site::Site;
use crate::start::lost_manifest;
use crate::state::{LogState, Manifest};

/// Each with the catalog's version from before its manifest was read. It has every stay that had ended by then.
#[derive(Default)]
pub(crate) struct Pasts(tokio::sync::Mutex<BTreeMap<LogId, (u64, Arc<Log>)>>);

impl Site {
    /// The logs and offsets of a partition's stays before this one, in order.
    pub fn stays_before(&self, partition: PartitionId, present: Assignment) -> Vec<(LogId, Range<Offset>)> {
        if present.entry == 0 {
            return Vec::new();
        }
        let assignments = self.catalog.placement().assignments(partition).into_iter();
        let earlier = assignments
            .filter(|(assignment, offsets)| assignment.entry < present.entry && !offsets.is_empty());
        earlier.map(|(assignment, offsets)| (assignment.log, offsets)).collect()
    }

    /// A log with the archives of every stay that the catalog's entries up to `entry` ended.
    pub async fn past(self: &Arc<Self>, id: LogId, entry: u64) -> Result<Arc<Log>> {
        let fresh = move |pasts: &BTreeMap<LogId, (u64, Arc<Log>)>| {
            pasts.get(&id).filter(|(version, _)| *version >= entry).map(|(_, log)| log.clone())
        };
        if let Some(log) = self.pasts.0.try_lock().ok().and_then(|pasts| fresh(&pasts)) {
            return Ok(log);
        }
        let site = self.clone();
        let load = async move {
            let mut pasts = site.pasts.0.lock().await;
            if let Some(log) = fresh(&pasts) {
                return Ok(log);
            }
            let version = site.catalog.version();
            let log = site.load_past(id).await?;
            pasts.insert(id, (version, log.clone()));
            Ok(log)
        };
        for_caller(&self.store, load).await
    }

    async fn load_past(&self, id: LogId) -> Result<Arc<Log>> {
        let store = self.store.on(self.host().child());
        let layout = Layout(id);
        let newest = Manifest::newest(&store, layout).await?;
        let mut manifest = Arc::new(newest.ok_or_else(|| lost_manifest(&store, layout))?);
        let with_trimmed = self.reads.filter(|mode| *mode == ReaderMode::SnapshotWithTrimmed);
        if with_trimmed.is_some() {
            manifest = trimmed::widen(&store, layout, &manifest).await?;
        }
        let mut state = LogState { partitions: manifest.state.partitions.clone(), ..LogState::default() };
        for (id, partition) in &mut state.partitions {
            let archived = manifest.contents.archives.end_of(*id).max(partition.first);
            partition.next = partition.next.min(manifest.contents.past_losses(*id, archived));
        }
        let view = View { segments: Vec::new(), backlog: Vec::new(), manifest };
        let options = self.options.clone();
        let dir = self.root.clone();
        let reads = with_trimmed.or(Some(ReaderMode::Snapshot));
        let log = Log::new(self, Parts { id, options, store, dir, state, view, reads });
        if with_trimmed.is_some() {
            trimmed::untrim(&log).await?;
        }
        Ok(log)
    }
}
