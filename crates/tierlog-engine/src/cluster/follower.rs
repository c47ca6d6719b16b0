//! A follower's copy of a log: the leader's frames, byte for byte, from where the archives end.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, LogId, Position, Problems, Result, err};
use tierlog_local::{DataDir, Identity};
use tierlog_runtime::Host;

use super::Run;
use crate::engine::Engine;
use crate::local::LocalTier;
use crate::log::{Log, Progress, Role, Setup};
use crate::options::Options;
use crate::remote::RemoteTier;
use crate::replication::Copier;
use crate::retry::CALLER_TIMEOUT;
use crate::snapshot::Snapshot;
use crate::start::truncate;
use crate::state::{LogState, Manifest};

/// A leader's history, which a follower truncates its own copy to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaderHistory {
    /// The leader's epoch.
    pub epoch: Epoch,
    /// The first position of each epoch that wrote a frame.
    pub(super) epochs: Vec<(Epoch, Position)>,
    pub(super) end: Position,
}

/// A copy that is being kept.
#[derive(Clone)]
pub struct FollowerLog {
    log: Arc<Log>,
    local: Arc<LocalTier>,
    copier: Copier,
}

impl Engine {
    /// Truncates the disk's copy to the leader's history, and goes on from its end or from the leader's manifest,
    /// whichever is further. The bucket gives what lies between. All its work runs on `host`.
    pub fn follow<'a>(
        &'a self,
        id: LogId,
        (history, manifest): (LeaderHistory, &'a [u8]),
        host: &'a Host,
        problems: &'a Problems,
    ) -> BoxFuture<'a, Result<FollowerLog>> {
        Box::pin(async move {
            let manifest = Arc::new(Manifest::decode(manifest)?);
            let (dir, identity) = self.shared().dir(id).await?;
            // A leader that has been replaced and not noticed would have this disk truncate acknowledged records.
            if identity.epoch > history.epoch {
                return Err(err!(
                    Fenced,
                    "this disk has epoch {}, after the leader's {}",
                    identity.epoch,
                    history.epoch
                ));
            }
            let recover = {
                let dir = dir.clone();
                let now_ms = host.now_ms();
                move || recover(&dir, identity, history, &manifest, now_ms)
            };
            let (state, snapshot) = host.blocking(recover).await?;

            // A follower serves no reads, so it keeps nothing that is archived.
            let options = Options { local_size: 0, ..self.options_for(problems) };
            let log = Log::new(Setup {
                id,
                role: Role::Follower,
                host: host.clone(),
                options: &options,
                catalog: self.shared().catalog.clone(),
                // Nobody reads a follower.
                watchers: Arc::default(),
                state,
                snapshot,
            });
            let local = LocalTier::new(log.clone(), dir);
            log.lock().request_restore();
            local.start_append_jobs(&options);
            local.start_restoring(&RemoteTier::new(self.shared().store.with_host(host.clone()), id));
            Ok(FollowerLog { copier: Copier::new(log.clone(), options.segment_size), log, local })
        })
    }
}

fn recover(
    dir: &Arc<DataDir>,
    identity: Identity,
    history: LeaderHistory,
    manifest: &Arc<Manifest>,
    now_ms: i64,
) -> Result<(LogState, Snapshot)> {
    let leaders = LogState { position: history.end, epochs: history.epochs, ..LogState::default() };
    let mut segments = truncate::to_history(dir, &leaders, Position::MAX, now_ms)?;
    let state = loop {
        let mut state = LogState::clone(&manifest.state);
        let replayed = Snapshot::new(manifest.clone(), segments.clone()).replay(&mut state, Position::MAX);
        let Err(failure) = replayed else { break state };
        tracing::warn!("{}; setting it aside, with the segments after it", failure.error);
        while let Some(last) = segments.pop_if(|last| last.base() >= failure.segment.base()) {
            dir.set_aside(last.base(), now_ms)?;
        }
    };
    dir.save_checkpoint(manifest.format, &state)?;
    dir.reset_fsynced(state.position)?;
    // A disk that has the last epoch is trusted whole in a failover. So it is given this one only now, when all that
    // it has is part of this epoch's log.
    dir.save_identity(&Identity { epoch: history.epoch, claims: Vec::new(), ..identity })?;
    let snapshot = Snapshot::ending_at(manifest.clone(), segments, state.position);
    Ok((state, snapshot))
}

impl FollowerLog {
    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.log.end()
    }

    /// Checks every frame of a run, and appends it. It does not wait for an fsync.
    pub async fn append(&self, run: &Run) -> Result<()> {
        self.copier.append(run).await
    }

    /// Takes a later manifest of the leader's, and so lets go of what is archived.
    pub fn adopt_manifest(&self, manifest: &[u8]) -> Result<()> {
        let manifest = Arc::new(Manifest::decode(manifest)?);
        self.log.update(|locked| locked.adopt_manifest(manifest));
        Ok(())
    }

    /// Takes no more frames, and leaves the disk so that opening it again is quick.
    pub async fn close(&self) {
        let end = self.log.update(|locked| {
            locked.begin_closing();
            locked.seal();
            locked.end()
        });
        let finish = async {
            if self.log.make_durable(Progress::fsynced(end)).await.is_ok() {
                self.local.wait_for_segments_to_close().await;
            }
        };
        // Recovery finishes whatever is left.
        let _ = tokio::time::timeout(CALLER_TIMEOUT, finish).await;
        self.local.close().await;
    }
}
