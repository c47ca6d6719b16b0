//! Tail chunks: whole frames of one segment, as they are in the log.
//!
//! ```text
//! 0 envelope: start u64, end u64, the segment's first position u64, confirmed u64          64 frames
//! ```
//!
//! Several chunks may be in flight, so a crash can leave a gap with chunks beyond it, and only the run up to
//! the gap counts. *Confirmed* is how far that run was known to reach when the chunk was cut. It tells such a
//! gap from a chunk that was there and has been lost. *End* shows a chunk that is cut short between two frames.

use bytes::{Buf, Bytes};
use tierlog_core::parts::envelope::{self, Kind};
use tierlog_core::{Epoch, Position, Result, err};

use crate::layout::{self, Layout};
use crate::{Contents, Leadership, Manifest, Store};

const KIND: Kind = Kind::new(*b"TAIL");
const HEADER_BYTES: u64 = envelope::HEADER_BYTES as u64 + 32;

/// A chunk as a listing shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkRef {
    /// The epoch that shipped it. Its frames may be from earlier ones.
    pub epoch: Epoch,
    /// Its first position.
    pub start: Position,
    /// The position after its last frame.
    pub end: Position,
}

/// A chunk.
#[derive(Clone, Debug)]
pub struct Chunk {
    /// Its first position.
    pub start: Position,
    /// The first position of the segment that it is from.
    pub segment: Position,
    /// How far the bucket was known to hold the log when this was cut.
    pub confirmed: Position,
    /// Its frames, which have checksums of their own.
    pub frames: Bytes,
}

impl Chunk {
    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.start + self.frames.len() as u64
    }

    /// Writes it. Leadership must be checked before anything relies on that.
    pub async fn ship(&self, leader: &Leadership) -> Result<()> {
        let header = [self.start, self.end(), self.segment, self.confirmed].map(|at| at.0.to_le_bytes());
        let parts = [KIND.wrap(header.as_flattened()).into(), self.frames.clone()];
        leader.store.create_own(&leader.layout.chunk(leader.epoch, self.start), &parts).await
    }
}

impl ChunkRef {
    /// Every chunk of a log, in order of epoch and position.
    pub async fn list(store: &Store, layout: Layout) -> Result<Vec<Self>> {
        Self::list_after(store, layout, None).await
    }

    /// The same, less chunks that cannot count under this manifest. Those are mostly deleted, but a versioned
    /// bucket keeps a delete marker for each, and a listing from the start would page through all of them.
    pub async fn list_for<S>(store: &Store, layout: Layout, manifest: &Manifest<S>) -> Result<Vec<Self>> {
        let Contents { shippers, archived, .. } = &manifest.contents;
        let after = shippers.first().map(|&(epoch, start)| {
            // An epoch archives whole segments of its own, and none of its chunks crosses a segment's end. An earlier
            // epoch's chunk may hold `archived`, since its successor can have cut the segments elsewhere.
            let first = if epoch == manifest.epoch { start.max(*archived) } else { start };
            match first.0.checked_sub(1) {
                Some(before) => format!("{:010}-{before:020}", epoch.0),
                None => format!("{:010}", epoch.0),
            }
        });
        Self::list_after(store, layout, after.as_deref()).await
    }

    async fn list_after(store: &Store, layout: Layout, after: Option<&str>) -> Result<Vec<Self>> {
        let listed = store.list(&layout.tail(), after).await?;
        let parse = |object: &crate::Listed| {
            let (epoch, start) = layout::epoch_and_number(&object.name)?;
            Some(Self {
                epoch,
                start: Position(start),
                // One that has lost all its frames must still count, so that it is read and found damaged.
                end: Position(start) + object.size.saturating_sub(HEADER_BYTES).max(1),
            })
        };
        Ok(listed.iter().filter_map(parse).collect())
    }

    /// Its key.
    pub fn key(self, layout: Layout) -> String {
        layout.chunk(self.epoch, self.start)
    }

    /// Downloads it. Its frames are not checked.
    pub async fn read(self, store: &Store, layout: Layout) -> Result<Chunk> {
        let key = self.key(layout);
        let bytes = store.get(&key).await?.ok_or_else(|| store.missing(&key))?;
        let (mut header, frames) = KIND.unwrap(&bytes).map_err(|error| store.blame(&key, error))?;
        let [start, end, segment, confirmed] =
            [(); 4].map(|()| Position(header.try_get_u64_le().unwrap_or(u64::MAX)));
        let chunk = Chunk { start, segment, confirmed, frames: bytes.slice_ref(frames) };
        if (start, chunk.end(), end) != (self.start, self.end, self.end) {
            return Err(
                store.blame(&key, err!(Damaged, "it does not hold positions {} to {end}", self.start))
            );
        }
        Ok(chunk)
    }
}

/// The chunks that count under one manifest, in order of position.
#[derive(Clone, Debug, Default)]
pub struct Tail(Vec<ChunkRef>);

impl Tail {
    /// Picks them from a listing.
    pub fn new(mut listed: Vec<ChunkRef>, contents: &Contents) -> Self {
        listed.retain(|chunk| contents.counts(chunk));
        Self(listed)
    }

    /// The unbroken run of chunks that starts with the one that holds `from`.
    pub fn run_from(&self, from: Position) -> &[ChunkRef] {
        let after = &self.0[self.0.partition_point(|chunk| chunk.end <= from)..];
        let mut end = after.first().map(|first| first.start).filter(|start| *start <= from);
        let unbroken = after.iter().take_while(|chunk| end.replace(chunk.end) == Some(chunk.start));
        &after[..unbroken.count()]
    }

    /// Where that run ends.
    pub fn reach(&self, from: Position) -> Position {
        self.run_from(from).last().map_or(from, |last| last.end)
    }

    /// The chunks that start at or after `from`.
    pub fn beyond(&self, from: Position) -> &[ChunkRef] {
        &self.0[self.0.partition_point(|chunk| chunk.start < from)..]
    }
}
