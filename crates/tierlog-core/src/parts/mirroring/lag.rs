//! Working out how long a copy has been behind, from its mirror's reports.
//!
//! Records' times are whatever their producers say, so it goes by the broker's clock alone. It notes where the source
//! ended at some moment. Once the copy has passed that offset, it has all that the source had at that moment.

use crate::Offset;
use crate::mirror::{Lag, Report};

/// A mirror reports several times within this. After it, a copy that had everything may have fallen behind.
const FRESH_MS: u64 = 10_000;
const PROBLEM_BYTES: usize = 500;

/// One partition's. It is only in its leader's memory.
#[derive(Clone, Debug)]
pub struct LagTracker {
    report: Report,
    reported_ms: Option<i64>,
    caught_up_ms: i64,
    /// An end of the source that the copy has yet to reach, and when it was reported.
    goal: Option<(Offset, i64)>,
}

impl LagTracker {
    /// Nothing is known of the time before `now_ms`.
    pub fn new(now_ms: i64) -> Self {
        Self { report: Report::default(), reported_ms: None, caught_up_ms: now_ms, goal: None }
    }

    /// Notes a report on a copy that ends at `end`.
    pub fn note(&mut self, mut report: Report, end: Offset, now_ms: i64) {
        if let Some((_, reported_ms)) = self.goal.take_if(|(goal, _)| *goal <= end) {
            self.caught_up_ms = reported_ms;
        }
        match report.source_end.filter(|_| !report.is_stopped) {
            Some(source_end) if source_end <= end => {
                self.caught_up_ms = now_ms;
                self.goal = None;
            }
            Some(source_end) => self.goal = self.goal.or(Some((source_end, now_ms))),
            None => {}
        }
        report.source_end = report.source_end.or(self.report.source_end);
        if let Some(problem) = &mut report.problem {
            problem.truncate(problem.floor_char_boundary(PROBLEM_BYTES));
        }
        self.report = report;
        self.reported_ms = Some(now_ms);
    }

    /// The lag at this moment.
    pub fn lag(&self, now_ms: i64) -> Lag {
        let since = |ms: i64| now_ms.saturating_sub(ms).max(0).unsigned_abs();
        let behind_ms = since(self.caught_up_ms);
        let is_caught_up = self.goal.is_none() && self.report.problem.is_none() && behind_ms < FRESH_MS;
        Lag {
            report: self.report.clone(),
            reported_ms_ago: self.reported_ms.map(since),
            behind_ms: if is_caught_up { 0 } else { behind_ms },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(source_end: u64) -> Report {
        Report { source_end: Some(Offset(source_end)), ..Report::default() }
    }

    #[test]
    fn a_copy_that_is_always_a_little_behind_has_a_small_lag() {
        let mut tracker = LagTracker::new(0);
        for second in 1..100 {
            tracker.note(at(second * 10), Offset(second * 10 - 5), second as i64 * 1000);
        }
        assert_eq!(tracker.lag(99_000).behind_ms, 1000);
    }

    #[test]
    fn the_lag_grows_once_the_mirror_is_silent_or_stopped() {
        let mut tracker = LagTracker::new(0);
        tracker.note(at(10), Offset(10), 1000);
        assert_eq!([3000, 61_000].map(|now_ms| tracker.lag(now_ms).behind_ms), [0, 60_000]);
        tracker.note(Report { is_stopped: true, ..at(5) }, Offset(10), 61_000);
        assert_eq!(tracker.lag(61_000).behind_ms, 60_000);
    }
}
