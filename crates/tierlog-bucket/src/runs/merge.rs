//! Reading whole runs, and merging them so that a lookup over years reads dozens and not thousands.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use bytes::{Buf, BytesMut};
use futures_util::future::try_join_all;
use tierlog_core::parts::envelope;
use tierlog_core::{Result, err};

use super::{Content, KIND, Posting, Run, RunWriter, Scope};
use crate::layout::Layout;
use crate::piece::{self, Salt};
use crate::{Leadership, Store};

/// How many runs are merged into one. Up to 11 wait at each level, and each costs a lookup two requests. With a fan-in
/// of 16, a lookup over 255 segments would cost 60.
const FAN_IN: usize = 12;
/// Within what 10,000 parts of a multipart upload can hold.
const MAX_MERGED_BYTES: u64 = 64 << 30;
pub(super) const READ_BYTES: u64 = 2 << 20;

/// The next runs to replace by one: the oldest 12 neighbours of a level, or else one that is mostly dead.
pub fn due_for_merging(runs: &[Run]) -> Option<Range<usize>> {
    let can_merge = |group: &[Run]| {
        group.iter().all(|run| run.scope.level == group[0].scope.level)
            && group.iter().map(|run| run.size).sum::<u64>() <= MAX_MERGED_BYTES
    };
    if let Some(at) = runs.windows(FAN_IN).position(can_merge) {
        return Some(at..at + FAN_IN);
    }
    let mostly_dead = runs.iter().position(|run| run.dropped_bytes > run.scope.record_bytes / 2)?;
    Some(mostly_dead..mostly_dead + 1)
}

/// Runs that are being written as one. The caller takes each posting in turn, and gives back those that are live.
pub struct RunMerge<'a> {
    readers: Vec<RunReader<'a>>,
    /// The next posting of each reader that has one, with the reader's index.
    heads: BinaryHeap<Reverse<(Posting, usize)>>,
    writer: RunWriter,
}

impl<'a> RunMerge<'a> {
    /// Begins with runs that are neighbours.
    pub async fn begin(leader: &'a Leadership, runs: &'a [Run]) -> Result<Self> {
        let first = &runs[0].scope;
        let last = &runs[runs.len() - 1].scope;
        let scope = Scope {
            positions: first.positions.start..last.positions.end,
            times: runs.iter().fold(first.times, |times, run| times.join(run.scope.times)),
            record_bytes: runs
                .iter()
                .map(|run| run.scope.record_bytes.saturating_sub(run.dropped_bytes))
                .sum(),
            // A single run is only rewritten without its dead postings, and keeps its level.
            level: if runs.len() > 1 { first.level + 1 } else { first.level },
        };
        let mut readers =
            Vec::from_iter(runs.iter().map(|run| RunReader::new(&leader.store, leader.layout, run)));
        let writer = RunWriter::begin(leader, scope).await?;
        let firsts = try_join_all(readers.iter_mut().map(RunReader::next_posting)).await?;
        let heads =
            firsts.into_iter().enumerate().filter_map(|(index, first)| Some(Reverse((first?, index))));
        Ok(Self { heads: heads.collect(), readers, writer })
    }

    /// The next posting in order.
    pub async fn next_posting(&mut self) -> Result<Option<Posting>> {
        let Some(Reverse((posting, index))) = self.heads.pop() else { return Ok(None) };
        if let Some(next) = self.readers[index].next_posting().await? {
            self.heads.push(Reverse((next, index)));
        }
        Ok(Some(posting))
    }

    /// Puts the posting that was taken last in the new run.
    pub async fn keep(&mut self, posting: Posting) -> Result<()> {
        self.writer.extend([posting]).await
    }

    /// Completes the new run, unless no posting was kept.
    pub async fn finish(self) -> Result<Option<Run>> {
        self.writer.finish().await
    }
}

/// Reads every posting in a run, without the cache, and checks every byte on the way.
#[derive(Debug)]
pub struct RunReader<'a> {
    store: &'a Store,
    key: String,
    run: &'a Run,
    /// Downloaded and not yet decoded, starting at `at`.
    buffer: BytesMut,
    at: u64,
    leaf: std::vec::IntoIter<Posting>,
    previous: Option<Posting>,
}

impl<'a> RunReader<'a> {
    /// Starts at the first posting.
    pub fn new(store: &'a Store, layout: Layout, run: &'a Run) -> Self {
        Self {
            store,
            key: layout.key(run.object),
            run,
            buffer: BytesMut::new(),
            at: 0,
            leaf: Default::default(),
            previous: None,
        }
    }

    /// The next posting, if there is one.
    pub async fn next_posting(&mut self) -> Result<Option<Posting>> {
        while self.leaf.len() == 0 && self.at < self.run.size {
            if self.at == 0 {
                self.read_envelope().await?;
            } else {
                self.read_piece().await?;
            }
        }
        let Some(next) = self.leaf.next() else { return Ok(None) };
        let previous = self.previous.replace(next);
        if previous.is_some_and(|previous| previous >= next) {
            return Err(self.store.in_object(&self.key, err!(Damaged, "its postings are out of order")));
        }
        Ok(Some(next))
    }

    async fn read_envelope(&mut self) -> Result<()> {
        self.fill(envelope::HEADER_BYTES).await?;
        let header = &self.buffer[..envelope::HEADER_BYTES];
        KIND.unwrap(header).map_err(|error| self.store.in_object(&self.key, error))?;
        self.advance(envelope::HEADER_BYTES);
        Ok(())
    }

    /// Reads the next piece, and keeps its postings if it is a leaf.
    async fn read_piece(&mut self) -> Result<()> {
        self.fill(piece::HEADER_BYTES).await?;
        let size = piece::claimed_size(&self.buffer).unwrap_or(usize::MAX);
        self.fill(size).await?;
        let plain = piece::open(&self.buffer[..size], Salt::at(self.run.object, self.at));
        let content = plain.and_then(|plain| Content::decode(&plain));
        if let Content::Leaf(postings) = content.map_err(|error| self.store.in_object(&self.key, error))? {
            self.leaf = postings.into_iter();
        }
        self.advance(size);
        Ok(())
    }

    fn advance(&mut self, bytes: usize) {
        self.buffer.advance(bytes);
        self.at += bytes as u64;
    }

    /// Downloads until the buffer has `wanted` bytes.
    async fn fill(&mut self, wanted: usize) -> Result<()> {
        if wanted > piece::MAX_BYTES || self.at + wanted as u64 > self.run.size {
            return Err(self
                .store
                .in_object(&self.key, err!(Damaged, "a part of it has an impossible length")));
        }
        while self.buffer.len() < wanted {
            let start = self.at + self.buffer.len() as u64;
            let end = self.run.size.min(start + READ_BYTES);
            let bytes = self.store.get_range(&self.key, start..end).await?;
            self.buffer.extend_from_slice(&bytes);
        }
        Ok(())
    }
}
