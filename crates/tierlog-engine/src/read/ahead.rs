//! Deciding what to download before it is asked for.
//!
//! A fetch does not say who sent it, so a reader is known by the offset that it will ask for next. Its window
//! doubles as it reads. A block is *reserved* from the start of its download until a reader is through with it,
//! and all reservations together fit in a third of the cache, so a block is not evicted before its turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tierlog_bucket::{Block, Urgency};
use tierlog_core::{Offset, PartitionId, Want};
use tokio::time::Instant;

use crate::log::{Log, View};

const FIRST_WINDOW_BYTES: u64 = 8 << 20;
/// What a block counts as at least, which bounds the requests for very small ones.
const LEAST_BLOCK_BYTES: u64 = 32 << 10;
/// A reader that is silent for this long has gone.
const EXPIRY: Duration = Duration::from_secs(5);
const MAX_READERS: usize = 64 << 10;
/// How many partitions' directories are loaded together.
const GROUP: usize = 256;

pub(crate) struct ReadAhead {
    budget_bytes: u64,
    tables: Mutex<Tables>,
}

struct Tables {
    readers: BTreeMap<(PartitionId, Offset), Reader>,
    /// By the offset at which each block ends.
    reserved: BTreeMap<(PartitionId, Offset), Reservation>,
    reserved_bytes: u64,
    swept: Instant,
}

struct Reservation {
    start: Offset,
    cost: u64,
    /// When a reader was last on its way to the block.
    seen: Instant,
}

struct Reader {
    served_bytes: u64,
    /// How much has been asked for beyond its offset.
    ahead_bytes: u64,
    seen: Instant,
}

impl ReadAhead {
    pub fn new(budget_bytes: u64) -> Self {
        let (readers, reserved) = Default::default();
        let tables = Tables { readers, reserved, reserved_bytes: 0, swept: Instant::now() };
        Self { budget_bytes, tables: Mutex::new(tables) }
    }

    /// Notes that one of a fetch's `peers` was served up to `next`, and gives what to read ahead for it. That is
    /// half a window or more at a time, so that requests are large.
    pub(super) fn follow(
        &self,
        want: Want,
        next: Offset,
        served: u64,
        missed: bool,
        peers: usize,
    ) -> Option<Want> {
        let mut tables = self.tables();
        let known = tables.readers.remove(&(want.shard, want.offset));
        let is_known = known.is_some();
        let (before, ahead_bytes) = known.map_or((0, 0), |reader| (reader.served_bytes, reader.ahead_bytes));
        let ahead_bytes = if missed { 0 } else { ahead_bytes.saturating_sub(served) };
        let mut reader = Reader { served_bytes: before + served, ahead_bytes, seen: Instant::now() };
        let window = (4 * reader.served_bytes).max(FIRST_WINDOW_BYTES).min(self.budget_bytes / peers as u64);
        let is_due = is_known && next < want.until && ahead_bytes < window / 2 && window >= 2 * served;
        if is_due {
            reader.ahead_bytes = window;
        }
        if next < want.until && tables.readers.len() < MAX_READERS {
            tables.readers.insert((want.shard, next), reader);
        }
        is_due.then_some(Want { offset: next, max_bytes: window as usize, ..want })
    }

