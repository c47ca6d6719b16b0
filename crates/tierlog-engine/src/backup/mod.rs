//! Backing up a bucket while its brokers run. [`tierlog_bucket::backup`] keeps the backup whole whenever a run ends.
//! This module chooses the objects, and checks each one that it copies.
//!
//! | Module | Does |
//! |---|---|
//! | [`history`] | Checks that the backup is this source's, and has nothing of its own |
//! | [`moment`] | Finds a manifest and an end for each log, and a catalog, that all held at one moment, with the help of the [`brokers`] |
//! | [`tail`] | Copies the chunks up to those ends, first, since a leader deletes them as soon as it has archived them |
//! | [`objects`] | Copies the archives, index runs and pages, which outlast their manifest by `bucket.delete_grace` |
//! | [`metadata`] | Copies the catalog and the claims, which are never deleted |
//!
//! The leaders go on meanwhile, so an attempt can fail. The next keeps what it has copied, and is shorter.

mod brokers;
mod history;
mod metadata;
mod moment;
mod objects;
mod tail;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Serialize;
use tierlog_bucket::backup::{self, Copying, RestorePoint};
use tierlog_bucket::{BucketOptions, CatalogLog, Store};
use tierlog_core::{Error, ErrorKind, Result, Token, err};
use tierlog_runtime::{Host, Running};

pub use self::brokers::Brokers;
use self::brokers::FailingSince;
use self::history::Origin;
use self::moment::Moment;
use self::objects::CheckedObjects;
use self::tail::HeldChunks;
use crate::options::Options;
use crate::remote::existing_cluster;
use crate::retry::until_reachable;

/// Enough to outlast a failover.
const ATTEMPTS: u32 = 30;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);

/// Called with the bytes that have been copied, and those that are known to need it.
pub type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// What to back up, and where.
pub struct Backup {
    /// The source's settings, of which only the bucket's are used.
    pub source: Options,
    /// The backup.
    pub destination: BucketOptions,
    /// A way to the source's brokers.
    pub brokers: Brokers,
    /// Hears how far it has come.
    pub progress: Progress,
}

/// What a run has left in the backup.
#[derive(Clone, Debug, Default, Serialize)]
pub struct BackedUp {
    /// The moment that it holds, by this machine's clock.
    pub at_ms: i64,
    /// Whether a broker uploaded all that it had at that moment. If not, the backup has what the bucket had by then.
    pub had_barrier: bool,
    /// Its objects.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// The objects that this run has copied.
    pub copied_objects: u64,
    /// Their size.
    pub copied_bytes: u64,
    /// The objects that this run has deleted, as the source no longer needs them.
    pub deleted_objects: u64,
}

impl Backup {
    /// Makes the backup, or brings it up to date. It only reads the source.
    pub async fn run(self) -> Result<BackedUp> {
        self.run_on(Host::new()?).await
    }

    pub(crate) fn run_on(self, host: Host) -> BoxFuture<'static, Result<BackedUp>> {
        Box::pin(async move {
            let running = Running(host.clone());
            running.0.run(async move { Run::begin(self, host).await?.finish().await }).await
        })
    }
}

struct Run {
    options: Options,
    source: Store,
    cluster: Token,
    catalog: CatalogLog,
    origin: Origin,
    brokers: Brokers,
    barriers_failing: FailingSince,
    backup: Copying,
    held_chunks: HeldChunks,
    checked_objects: CheckedObjects,
    tally: Mutex<Tally>,
    progress: Progress,
}

#[derive(Default)]
struct Tally {
    wanted_bytes: u64,
    copied_bytes: u64,
    copied_objects: u64,
}

impl Run {
    async fn begin(backup: Backup, host: Host) -> Result<Self> {
        let options = backup.source.for_a_command();
        let destination =
            Store::connect(&backup.destination, host.clone(), true)?.reporting_to(&options.problems);
        // This comes before any look at the source, which may be lost.
        until_reachable(&options, || prepare(&destination, &backup.destination)).await?;

        let source = Store::connect(&options.bucket, host, false)?.reporting_to(&options.problems);
        let cluster = existing_cluster(&options, &source).await?;
        until_reachable(&options, || history::check_same_cluster(&source, cluster, &destination)).await?;
        let catalog = until_reachable(&options, || CatalogLog::load(&source)).await?;
        let origin = until_reachable(&options, || Origin::of(&source)).await?;
        let brokers = match origin {
            // A broker with its cluster id runs on the original, and has nothing to say of this bucket.
            Origin::Backup => Brokers::Stopped,
            Origin::Other | Origin::Restored(_) => backup.brokers,
        };
        let copying = until_reachable(&options, || Copying::begin(&destination)).await?;
        let run = Self {
            options,
            source,
            cluster,
            catalog,
            origin,
            brokers,
            barriers_failing: FailingSince::default(),
            backup: copying,
            held_chunks: HeldChunks::default(),
            checked_objects: CheckedObjects::default(),
            tally: Mutex::default(),
            progress: backup.progress,
        };
        until_reachable(&run.options, || run.take_stock()).await?;
        Ok(run)
    }

