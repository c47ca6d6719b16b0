//! Tail chunks: whole frames of one segment. Which chunks count is left to `tail`.
//!
//! In format 1 a chunk is named by its position. From format 2 on it is named by its number in its epoch, so that a
//! new leader knows which name the old one will try next, and can take that name with a *stop*.
//!
//! ```text
//! by position   0 envelope: start u64, end u64, the segment's first position u64, confirmed u64      64 frames
//! numbered      0 envelope: the same, then number u64, epoch u32, form u32       80 frames (form 0), or packed (1)
//! stop          0 envelope: nothing
//! ```
//!
//! Two fields are there to show damage that would otherwise pass for a shorter log:
//!
//! - A gap between chunks is harmless if a crash left it, and is data loss if a chunk was there and has gone.
//!   *Confirmed* is how far the bucket was known to hold the log when this chunk was made, so a gap before that
//!   position is a loss.
//! - A chunk that is truncated between two frames passes every frame's checksum. *End* says how long it should be.

mod numbered;
mod packed;

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use tierlog_core::parts::envelope::{self, Kind};
use tierlog_core::{Epoch, Position, Result, err};

pub use self::numbered::{ChunkSize, NumberedChunks};
pub use self::packed::{Packed, Unpacked};
use crate::layout::{ChunkName, Layout};
use crate::{Leadership, Store, piece};

const BY_POSITION: Kind = Kind::new(*b"TAIL");
const NUMBERED: Kind = Kind::new(*b"CHNK");
const STOP: Kind = Kind::new(*b"STOP");

pub(crate) const BY_POSITION_HEAD_BYTES: u64 = envelope::HEADER_BYTES as u64 + 32;
pub(crate) const NUMBERED_HEAD_BYTES: u64 = BY_POSITION_HEAD_BYTES + 16;
const FORM_PLAIN: u32 = 0;
const FORM_PACKED: u32 = 1;

/// A chunk that is in the bucket, and its place in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkRef {
    /// The epoch that uploaded it. Its frames may be from earlier ones.
    pub epoch: Epoch,
    /// Its name in that epoch.
    pub name: ChunkName,
    /// Its first position.
    pub start: Position,
    /// The position after its last frame.
    pub end: Position,
    /// Its size in the bucket.
    pub stored_bytes: u64,
}

/// A chunk as the bucket stores it.
#[derive(Clone, Debug)]
pub struct StoredChunk {
    /// What it says of itself.
    pub head: Head,
    /// Its frames.
    pub body: Body,
}

/// What a chunk says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// The positions of its frames.
    pub positions: Range<Position>,
    /// The first position of the segment that it is from.
    pub segment: Position,
    /// How far the bucket was known to hold the log when this chunk was made.
    pub confirmed: Position,
}

/// A chunk's frames, which have checksums of their own.
#[derive(Clone, Debug)]
pub enum Body {
    /// As they are in the log.
    Plain(Bytes),
    /// Compressed. Only a numbered chunk can be.
    Packed(Packed),
}

/// What has a number among an epoch's chunks.
#[derive(Clone, Debug)]
pub(crate) enum Occupant {
    Chunk(Head),
    Stop,
}

impl StoredChunk {
    /// Uploads it, and gives its size.
    ///
    /// A numbered chunk fails with [`Fenced`](tierlog_core::ErrorKind::Fenced) if a stop has its name. One that is
    /// named by its position lands even if its leader is fenced, so [`Leadership::check`] must pass before any of its
    /// records is acknowledged.
    pub async fn upload(&self, leader: &Leadership, name: ChunkName) -> Result<u64> {
        let Leadership { store, layout, epoch, .. } = leader;
        let key = layout.chunk(*epoch, name);
        let parts = self.encode(*epoch, name);
        match store.create(&key, &parts).await? {
            None => Ok(parts.iter().map(|part| part.len() as u64).sum()),
            Some(found) if found == stop() => Err(leader.fenced()),
            Some(_) => Err(store.not_as_written(&key)),
        }
    }

