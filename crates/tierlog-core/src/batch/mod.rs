//! Kafka's v2 record batch, which is the unit of storage.
//!
//! ```text
//!  0 base offset i64      8 length i32 (of what follows)     12 leader epoch i32     16 magic = 2
//! 17 CRC-32C u32 (of what follows)     21 attributes u16     23 last offset delta i32
//! 27 base timestamp i64     35 max timestamp i64     43 producer id i64     51 producer epoch i16
//! 53 base sequence i32      57 record count i32      61 records, compressed as the attributes say
//! ```
//!
//! Numbers are big-endian. The checksum leaves out the base offset and the leader epoch, so storage fills
//! those two in and keeps the rest as the producer sent it.

mod builder;
mod check;
mod codec;
mod control;
mod lz4;
mod records;
mod renumber;
mod sift;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use builder::BatchBuilder;
pub use check::{CheckedBatch, Term, TimeRange};
pub use codec::Codec;
pub use records::{RecordView, Records};
#[doc(hidden)]
pub use sift::{Sifted, Sifter};

use crate::{Epoch, Offset, ProducerId, Result, err};

/// The size of a batch with no records.
pub const HEADER_BYTES: usize = 61;
/// The size of the front of a batch that [`CheckedBatch::placed`] rewrites.
pub const PLACE_BYTES: usize = 16;

const LENGTH_END: usize = 12;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const MAX_TIMESTAMP_AT: usize = 35;
const PRODUCER_AT: usize = 43;
const COUNT_AT: usize = 57;

const CODEC_BITS: u16 = 0x07;
const APPEND_TIME_BIT: u16 = 0x08;
const TRANSACTIONAL_BIT: u16 = 0x10;
const CONTROL_BIT: u16 = 0x20;

/// An idempotent producer's id, epoch and sequence number, as a batch carries them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    /// The producer.
    pub producer: ProducerId,
    /// The producer's epoch.
    pub epoch: i16,
    /// The sequence number of the batch's first record.
    pub first: i32,
}

impl Sequence {
    /// Whether it comes after `other` in the same epoch. Numbers wrap, so that is the nearer half of the circle.
    pub fn is_later_than(self, other: Self) -> bool {
        let ahead = self.first.wrapping_sub(other.first) & i32::MAX;
        self.epoch == other.epoch && (1..i32::MAX / 2).contains(&ahead)
    }
}

/// One batch, of the right length and magic. Nothing else about it has been checked.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a>(&'a [u8]);

impl<'a> Batch<'a> {
    /// The batch at the front of `bytes`.
    pub fn first_of(bytes: &'a [u8]) -> Result<Self> {
        if let Some(magic) = bytes.get(MAGIC_AT).filter(|magic| **magic != 2) {
            return Err(err!(InvalidBatch, "only record batches of format 2 are stored, not format {magic}"));
        }
        if bytes.len() < HEADER_BYTES {
            return Err(err!(CorruptBatch, "{} bytes are too few for a record batch", bytes.len()));
        }
        let length = (u32::from_be_bytes(Self(bytes).field(8)) as usize).saturating_add(LENGTH_END);
        match bytes.get(..length) {
            Some(batch) if length >= HEADER_BYTES => Ok(Self(batch)),
            _ => Err(err!(CorruptBatch, "a batch of {} bytes gives its length as {length}", bytes.len())),
        }
    }

    /// Each of the batches that lie back to back in `bytes`. An error ends them.
    pub fn each(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Self>> {
        std::iter::from_fn(move || {
            let batch = (!bytes.is_empty()).then(|| Self::first_of(bytes))?;
            bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.0.len()..]);
            Some(batch)
        })
    }

    /// All of it.
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether its CRC-32C is right.
    pub fn has_its_checksum(self) -> bool {
        u32::from_be_bytes(self.field(CRC_AT)) == checksum(self.0)
    }

    /// The offset of its first record.
    pub fn base_offset(self) -> Offset {
        Offset(u64::from_be_bytes(self.field(0)))
    }

    /// How many offsets it spans.
    pub fn span(self) -> u32 {
        u32::from_be_bytes(self.field(23)).wrapping_add(1)
    }

    /// The offset after its last record.
    pub fn end_offset(self) -> Offset {
        self.base_offset() + u64::from(self.span())
    }

    /// The epoch in which it was stored.
    pub fn leader_epoch(self) -> Epoch {
        Epoch(u32::from_be_bytes(self.field(12)))
    }

    /// The same, unless it is -1, as in a batch that Kafka has converted from an older format.
    #[doc(hidden)]
    pub fn known_leader_epoch(self) -> Option<Epoch> {
        Some(self.leader_epoch()).filter(|epoch| i32::try_from(epoch.0).is_ok())
    }

    /// The latest time of its records, as its header gives it.
    #[doc(hidden)]
    pub fn max_timestamp_ms(self) -> i64 {
        i64::from_be_bytes(self.field(MAX_TIMESTAMP_AT))
    }

    /// How its records are compressed.
    pub fn codec(self) -> Result<Codec> {
        Codec::from_bits(self.attributes() & CODEC_BITS)
    }

    /// Its sequence, if the producer is idempotent.
    pub fn sequence(self) -> Option<Sequence> {
        let producer = ProducerId(i64::from_be_bytes(self.field(PRODUCER_AT)));
        let epoch = i16::from_be_bytes(self.field(51));
        let first = i32::from_be_bytes(self.field(53));
        (producer.0 >= 0).then_some(Sequence { producer, epoch, first })
    }

    /// Its records, decompressed. `owner` is the buffer that the batch lies in, which they then share.
    pub fn records(self, owner: &Bytes) -> Result<Records> {
        Records::new(self, owner)
    }

    fn attributes(self) -> u16 {
        u16::from_be_bytes(self.field(ATTRIBUTES_AT))
    }

    fn base_timestamp_ms(self) -> i64 {
        i64::from_be_bytes(self.field(27))
    }

    /// The time of every record, when the broker's clock has replaced the producer's.
    fn append_time_ms(self) -> Option<i64> {
        (self.attributes() & APPEND_TIME_BIT != 0).then(|| self.max_timestamp_ms())
    }

    /// How many records it holds.
    #[doc(hidden)]
    pub fn count(self) -> u32 {
        u32::from_be_bytes(self.field(COUNT_AT))
    }

    fn field<const N: usize>(self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a batch holds a whole header")
    }
}

fn checksum(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES_AT..])
}

fn write_checksum(batch: &mut [u8]) {
    let crc = checksum(batch);
    batch[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
}
