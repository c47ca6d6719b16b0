//! Walking the records inside a batch.
//!
//! ```text
//! length, attributes u8, timestamp delta, offset delta, key, value, header count, (key, value)...
//! ```
//!
//! Numbers are zigzag varints. A key or value is its length and its bytes; a length of -1 is null.

use std::sync::OnceLock;

use bytes::Bytes;

use super::{Batch, Codec, HEADER_BYTES};
use crate::record::TAG_HEADER;
use crate::{Error, Header, Offset, Record, Result, err};

/// A batch's records, decompressed.
#[derive(Clone, Debug)]
pub struct Records {
    body: Bytes,
    /// The same bytes in a buffer of their own, once a record is taken out.
    copy: OnceLock<Bytes>,
    base_offset: Offset,
    base_timestamp_ms: i64,
    append_time_ms: Option<i64>,
}

/// One record, borrowed from its batch.
#[derive(Clone, Copy, Debug)]
pub struct RecordView<'a> {
    /// Its offset.
    pub offset: Offset,
    /// Its time.
    pub timestamp_ms: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    /// The value of its first header named `tag`.
    pub tag: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl Records {
    pub(super) fn new(batch: Batch<'_>, owner: &Bytes) -> Result<Self> {
        let stored = &batch.bytes()[HEADER_BYTES..];
        let (body, copy) = match batch.codec()? {
            Codec::None => (owner.slice_ref(stored), OnceLock::new()),
            codec => {
                let body = Bytes::from(codec.decompress(stored)?);
                (body.clone(), body.into())
            }
        };
        Ok(Self {
            body,
            copy,
            base_offset: batch.base_offset(),
            base_timestamp_ms: batch.base_timestamp_ms(),
            append_time_ms: batch.append_time_ms(),
        })
    }

    /// Their size, decompressed.
    pub fn size(&self) -> usize {
        self.body.len()
    }

    /// Each record in turn. An error ends them.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Result<RecordView<'_>>> {
        let mut input = Input(&self.body);
        std::iter::from_fn(move || {
            if input.0.is_empty() {
                return None;
            }
            Some(self.read(&mut input).ok_or_else(|| input.give_up()))
        })
    }

    /// For each record, the bytes between its length and its offset delta, and the bytes after that delta.
    pub(super) fn around_offset_deltas(&self) -> impl Iterator<Item = Result<(&[u8], &[u8])>> {
        let mut input = Input(&self.body);
        std::iter::from_fn(move || {
            let has_more = !input.0.is_empty();
            has_more.then(|| input.around_offset_delta().ok_or_else(|| input.give_up()))
        })
    }

    /// One of these records as a value of its own. They share one copy of the batch, as a record that is
    /// kept must not keep a whole segment mapped.
    pub fn to_record(&self, view: &RecordView<'_>) -> Record {
        let copy = self.copy.get_or_init(|| Bytes::copy_from_slice(&self.body));
        let share = |bytes: &[u8]| {
            let start = bytes.as_ptr().addr() - self.body.as_ptr().addr();
            copy.slice(start..start + bytes.len())
        };
        Record {
            key: view.key.map(share),
            value: view.value.map(share),
            headers: view
                .headers()
                .map(|(key, value)| Header { key: share(key), value: value.map(share) })
                .collect(),
            timestamp_ms: Some(view.timestamp_ms),
        }
    }

    #[inline(always)]
    fn read<'a>(&self, input: &mut Input<'a>) -> Option<RecordView<'a>> {
        let mut record = Input(input.nullable()??);
        record.take(1)?; // Attributes.
        let timestamp_ms = self.base_timestamp_ms.wrapping_add(record.varint(10)?);
        let offset = self.base_offset.0.wrapping_add(u64::try_from(record.int()?).ok()?);
        let key = record.nullable()?;
        let value = record.nullable()?;
        let header_count = u32::try_from(record.int()?).ok()?;
        let headers = record.0;
        let mut tag = None;
        for _ in 0..header_count {
            let (name, value) = record.header()?;
            if tag.is_none() && name == TAG_HEADER {
                tag = Some(value);
            }
        }
        record.0.is_empty().then_some(RecordView {
            offset: Offset(offset),
            timestamp_ms: self.append_time_ms.unwrap_or(timestamp_ms),
            key,
            value,
            tag: tag.flatten(),
            headers,
        })
    }
}

impl<'a> RecordView<'a> {
    /// Its headers' names and values, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut input = Input(self.headers);
        std::iter::from_fn(move || input.header())
    }
}

/// Every reader gives `None` for malformed input.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    #[inline(always)]
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    #[inline(always)]
    fn varint(&mut self, max_bytes: u32) -> Option<i64> {
        let mut zigzag = 0;
        for index in 0..max_bytes {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    /// Java's consumer refuses a 32-bit number in over five bytes, whatever its value.
    #[inline(always)]
    fn int(&mut self) -> Option<i32> {
        i32::try_from(self.varint(5)?).ok()
    }

    #[inline(always)]
    fn nullable(&mut self) -> Option<Option<&'a [u8]>> {
        match self.int()? {
            -1 => Some(None),
            length => self.take(usize::try_from(length).ok()?).map(Some),
        }
    }

    #[inline(always)]
    fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((self.nullable()??, self.nullable()?))
    }

    fn around_offset_delta(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        let whole = self.nullable()??;
        let mut record = Input(whole);
        record.take(1)?; // Attributes.
        record.varint(10)?; // The timestamp delta.
        let before = &whole[..whole.len() - record.0.len()];
        record.int()?; // The offset delta.
        Some((before, record.0))
    }

    /// Ends the input at a malformed record.
    #[cold]
    fn give_up(&mut self) -> Error {
        self.0 = &[];
        err!(CorruptBatch, "a record in the batch is malformed")
    }
}