    fn encode(&self, epoch: Epoch, name: ChunkName) -> Vec<Bytes> {
        let Head { positions, segment, confirmed } = &self.head;
        let mut head = Vec::new();
        for position in [positions.start, positions.end, *segment, *confirmed] {
            head.put_u64_le(position.0);
        }
        let (form, body) = match &self.body {
            Body::Plain(frames) => (FORM_PLAIN, std::slice::from_ref(frames)),
            Body::Packed(packed) => (FORM_PACKED, packed.parts()),
        };
        let envelope = match name {
            ChunkName::Position(_) => {
                assert_eq!(form, FORM_PLAIN, "format 1 has no packed chunks");
                BY_POSITION.wrap(&head)
            }
            ChunkName::Number(number) => {
                head.put_u64_le(number);
                head.put_u32_le(epoch.0);
                head.put_u32_le(form);
                NUMBERED.wrap(&head)
            }
        };
        [&[envelope.into()], body].concat()
    }

    /// `bytes` may end anywhere after the envelope. The body is not looked at.
    fn decode(bytes: &Bytes, epoch: Epoch, name: ChunkName) -> Result<Self> {
        let (kind, head_bytes) = match name {
            ChunkName::Position(_) => (BY_POSITION, BY_POSITION_HEAD_BYTES),
            ChunkName::Number(_) => (NUMBERED, NUMBERED_HEAD_BYTES),
        };
        let (mut fields, body) = kind.unwrap(bytes)?;
        if (envelope::HEADER_BYTES + fields.len()) as u64 != head_bytes {
            return Err(err!(Damaged, "its header is malformed"));
        }
        let [start, end, segment, confirmed] = [(); 4].map(|()| Position(fields.get_u64_le()));
        let head = Head { positions: start..end, segment, confirmed };
        let body = bytes.slice_ref(body);
        let ChunkName::Number(number) = name else { return Ok(Self { head, body: Body::Plain(body) }) };

        if (fields.get_u64_le(), fields.get_u32_le()) != (number, epoch.0) {
            return Err(err!(Damaged, "it holds another chunk"));
        }
        if !(1..=piece::MAX_BYTES as u64).contains(&(end - start)) {
            return Err(err!(Damaged, "no chunk goes from position {start} to {end}"));
        }
        match fields.get_u32_le() {
            FORM_PLAIN => Ok(Self { head, body: Body::Plain(body) }),
            FORM_PACKED => Ok(Self { head, body: Body::Packed(Packed::from_stored(body)) }),
            form => Err(err!(Unsupported, "it has the unknown form {form}: upgrade")),
        }
    }
}

impl ChunkRef {
    /// Its key.
    pub fn key(self, layout: Layout) -> String {
        layout.chunk(self.epoch, self.name)
    }

    /// Downloads it. Its frames are not checked.
    pub async fn read(self, store: &Store, layout: Layout) -> Result<StoredChunk> {
        let key = self.key(layout);
        let bytes = store.get(&key).await?.ok_or_else(|| store.missing(&key))?;
        self.decode(&bytes).map_err(|error| store.in_object(&key, error))
    }

    /// Reads its object. Its frames are not checked.
    pub fn decode(self, bytes: &Bytes) -> Result<StoredChunk> {
        let chunk = StoredChunk::decode(bytes, self.epoch, self.name)?;
        let is_whole = match &chunk.body {
            Body::Plain(frames) => frames.len() as u64 == self.end - self.start,
            // Opening it checks its length.
            Body::Packed(_) => true,
        };
        if chunk.head.positions != (self.start..self.end) || !is_whole {
            let end = chunk.head.positions.end;
            return Err(err!(Damaged, "it does not hold positions {} to {end}", self.start));
        }
        Ok(chunk)
    }
}

impl Occupant {
    /// Downloads the first bytes of an object that was listed with this size.
    pub(crate) async fn read(
        store: &Store,
        layout: Layout,
        epoch: Epoch,
        number: u64,
        size: u64,
    ) -> Result<Self> {
        let name = ChunkName::Number(number);
        let key = layout.chunk(epoch, name);
        let bytes = store.get_range(&key, 0..size.min(NUMBERED_HEAD_BYTES)).await?;
        if bytes == stop() {
            return Ok(Self::Stop);
        }
        let chunk = StoredChunk::decode(&bytes, epoch, name).map_err(|error| store.in_object(&key, error))?;
        Ok(Self::Chunk(chunk.head))
    }
}

/// The bytes of every stop. So two leaders that stop an epoch at the same number both succeed.
pub(crate) fn stop() -> Bytes {
    STOP.wrap(&[]).into()
}
