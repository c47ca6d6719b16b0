//! The frame, which is the unit of the CommitLog and of tail chunks.
//!
//! ```text
//! 0 CRC-32 u32     4 length u32 (of the whole frame)     8 kind u8     9 flags u8     10 zero u16
//! 12 epoch u32     16 partition u64     24 broker time i64     32 payload
//!
//! 1 batch        min record time i64, max record time i64, a Kafka batch.  Flag 1: its terms are indexed
//! 2 epoch start  nothing
//! 3 trim         the partition's new first offset u64
//! 4 commits      a group's name, and its changed commits, in postcard's encoding
//! 5 filler       zeros, in the place of frames that a repair gave up
//! 6 leave        the log that the partition moves to u16. No batch of it follows, unless it arrives again
//! 7 arrive       the catalog entry that moved the partition here, and its state, in postcard's encoding
//! 8 arrive       the same, and then its transactions and source. This kind and the later ones are in format 2 only
//! 9 transaction  a `TransactionEvent`, in postcard's encoding
//! 10 group       a `GroupChange`, likewise
//! 11 erasure     an `Erasure`, likewise
//! 12 mirror      a `MirrorEvent`, likewise
//! ```
//!
//! Numbers are little-endian. The checksum covers the frame's position, as a u64, and then bytes 4 onwards,
//! so a frame is valid in one place only.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use tierlog_core::batch::{Batch, CheckedBatch, PLACE_BYTES, Term, TimeRange};
use tierlog_core::format::{AsV1, Frozen};
use tierlog_core::parts::erasures::Erasure;
use tierlog_core::parts::group_records::GroupChange;
use tierlog_core::parts::mirroring::MirrorEvent;
use tierlog_core::parts::transactions::TransactionEvent;
use tierlog_core::parts::{Handover, envelope};
use tierlog_core::{Commit, Epoch, Error, LogId, Offset, PartitionId, Position, Result, err};

/// The size of a frame with no payload.
pub const HEADER_BYTES: usize = 32;
/// What a frame adds to a batch.
pub const BATCH_OVERHEAD_BYTES: usize = HEADER_BYTES + 16;

const BATCH: u8 = 1;
const EPOCH_START: u8 = 2;
const TRIM: u8 = 3;
const COMMITS: u8 = 4;
const FILLER: u8 = 5;
const LEAVE: u8 = 6;
const ARRIVE: u8 = 7;
const ARRIVE_V2: u8 = 8;
const TRANSACTION: u8 = 9;
const GROUP: u8 = 10;
const ERASURE: u8 = 11;
const MIRROR: u8 = 12;
const INDEXED_FLAG: u8 = 1;

/// Who wrote a frame, and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The writer's epoch.
    pub epoch: Epoch,
    /// The writer's clock.
    pub broker_ms: i64,
}

/// A change that is not a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The first frame of an epoch.
    EpochStart,
    /// A partition's first offset moves up.
    Trim(PartitionId, Offset),
    /// A group's commits are set or removed.
    Commits(String, Vec<(PartitionId, Option<Commit>)>),
    /// This many bytes that say nothing, so that positions have no holes.
    Filler(usize),
    /// A partition moves to that log, and takes no more writes in this one.
    Leave(PartitionId, LogId),
    /// A partition has moved here, by the catalog entry of this number.
    Arrive(PartitionId, u64, Box<Handover>),
    /// A transaction takes a step.
    Transaction(TransactionEvent),
    /// A group's members or settings change.
    Group(GroupChange),
    /// Keys are erased from a topic's partitions.
    Erase(Arc<Erasure>),
    /// A partition that is a mirror's copy changes.
    Mirror(PartitionId, MirrorEvent),
}

/// A batch as a frame holds it.
#[derive(Clone, Copy, Debug)]
pub struct StoredBatch<'a> {
    /// Its partition.
    pub partition: PartitionId,
    /// The batch, with its offset and epoch filled in.
    pub batch: Batch<'a>,
    /// The true range of its records' times.
    pub times: TimeRange,
    /// Whether its keys and tags belong in the indexes.
    pub indexed: bool,
}

/// What a frame says.
#[derive(Clone, Debug)]
pub enum Content<'a> {
    /// A batch.
    Batch(StoredBatch<'a>),
    /// Anything else.
    Event(Event),
}

