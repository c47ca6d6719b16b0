//! Deciding what to download before it is asked for.
//!
//! A fetch does not say who sent it, so a reader is known by the offset that it will ask for next. Its window
//! doubles as it reads. A block is *reserved* from the start of its download until a reader is through with it,
//! and all reservations together fit in a third of the cache, so a block is not evicted before its turn.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_bucket::Block;
use tierlog_core::{Offset, PartitionId, Want};
use tokio::time::Instant;

pub(super) const FIRST_WINDOW_BYTES: u64 = 8 << 20;
/// What a block counts as at least, which bounds the requests for very small ones.
const LEAST_BLOCK_BYTES: u64 = 32 << 10;
/// A reader that is silent for this long has gone.
const EXPIRY: Duration = Duration::from_secs(5);
const MAX_READERS: usize = 64 << 10;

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

/// What one want was just given.
pub(super) struct Served {
    pub until: Offset,
    pub bytes: u64,
    /// Whether it came to a block that was not cached.
    pub missed: bool,
}

pub(super) enum Reserved {
    Now,
    Already,
    NoRoom,
}

impl ReadAhead {
    pub fn new(budget_bytes: u64) -> Self {
        let tables = Tables {
            readers: BTreeMap::new(),
            reserved: BTreeMap::new(),
            reserved_bytes: 0,
            swept: Instant::now(),
        };
        Self { budget_bytes, tables: Mutex::new(tables) }
    }

    /// Notes what one of a fetch's `partitions` was served, and gives what to read ahead for it. That is a whole
    /// request's worth at a time, or half of a small window. Waiting for half of a large one would let a quick reader
    /// catch up with the downloads.
    pub(super) fn follow(&self, want: Want, served: Served, partitions: usize) -> Option<Want> {
        let mut tables = self.tables();
        let mut reader = Reader { served_bytes: served.bytes, ahead_bytes: 0, seen: Instant::now() };
        let before = tables.readers.remove(&(want.shard, want.offset));
        if let Some(before) = &before {
            reader.served_bytes += before.served_bytes;
            if !served.missed {
                reader.ahead_bytes = before.ahead_bytes.saturating_sub(served.bytes);
            }
        }
        if served.until >= want.until {
            return None;
        }
        let share_bytes = self.budget_bytes / partitions as u64;
        let window = (4 * reader.served_bytes).max(FIRST_WINDOW_BYTES).min(share_bytes);
        let missing_bytes = window.saturating_sub(reader.ahead_bytes);
        let is_due = before.is_some()
            && missing_bytes > (window / 2).min(FIRST_WINDOW_BYTES)
            && window >= 2 * served.bytes;
        if is_due {
            reader.ahead_bytes = window;
        }
        if tables.readers.len() < MAX_READERS {
            tables.readers.insert((want.shard, served.until), reader);
        }
        is_due.then_some(Want { offset: served.until, max_bytes: window as usize, ..want })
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

    pub(super) fn reserve(&self, partition: PartitionId, block: &Block) -> Reserved {
        let mut tables = self.tables();
        let key = (partition, block.extent.offsets.end);
        if tables.reserved.contains_key(&key) {
            return Reserved::Already;
        }
        let cost = block.extent.bytes.max(LEAST_BLOCK_BYTES);
        if cost > self.budget_bytes.saturating_sub(tables.reserved_bytes) {
            return Reserved::NoRoom;
        }
        let reservation = Reservation { start: block.extent.offsets.start, cost, seen: Instant::now() };
        tables.reserved_bytes += cost;
        tables.reserved.insert(key, reservation);
        Reserved::Now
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
