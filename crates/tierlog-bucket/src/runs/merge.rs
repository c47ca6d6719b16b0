//! Reading runs through, and merging them so that a lookup over years reads dozens and not thousands.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use bytes::{Buf, BytesMut};
use tierlog_core::parts::envelope;
use tierlog_core::{Result, err};

use super::{Content, KIND, Posting, Run, RunWriter, Scope};
use crate::layout::Layout;
use crate::piece::{self, Salt};
use crate::{Leadership, Store};

/// Up to 11 runs wait at each level, and each costs a lookup two requests. With 16, 255 segments would cost 60.
const FAN_IN: usize = 12;
/// Within what 10,000 parts of a multipart upload can hold.
const MAX_MERGED_BYTES: u64 = 64 << 30;
const READ_BYTES: u64 = 2 << 20;

/// The next runs to replace by one: the oldest 12 neighbours of a level, or else one that is mostly dead.
pub fn due_for_merging(runs: &[Run]) -> Option<Range<usize>> {
    let ripe = |group: &[Run]| {
        group.iter().all(|run| run.scope.level == group[0].scope.level)
            && group.iter().map(|run| run.size).sum::<u64>() <= MAX_MERGED_BYTES
    };
    let mostly_dead = || runs.iter().position(|run| run.dropped_bytes > run.scope.record_bytes / 2);
    runs.windows(FAN_IN)
        .position(ripe)
        .map(|at| at..at + FAN_IN)
        .or_else(|| mostly_dead().map(|at| at..at + 1))
}

/// Writes one run with the postings of `runs` that `live` accepts, unless there are none.
pub async fn merge(
    leader: &Leadership,
    runs: &[Run],
    live: impl Fn(&Posting) -> bool,
) -> Result<Option<Run>> {
    let first = &runs[0].scope;
    let last = &runs[runs.len() - 1].scope;
    let scope = Scope {
        positions: first.positions.start..last.positions.end,
        times: runs.iter().fold(first.times, |times, run| times.join(run.scope.times)),
        record_bytes: runs.iter().map(|run| run.scope.record_bytes.saturating_sub(run.dropped_bytes)).sum(),
        level: first.level + u8::from(runs.len() > 1),
    };
    let mut readers: Vec<_> =
        runs.iter().map(|run| RunReader::new(&leader.store, leader.layout, run)).collect();
    let mut writer = RunWriter::begin(leader, scope).await?;
    let mut heads = BinaryHeap::new();
    let firsts = futures_util::future::try_join_all(readers.iter_mut().map(RunReader::next_posting)).await?;
    heads.extend(firsts.into_iter().enumerate().filter_map(|(index, first)| Some(Reverse((first?, index)))));
    while let Some(Reverse((posting, index))) = heads.pop() {
        writer.extend(Some(posting).filter(&live)).await?;
        heads.extend(readers[index].next_posting().await?.map(|next| Reverse((next, index))));
    }
    writer.finish().await
}

/// A read of every posting in a run, past the cache, that checks every byte on the way.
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
            self.next_piece().await?;
        }
        let next = self.leaf.next();
        if next.is_some() && std::mem::replace(&mut self.previous, next) >= next {
            return Err(self.store.blame(&self.key, err!(Damaged, "its postings are out of order")));
        }
        Ok(next)
    }

    async fn next_piece(&mut self) -> Result<()> {
        self.fill(if self.at == 0 { envelope::HEADER_BYTES } else { piece::HEADER_BYTES }).await?;
        let size =
            if self.at == 0 { Some(envelope::HEADER_BYTES) } else { piece::claimed_size(&self.buffer) };
        let size = size.unwrap_or(usize::MAX);
        self.fill(size).await?;
        let stored = &self.buffer[..size];
        let content = match self.at {
            0 => KIND.unwrap(stored).map(|_| None),
            at => piece::open(stored, Salt::at(self.run.object, at))
                .and_then(|plain| Content::decode(&plain))
                .map(Some),
        };
        if let Some(Content::Leaf(postings)) = content.map_err(|error| self.store.blame(&self.key, error))? {
            self.leaf = postings.into_iter();
        }
        self.buffer.advance(size);
        self.at += size as u64;
        Ok(())
    }

    async fn fill(&mut self, wanted: usize) -> Result<()> {
        if wanted > piece::MAX_BYTES || self.at + wanted as u64 > self.run.size {
            return Err(self.store.blame(&self.key, err!(Damaged, "a part of it has an impossible length")));
        }
        while self.buffer.len() < wanted {
            let start = self.at + self.buffer.len() as u64;
            self.buffer.extend_from_slice(
                &self.store.get_range(&self.key, start..self.run.size.min(start + READ_BYTES)).await?,
            );
        }
        Ok(())
    }
}
