//! What a protocol's server counts of its clients. Counting takes no lock and allocates nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tierlog_core::{Append, Placed, Result};

/// One protocol's counters, since the start.
#[derive(Debug, Default)]
pub struct Traffic {
    /// Requests that write records. Their time runs until they are durable.
    pub writes: Flow,
    /// Reads that gave records or failed. Their time leaves out any wait for new records.
    pub reads: Flow,
    written_records: AtomicU64,
    connections: AtomicU64,
}

impl Traffic {
    /// Counts the batches that an append stored.
    pub fn note_placed(&self, appends: &[Append], places: &[Result<Placed>]) {
        let mut bytes = 0;
        let mut records = 0;
        for (append, _) in appends.iter().zip(places).filter(|(_, place)| place.is_ok()) {
            let batch = append.batch.batch();
            bytes += batch.bytes().len();
            records += u64::from(batch.span());
        }
        self.writes.bytes.fetch_add(bytes as u64, Relaxed);
        self.written_records.fetch_add(records, Relaxed);
    }

    /// Counts a mirror's request, with its batches' bytes.
    pub fn note_import(&self, started: Instant, bytes: usize, failed: bool) {
        self.writes.bytes.fetch_add(bytes as u64, Relaxed);
        self.note_write(started, failed);
    }

    /// Counts a request that wrote, as it is answered.
    pub fn note_write(&self, started: Instant, failed: bool) {
        self.writes.note(started.elapsed(), failed);
    }

    /// Counts a read, unless it found nothing.
    pub fn note_read(&self, started: Instant, bytes: usize, failed: bool) {
        if bytes > 0 || failed {
            self.reads.bytes.fetch_add(bytes as u64, Relaxed);
            self.reads.note(started.elapsed(), failed);
        }
    }

    /// Counts a connection until what this gives is dropped.
    pub fn note_connection(self: &Arc<Self>) -> impl Send + use<> {
        struct Open(Arc<Traffic>);
        impl Drop for Open {
            fn drop(&mut self) {
                self.0.connections.fetch_sub(1, Relaxed);
            }
        }
        self.connections.fetch_add(1, Relaxed);
        Open(self.clone())
    }

    /// The records in the batches that were stored.
    pub fn written_records(&self) -> u64 {
        self.written_records.load(Relaxed)
    }

    /// The connections that are open.
    pub fn connections(&self) -> u64 {
        self.connections.load(Relaxed)
    }
}

/// The upper bounds of the histogram of times.
const BOUNDS_MICROS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];

/// Requests in one direction. It has cache lines of its own, so that readers do not slow writers.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Flow {
    bytes: AtomicU64,
    failures: AtomicU64,
    micros: AtomicU64,
    /// The requests that fell under each bound and over the one before; then those over all.
    counts: [AtomicU64; BOUNDS_MICROS.len() + 1],
}

impl Flow {
    fn note(&self, time: Duration, failed: bool) {
        let micros = time.as_micros() as u64;
        self.counts[BOUNDS_MICROS.partition_point(|bound| *bound < micros)].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
        if failed {
            self.failures.fetch_add(1, Relaxed);
        }
    }

    /// The bytes of their records.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// How many failed, wholly or in part.
    pub fn failures(&self) -> u64 {
        self.failures.load(Relaxed)
    }

    /// The sum of their times.
    pub fn total_time(&self) -> Duration {
        Duration::from_micros(self.micros.load(Relaxed))
    }

    /// For each of some rising times, how many took no longer. The last is `None`, and counts them all.
    pub fn histogram(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        self.counts.iter().enumerate().scan(0, |sum, (index, count)| {
            *sum += count.load(Relaxed);
            Some((BOUNDS_MICROS.get(index).copied().map(Duration::from_micros), *sum))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_on_a_bound_counts_under_it_and_counts_accumulate() {
        let flow = Flow::default();
        for micros in [100, 101, 60_000_000] {
            flow.note(Duration::from_micros(micros), micros == 101);
        }
        let counts: Vec<_> = flow.histogram().map(|(_, count)| count).collect();
        assert_eq!((&counts[..3], &counts[15..]), (&[1, 2, 2][..], &[2, 3][..]));
        assert_eq!((flow.failures(), flow.total_time().as_micros()), (1, 60_000_201));
    }
}
