//! Which of a topic's records a table holds. It does no I/O.
//!
//! Record times need not rise with offsets, so one offset for each partition cannot say what a run with `--from` and
//! `--until` has written. Instead, time is cut into windows at the ends of each period that was asked for, and each
//! window has offsets of its own. A record is in the table if it lies before the offset of its time's window, and
//! not before the table's start. A table that was never given a period has one window.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tierlog_core::Offset;
use tierlog_core::batch::TimeRange;
use tierlog_http::Point;

/// Windows with the same offsets are joined, so only periods that are apart, or late records, add to them.
const MAX_WINDOWS: usize = 256;
/// In all windows together. Each snapshot holds them all, and a catalog's reply holds every snapshot.
const MAX_OFFSETS: usize = 3 * tierlog_core::limits::TOPIC_PARTITIONS;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Coverage {
    start: Start,
    /// In order of time. Each lasts until the next begins, and the first has no beginning.
    windows: Vec<Window>,
}

/// Where the table's first run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Start {
    Offset(u64),
    Latest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Window {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    since_ms: Option<i64>,
    /// The next to export, by partition. A partition beyond these is at 0.
    offsets: Vec<u64>,
}

impl Coverage {
    /// That of a new table. `ends` has each partition's end.
    pub fn starting_at(from: Point, ends: &[Offset]) -> Self {
        let (start, first) = match from {
            Point::Offset(offset) => (Start::Offset(offset.0), offset.0),
            Point::Latest => (Start::Latest, u64::MAX),
            Point::Earliest | Point::Time(_) => (Start::Offset(0), 0),
        };
        let offsets = ends.iter().map(|end| end.0.min(first)).collect();
        Self { start, windows: vec![Window { since_ms: None, offsets }] }
    }

    /// Refuses a `--from` that carrying on would not honour.
    pub fn check_from(&self, from: Point, ends: &[Offset]) -> Result<()> {
        let wanted = match from {
            // So that the command that started a table may also restart it.
            Point::Latest => return Ok(()),
            Point::Offset(offset) => offset.0,
            Point::Earliest | Point::Time(_) => 0,
        };
        let start = match self.start {
            Start::Offset(start) if start == wanted => return Ok(()),
            Start::Offset(start) if start < wanted => return self.check_leaves_no_hole(wanted, ends),
            Start::Offset(start) => start.to_string(),
            Start::Latest => "latest".to_owned(),
        };
        bail!(
            "the table was started with --from {start}, and earlier offsets cannot be added to it; \
             give that --from again to carry on, or export to a new --to"
        )
    }

    fn check_leaves_no_hole(&self, wanted: u64, ends: &[Offset]) -> Result<()> {
        for (partition, end) in (0..).zip(ends) {
            let next = self.furthest(partition);
            ensure!(
                next.0 >= wanted.min(end.0),
                "--from {wanted} would leave a hole, as the table holds partition {partition} up to offset {next}; \
                 leave --from out to carry on, or export to a new --to"
            );
        }
        Ok(())
    }

    /// Cuts the windows at the ends of `period`, and gives the indexes of those within it.
    pub fn windows_for(&mut self, period: TimeRange) -> Result<Vec<usize>> {
        for cut_ms in [Some(period.min_ms), period.max_ms.checked_add(1)].into_iter().flatten() {
            let index =
                self.windows.partition_point(|window| window.since_ms <= Some(cut_ms)).saturating_sub(1);
            if self.times(index).min_ms != cut_ms {
                let later = Window { since_ms: Some(cut_ms), offsets: self.windows[index].offsets.clone() };
                self.windows.insert(index + 1, later);
            }
        }
        let partitions = self.windows.iter().map(|window| window.offsets.len()).max().unwrap_or(0);
        ensure!(
            self.windows.len() <= MAX_WINDOWS.min(MAX_OFFSETS / partitions.max(1))
                || period == TimeRange::ALL,
            "the table holds too many separate periods; run once without --from and --until, which joins them"
        );
        Ok((0..self.windows.len()).filter(|index| self.times(*index).overlaps(period)).collect())
    }

