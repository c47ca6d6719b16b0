//! Building a batch from plain records.

use bytes::{BufMut, Bytes};

use super::{CheckedBatch, Codec, HEADER_BYTES, LENGTH_END, Sequence, Term, TimeRange, write_checksum};
use crate::{ProducerId, Record, Result, err};

/// Collects records into one batch.
#[derive(Debug)]
pub struct BatchBuilder {
    /// Room for the header, then the records.
    bytes: Vec<u8>,
    count: u32,
    now_ms: i64,
    base_timestamp_ms: i64,
    times: TimeRange,
    terms: Vec<Term>,
    lacks_a_key: bool,
}

impl BatchBuilder {
    /// An empty batch, in which records with no time get `now_ms`.
    pub fn new(now_ms: i64) -> Self {
        Self::with_capacity(now_ms, 0)
    }

    /// The same, with room for this many bytes of records.
    pub fn with_capacity(now_ms: i64, record_bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(HEADER_BYTES + record_bytes);
        bytes.resize(HEADER_BYTES, 0);
        Self {
            bytes,
            count: 0,
            now_ms,
            base_timestamp_ms: 0,
            times: TimeRange::EMPTY,
            terms: Vec::new(),
            lacks_a_key: false,
        }
    }

    /// How many records it has.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Its size so far, uncompressed.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a record, unless that would take the uncompressed batch past `max_bytes`. Says whether it did.
    #[must_use]
    pub fn push(&mut self, record: &Record, max_bytes: usize) -> bool {
        let timestamp_ms = record.timestamp_ms.unwrap_or(self.now_ms);
        if self.count == 0 {
            self.base_timestamp_ms = timestamp_ms;
        }
        let time_delta = timestamp_ms.wrapping_sub(self.base_timestamp_ms);
        let numbers = [time_delta, i64::from(self.count), record.headers.len() as i64];
        let headers = record
            .headers
            .iter()
            .map(|header| field_bytes(Some(&header.key)) + field_bytes(header.value.as_ref()));
        let length = 1
            + numbers.into_iter().map(varint_bytes).sum::<usize>()
            + field_bytes(record.key.as_ref())
            + field_bytes(record.value.as_ref())
            + headers.sum::<usize>();
        if self.bytes.len() + varint_bytes(length as i64) + length > max_bytes.min(crate::limits::BATCH_BYTES)
        {
            return false;
        }

        let out = &mut self.bytes;
        put_varint(out, length as i64);
        out.push(0); // Attributes.
        put_varint(out, time_delta);
        put_varint(out, i64::from(self.count));
        put_field(out, record.key.as_ref());
        put_field(out, record.value.as_ref());
        put_varint(out, record.headers.len() as i64);
        for header in &record.headers {
            put_field(out, Some(&header.key));
            put_field(out, header.value.as_ref());
        }
        self.count += 1;
        self.times = self.times.join(TimeRange::at(timestamp_ms));
        self.lacks_a_key |= record.key.is_none();
        self.terms.extend(record.key.as_deref().map(Term::key));
        self.terms.extend(record.tag().map(|tag| Term::tag(tag)));
        true
    }

    /// The batch, uncompressed and of no idempotent producer. It must have a record.
    pub fn finish(self) -> Result<CheckedBatch> {
        self.finish_with(Codec::None, None)
    }

    /// The batch, with this codec and sequence. It must have a record.
    pub fn finish_with(mut self, codec: Codec, sequence: Option<Sequence>) -> Result<CheckedBatch> {
        if self.count == 0 {
            return Err(err!(InvalidBatch, "a batch needs a record"));
        }
        if sequence
            .is_some_and(|sequence| sequence.producer.0 < 0 || sequence.epoch < 0 || sequence.first < 0)
        {
            return Err(err!(InvalidBatch, "a producer's id, epoch and sequence cannot be negative"));
        }
        if codec != Codec::None {
            let packed = codec.compress(&self.bytes[HEADER_BYTES..]);
            self.bytes.truncate(HEADER_BYTES);
            self.bytes.extend(packed.map_err(|error| err!(InvalidBatch, "compressing a batch: {error}"))?);
        }
        let sequence = sequence.unwrap_or(Sequence { producer: ProducerId(-1), epoch: -1, first: -1 });
        let length = self.bytes.len() - LENGTH_END;
        let mut header = &mut self.bytes[..HEADER_BYTES];
        header.put_u64(0); // The base offset, which storage fills in.
        header.put_u32(length as u32);
        header.put_i32(-1); // The leader epoch, likewise.
        header.put_u8(2); // The magic.
        header.put_u32(0); // The checksum, which is written last.
        header.put_u16(codec as u16);
        header.put_u32(self.count - 1);
        header.put_i64(self.base_timestamp_ms);
        header.put_i64(self.times.max_ms);
        header.put_i64(sequence.producer.0);
        header.put_i16(sequence.epoch);
        header.put_i32(sequence.first);
        header.put_u32(self.count);
        write_checksum(&mut self.bytes);
        Ok(CheckedBatch {
            bytes: self.bytes.into(),
            times: self.times,
            terms: self.terms,
            lacks_a_key: self.lacks_a_key,
        })
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

pub(super) fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

pub(super) fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn field_bytes(field: Option<&Bytes>) -> usize {
    field.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len())
}

fn put_field(out: &mut Vec<u8>, field: Option<&Bytes>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.map_or(&[], |bytes| bytes));
}
