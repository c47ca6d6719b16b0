//! How soon a chunk may follow the last one while writes wait for the bucket. Each chunk is a billed request.
//!
//! With a budget, each chunk runs up a *debt* of one period, which time pays off. Chunks go early while the debt is
//! within an allowance, and then one in each period.

use std::time::Duration;

use tokio::time::Instant;

use crate::options::Options;

/// A writer that waits for each answer gains nothing by sharing a chunk, so it may run up this much.
const LONE_ALLOWANCE: Duration = Duration::from_secs(60);
/// Writes that overlap do share chunks, so a busy log is held to its budget after a short burst.
const BUSY_ALLOWANCE: Duration = Duration::from_secs(1);
/// A producer with all its requests in flight sends nothing until they are answered, and its next write would then pass
/// for a lone one. So a log counts as busy for this long after an overlap.
const BUSY_FOR: Duration = Duration::from_secs(1);

pub(super) struct Pace {
    /// The least time between chunks.
    commit_interval: Duration,
    /// The time between chunks that the budget pays for. Without a budget it is zero.
    period: Duration,
    last_cut: Option<Instant>,
    /// The debt just after that cut.
    debt: Duration,
    /// When several writes were last seen to wait at once.
    last_overlap: Option<Instant>,
}

impl Pace {
    pub fn new(options: &Options) -> Self {
        let period = options.commit_budget.map(|per_second| Duration::from_secs(1) / per_second.get());
        Self {
            commit_interval: options.commit_interval,
            period: period.unwrap_or_default(),
            last_cut: None,
            debt: Duration::ZERO,
            last_overlap: None,
        }
    }

    pub fn note_overlap(&mut self) {
        self.last_overlap = Some(Instant::now());
    }

    /// When a chunk that somebody waits for may be cut, unless that is too far off to say.
    pub fn next_cut(&self) -> Option<Instant> {
        let Some(last_cut) = self.last_cut else { return Some(Instant::now()) };
        let is_busy = self.last_overlap.is_some_and(|seen| seen.elapsed() < BUSY_FOR);
        let allowance = if is_busy { BUSY_ALLOWANCE } else { LONE_ALLOWANCE };
        let by_budget = self.debt.saturating_sub(allowance).min(self.period);
        last_cut.checked_add(self.commit_interval.max(by_budget))
    }

    /// Notes a chunk, whether or not anybody waited for it.
    pub fn note_cut(&mut self) {
        let now = Instant::now();
        let paid_off = self.last_cut.map_or(Duration::ZERO, |last_cut| now - last_cut);
        // A flood of full chunks cannot be held back, and must not slow the writes of the hour after it.
        self.debt = self.debt.saturating_sub(paid_off).min(LONE_ALLOWANCE) + self.period;
        self.last_cut = Some(now);
    }
}
