//! Bringing frames back from tail chunks: the backlog after a takeover, and segments that `mend` has set aside.

use std::ops::Range;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_bucket::Store;
use tierlog_bucket::layout::Layout;
use tierlog_bucket::tail::{Chunk, ChunkRef, Tail};
use tierlog_core::{Bytes, ErrorKind, Position, Result, err};
use tierlog_local::Restoring;
use tierlog_local::frame::Frames;

use super::{Inner, Log, PATIENCE};

pub(crate) const JOB: &str = "restoring the tail";
/// Chunks have at most 8 MiB, or one frame.
const BYTES_IN_FLIGHT: u64 = 64 << 20;

/// The part of a chunk's frames that lies in `range`.
pub(crate) fn slice_of(chunk: &Chunk, range: Range<Position>) -> Bytes {
    let at = |position: Position| chunk.frames.len().min((position - chunk.start) as usize);
    chunk.frames.slice(at(range.start)..at(range.end.max(range.start)))
}

impl Log {
    /// Downloads chunks, several at a time, and checks their frames.
    pub fn download(
        store: &Store,
        layout: Layout,
        chunks: &[ChunkRef],
    ) -> stream::BoxStream<'static, Result<Chunk>> {
        let largest = chunks.iter().map(|chunk| chunk.end - chunk.start).max().unwrap_or_default();
        let store = store.clone();
        let chunks = chunks.to_vec();
        let start = move |listed: ChunkRef| {
            let store = store.clone();
            store.host().clone().run(async move {
                let chunk = listed.read(&store, layout).await?;
                let checked = Frames::checked(&chunk.frames, chunk.start).finish();
                checked.map(|()| chunk).map_err(|error| store.blame(&listed.key(layout), error))
            })
        };
        stream::iter(chunks)
            .map(start)
            .buffered((BYTES_IN_FLIGHT / largest.max(1)).clamp(1, 64) as usize)
            .boxed()
    }

    pub fn start_restoring(self: &Arc<Self>) {
        self.keep(JOB, self, |log| async move {
            let before = log.view().archived();
            match log.restore_next().await {
                // Under another's leadership, a chunk that is gone has been archived, if all is well.
                Err(error)
                    if error.kind() == ErrorKind::Damaged
                        && log.try_reload().await?.contents.archived > before =>
                {
                    Ok(())
                }
                restored => restored,
            }
        });
    }

    /// Waits for a backlog that is wanted, and makes a segment of the start of it.
    async fn restore_next(&self) -> Result<()> {
        let next = |inner: &mut Inner| {
            let first = inner.view.backlog.first().filter(|_| inner.wants_backlog)?;
            Some((first.clone(), inner.view.manifest.clone()))
        };
        let (range, manifest) = self.until(next).await;
        let tail = Tail::new(ChunkRef::list(&self.store, self.layout).await?, &manifest.contents);
        let run = tail.run_from(range.start);
        let run = &run[..run.partition_point(|chunk| chunk.start < range.end)];
        if run.is_empty() {
            let store = &self.store;
            let position = range.start;
            return Err(err!(
                Damaged,
                "{store} has lost the tail chunk at position {position}; run tierlog repair"
            ));
        }
        match self.restore(run, range).await {
            Err(error) if error.kind() == ErrorKind::Full && self.evict_oldest().await? => Ok(()),
            restored => restored,
        }
    }

    async fn restore(&self, run: &[ChunkRef], range: Range<Position>) -> Result<()> {
        let dir = self.dir.clone();
        let base = range.start;
        let mut restoring = self.host.blocking(move || Restoring::begin(&dir, base)).await?;
        let mut chunks = Self::download(&self.store, self.layout, run);
        let mut first_segment = None;
        while let Some(chunk) = chunks.try_next().await?
            && *first_segment.get_or_insert(chunk.segment) == chunk.segment
        {
            let frames = slice_of(&chunk, range.clone());
            restoring = self.host.blocking(move || restoring.append(&frames).map(|()| restoring)).await?;
        }
        let _replacing = self.replacing.lock().await;
        let segment = self.host.blocking(move || restoring.finish()).await?;
        self.update(|inner| Arc::make_mut(&mut inner.view).add(segment));
        Ok(())
    }

    /// Waits for the backlog to shrink from `seen`.
    pub async fn await_backlog(&self, seen: &[Range<Position>]) -> Result<()> {
        self.update(|inner| inner.wants_backlog = true);
        let outcome = |inner: &mut Inner| {
            let damage = inner.failures.get(JOB).filter(|failure| failure.kind() == ErrorKind::Damaged);
            let failure = inner.stopped.as_ref().or(damage);
            (inner.view.backlog != seen).then_some(Ok(())).or(failure.cloned().map(Err))
        };
        let late =
            |_| Err(err!(Unavailable, "the newest records are still being restored from {}", self.store));
        tokio::time::timeout(PATIENCE, self.until(outcome)).await.unwrap_or_else(late)
    }
}