    /// Notes what the last restore point has, which is neither copied nor checked again.
    async fn take_stock(&self) -> Result<()> {
        let Some(held) = self.backup.held() else { return Ok(()) };
        self.check_same_history(held).await?;
        for (remote, point) in self.logs_in(self.backup.store()).zip(&held.logs) {
            let note = async {
                let manifest = remote.newest_manifest().await?;
                self.note_held_chunks(&remote, &manifest, point.end).await?;
                self.note_checked_objects(&remote, &manifest).await
            };
            match note.await {
                Err(damage) if damage.kind() == ErrorKind::Damaged => {
                    tracing::warn!("{damage}; that log's backup is checked, and mended");
                    let (epoch, number) = point.manifest;
                    self.backup.distrust(&remote.layout().manifest(epoch, number));
                }
                noted => noted?,
            }
        }
        Ok(())
    }

    async fn finish(self) -> Result<BackedUp> {
        let (point, keys) = self.copy_until_whole().await?;
        let RestorePoint { at_ms, had_barrier, .. } = point;
        // The copying may have taken hours, in which somebody may have restored from the backup. And in a directory whose
        // volume was unmounted meanwhile, the switch would succeed and be lost.
        let store = self.backup.store();
        until_reachable(&self.options, || history::check_no_broker_has_run_on(store)).await?;
        until_reachable(&self.options, || self.backup.check_is_last()).await?;
        let switched = until_reachable(&self.options, || self.backup.switch(point.clone(), &keys)).await?;
        until_reachable(&self.options, || backup::finish_switch(store)).await?;
        let tally = self.tally.into_inner();
        Ok(BackedUp {
            at_ms,
            had_barrier,
            objects: switched.objects,
            bytes: switched.bytes,
            copied_objects: tally.copied_objects,
            copied_bytes: tally.copied_bytes,
            deleted_objects: switched.deleted_objects,
        })
    }

    /// An object that a leader has just deleted looks like damage. If it is, the next attempt finds the same.
    async fn copy_until_whole(&self) -> Result<(RestorePoint, BTreeSet<String>)> {
        let mut last_failure: Option<Error> = None;
        for _ in 0..ATTEMPTS {
            let failure = match self.attempt().await {
                Ok(whole) => return Ok(whole),
                Err(failure) => failure,
            };
            let may_pass = match failure.kind() {
                ErrorKind::Unavailable => !self.barriers_failing.is_too_long(),
                ErrorKind::Damaged => last_failure.as_ref() != Some(&failure),
                _ => false,
            };
            if !may_pass {
                return Err(failure);
            }
            tracing::debug!("the backup begins again: {failure}");
            last_failure = Some(failure);
            tokio::time::sleep(BETWEEN_ATTEMPTS).await;
        }
        let failure = last_failure.expect("there has been an attempt");
        Err(err!(Unavailable, "gave up after {ATTEMPTS} attempts: {failure}"))
    }

    /// Copies one moment of the source, and gives it with the keys of all its objects.
    async fn attempt(&self) -> Result<(RestorePoint, BTreeSet<String>)> {
        let moment = self.following_tails(Moment::find(self)).await?;
        self.backup.check_is_last().await?;
        if let Some(held) = self.backup.held() {
            self.check_not_before(&moment, held)?;
        }
        let mut keys = self.copy_tails(&moment).await?;
        for log in &moment.logs {
            keys.extend(self.copy_objects(&log.remote, &log.manifest).await?);
        }
        let point = self.copy_metadata(&moment, &mut keys).await?;
        Ok((point, keys))
    }

    fn note_wanted(&self, bytes: u64) {
        self.tally.lock().wanted_bytes += bytes;
    }

    fn note_copied(&self, bytes: u64) {
        let mut tally = self.tally.lock();
        tally.copied_objects += 1;
        tally.copied_bytes += bytes;
        (self.progress)(tally.copied_bytes, tally.wanted_bytes.max(tally.copied_bytes));
    }
}

/// Creates the backup's bucket if that is asked for, and finishes the switch of a run that was interrupted.
async fn prepare(destination: &Store, options: &BucketOptions) -> Result<()> {
    match history::check_no_broker_has_run_on(destination).await {
        Err(error) if options.create && destination.is_missing(&error) => {
            return destination.create_bucket(options).await;
        }
        checked => checked?,
    }
    match backup::finish_switch(destination).await {
        Ok(false) => {}
        Ok(true) => tracing::warn!("{destination} is whole again: an interrupted run has been finished"),
        Err(damage) if damage.kind() == ErrorKind::Damaged => {
            tracing::warn!("{damage}; an interrupted run cannot be finished, and needs the source");
        }
        Err(error) => return Err(error),
    }
    Ok(())
}
