//! A round's records, sorted by day. What does not fit in memory waits in a file that has no name.
//!
//! With it, one Parquet file is open at a time, however many days the partitions' records are spread over.
//!
//! ```text
//! record   partition u32, offset u64, time i64, key, value, headers
//! headers  their size u32, then (name, value)...
//! bytes    their size u32, or all ones for null, then the bytes
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use bytes::{Buf, BufMut};
use tierlog_core::batch::RecordView;

use crate::day::{self, Day};

const MEMORY_BYTES: usize = 32 << 20;
const BLOCK_BYTES: usize = 1 << 20;
/// Each day takes a file, so this bounds a commit whatever times the records claim.
const MAX_DAYS: usize = 4096;
const NULL: u32 = u32::MAX;

pub struct Spool {
    capacity_bytes: u64,
    days: BTreeMap<Day, Blocks>,
    file: Scratch,
    memory_bytes: usize,
    records: u64,
}

/// One day's records, in blocks of whole ones.
#[derive(Default)]
struct Blocks {
    stored: Vec<Range<u64>>,
    last: Vec<u8>,
}

#[derive(Default)]
struct Scratch {
    file: Option<File>,
    bytes: u64,
}

pub struct Record<'a> {
    pub partition: u32,
    pub offset: u64,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    headers: &'a [u8],
}

impl Spool {
    pub fn new(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, days: BTreeMap::new(), file: Scratch::default(), memory_bytes: 0, records: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.file.bytes + self.memory_bytes as u64
    }

    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= self.capacity_bytes || self.days.len() >= MAX_DAYS
    }

    pub fn push(&mut self, partition: u32, record: &RecordView<'_>) -> Result<()> {
        let blocks = self.days.entry(day::of(record.timestamp_ms)).or_default();
        let block = &mut blocks.last;
        let start = block.len();
        block.put_u32_le(partition);
        block.put_u64_le(record.offset.0);
        block.put_i64_le(record.timestamp_ms);
        put_bytes(block, record.key);
        put_bytes(block, record.value);
        block.put_u32_le(0);
        let headers_start = block.len();
        for (name, value) in record.headers() {
            put_bytes(block, Some(name));
            put_bytes(block, value);
        }
        let headers_bytes = (block.len() - headers_start) as u32;
        block[headers_start - size_of::<u32>()..headers_start].copy_from_slice(&headers_bytes.to_le_bytes());
        self.memory_bytes += block.len() - start;
        self.records += 1;

        if block.len() >= BLOCK_BYTES {
            self.memory_bytes -= block.len();
            self.file.store(blocks)?;
        } else if self.memory_bytes >= MEMORY_BYTES {
            self.memory_bytes = 0;
            self.days.values_mut().try_for_each(|blocks| self.file.store(blocks))?;
        }
        Ok(())
    }

    /// In order, each with its number of blocks.
    pub fn days(&self) -> Vec<(Day, usize)> {
        let count = |blocks: &Blocks| blocks.stored.len() + usize::from(!blocks.last.is_empty());
        self.days.iter().map(|(day, blocks)| (*day, count(blocks))).collect()
    }

    /// The records of one block, which is read into `buffer` if it is not in memory.
    pub fn read<'a>(
        &'a self,
        day: Day,
        block: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = Record<'a>>> {
        let blocks = &self.days[&day];
        let mut rest = match blocks.stored.get(block).zip(self.file.file.as_ref()) {
            Some((range, file)) => {
                buffer.resize((range.end - range.start) as usize, 0);
                file.read_exact_at(buffer, range.start).context("cannot read the temporary file")?;
                &buffer[..]
            }
            None => &blocks.last[..],
        };
        Ok(std::iter::from_fn(move || {
            rest.has_remaining().then(|| Record {
                partition: rest.get_u32_le(),
                offset: rest.get_u64_le(),
                timestamp_ms: rest.get_i64_le(),
                key: get_bytes(&mut rest),
                value: get_bytes(&mut rest),
                headers: get_bytes(&mut rest).unwrap_or_default(),
            })
        }))
    }
}

impl Scratch {
    /// Moves a day's last block out of memory.
    fn store(&mut self, blocks: &mut Blocks) -> Result<()> {
        const ADVICE: &str = "cannot write a temporary file; set TMPDIR, or lower --commit-size";
        let block = std::mem::take(&mut blocks.last);
        if block.is_empty() {
            return Ok(());
        }
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile().context(ADVICE)?),
        };
        file.write_all_at(&block, self.bytes).context(ADVICE)?;
        blocks.stored.push(self.bytes..self.bytes + block.len() as u64);
        self.bytes += block.len() as u64;
        Ok(())
    }
}

impl<'a> Record<'a> {
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        let mut rest = self.headers;
        std::iter::from_fn(move || {
            rest.has_remaining().then(|| (get_bytes(&mut rest).unwrap_or_default(), get_bytes(&mut rest)))
        })
    }
}

fn put_bytes(block: &mut Vec<u8>, bytes: Option<&[u8]>) {
    block.put_u32_le(bytes.map_or(NULL, |bytes| bytes.len() as u32));
    block.extend_from_slice(bytes.unwrap_or_default());
}

fn get_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    match rest.get_u32_le() {
        NULL => None,
        size => rest.split_off(..size as usize),
    }
}
