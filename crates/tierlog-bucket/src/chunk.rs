//! Tail chunks: whole frames of one segment, as they are in the log. Which chunks count is left to `tail`.
//!
//! ```text
//! 0 envelope: start u64, end u64, the segment's first position u64, confirmed u64          64 frames
//! ```
//!
//! Two fields are there to show damage that would otherwise pass for a shorter log:
//!
//! - A gap between chunks is harmless if a crash left it, and is data loss if a chunk was there and has gone.
//!   *Confirmed* is how far the bucket was known to hold the log when this chunk was made, so a gap before that
//!   position is a loss.
//! - A chunk that is truncated between two frames passes every frame's checksum. *End* says how long it should be.

use bytes::{Buf, Bytes};
use tierlog_core::parts::envelope::{self, Kind};
use tierlog_core::{Epoch, Position, Result, err};

use crate::layout::{self, Layout};
use crate::{Leadership, Listed, Store};

const KIND: Kind = Kind::new(*b"TAIL");
const HEADER_BYTES: u64 = envelope::HEADER_BYTES as u64 + 32;

/// A chunk as a listing shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkRef {
    /// The epoch that uploaded it. Its frames may be from earlier ones.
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
    /// How far the bucket was known to hold the log when this chunk was made.
    pub confirmed: Position,
    /// Its frames, which have checksums of their own.
    pub frames: Bytes,
}

impl Chunk {
    /// The position after its last frame.
    pub fn end(&self) -> Position {
        self.start + self.frames.len() as u64
    }

    /// Uploads it. A fenced leader's upload succeeds too, so [`Leadership::check`] must pass before any of its
    /// records is acknowledged.
    pub async fn upload(&self, leader: &Leadership) -> Result<()> {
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

    /// The same, from the chunk of `epoch` that starts at `first`.
    pub(crate) async fn list_from(
        store: &Store,
        layout: Layout,
        epoch: Epoch,
        first: Position,
    ) -> Result<Vec<Self>> {
        // A listing starts after the name that it is given.
        let after = match first.0.checked_sub(1) {
            Some(before) => format!("{:010}-{before:020}", epoch.0),
            None => format!("{:010}", epoch.0),
        };
        Self::list_after(store, layout, Some(&after)).await
    }

    async fn list_after(store: &Store, layout: Layout, after: Option<&str>) -> Result<Vec<Self>> {
        let listed = store.list(&layout.tail(), after).await?;
        let parse = |object: &Listed| {
            let (epoch, start) = layout::epoch_and_number(&object.name)?;
            Some(Self {
                epoch,
                start: Position(start),
                // A chunk that has lost all its frames must still count, so that it is read and found damaged.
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
        let (mut header, frames) = KIND.unwrap(&bytes).map_err(|error| store.in_object(&key, error))?;
        let mut next_position = || Position(header.try_get_u64_le().unwrap_or(u64::MAX));
        let start = next_position();
        let end = next_position();
        let segment = next_position();
        let confirmed = next_position();
        let chunk = Chunk { start, segment, confirmed, frames: bytes.slice_ref(frames) };
        if start != self.start || end != self.end || chunk.end() != self.end {
            return Err(
                store.in_object(&key, err!(Damaged, "it does not hold positions {} to {end}", self.start))
            );
        }
        Ok(chunk)
    }
}
