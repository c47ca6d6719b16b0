//! Finding a manifest and an end for each log, and a catalog, that all held at one moment.
//!
//! One log is whole wherever it ends. Several depend on each other, and so need these rules:
//!
//! 1. They end at a [barrier](tierlog_core::Barriers). Otherwise one could have a transaction's commit, and another
//!    lack its records. The manifests are read before it, since a later one may have a state beyond it.
//! 2. No partition moves between the first manifest and the barrier. Its new log reads the old one's archives, which
//!    the manifest from before the move lacks.
//! 3. Nothing is compacted meanwhile. A moved partition's tombstone could be gone from one log's manifest, and the
//!    value that it deleted still be in another's.

use std::sync::Arc;

use futures_util::future::try_join_all;
use tierlog_bucket::backup::{RestorePoint, Step};
use tierlog_bucket::{Assignment, Store};
use tierlog_core::{Barrier, BarrierEnd, Error, PartitionId, Position, Result, err};

use super::Run;
use super::history::Origin;
use crate::remote::RemoteTier;
use crate::state::Manifest;

pub(super) struct Moment {
    pub at_ms: i64,
    pub had_barrier: bool,
    /// The number of the catalog's last entry.
    pub catalog: u64,
    pub logs: Vec<LogMoment>,
}

pub(super) struct LogMoment {
    pub remote: RemoteTier,
    pub manifest: Arc<Manifest>,
    pub end: Position,
}

impl Moment {
    pub async fn find(run: &Run) -> Result<Self> {
        let restore_point = run.restore_point_of_source().await?;
        run.catalog.refresh().await?;
        let placement_before = run.placement();
        let remotes = Vec::from_iter(run.logs_in(&run.source));
        let (logs, barrier) = match &remotes[..] {
            [only] => run.alone(only).await?,
            _ => run.together(&remotes).await?,
        };
        let now_ms = run.source.host().now_ms();
        // It is read after the logs, so that it knows every partition in them.
        run.catalog.refresh().await?;
        if run.placement() != placement_before {
            return Err(changed("a partition has moved, or a log was added"));
        }
        if run.restore_point_of_source().await? != restore_point {
            return Err(changed("the source, which is a backup, was brought up to date"));
        }
        let (at_ms, had_barrier) = match restore_point {
            Some(point) => (point.at_ms, point.had_barrier),
            None => (now_ms, barrier.is_some()),
        };
        Ok(Self { at_ms, had_barrier, catalog: run.catalog.version(), logs })
    }
}

impl Run {
    /// Each log that the source's catalog has, as far as that has been read, in one of the two buckets.
    pub(super) fn logs_in(&self, store: &Store) -> impl Iterator<Item = RemoteTier> + use<> {
        let store = store.clone();
        self.catalog.placement().logs().map(move |log| RemoteTier::new(store.clone(), log))
    }

    /// The number of logs, and where the partitions that have moved are.
    fn placement(&self) -> (usize, Vec<(PartitionId, Assignment)>) {
        let placement = self.catalog.placement();
        (placement.logs().len(), placement.moved().collect())
    }

    /// A source that is a backup itself is whole only at its restore points.
    async fn restore_point_of_source(&self) -> Result<Option<RestorePoint>> {
        if !matches!(self.origin, Origin::Backup) {
            return Ok(None);
        }
        match Step::last(&self.source).await? {
            Some((_, step)) if step.is_whole() => Ok(step.into_point()),
            _ => Err(changed("the source, which is a backup, has begun to change")),
        }
    }

    async fn alone(&self, remote: &RemoteTier) -> Result<(Vec<LogMoment>, Option<Barrier>)> {
        // All that this does for one log is to upload its last second.
        let barrier = self.barrier().await?;
        let manifest = Arc::new(remote.newest_manifest().await?);
        let log = as_far_as_uploaded(remote, manifest).await?;
        // Its last chunks may have been deleted before they were listed.
        if remote.newest_manifest().await?.contents.archived > log.end {
            return Err(changed("the tail has been archived"));
        }
        Ok((vec![log], barrier))
    }

    async fn together(&self, remotes: &[RemoteTier]) -> Result<(Vec<LogMoment>, Option<Barrier>)> {
        let read_manifests = || try_join_all(remotes.iter().map(RemoteTier::newest_manifest));
        let manifests = remotes.iter().zip(read_manifests().await?.into_iter().map(Arc::new));
        let barrier = self.barrier().await?;
        let logs = match &barrier {
            Some(Barrier { logs: ends }) if ends.len() != remotes.len() => {
                return Err(changed("a log was added"));
            }
            Some(Barrier { logs: ends }) => {
                let at_barrier = |((remote, manifest), end)| at_barrier(remote, manifest, end);
                try_join_all(manifests.zip(ends).map(at_barrier)).await?
            }
            None => {
                let uploaded = |(remote, manifest)| as_far_as_uploaded(remote, manifest);
                try_join_all(manifests.map(uploaded)).await?
            }
        };
        for (log, later) in logs.iter().zip(read_manifests().await?) {
            if log.manifest.contents.removed != later.contents.removed {
                return Err(changed("records have been compacted or erased"));
            }
            // With no barrier, only this shows that one log's trims are in the backup if another has acted on them.
            if barrier.is_none() && (log.manifest.epoch, log.manifest.number) != (later.epoch, later.number) {
                return Err(changed("a broker is running, and has written a manifest"));
            }
        }
        Ok((logs, barrier))
    }
}

async fn as_far_as_uploaded(remote: &RemoteTier, manifest: Arc<Manifest>) -> Result<LogMoment> {
    let end = remote.end_of_tail(&manifest).await?;
    Ok(LogMoment { remote: remote.clone(), manifest, end })
}

async fn at_barrier(remote: &RemoteTier, manifest: Arc<Manifest>, end: &BarrierEnd) -> Result<LogMoment> {
    // A leader that had been replaced would give an end from before the moment.
    if end.epoch != manifest.epoch || remote.is_fenced(end.epoch).await? {
        return Err(changed("a log has a new leader"));
    }
    Ok(LogMoment { remote: remote.clone(), manifest, end: end.position })
}

fn changed(what: &str) -> Error {
    err!(Unavailable, "{what} meanwhile")
}
