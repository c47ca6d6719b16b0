//! The logs that partitions have moved away from. A move copies no record, so their archives are still read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use tierlog_bucket::Assignment;
use tierlog_core::{LogId, Offset, PartitionId, Result};
use tokio::sync::Mutex;

use crate::log::{Log, Role, Setup};
use crate::options::ReaderMode;
use crate::read::LogReader;
use crate::remote::{self, RemoteTier};
use crate::retry::for_caller;
use crate::shared::Shared;
use crate::snapshot::Snapshot;
use crate::state::LogState;

pub(crate) struct EarlierLogs {
    shared: Arc<Shared>,
    opened: Mutex<BTreeMap<LogId, Opened>>,
}

struct Opened {
    /// From before the log's manifest was read. That has the archives of every move up to this version.
    catalog_version: u64,
    reader: Arc<LogReader>,
}

/// Offsets of a partition that were written to one log.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub log: LogId,
    pub offsets: Range<Offset>,
}

impl EarlierLogs {
    pub fn new(shared: Arc<Shared>) -> Arc<Self> {
        Arc::new(Self { shared, opened: Mutex::default() })
    }

    /// Where a partition's records from before its `present` assignment are, oldest first.
    pub fn stretches_before(&self, partition: PartitionId, present: Assignment) -> Vec<Stretch> {
        if present.entry == 0 {
            return Vec::new();
        }
        let assignments = self.shared.catalog.placement().assignments(partition).into_iter();
        let earlier = assignments
            .filter(|(assignment, offsets)| assignment.entry < present.entry && !offsets.is_empty());
        earlier.map(|(assignment, offsets)| Stretch { log: assignment.log, offsets }).collect()
    }

    /// A log's archives, with all that the moves up to the catalog's `entry` left there.
    pub async fn open(self: &Arc<Self>, id: LogId, entry: u64) -> Result<Arc<LogReader>> {
        let fresh = move |opened: &BTreeMap<LogId, Opened>| {
            opened.get(&id).filter(|log| log.catalog_version >= entry).map(|log| log.reader.clone())
        };
        if let Some(reader) = self.opened.try_lock().ok().and_then(|opened| fresh(&opened)) {
            return Ok(reader);
        }
        let logs = self.clone();
        let load = async move {
            let mut opened = logs.opened.lock().await;
            if let Some(reader) = fresh(&opened) {
                return Ok(reader);
            }
            let catalog_version = logs.shared.catalog.version();
            let reader = logs.load(id).await?;
            opened.insert(id, Opened { catalog_version, reader: reader.clone() });
            Ok(reader)
        };
        for_caller(&self.shared.store, load).await
    }

    async fn load(&self, id: LogId) -> Result<Arc<LogReader>> {
        let shared = &self.shared;
        let host = shared.host().child();
        let remote = RemoteTier::new(shared.store.with_host(host.clone()), id);
        let mut manifest = Arc::new(remote.newest_manifest().await?);
        let with_trimmed = shared.read_only == Some(ReaderMode::SnapshotWithTrimmed);
        if with_trimmed {
            manifest = remote::with_trimmed(&remote, &manifest).await?;
        }
        // The log's tail is not read, so each partition ends where its archives do.
        let mut state = LogState { partitions: manifest.state.partitions.clone(), ..LogState::default() };
        for (id, partition) in &mut state.partitions {
            let archived = manifest.contents.archives.end_of(*id).max(partition.first);
            partition.next = partition.next.min(manifest.contents.skip_lost(*id, archived));
        }
        let log = Log::new(Setup {
            id,
            role: Role::PointInTime { with_trimmed },
            host,
            options: &shared.options,
            catalog: shared.catalog.clone(),
            watchers: shared.watchers.clone(),
            state,
            snapshot: Snapshot::new(manifest, Vec::new()),
        });
        let reader = LogReader::new(shared, &shared.options, log, remote, None);
        if with_trimmed {
            reader.reveal_trimmed().await?;
        }
        Ok(reader)
    }
}
