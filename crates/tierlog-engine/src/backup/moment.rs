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
use tierlog_bucket::backup::RestorePoint;
use tierlog_bucket::{Assignment, Store};
use tierlog_core::{Barrier, BarrierEnd, Error, ErrorKind, Format, PartitionId, Position, Result, err};

use super::Run;
use crate::remote::RemoteTier;
use crate::state::Manifest;

pub(super) struct Moment {
    pub at_ms: i64,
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
        run.catalog.refresh().await?;
        let placement_before = run.placement();
        let remotes = Vec::from_iter(run.logs_in(&run.source));
        let logs = match &remotes[..] {
            [only] => vec![run.alone(only).await?],
            _ => run.together(&remotes).await?,
        };
        let at_ms = run.source.host().now_ms();
        // It is read after the logs, so that it knows every partition in them.
        run.catalog.refresh().await?;
        if run.placement() != placement_before {
            return Err(changed("a partition has moved, or a log was added"));
        }
        Ok(Self { at_ms, catalog: run.catalog.version(), logs })
    }

    /// A run deletes what its source lacks, so from an older copy it would take the backup back in time.
    pub fn check_not_before(&self, held: &RestorePoint, source: &Store) -> Result<()> {
        let is_later = self.logs.iter().zip(&held.logs).all(|(log, held)| {
            let Manifest { epoch, number, .. } = *log.manifest;
            (epoch, number) >= held.manifest && (epoch > held.manifest.0 || log.end >= held.end)
        });
        if is_later {
            return Ok(());
        }
        Err(err!(Config, "the backup is ahead of {source}, which is an older copy or has lost objects"))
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

    async fn alone(&self, remote: &RemoteTier) -> Result<LogMoment> {
        // All that this does for one log is to upload its last second.
        self.barrier().await?;
        let manifest = Arc::new(remote.newest_manifest().await?);
        let log = as_far_as_uploaded(remote, manifest).await?;
        // Its last chunks may have been deleted before they were listed.
        if remote.newest_manifest().await?.contents.archived > log.end {
            return Err(changed("the tail has been archived"));
        }
        Ok(log)
    }

    async fn together(&self, remotes: &[RemoteTier]) -> Result<Vec<LogMoment>> {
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
        Ok(logs)
    }

    /// Gives `None` if there is no broker to ask, and none is needed.
    async fn barrier(&self) -> Result<Option<Barrier>> {
        let Some(brokers) = &self.brokers else { return Ok(None) };
        let failure = match brokers.barrier(self.cluster).await {
            Ok(barrier) => return Ok(Some(barrier)),
            Err(failure) => failure,
        };
        let has_transactions = self.catalog.format() >= Format::V2;
        if self.catalog.placement().logs().len() == 1 || !has_transactions {
            tracing::warn!(
                "the backup has only what is in the bucket already, since no broker helped: {failure}"
            );
            return Ok(None);
        }
        let is_passing = matches!(
            failure.kind(),
            ErrorKind::Unavailable | ErrorKind::NotOwner | ErrorKind::Closed | ErrorKind::Fenced
        );
        let kind = if is_passing { ErrorKind::Unavailable } else { ErrorKind::Config };
        let need = "a cluster's backup needs a broker, by --server, or --stopped if none is running";
        Err(Error::new(kind, format_args!("{need}: {failure}")))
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
