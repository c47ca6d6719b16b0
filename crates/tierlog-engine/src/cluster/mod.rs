//! The steps that a broker in a cluster takes with its logs. When to take them is the cluster's business.
//!
//! A log's directory is in use by one [`LeaderLog`] or one [`FollowerLog`] at a time, which must be closed before the
//! next.

mod follower;
mod leader;

use std::sync::Arc;

use futures_util::future::{BoxFuture, try_join};
use tierlog_bucket::layout::Layout;
use tierlog_bucket::{CatalogLog, Claim, cluster};
use tierlog_core::{Epoch, LogId, Position, Problems, Result, Token, err};
use tierlog_local::{DiskHook, Identity};
use tierlog_runtime::{Host, Running};

pub use self::follower::{FollowerLog, LeaderHistory};
pub use self::leader::{Claimed, LeaderLog};
use crate::engine::Engine;
pub use crate::leader::{BarrierStep, OutgoingMove};
use crate::options::Options;
use crate::remote::{RemoteLog, RemoteTier, Unfinished};
pub use crate::replication::Run;
use crate::retry::for_caller;
use crate::shared::Shared;
pub use crate::start::PriorEpochs;
use crate::start::{self, truncate};
use crate::state::{LogState, Manifest};
pub use crate::transactions::{Answer, Call, LogRouter};

/// What a disk was to a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskRole {
    /// That of its last leader.
    Leader,
    /// Any other.
    Other,
    /// The log has never had a leader.
    Unused,
}

impl Engine {
    /// Opens the disk and the bucket, which must be this cluster's if one is named, and serves no log yet. It waits
    /// for as long as the bucket is unreachable.
    pub async fn join(options: Options, cluster: Option<Token>) -> Result<Self> {
        Self::join_on(options, cluster, Host::new()?, None).await
    }

