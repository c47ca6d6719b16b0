//! Taking records out of stored batches.
//!
//! A record that stays keeps its offset. A batch that loses some here spans only from its first record to its last, so a
//! reader that gets it always finds a record at or after the offset that it asked for. The offsets between
//! batches are covered by *gaps*, which are batches with no records. So an offset that no batch spans is still a loss.

use std::ops::Range;

use bytes::{BufMut, Bytes};

use super::builder::{put_varint, varint_bytes};
use super::{
    Batch, COUNT_AT, CheckedBatch, Codec, HEADER_BYTES, LENGTH_END, RecordView, Records, TimeRange,
    write_checksum,
};
use crate::{Epoch, Offset, Result, err, limits};

const LAST_OFFSET_DELTA_AT: usize = 23;
const BASE_SEQUENCE_AT: usize = 53;
/// The most offsets that Kafka's clients take in one batch.
pub(super) const MAX_SPAN: u64 = i32::MAX as u64;
/// A producer may have compressed better than we do, so a batch can grow. An archive takes a block of nearly twice the
/// largest batch.
const MAX_SIFTED_BYTES: usize = limits::BATCH_BYTES / 2 * 3;

/// Collects what is left of consecutive batches.
#[derive(Debug)]
#[doc(hidden)]
pub struct Sifter {
    sifted: Sifted,
    /// The offsets before this are covered.
    end: Offset,
    /// A gap that the next may still extend, with the leader epoch of its last offset. A consumer that resumes after
    /// a gap names that epoch, and would take an earlier one's end for a truncation.
    gap: Option<(Range<Offset>, Epoch)>,
}

/// What a [`Sifter`] has collected.
#[derive(Debug)]
#[doc(hidden)]
pub struct Sifted {
    /// Batches and gaps, back to back.
    pub batches: Vec<u8>,
    /// The times of the records that [`Sifter::retain`] has kept.
    pub times: TimeRange,
    /// How many records it has taken out.
    pub removed: u64,
}

impl Sifter {
    /// No gap will reach back before `start`.
    pub fn starting_at(start: Offset) -> Self {
        let sifted = Sifted { batches: Vec::new(), times: TimeRange::EMPTY, removed: 0 };
        Self { sifted, end: start, gap: None }
    }

    /// Adds a batch as it is. A gap joins the one before it.
    pub fn keep(&mut self, batch: Batch<'_>) {
        if batch.is_gap() {
            return self.omit(batch);
        }
        self.write_gap();
        self.sifted.batches.extend_from_slice(batch.bytes());
        self.end = batch.end_offset();
    }

    /// Adds a gap in a batch's place.
    pub fn omit(&mut self, batch: Batch<'_>) {
        self.skip(batch.base_offset()..batch.end_offset(), batch.leader_epoch());
    }