    /// Joins neighbours that have the same offsets.
    pub fn join_windows(&mut self) {
        for window in &mut self.windows {
            let length = window.offsets.iter().rposition(|offset| *offset > 0).map_or(0, |last| last + 1);
            window.offsets.truncate(length);
        }
        self.windows.dedup_by(|later, earlier| later.offsets == earlier.offsets);
    }

    pub fn window_count(&self) -> usize {
        self.windows.len()
    }

    pub fn times(&self, window: usize) -> TimeRange {
        let end_ms = self.windows.get(window + 1).and_then(|next| next.since_ms);
        TimeRange {
            min_ms: self.windows[window].since_ms.unwrap_or(i64::MIN),
            max_ms: end_ms.map_or(i64::MAX, |end_ms| end_ms - 1),
        }
    }

    pub fn next(&self, window: usize, partition: u32) -> Offset {
        Offset(self.windows[window].offsets.get(partition as usize).copied().unwrap_or(0))
    }

    /// The highest of a partition's offsets in any window.
    pub fn furthest(&self, partition: u32) -> Offset {
        (0..self.windows.len()).map(|window| self.next(window, partition)).max().unwrap_or_default()
    }

    /// Notes that nothing of a window is left to export before `offset`.
    pub fn advance(&mut self, window: usize, partition: u32, offset: Offset) {
        let offsets = &mut self.windows[window].offsets;
        let index = partition as usize;
        offsets.resize(offsets.len().max(index + 1), 0);
        offsets[index] = offsets[index].max(offset.0);
    }

    /// Whether what was read from a table is in order, as every other method takes it to be.
    pub fn is_sound(&self) -> bool {
        self.windows.first().is_some_and(|first| first.since_ms.is_none())
            && self.windows.is_sorted_by(|earlier, later| earlier.since_ms < later.since_ms)
            && self.windows.iter().all(|window| window.since_ms != Some(i64::MIN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_series_of_periods_exports_each_record_once() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let times: Vec<i64> = (0..60).map(|_| random.i64(0..20)).collect();
            let mut copies = vec![0; times.len()];
            let mut coverage = Coverage::starting_at(Point::Earliest, &[Offset(0)]);
            for run in 1..=6 {
                let min_ms = random.i64(0..20);
                let period = TimeRange { min_ms, max_ms: random.i64(min_ms..20) };
                let period = if run == 6 { TimeRange::ALL } else { period };
                let end = run * 10;
                for window in coverage.windows_for(period).unwrap() {
                    for offset in coverage.next(window, 0).0 as usize..end {
                        copies[offset] +=
                            i32::from(coverage.times(window).overlaps(TimeRange::at(times[offset])));
                    }
                    coverage.advance(window, 0, Offset(end as u64));
                }
                coverage.join_windows();
                assert!(coverage.is_sound(), "seed {seed}");
                let mut wanted = (0..end).filter(|offset| period.overlaps(TimeRange::at(times[*offset])));
                assert!(wanted.all(|offset| copies[offset] == 1), "seed {seed}");
            }
            assert_eq!(coverage.window_count(), 1, "seed {seed}");
        }
    }

    #[test]
    fn a_start_that_would_skip_records_is_refused() {
        let ends = [Offset(100)];
        let at = |offset| Point::Offset(Offset(offset));
        let mut coverage = Coverage::starting_at(at(10), &ends);
        coverage.advance(0, 0, Offset(50));
        for from in [at(10), at(50), Point::Latest] {
            coverage.check_from(from, &ends).unwrap();
        }
        for from in [at(9), at(51), Point::Earliest, Point::Time(0)] {
            assert!(coverage.check_from(from, &ends).is_err(), "{from}");
        }
    }
}