/// What the header of a frame that has not been checked claims.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    /// The frame's size, which is at least that of its header.
    pub length: usize,
    /// Its partition, if it holds a batch. It is then at least [`BATCH_OVERHEAD_BYTES`] long.
    pub batch_of: Option<PartitionId>,
}

impl Outline {
    /// Reads the header at the front of `bytes`, which need not have the rest of the frame.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let header = bytes.get(..HEADER_BYTES)?;
        let length = (&header[4..]).get_u32_le() as usize;
        let is_batch = header[8] == BATCH && length >= BATCH_OVERHEAD_BYTES;
        let batch_of = is_batch.then(|| PartitionId((&header[16..]).get_u64_le()));
        (length >= HEADER_BYTES).then_some(Self { length, batch_of })
    }
}

/// One frame.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// Where it starts.
    pub position: Position,
    bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the front of `bytes`, if its length and checksum are right for this position.
    pub fn checked(bytes: &'a [u8], position: Position) -> Option<Self> {
        Self::trusted(bytes, position)
            .filter(|frame| (&frame.bytes[..4]).get_u32_le() == checksum(position, &[frame.bytes]))
    }

    /// The same without the checksum, for bytes that were just written or checked.
    pub fn trusted(bytes: &'a [u8], position: Position) -> Option<Self> {
        let length = bytes.get(4..8)?.get_u32_le() as usize;
        bytes.get(..length).filter(|_| length >= HEADER_BYTES).map(|bytes| Self { position, bytes })
    }

    /// Checks one that was taken on trust.
    pub fn check(self) -> Result<Self> {
        Self::checked(self.bytes, self.position).ok_or_else(|| fails_its_checksum(self.position))
    }

    /// Its size, and whose batch it holds.
    pub fn outline(self) -> Outline {
        Outline::of(self.bytes).expect("a frame has a header")
    }

    /// All of it.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Where the next frame starts.
    pub fn end(self) -> Position {
        self.position + self.bytes.len() as u64
    }

    /// Who wrote it, and when.
    pub fn origin(self) -> Origin {
        Origin { epoch: Epoch((&self.bytes[12..]).get_u32_le()), broker_ms: (&self.bytes[24..]).get_i64_le() }
    }

    /// What it says.
    pub fn content(self) -> Result<Content<'a>> {
        let partition = PartitionId((&self.bytes[16..]).get_u64_le());
        let mut payload = &self.bytes[HEADER_BYTES..];
        if self.bytes[9] & !INDEXED_FLAG != 0 || self.bytes[10..12] != [0, 0] {
            return Err(err!(
                Unsupported,
                "the frame at position {} has unknown flags: upgrade",
                self.position
            ));
        }
        let content = match self.bytes[8] {
            BATCH => payload.get(16..).and_then(|batch| Batch::first_of(batch).ok()).map(|batch| {
                let times = TimeRange { min_ms: payload.get_i64_le(), max_ms: payload.get_i64_le() };
                Content::Batch(StoredBatch {
                    partition,
                    batch,
                    times,
                    indexed: self.bytes[9] & INDEXED_FLAG != 0,
                })
            }),
            EPOCH_START => Some(Content::Event(Event::EpochStart)),
            FILLER => Some(Content::Event(Event::Filler(payload.len()))),
            TRIM => payload
                .try_get_u64_le()
                .ok()
                .map(|first| Content::Event(Event::Trim(partition, Offset(first)))),
            COMMITS => envelope::parse(payload)
                .ok()
                .map(|(group, AsV1(commits))| Content::Event(Event::Commits(group, commits))),
            LEAVE => {
                payload.try_get_u16_le().ok().map(|to| Content::Event(Event::Leave(partition, LogId(to))))
            }
            ARRIVE => envelope::parse(payload).ok().map(|(entry, AsV1(handover))| {
                Content::Event(Event::Arrive(partition, entry, Box::new(handover)))
            }),
            ARRIVE_V2 => {
                envelope::parse(payload).ok().map(|(entry, AsV1(handover), transactions_and_source)| {
                    Content::Event(Event::Arrive(
                        partition,
                        entry,
                        Box::new(Handover { transactions_and_source, ..handover }),
                    ))
                })
            }
            TRANSACTION => {
                envelope::parse(payload).ok().map(|event| Content::Event(Event::Transaction(event)))
            }
            GROUP => envelope::parse(payload).ok().map(|change| Content::Event(Event::Group(change))),
            ERASURE => envelope::parse(payload).ok().map(|erasure| Content::Event(Event::Erase(erasure))),
            MIRROR => {
                envelope::parse(payload).ok().map(|event| Content::Event(Event::Mirror(partition, event)))
            }
            kind => {
                return Err(err!(
                    Unsupported,
                    "the frame at position {} is of unknown kind {kind}: upgrade",
                    self.position
                ));
            }
        };
        content.ok_or_else(|| err!(Damaged, "the frame at position {} is malformed", self.position))
    }

    /// Its batch, if it holds one.
    pub fn batch(self) -> Result<Option<StoredBatch<'a>>> {
        Ok(match self.content()? {
            Content::Batch(stored) => Some(stored),
            Content::Event(_) => None,
        })
    }
}

