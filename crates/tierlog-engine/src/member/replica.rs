//! A follower's copy of a log: the leader's frames, byte for byte, from where the archives end.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tierlog_core::{Durability, Epoch, LogId, Position, Problems, Result, closed, err};
use tierlog_local::Identity;
use tierlog_runtime::Host;

use super::Run;
use crate::log::{Inner, Log, Marks, PATIENCE, Parts, View, gaps};
use crate::start::surplus;
use crate::state::{LogState, Manifest};
use crate::{Engine, Options, ReaderMode};

/// A leader's history, by which a follower cuts its own copy back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaderHistory {
    /// The leader's epoch.
    pub epoch: Epoch,
    pub(super) epochs: Vec<(Epoch, Position)>,
    pub(super) end: Position,
}

/// A copy that is being kept.
#[derive(Clone)]
pub struct FollowerLog(Arc<Log>);

impl Engine {
    /// Cuts the disk's copy back to the leader's history, and goes on from its end or from the leader's manifest,
    /// whichever is further. The bucket gives what lies between. All its work runs on `host`.
    pub async fn follow(
        &self,
        id: LogId,
        (offer, manifest): (LeaderHistory, &[u8]),
        host: &Host,
        problems: &Problems,
    ) -> Result<FollowerLog> {
        let manifest = Arc::new(Manifest::decode(manifest)?);
        let (dir, identity) = self.site.dir(id).await?;
        if identity.epoch > offer.epoch {
            return Err(err!(
                Fenced,
                "this disk has epoch {}, after the leader's {}",
                identity.epoch,
                offer.epoch
            ));
        }
        let disk = dir.clone();
        let now_ms = host.now_ms();
        let recover = move || {
            let history = LogState { position: offer.end, epochs: offer.epochs, ..LogState::default() };
            let segments = surplus::keep_only(&disk, &history, Position::MAX, now_ms)?;
            let mut view = View { segments, backlog: Vec::new(), manifest };
            let state = loop {
                let mut state = LogState::clone(&view.manifest.state);
                let Err(fault) = view.replay(&mut state, Position::MAX) else { break state };
                tracing::warn!("{}; setting it aside, with the segments after it", fault.error);
                while let Some(last) = view.segments.pop_if(|last| last.base() >= fault.segment.base()) {
                    disk.set_aside(last.base(), now_ms)?;
                }
            };
            view.backlog = gaps(&view.segments, view.archived()..state.position);
            disk.save_checkpoint(view.manifest.format, &state)?;
            disk.reset_synced(state.position)?;
            // Only now is all that the disk has part of this epoch's log.
            disk.save_identity(&Identity { epoch: offer.epoch, claims: Vec::new(), ..identity })?;
            Ok((state, view))
        };
        let (state, view) = host.blocking(recover).await?;
        let options = Options { local_size: 0, ..self.options_for(problems) };
        let store = self.site.store.on(host.clone());
        let log = Log::new(
            &self.site,
            Parts { id, options, store, dir, state, view, reads: Some(ReaderMode::Follow) },
        );
        log.lock().wants_backlog = true;
        log.start_disk_jobs();
        log.start_restoring();
        Ok(FollowerLog(log))
    }
}

impl FollowerLog {
    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.0.lock().state.position
    }

    /// Checks every frame of a run, and keeps it.
    pub async fn append(&self, run: &Run) -> Result<()> {
        self.0.copy_in(run).await
    }

    /// Takes a later manifest of the leader's, and so lets go of what is archived.
    pub fn adopt(&self, manifest: &[u8]) -> Result<()> {
        Manifest::decode(manifest).map(|manifest| self.0.adopt(Arc::new(manifest)))
    }

    /// Takes no more frames, and leaves the disk so that opening it again is quick.
    pub async fn close(&self) {
        let log = &self.0;
        let end = log.update(|inner| {
            inner.refusal.get_or_insert_with(closed);
            inner.seal();
            inner.state.position
        });
        let finish = async {
            log.make_durable(Marks::needed(Durability::Sync, end)).await?;
            log.until(Inner::has_settled).await;
            Result::<()>::Ok(())
        };
        let _recovery_finishes_it_otherwise = tokio::time::timeout(PATIENCE, finish).await;
        log.close_with_checkpoint().await;
    }
}
