//! Committing manifests, one at a time, and deleting what they make needless.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tierlog_bucket::Contents;
use tierlog_bucket::tail::ChunkRef;
use tierlog_core::{Position, Result, err};
use tokio::sync::MutexGuard;

use super::Leader;
use crate::log::{Marks, View};
use crate::state::{LogState, Manifest};

pub(super) const JOB: &str = "committing";
pub(super) const TIDYING: &str = "tidying";

/// The next manifest. No other can be begun until it is committed or dropped.
pub(crate) struct Change<'a> {
    leader: &'a Leader,
    number: MutexGuard<'a, u64>,
    pub contents: Contents,
    pub state: LogState,
}

impl Leader {
    /// Begins a manifest with the state as far as the log is shipped, or at `archived` if that is further.
    pub async fn change(&self, archived: Position) -> Result<Change<'_>> {
        let log = &self.log;
        let number = self.committing.lock().await;
        let until = archived.max(log.lock().ship.done);
        let advance = move |view: &Arc<View>| {
            let mut state = LogState::clone(&view.manifest.state);
            let missing = view.backlog.iter().find(|range| range.end > state.position);
            view.replay(&mut state, missing.map_or(until, |range| until.min(range.start)))?;
            Ok(state)
        };
        let mut state = log.on_disk(advance).await?;
        if state.position < archived {
            return Err(err!(Unavailable, "position {} is still being restored", state.position));
        }
        state.forget_dead(&log.catalog.read());
        Ok(Change { leader: self, number, contents: log.manifest().contents.clone(), state })
    }

    pub(super) async fn checkpoint_when_due(self: Arc<Self>) -> Result<()> {
        self.checkpoint_due.notified().await;
        let change = self.change(Position(0)).await?;
        if change.state.position > self.log.manifest().state.position {
            change.commit().await
        } else {
            Ok(())
        }
    }

    pub(super) async fn tidy_when_due(self: Arc<Self>) -> Result<()> {
        self.tidy_due.notified().await;
        let chunks_too = self.has_spent_chunks.swap(false, Ordering::Relaxed);
        self.log.persist(TIDYING, || self.tidy(chunks_too)).await
    }

    /// Manifests go first, so that none is ever left that relies on a deleted chunk.
    pub(super) async fn tidy(&self, chunks_too: bool) -> Result<()> {
        let store = &self.log.store;
        let manifest = self.log.manifest();
        manifest.delete_superseded(&self.leadership).await?;
        if !chunks_too {
            return Ok(());
        }
        let is_spent = |chunk: &ChunkRef| chunk.epoch <= manifest.epoch && !manifest.contents.counts(chunk);
        let spent = ChunkRef::list(store, self.log.layout).await?.into_iter().filter(is_spent);
        store.delete(&spent.map(|chunk| chunk.key(self.log.layout)).collect::<Vec<_>>()).await
    }
}

impl Change<'_> {
    /// Writes the manifest, checks leadership, and only then lets the log rely on it. It keeps trying until the
    /// log stops: one that was given up might land all the same, and be the newest.
    pub async fn commit(mut self) -> Result<()> {
        let Leader { log, leadership, .. } = self.leader;
        *self.number += 1;
        let manifest = Arc::new(Manifest {
            format: log.catalog.format(),
            epoch: leadership.epoch,
            number: *self.number,
            claim: leadership.token,
            contents: self.contents,
            state: Arc::new(self.state),
        });
        let encoded = manifest.encode();
        let write = || async {
            manifest.write(leadership, encoded.clone()).await?;
            leadership.check_strictly().await
        };
        log.persist(JOB, write).await?;

        let has_archived = manifest.contents.archived > log.view().archived();
        log.reach(Marks { shipped: manifest.state.position, ..Marks::default() });
        log.update(|inner| {
            Arc::make_mut(&mut inner.view).set_manifest(manifest);
            inner.measuring.manifest_bytes = Some(encoded.len() as u64);
        });
        self.leader.has_spent_chunks.fetch_or(has_archived, Ordering::Relaxed);
        self.leader.tidy_due.notify_one();
        Ok(())
    }
}
