//! Reading one log from the bucket: its manifests, and its tail chunks. Nothing here writes.

mod tail;
mod trimmed;

use std::ops::Range;

use futures_util::{StreamExt, stream};
use tierlog_bucket::layout::Layout;
use tierlog_bucket::tail::{ChunkRef, Lister, Tail};
use tierlog_bucket::{Claim, Store, backup};
use tierlog_core::{Bytes, Epoch, Error, LogId, Position, Result, Token, err};
use tierlog_local::frame::Frames;

pub(crate) use self::tail::{Listing, RemoteLog, Unfinished};
pub(crate) use self::trimmed::with_trimmed;
use crate::options::Options;
use crate::packing;
use crate::replication::Run;
use crate::retry::until_reachable;
use crate::state::Manifest;

/// Of frames. A chunk has at most 16 MiB, or one frame.
const BYTES_IN_FLIGHT: u64 = 64 << 20;

/// One log's part of the bucket.
#[derive(Clone)]
pub(crate) struct RemoteTier {
    store: Store,
    layout: Layout,
}

impl RemoteTier {
    pub fn new(store: Store, log: LogId) -> Self {
        Self { store, layout: Layout(log) }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub async fn newest_manifest(&self) -> Result<Manifest> {
        Manifest::newest(&self.store, self.layout).await?.ok_or_else(|| self.lost_manifest())
    }

    pub fn lost_manifest(&self) -> Error {
        let Self { store, layout: Layout(log) } = self;
        err!(
            Damaged,
            "{store} has lost the log's manifest; put back the newest object of meta/{log}/manifests/"
        )
    }

    /// Whether a later epoch has been claimed. What a fenced leader writes may never become part of the log.
    pub async fn is_fenced(&self, epoch: Epoch) -> Result<bool> {
        Claim::is_superseded(&self.store, self.layout, epoch).await
    }

    /// The chunks that count under a manifest.
    pub async fn list_tail(&self, manifest: &Manifest) -> Result<Tail> {
        Ok(Tail::new(Lister::default().list(&self.store, self.layout, manifest).await?, &manifest.contents))
    }

    /// Downloads chunks, several at a time, and checks their frames.
    pub fn download(&self, chunks: &[ChunkRef]) -> stream::BoxStream<'static, Result<Run>> {
        let largest = chunks.iter().map(|chunk| chunk.end - chunk.start).max().unwrap_or_default();
        let at_once = (BYTES_IN_FLIGHT / largest.max(1)).clamp(1, 64) as usize;
        let remote = self.clone();
        let begin = move |listed: ChunkRef| remote.store.host().run(remote.clone().download_one(listed));
        stream::iter(chunks.to_vec()).map(begin).buffered(at_once).boxed()
    }

    async fn download_one(self, listed: ChunkRef) -> Result<Run> {
        let chunk = self.read_chunk(listed).await?;
        match Frames::checked(&chunk.frames, chunk.start).finish() {
            Ok(()) => Ok(chunk),
            Err(error) => Err(self.store.in_object(&listed.key(self.layout), error)),
        }
    }

    /// Downloads a chunk. Its frames are not checked.
    pub async fn read_chunk(&self, listed: ChunkRef) -> Result<Run> {
        let stored = listed.read(&self.store, self.layout).await?;
        let segment = stored.head.segment;
        let store = self.store.clone();
        let key = listed.key(self.layout);
        let unpack = move || packing::unpack(stored).map_err(|error| store.in_object(&key, error));
        Ok(Run { start: listed.start, segment, frames: self.store.host().blocking(unpack).await? })
    }
}

/// The part of a chunk's frames that lies in `range`.
pub(crate) fn frames_within(chunk: &Run, range: Range<Position>) -> Bytes {
    let at = |position: Position| chunk.frames.len().min((position - chunk.start) as usize);
    chunk.frames.slice(at(range.start)..at(range.end.max(range.start)))
}

/// The id of the cluster in a bucket that must already have one.
pub(crate) async fn existing_cluster(options: &Options, store: &Store) -> Result<Token> {
    match until_reachable(options, || backup::read_cluster_if_whole(store)).await? {
        Some(founded) => Ok(founded.id),
        None => Err(err!(Config, "{store} holds no log; check bucket.url, with its prefix")),
    }
}