/// The frames in a run of bytes, up to the first that is not valid.
#[derive(Clone, Debug)]
pub struct Frames<'a> {
    rest: &'a [u8],
    position: Position,
    read: fn(&'a [u8], Position) -> Option<Frame<'a>>,
}

impl<'a> Frames<'a> {
    /// Checks each frame.
    pub fn checked(bytes: &'a [u8], position: Position) -> Self {
        Self { rest: bytes, position, read: Frame::checked }
    }

    /// For bytes that were just written or checked.
    pub fn trusted(bytes: &'a [u8], position: Position) -> Self {
        Self { rest: bytes, position, read: Frame::trusted }
    }

    /// Where the valid frames end.
    pub fn end(mut self) -> Position {
        self.by_ref().for_each(drop);
        self.position
    }

    /// Where the frames end that together have at most this many bytes, or else the first.
    pub fn end_within(mut self, bytes: u64) -> Position {
        let limit = self.position + bytes;
        let first = self.next().map_or(self.position, Frame::end);
        self.map(Frame::end).take_while(|end| *end <= limit).last().unwrap_or(first)
    }

    /// Checks that the frames went on to the end of the bytes.
    pub fn finish(mut self) -> Result<()> {
        self.by_ref().for_each(drop);
        if self.rest.is_empty() { Ok(()) } else { Err(fails_its_checksum(self.position)) }
    }
}

fn fails_its_checksum(position: Position) -> Error {
    err!(Damaged, "the frame at position {position} fails its checksum")
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Frame<'a>> {
        let frame = (self.read)(self.rest, self.position)?;
        self.rest = &self.rest[frame.bytes.len()..];
        self.position = frame.end();
        Some(frame)
    }
}

/// A frame that is ready to be written, except for its checksum. A batch's bulk is borrowed, not copied.
#[derive(Debug)]
pub struct Draft<'a> {
    front: [u8; BATCH_OVERHEAD_BYTES + PLACE_BYTES],
    front_bytes: usize,
    rest: std::borrow::Cow<'a, [u8]>,
    pub(crate) origin: Origin,
    pub(crate) batch: Option<DraftBatch<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftBatch<'a> {
    pub(crate) partition: PartitionId,
    /// Its header, which need not have its offset yet.
    pub(crate) batch: Batch<'a>,
    pub(crate) base_offset: Offset,
    pub(crate) times: TimeRange,
    /// Those that go in the index.
    pub(crate) terms: &'a [Term],
}

impl<'a> Draft<'a> {
    /// A frame that puts a batch at an offset, in a leader epoch.
    pub fn batch(
        origin: Origin,
        partition: PartitionId,
        batch: &'a CheckedBatch,
        (base_offset, leader_epoch): (Offset, Epoch),
        indexed: bool,
    ) -> Self {
        let (place, rest) = batch.placed(base_offset, leader_epoch);
        let times = batch.times();
        let min = times.min_ms.to_le_bytes();
        let max = times.max_ms.to_le_bytes();
        let (flags, terms) = if indexed { (INDEXED_FLAG, batch.terms()) } else { (0, &[][..]) };
        let draft = Self::new(origin, [BATCH, flags], partition, &[&min, &max, &place], rest.into());
        Self {
            batch: Some(DraftBatch { partition, batch: batch.batch(), base_offset, times, terms }),
            ..draft
        }
    }