    /// Adds the records of a batch that `stays` accepts. A marker stays whole: its key is no record's, and some
    /// clients fail on one that is empty. `owner` is the buffer that the batch lies in.
    pub fn retain(
        &mut self,
        batch: Batch<'_>,
        owner: &Bytes,
        mut stays: impl FnMut(&RecordView<'_>) -> bool,
    ) -> Result<()> {
        if batch.is_control() || batch.is_gap() {
            self.keep(batch);
            return Ok(());
        }
        let records = batch.records(owner)?;
        let mut verdicts = Vec::new();
        for record in records.iter() {
            let record = record?;
            let verdict = stays(&record);
            if verdict {
                self.sifted.times = self.sifted.times.join(TimeRange::at(record.timestamp_ms));
            } else {
                self.sifted.removed += 1;
            }
            verdicts.push(verdict);
        }
        // A mirrored batch may begin with offsets that have no record, and so before the start though it loses none.
        if !verdicts.contains(&false) && batch.base_offset() >= self.end {
            self.keep(batch);
            return Ok(());
        }
        if let Some(rebuilt) = rebuild(batch, &records, &verdicts)? {
            let rebuilt = Batch(&rebuilt);
            self.skip(batch.base_offset()..rebuilt.base_offset(), batch.leader_epoch());
            self.keep(rebuilt);
        }
        self.omit(batch);
        Ok(())
    }

    /// Ends the last gap.
    pub fn finish(mut self) -> Sifted {
        self.write_gap();
        self.sifted
    }

    /// Covers those of the offsets that are not covered yet.
    fn skip(&mut self, offsets: Range<Offset>, epoch: Epoch) {
        let start = offsets.start.max(self.end);
        if start >= offsets.end {
            return;
        }
        match &mut self.gap {
            Some((gap, last_epoch)) if gap.end == start && offsets.end - gap.start <= MAX_SPAN => {
                gap.end = offsets.end;
                *last_epoch = epoch;
            }
            _ => {
                self.write_gap();
                self.gap = Some((start..offsets.end, epoch));
            }
        }
        self.end = offsets.end;
    }

    fn write_gap(&mut self) {
        if let Some((offsets, epoch)) = self.gap.take() {
            self.sifted.batches.extend_from_slice(&gap(offsets, epoch));
        }
    }
}

fn gap(offsets: Range<Offset>, epoch: Epoch) -> [u8; HEADER_BYTES] {
    let mut gap = [0xff; HEADER_BYTES]; // No times, producer or sequence.
    let mut front = &mut gap[..];
    front.put_u64(offsets.start.0);
    front.put_u32((HEADER_BYTES - LENGTH_END) as u32);
    front.put_u32(epoch.0);
    front.put_u8(2); // The magic.
    front.put_u32(0); // The checksum, which is written last.
    front.put_u16(0); // The attributes.
    front.put_u32((offsets.end - offsets.start - 1) as u32);
    (&mut gap[COUNT_AT..]).put_u32(0);
    write_checksum(&mut gap);
    gap
}

impl CheckedBatch {
    /// A gap over as many of these offsets as one batch can span.
    pub(crate) fn gap_within(offsets: Range<Offset>) -> Self {
        let bytes = gap(offsets.start..offsets.end.min(offsets.start + MAX_SPAN), Epoch(0)).to_vec().into();
        Self { bytes, times: TimeRange::EMPTY, terms: Vec::new(), lacks_a_key: false }
    }
}

impl Batch<'_> {
    /// Whether it has no records, and only stands for its offsets.
    #[doc(hidden)]
    pub fn is_gap(self) -> bool {
        self.count() == 0
    }
}

/// The batch with only the records whose verdict is true, if there are any. Offsets and times count from the first of
/// them, so the header keeps nothing of the others. The codec, the producer and the transaction stay.
fn rebuild(batch: Batch<'_>, records: &Records, verdicts: &[bool]) -> Result<Option<Vec<u8>>> {
    let all = records.iter().zip(records.around_offset_deltas()).zip(verdicts);
    let mut body = Vec::new();
    let mut base = None;
    let mut last_delta = 0;
    let mut max_ms = i64::MIN;
    let mut count = 0;
    for ((record, parts), _) in all.filter(|(_, stays)| **stays) {
        let record = record?;
        let (_, key_value_and_headers) = parts?;
        let (base_offset, base_ms) = *base.get_or_insert((record.offset, record.timestamp_ms));
        let time_delta = record.timestamp_ms.wrapping_sub(base_ms);
        last_delta = (record.offset - base_offset).cast_signed();
        let length = 1 + varint_bytes(time_delta) + varint_bytes(last_delta) + key_value_and_headers.len();
        put_varint(&mut body, length as i64);
        body.push(0); // The attributes.
        put_varint(&mut body, time_delta);
        put_varint(&mut body, last_delta);
        body.extend_from_slice(key_value_and_headers);
        max_ms = max_ms.max(record.timestamp_ms);
        count += 1;
    }
    let Some((base_offset, base_ms)) = base else { return Ok(None) };
    let codec = batch.codec()?;
    if codec != Codec::None {
        body = codec.compress(&body).map_err(|error| err!(InvalidBatch, "compressing a batch: {error}"))?;
    }
    if body.len() > MAX_SIFTED_BYTES {
        return Err(err!(TooLarge, "the batch at offset {base_offset} would grow to {} bytes", body.len()));
    }

    let mut bytes = [&batch.bytes()[..HEADER_BYTES], &body].concat();
    let length = (bytes.len() - LENGTH_END) as u32;
    let mut front = &mut bytes[..];
    front.put_u64(base_offset.0);
    front.put_u32(length);
    let mut extent = &mut bytes[LAST_OFFSET_DELTA_AT..];
    extent.put_u32(last_delta as u32);
    extent.put_i64(base_ms);
    extent.put_i64(max_ms);
    if let Some(sequence) = batch.sequence() {
        let skipped = (base_offset - batch.base_offset()) as i32;
        (&mut bytes[BASE_SEQUENCE_AT..]).put_i32(sequence.first.wrapping_add(skipped) & i32::MAX);
    }
    (&mut bytes[COUNT_AT..]).put_u32(count);
    write_checksum(&mut bytes);
    Ok(Some(bytes))
}
