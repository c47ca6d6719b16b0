//! Keeping a read-only broker up with the bucket. New chunks go into segments of its own, so that reads are hot.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tierlog_bucket::tail::{Lister, Tail};
use tierlog_core::{ErrorKind, Result, async_trait, err};
use tokio::time::{sleep, timeout};

use crate::job::Worker;
use crate::log::Log;
use crate::reload::reload_manifest;
use crate::remote::{Listing, RemoteTier};
use crate::replication::Copier;
use crate::state::Manifest;

pub(super) const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct BucketFollower {
    log: Arc<Log>,
    remote: RemoteTier,
    lister: Lister,
    copier: Copier,
}

#[async_trait]
impl Worker for BucketFollower {
    async fn step(&mut self) -> Result<()> {
        sleep(INTERVAL).await;
        // The catalog has the ACLs, which must not wait for a copy that is slow or fails.
        let log = self.log.clone();
        let poll_meanwhile = async {
            loop {
                sleep(INTERVAL).await;
                let _ = log.catalog().poll().await;
            }
        };
        let followed = tokio::select! {
            biased;
            followed = self.follow() => followed,
            never = poll_meanwhile => never,
        };
        if followed.as_ref().is_err_and(|error| error.kind() != ErrorKind::Fenced) {
            let _ = timeout(INTERVAL, log.catalog().poll()).await;
        }
        followed
    }
}

impl BucketFollower {
    pub fn new(log: &Arc<Log>, remote: RemoteTier, segment_bytes: u64) -> Self {
        Self {
            log: log.clone(),
            remote,
            lister: Lister::default(),
            copier: Copier::new(log.clone(), segment_bytes),
        }
    }

    async fn follow(&mut self) -> Result<()> {
        let log = &self.log;
        let Listing { manifest, chunks, is_final } =
            Listing::take(&self.remote, Some(log.manifest()), &mut self.lister).await?;
        // During a failover, the last chunks may yet be discarded, and consumers must never have seen those.
        if !is_final {
            return log.catalog().poll().await.map(drop);
        }
        self.check_history(&manifest)?;
        log.catalog().poll().await?;
        let tail = Tail::new(chunks, &manifest.contents);
        if tail.contiguous_end(log.end()) < manifest.state.position {
            log.update(|locked| locked.skip_to(&manifest));
            log.consumers().wake_all();
        }
        log.update(|locked| {
            locked.note_leader_epoch(manifest.epoch);
            locked.adopt_manifest(manifest.clone());
        });
        self.copy_chunks(&tail, &manifest).await
    }

    /// After a repair, or a return to a backup, a new leader may go on from before what this broker has served. The
    /// two histories would then be mixed, so this broker stops.
    fn check_history(&self, manifest: &Manifest) -> Result<()> {
        let locked = self.log.lock();
        let kept_until = manifest.state.end_of_epoch(locked.state().epoch()).unwrap_or_default();
        if manifest.epoch > locked.epoch() && kept_until < locked.end() {
            let store = self.remote.store();
            return Err(err!(
                Fenced,
                "{store} has been repaired or put back to before what this broker has served; restart it"
            ));
        }
        Ok(())
    }

    async fn copy_chunks(&self, tail: &Tail, manifest: &Manifest) -> Result<()> {
        let mut downloads = self.remote.download(tail.contiguous_from(self.log.end()));
        loop {
            let chunk = match downloads.try_next().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(()),
                // A chunk may be missing only because a later manifest has no use for it.
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    let newest = reload_manifest(&self.log, &self.remote).await?;
                    let is_outdated = (newest.epoch, newest.number) != (manifest.epoch, manifest.number);
                    return if is_outdated { Ok(()) } else { Err(error) };
                }
                Err(error) => return Err(error),
            };
            self.copier.append(&chunk).await?;
        }
    }
}