    /// Keeps the blocks that lie straight ahead of these wants reserved, however slowly they are read.
    pub(super) fn renew<'a>(&self, wants: impl Iterator<Item = &'a Want>) {
        let mut tables = self.tables.lock();
        let now = Instant::now();
        for want in wants {
            let mut at = want.offset;
            for ((_, end), block) in
                tables.reserved.range_mut((want.shard, at + 1)..=(want.shard, Offset::MAX))
            {
                if block.start > at {
                    break;
                }
                block.seen = now;
                at = *end;
            }
        }
    }

    pub(super) fn release(&self, partition: PartitionId, block: &Block) {
        let mut tables = self.tables();
        if let Some(released) = tables.reserved.remove(&(partition, block.extent.offsets.end)) {
            tables.reserved_bytes -= released.cost;
        }
    }

    /// Says whether the block was reserved just now, or gives `None` if there is no room for it.
    fn reserve(&self, partition: PartitionId, block: &Block) -> Option<bool> {
        let mut tables = self.tables();
        let key = (partition, block.extent.offsets.end);
        if tables.reserved.contains_key(&key) {
            return Some(false);
        }
        let cost = block.extent.bytes.max(LEAST_BLOCK_BYTES);
        tables.reserved_bytes =
            tables.reserved_bytes.checked_add(cost).filter(|sum| *sum <= self.budget_bytes)?;
        tables
            .reserved
            .insert(key, Reservation { start: block.extent.offsets.start, cost, seen: Instant::now() });
        Some(true)
    }

    fn tables(&self) -> parking_lot::MutexGuard<'_, Tables> {
        let mut tables = self.tables.lock();
        if tables.swept.elapsed() > EXPIRY / 4 {
            tables.swept = Instant::now();
            tables.readers.retain(|_, reader| reader.seen.elapsed() < EXPIRY);
            tables.reserved.retain(|_, block| block.seen.elapsed() < EXPIRY);
            tables.reserved_bytes = tables.reserved.values().map(|block| block.cost).sum();
        }
        tables
    }
}

impl Log {
    /// Downloads, as far as the budget goes, what a fetch missed and then what its readers will want next. The
    /// first miss is downloaded whatever the budget, so that every reader makes progress.
    pub(super) fn prefetch(self: &Arc<Self>, view: &Arc<View>, misses: Vec<Want>, ahead: Vec<Want>) {
        if misses.is_empty() && ahead.is_empty() {
            return;
        }
        let log = self.clone();
        let view = view.clone();
        let mut must_load = !misses.is_empty();
        let one_fetch =
            |want: Want| Want { max_bytes: want.max_bytes.min(FIRST_WINDOW_BYTES as usize), ..want };
        let wants: Vec<_> = misses.into_iter().map(one_fetch).chain(ahead).collect();
        self.host.spawn(async move {
            for group in wants.chunks(GROUP) {
                let mut listing = Vec::new();
                for want in group {
                    listing.push(log.history(&view, want).blocks(
                        want.offset,
                        want.until,
                        want.max_bytes.max(1) as u64,
                    ));
                }
                for (want, blocks) in group.iter().zip(join_all(listing).await) {
                    // The reader may have been served meanwhile, and then nobody would release the block.
                    let history = log.history(&view, want);
                    for block in blocks.unwrap_or_default().into_iter().filter(|it| !history.is_cached(it)) {
                        let urgency = match log.read_ahead.reserve(want.shard, &block) {
                            _ if std::mem::take(&mut must_load) => Urgency::Waited,
                            Some(true) => Urgency::Ahead,
                            Some(false) => continue,
                            None => return,
                        };
                        drop(history.with(urgency).read(&block));
                    }
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_keeps_the_blocks_straight_ahead_of_it_and_no_others() {
        let ahead = ReadAhead::new(100);
        for (partition, start, end) in [(1, 0, 10), (1, 10, 20), (1, 20, 30), (1, 50, 60), (2, 10, 20)] {
            let block = Reservation { start: Offset(start), cost: 1, seen: Instant::now() };
            ahead.tables().reserved.insert((PartitionId(partition), Offset(end)), block);
        }
        tokio::time::advance(2 * EXPIRY).await;
        ahead.renew([Want::new(PartitionId(1), Offset(15), 1)].iter());
        let kept =
            Vec::from_iter(ahead.tables().reserved.keys().map(|(partition, end)| (partition.0, end.0)));
        assert_eq!((kept, ahead.tables().reserved_bytes), (vec![(1, 20), (1, 30)], 2));
    }
}
