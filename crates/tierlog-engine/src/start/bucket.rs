//! Reading what the bucket has of a log: the newest manifest, and the tail after it.

use std::sync::Arc;

use futures_util::StreamExt;
use tierlog_bucket::layout::{Layout, ObjectKind};
use tierlog_bucket::tail::{ChunkRef, Tail};
use tierlog_bucket::{Leadership, Store};
use tierlog_core::parts::Catalog;
use tierlog_core::{Epoch, Error, ErrorKind, LogId, Position, Result, err};
use tierlog_local::Identity;

use super::claim::behind;
use crate::log::Log;
use crate::state::{LogState, Manifest};

/// A log as the bucket has it.
pub(crate) struct Shipped {
    pub manifest: Arc<Manifest>,
    pub tail: Tail,
    /// At the end of the unbroken run of sound chunks.
    pub state: LogState,
    /// How far the run once went, if that was further, and what has happened to it.
    pub broken: Option<(Position, Error)>,
}

impl Shipped {
    /// Applies the chunks that follow a manifest's state.
    pub async fn read(
        store: &Store,
        layout: Layout,
        manifest: Arc<Manifest>,
        listed: Vec<ChunkRef>,
    ) -> Result<Self> {
        let tail = Tail::new(listed, &manifest.contents);
        let mut state = LogState::clone(&manifest.state);
        let run = tail.run_from(state.position);
        let mut broken = None;
        let mut chunks = Log::download(store, layout, run);
        while let Some(chunk) = chunks.next().await {
            match chunk.and_then(|chunk| state.replay(&chunk.frames, chunk.start)) {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    broken = run.last().map(|last| (last.end, error));
                    break;
                }
                applied => applied?,
            }
        }
        // A gap is what a crash leaves, unless a later chunk was cut when the gap had been filled.
        if let (None, Some(last)) = (&broken, tail.beyond(state.position).last()) {
            let lost = err!(Damaged, "{store} has lost the tail chunk at position {}", state.position);
            broken = match last.read(store, layout).await {
                Ok(last) => (last.confirmed > state.position).then_some((last.confirmed, lost)),
                Err(error) if error.kind() == ErrorKind::Damaged => Some((last.end, error)),
                Err(error) => return Err(error),
            };
        }
        Ok(Self { manifest, tail, state, broken })
    }

    /// Checks that nothing shows the manifest to be out of date, and says whether it names this disk.
    pub(super) fn check_against(
        &self,
        identity: &Identity,
        catalog: &Catalog,
        Leadership { store, layout, .. }: &Leadership,
    ) -> Result<bool> {
        let was_in_use =
            identity.epoch > Epoch(0) || (layout.0 == LogId(0) && super::has_had_topics(catalog));
        if self.manifest.epoch == Epoch(0) && was_in_use {
            return Err(lost_manifest(store, *layout));
        }
        if self.manifest.epoch < identity.epoch {
            return Err(behind(store, self.manifest.epoch, identity.epoch));
        }
        Ok(identity.claims.contains(&self.manifest.claim))
    }
}

pub(super) async fn read(Leadership { store, epoch, layout, .. }: &Leadership) -> Result<Shipped> {
    let layout = *layout;
    let manifest = Manifest::newest(store, layout).await?;
    let listed = match &manifest {
        Some(manifest) => ChunkRef::list_for(store, layout, manifest).await?,
        None => ChunkRef::list(store, layout).await?,
    };
    let manifest = match manifest {
        Some(manifest) if manifest.epoch >= *epoch => {
            return Err(err!(Fenced, "another broker took over {store} while this one was starting"));
        }
        Some(manifest) => manifest,
        None if layout.0 == LogId(0)
            && listed.is_empty()
            && store.list(&layout.folder(ObjectKind::Archive), None).await?.is_empty() =>
        {
            Manifest::empty()
        }
        None => return Err(lost_manifest(store, layout)),
    };
    Shipped::read(store, layout, Arc::new(manifest), listed).await
}

pub(crate) fn lost_manifest(store: &Store, Layout(log): Layout) -> Error {
    err!(Damaged, "{store} has lost the log's manifest; put back the newest object of meta/{log}/manifests/")
}
