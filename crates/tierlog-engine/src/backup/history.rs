//! Checking that a run destroys no history. It deletes from the backup whatever the source lacks, so the backup must have
//! nothing of its own, and the source must go on from where the backup ends.

use tierlog_bucket::backup::{RestorePoint, Step};
use tierlog_bucket::layout::{self, CLUSTER, Layout};
use tierlog_bucket::{Claim, Store, cluster};
use tierlog_core::parts::envelope;
use tierlog_core::{Epoch, Error, ErrorKind, LogId, Result, Token, err};

use super::Run;
use super::moment::Moment;
use crate::remote::RemoteTier;
use crate::state::Manifest;

const REMEDY: &str = "back up to an empty place";

/// What `tierlog backup` has had to do with a bucket.
pub(super) enum Origin {
    /// It has not written a restore point there.
    Other,
    /// The bucket is a backup, and has nothing beyond its restore point.
    Backup,
    /// A broker has gone on from this restore point.
    Restored(RestorePoint),
}

impl Origin {
    pub async fn of(store: &Store) -> Result<Self> {
        let last_point =
            async || Ok::<_, Error>(Step::last(store).await?.and_then(|(_, step)| step.into_point()));
        let Some(point) = last_point().await? else { return Ok(Self::Other) };
        if !goes_beyond(store, &point).await? {
            return Ok(Self::Backup);
        }
        if last_point().await?.as_ref() != Some(&point) {
            return Err(err!(Unavailable, "another tierlog backup is writing to {store}"));
        }
        Ok(Self::Restored(point))
    }
}

/// A later claim alone would not show it. Somebody who puts objects back into a live bucket may copy the backup's steps
/// along, under a broker that keeps its epoch.
async fn goes_beyond(store: &Store, point: &RestorePoint) -> Result<bool> {
    for (log, held) in (0..).map(LogId).zip(&point.logs) {
        let remote = RemoteTier::new(store.clone(), log);
        let newest = Manifest::list(store, remote.layout()).await?.pop();
        if newest > Some(held.manifest) || remote.is_fenced(held.claimed).await? {
            return Ok(true);
        }
        let tail = async { remote.list_tail(&remote.newest_manifest().await?).await };
        match tail.await {
            Ok(tail) if !tail.starting_from(held.end).is_empty() => return Ok(true),
            Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
            _ => {}
        }
    }
    // A broker that joins a cluster adds a log, whether or not it may lead the others.
    let next_log = Layout(LogId(point.logs.len() as u16));
    let next_entry = layout::catalog_entry(point.catalog.saturating_add(1));
    Ok(Claim::is_superseded(store, next_log, Epoch(0)).await? || store.get(&next_entry).await?.is_some())
}

pub(super) async fn check_no_broker_has_run_on(backup: &Store) -> Result<()> {
    match Origin::of(backup).await? {
        Origin::Restored(_) => {
            Err(err!(Config, "a broker has run on {backup}, so it has a history of its own; {REMEDY}"))
        }
        Origin::Other | Origin::Backup => Ok(()),
    }
}

/// A backup that has no restore point yet has no id either.
pub(super) async fn check_same_cluster(source: &Store, id: Token, backup: &Store) -> Result<()> {
    if backup.get(CLUSTER).await?.is_none() || cluster::read(backup).await?.is_some_and(|it| it.id == id) {
        return Ok(());
    }
    Err(err!(Config, "{backup} holds another log than {source}; {REMEDY}"))
}

impl Run {
    /// A bucket that was restored from an earlier backup has the same id, and gives the same names to other objects.
    pub(super) async fn check_same_history(&self, held: &RestorePoint) -> Result<()> {
        let source = &self.source;
        let diverged = |how: &str| {
            err!(Config, "{source} is not where the backup came from, or is an older copy: {how}; {REMEDY}")
        };
        if let Origin::Restored(from) = &self.origin {
            // The backup came further in an epoch that the source has ended, and would lose those records.
            let mut logs = from.logs.iter().zip(&held.logs);
            if logs.any(|(from, held)| from.claimed >= held.claimed && from.end < held.end) {
                return Err(diverged("it was restored from an earlier moment"));
            }
        }

        let claimed = (0..).zip(&held.logs).filter(|(_, point)| point.claimed > Epoch(0));
        let claims = claimed.map(|(log, point)| Layout(LogId(log)).claim(point.claimed));
        let last_entry = (held.catalog > 0).then(|| layout::catalog_entry(held.catalog));
        for key in Vec::from_iter(claims.chain(last_entry)) {
            match self.backup.store().get(&key).await?.filter(|held| envelope::check(held).is_ok()) {
                Some(held) if source.get(&key).await?.as_ref() == Some(&held) => {}
                Some(_) => return Err(diverged(&format!("they differ in {key}"))),
                None => self.backup.distrust(&key),
            }
        }
        Ok(())
    }

    /// From an older copy, a run would take the backup back in time.
    pub(super) fn check_not_before(&self, moment: &Moment, held: &RestorePoint) -> Result<()> {
        let is_later = moment.logs.iter().zip(&held.logs).all(|(log, held)| {
            let Manifest { epoch, number, .. } = *log.manifest;
            (epoch, number) >= held.manifest && (epoch > held.manifest.0 || log.end >= held.end)
        });
        if is_later {
            return Ok(());
        }
        Err(err!(
            Config,
            "the backup is ahead of {}, which is an older copy or has lost objects",
            self.source
        ))
    }
}