    /// Another disk's frame, byte for byte, which is valid at its own position only. `terms` are its batch's, if
    /// that is indexed.
    pub fn copy(frame: Frame<'a>, stored: Option<StoredBatch<'a>>, terms: &'a [Term]) -> Self {
        let batch = stored.map(|StoredBatch { partition, batch, times, .. }| DraftBatch {
            partition,
            batch,
            base_offset: batch.base_offset(),
            times,
            terms,
        });
        Self { front: [0; _], front_bytes: 0, rest: frame.bytes.into(), origin: frame.origin(), batch }
    }

    /// A frame of an event.
    pub fn event(origin: Origin, event: &Event) -> Self {
        let (kind, partition, payload) = match event {
            Event::EpochStart => (EPOCH_START, PartitionId(0), Vec::new()),
            Event::Filler(bytes) => (FILLER, PartitionId(0), vec![0; *bytes]),
            Event::Trim(partition, first) => (TRIM, *partition, first.0.to_le_bytes().to_vec()),
            Event::Commits(group, commits) => (COMMITS, PartitionId(0), encode(&(group, commits.freeze()))),
            Event::Leave(partition, to) => (LEAVE, *partition, to.0.to_le_bytes().to_vec()),
            Event::Arrive(partition, entry, handover) if handover.transactions_and_source.is_empty() => {
                (ARRIVE, *partition, encode(&(entry, handover.freeze())))
            }
            Event::Arrive(partition, entry, handover) => (
                ARRIVE_V2,
                *partition,
                encode(&(entry, handover.freeze(), &handover.transactions_and_source)),
            ),
            Event::Transaction(event) => (TRANSACTION, PartitionId(0), encode(event)),
            Event::Group(change) => (GROUP, PartitionId(0), encode(change)),
            Event::Erase(erasure) => (ERASURE, PartitionId(0), encode(erasure)),
            Event::Mirror(partition, event) => (MIRROR, *partition, encode(event)),
        };
        Self::new(origin, [kind, 0], partition, &[], payload.into())
    }

    /// The frame's size.
    pub fn size(&self) -> usize {
        self.front_bytes + self.rest.len()
    }

    /// The frame as it is written at `position`.
    pub(crate) fn at(&mut self, position: Position) -> [&[u8]; 2] {
        let is_a_copy = self.front_bytes == 0;
        if !is_a_copy {
            let crc = checksum(position, &[&self.front[..self.front_bytes], &self.rest]);
            self.front[..4].copy_from_slice(&crc.to_le_bytes());
        }
        [&self.front[..self.front_bytes], &self.rest]
    }

    fn new(
        origin: Origin,
        kind_and_flags: [u8; 2],
        partition: PartitionId,
        prefix: &[&[u8]],
        rest: std::borrow::Cow<'a, [u8]>,
    ) -> Self {
        let front_bytes = HEADER_BYTES + prefix.iter().map(|part| part.len()).sum::<usize>();
        let mut front = [0; BATCH_OVERHEAD_BYTES + PLACE_BYTES];
        let mut out = &mut front[4..];
        out.put_u32_le((front_bytes + rest.len()) as u32);
        out.put_slice(&kind_and_flags);
        out.put_u16_le(0);
        out.put_u32_le(origin.epoch.0);
        out.put_u64_le(partition.0);
        out.put_i64_le(origin.broker_ms);
        for part in prefix {
            out.put_slice(part);
        }
        Self { front, front_bytes, rest, origin, batch: None }
    }
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types can be encoded")
}

/// The first part starts with the checksum's own four bytes, which are left out.
fn checksum(position: Position, parts: &[&[u8]]) -> u32 {
    /// `crc32fast` uses a slow method for short slices, so up to this much is copied together and summed at once.
    const GATHERED_BYTES: usize = 384;
    let position = position.0.to_le_bytes();
    let mut hasher = crc32fast::Hasher::new();
    let mut gathered = [0; GATHERED_BYTES];
    let mut used = 0;
    for part in [&position, &parts[0][4..]].iter().chain(&parts[1..]) {
        let (head, rest) = part.split_at(part.len().min(GATHERED_BYTES - used));
        gathered[used..][..head.len()].copy_from_slice(head);
        used += head.len();
        if !rest.is_empty() {
            hasher.update(&gathered[..used]);
            used = 0;
            hasher.update(rest);
        }
    }
    hasher.update(&gathered[..used]);
    hasher.finalize()
}