    pub(crate) fn join_on(
        options: Options,
        cluster: Option<Token>,
        host: Host,
        hook: Option<Arc<dyn DiskHook>>,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            if options.upload_interval().is_none() {
                return Err(err!(
                    Config,
                    "a cluster needs bucket.offload = true, and a bucket.ship_interval"
                ));
            }
            let running = Running(host.clone());
            let shared = running.0.run(Shared::for_writing(options, host, hook, cluster)).await?;
            Ok(Self::clustered(shared, running))
        })
    }

    /// Ties the disk to the cluster, once that has taken this broker in.
    pub async fn bind_disk(&self) -> Result<()> {
        let (dir, identity) = self.shared().dir(LogId(0)).await?;
        self.host().blocking(move || dir.save_identity(&identity)).await
    }

    /// Where its background work runs.
    pub fn host(&self) -> &Host {
        self.shared().host()
    }

    /// The topics, and where their partitions are.
    pub fn catalog_log(&self) -> &Arc<CatalogLog> {
        &self.shared().catalog
    }

    /// Runs work with the catalog on the engine's threads, and waits for it for a bounded time.
    pub async fn with_catalog<T, F>(&self, work: impl FnOnce(Arc<CatalogLog>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        for_caller(&self.shared().store, work(self.shared().catalog.clone())).await
    }

    /// Reads the catalog to its end. A volume that is no longer mounted lists nothing new, and must not pass for that.
    pub async fn refresh_catalog(&self) -> Result<()> {
        let shared = self.shared().clone();
        let read = async move {
            let (_, found) = try_join(shared.catalog.refresh(), cluster::read(&shared.store)).await?;
            if found.map(|founded| founded.id) != Some(shared.cluster) {
                return Err(err!(Unavailable, "{} is another bucket, or is not mounted", shared.store));
            }
            Ok(())
        };
        for_caller(&self.shared().store, read).await
    }

    /// Adds the next log, unless another broker has.
    pub async fn add_log(&self, id: LogId) -> Result<()> {
        let store = self.shared().store.clone();
        let add = |catalog: Arc<CatalogLog>| async move {
            Manifest::write_empty(&store, Layout(id)).await?;
            catalog.add_log(id).await
        };
        self.with_catalog(add).await
    }

    /// The address of another process that has claimed one of the logs and still answers.
    pub async fn live_leader(&self) -> Result<Option<String>> {
        let logs = self.shared().catalog.placement().logs();
        for id in logs {
            let newest = Claim::newest(&self.shared().store, Layout(id)).await?;
            if let Some(address) = start::live_leader(self.shared(), newest.as_ref()).await {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    /// The last epoch in which this disk led or followed a log.
    pub async fn disk_epoch(&self, id: LogId) -> Result<Epoch> {
        Ok(self.shared().identity(id).await?.epoch)
    }

    /// What this disk was to a log that last took writes in `served`. If that is not known, the bucket says.
    pub async fn disk_role(&self, id: LogId, served: Epoch) -> Result<DiskRole> {
        let identity = self.shared().identity(id).await?;
        let was_leader = if served > Epoch(0) {
            identity.epoch >= served && !identity.claims.is_empty()
        } else {
            match self.newest_manifest(id).await?.filter(|manifest| manifest.epoch > Epoch(0)) {
                Some(manifest) => identity.claims.contains(&manifest.claim),
                None => return Ok(DiskRole::Unused),
            }
        };
        Ok(if was_leader { DiskRole::Leader } else { DiskRole::Other })
    }

    /// Recovers a log's directory, and gives where its frames end: nowhere, if they are damaged.
    pub fn disk_end(&self, id: LogId) -> BoxFuture<'_, Result<Position>> {
        Box::pin(async move {
            let archived = self
                .newest_manifest(id)
                .await?
                .map(|manifest| manifest.contents.archived)
                .unwrap_or_default();
            let (dir, _) = self.shared().dir(id).await?;
            let recover = move || {
                let Ok(found) = dir.recover(truncate::checkpoint(&dir)?.position, archived)? else {
                    return Ok(Position(0));
                };
                Ok(found.segments.last().map_or(archived, |last| last.end()).max(found.fsynced))
            };
            self.host().blocking(recover).await
        })
    }

    /// Empties the directory of a log that another broker serves in `epoch`, and says whether it is empty. What only
    /// an earlier epoch had is set aside.
    ///
    /// The leader of `epoch` may have just died, leaving this disk with the only copy of acknowledged records. So what
    /// it has of that epoch is kept until the bucket has it too.
    pub fn discard_copy(&self, id: LogId, epoch: Epoch) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async move {
            let shared = self.shared().clone();
            let disk_epoch = self.disk_epoch(id).await?;
            if disk_epoch == Epoch(0) || disk_epoch > epoch {
                return Ok(disk_epoch == Epoch(0));
            }
            let remote = RemoteTier::new(shared.store.clone(), id);
            let (dir, _) = shared.dir(id).await?;
            let read = async move { RemoteLog::read_beside_leader(&remote, Unfinished::Refuse).await };
            let history = for_caller(&shared.store, read).await?.state;
            if disk_epoch == epoch && self.disk_end(id).await? > history.position {
                return Ok(false);
            }
            let empty = move || {
                truncate::to_history(&dir, &history, Position::MAX, shared.host().now_ms())?;
                dir.save_identity(&Identity::blank(shared.cluster))?;
                dir.discard_segments()?;
                dir.save_checkpoint(shared.catalog.format(), &LogState::default())?;
                dir.reset_fsynced(Position(0)).map(|()| true)
            };
            self.host().blocking(empty).await
        })
    }

    async fn newest_manifest(&self, id: LogId) -> Result<Option<Manifest>> {
        let store = self.shared().store.clone();
        for_caller(&self.shared().store, async move { Manifest::newest(&store, Layout(id)).await }).await
    }

    /// The settings of a log that reports to its own list of problems.
    fn options_for(&self, problems: &Problems) -> Options {
        Options { problems: problems.clone(), ..self.shared().options.clone() }
    }
}
