//! A read-only broker's own consumer groups. It cannot write to the bucket, so it keeps them in a file.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::parts::GroupOffsets;
use tierlog_core::{Ack, Commit, ErrorKind, PartitionId, Result, async_trait};
use tierlog_local::DataDir;
use tokio::sync::Notify;

use crate::job::{Job, Worker};
use crate::log::Log;

pub(crate) struct OwnGroups {
    /// The log that the broker stops with.
    log: Arc<Log>,
    dir: Arc<DataDir>,
    offsets: Mutex<GroupOffsets>,
    changed: Notify,
    /// The catalog's version when commits in deleted topics were last dropped.
    pruned_at: AtomicU64,
}

impl OwnGroups {
    pub(super) fn new(log: Arc<Log>, dir: Arc<DataDir>, offsets: GroupOffsets) -> Arc<Self> {
        Arc::new(Self {
            log,
            dir,
            offsets: offsets.into(),
            changed: Notify::new(),
            pruned_at: AtomicU64::new(0),
        })
    }

    pub(super) fn start_jobs(self: &Arc<Self>, flush_interval: Duration) {
        self.log.repeat(Job::SaveGroups, Saver { groups: self.clone(), flush_interval });
        self.log.repeat(Job::ForgetCommits, Pruner(self.clone()));
    }

    pub fn read<T>(&self, read: impl FnOnce(&GroupOffsets) -> T) -> T {
        read(&self.offsets.lock())
    }

    /// Takes commits at the `async` level: they are saved within `flush_interval`.
    pub fn commit(&self, group: &str, commits: Vec<(PartitionId, Option<Commit>)>) -> Result<Ack> {
        let mut locked = self.log.lock_if_running()?;
        let mut offsets = self.offsets.lock();
        for (partition, _) in &commits {
            locked.rules(*partition)?;
        }
        if offsets.check(group, &commits).is_err_and(|refusal| refusal.kind() == ErrorKind::LimitReached) {
            self.drop_commits_in_deleted_topics(&mut offsets);
        }
        offsets.check(group, &commits)?;
        offsets.apply(group, commits);
        self.changed.notify_one();
        Ok(Ack::done())
    }

    /// Nobody can list or delete such commits, so they must not keep others out.
    fn drop_commits_in_deleted_topics(&self, offsets: &mut GroupOffsets) {
        let version = self.log.catalog().version();
        // One scan for each version of the catalog, so that repeated refusals stay quick.
        if self.pruned_at.swap(version, Ordering::Relaxed) != version {
            let catalog = self.log.catalog().read();
            offsets.retain_shards(|partition| catalog.topic_of(partition).is_ok());
        }
    }

    pub(super) fn save(&self) -> Result<()> {
        let offsets = self.offsets.lock().clone();
        self.dir.save_groups(&offsets)
    }
}

struct Saver {
    groups: Arc<OwnGroups>,
    flush_interval: Duration,
}

#[async_trait]
impl Worker for Saver {
    async fn step(&mut self) -> Result<()> {
        self.groups.changed.notified().await;
        tokio::time::sleep(self.flush_interval).await;
        let groups = self.groups.clone();
        let saved = self.groups.log.host().blocking(move || groups.save()).await;
        if saved.is_err() {
            self.groups.changed.notify_one();
        }
        saved
    }
}

/// Forgets the commits in partitions that are gone for good.
struct Pruner(Arc<OwnGroups>);

#[async_trait]
impl Worker for Pruner {
    async fn step(&mut self) -> Result<()> {
        let Self(groups) = self;
        let catalog = groups.log.catalog();
        let forgotten = {
            let mut offsets = groups.offsets.lock();
            let catalog = catalog.read();
            offsets.retain_shards(|partition| !catalog.is_dead(partition));
            catalog.dead_partitions()
        };
        loop {
            let version = catalog.version();
            if catalog.read().dead_partitions() > forgotten {
                return Ok(());
            }
            catalog.wait_past(version).await;
        }
    }
}
