//! Bringing frames back from tail chunks: those that a new leader's disk lacks, and those of a damaged segment.

use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use tierlog_bucket::tail::ChunkRef;
use tierlog_core::{ErrorKind, Position, Result, async_trait, err};
use tierlog_local::Restoring;

use super::LocalTier;
use crate::job::Worker;
use crate::log::Locked;
use crate::reload::reload_manifest;
use crate::remote::{RemoteTier, frames_within};

pub(super) struct Restorer {
    local: Arc<LocalTier>,
    remote: RemoteTier,
}

#[async_trait]
impl Worker for Restorer {
    async fn step(&mut self) -> Result<()> {
        let log = &self.local.log;
        let archived = log.snapshot().archived();
        match self.restore_next().await {
            // If another broker leads the log, a chunk may be missing only because it has been archived since.
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let newest = reload_manifest(log, &self.remote).await?;
                if newest.contents.archived > archived { Ok(()) } else { Err(error) }
            }
            outcome => outcome,
        }
    }
}

impl Restorer {
    pub fn new(local: &Arc<LocalTier>, remote: &RemoteTier) -> Self {
        Self { local: local.clone(), remote: remote.clone() }
    }

    /// Waits for frames that are to be restored, and makes a segment of the first of them.
    async fn restore_next(&self) -> Result<()> {
        let next = |locked: &mut Locked| {
            let snapshot = locked.snapshot();
            let first = snapshot.unrestored().first().filter(|_| locked.is_restore_wanted())?;
            Some((first.clone(), snapshot.manifest().clone()))
        };
        let (positions, manifest) = self.local.log.wait_for(next).await;
        let tail = self.remote.list_tail(&manifest).await?;
        let chunks = tail.contiguous_from(positions.start);
        let chunks = &chunks[..chunks.partition_point(|chunk| chunk.start < positions.end)];
        if chunks.is_empty() {
            let store = self.remote.store();
            let position = positions.start;
            return Err(err!(
                Damaged,
                "{store} has lost the tail chunk at position {position}; run tierlog repair"
            ));
        }
        match self.restore_segment(chunks, positions).await {
            Err(error) if error.kind() == ErrorKind::Full && self.local.evict_oldest().await? => Ok(()),
            outcome => outcome,
        }
    }

    /// It ends where the segment that the chunks were cut from did.
    async fn restore_segment(&self, chunks: &[ChunkRef], positions: Range<Position>) -> Result<()> {
        let log = &self.local.log;
        let dir = self.local.dir.clone();
        let base = positions.start;
        let mut restoring = log.host().blocking(move || Restoring::begin(&dir, base)).await?;
        let mut downloads = self.remote.download(chunks);
        let mut first_segment = None;
        while let Some(chunk) = downloads.try_next().await?
            && *first_segment.get_or_insert(chunk.segment) == chunk.segment
        {
            let frames = frames_within(&chunk, positions.clone());
            restoring = log.host().blocking(move || restoring.append(&frames).map(|()| restoring)).await?;
        }
        let _replacing = self.local.replacing.lock().await;
        let segment = log.host().blocking(move || restoring.finish()).await?;
        log.update(|locked| locked.add_segment(segment));
        Ok(())
    }
}
