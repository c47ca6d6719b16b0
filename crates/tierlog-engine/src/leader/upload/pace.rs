//! How soon a chunk may follow the last one while writes wait for the bucket. Each chunk is a billed request.
//!
//! With a budget, each chunk runs up a *debt* of one period, which time pays off. Chunks go early while the debt is
//! within an allowance, and then one in each period.
//!
//! A producer has a few requests in flight, and sends the next as each is answered. It is quickest when all of them
//! share a chunk. Once they are split over two, each half waits for the interval after the other's, for ever. So a
//! busy log lets a burst finish, and joins halves that are split.

use std::collections::VecDeque;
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
/// How long after an acknowledgement the writes that it sets off may take to arrive.
const BURST: Duration = Duration::from_millis(2);
/// With no write for this long, a busy log's producers are taken to be waiting for answers.
const SILENCE: Duration = Duration::from_millis(5);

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
    /// When each chunk that is on its way was cut, oldest first.
    in_flight: VecDeque<Instant>,
    last_landed: Option<Instant>,
    /// How long that chunk took.
    upload_time: Duration,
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
            in_flight: VecDeque::new(),
            last_landed: None,
            upload_time: Duration::ZERO,
        }
    }

    pub fn note_overlap(&mut self) {
        self.last_overlap = Some(Instant::now());
    }

    /// When a chunk that somebody waits for may be cut, unless that is too far off to say. If that is later than now,
    /// ask again then.
    pub fn next_cut(&self, last_write: Option<Instant>) -> Option<Instant> {
        let Some(last_cut) = self.last_cut else { return Some(Instant::now()) };
        let is_busy = self.last_overlap.is_some_and(|seen| seen.elapsed() < BUSY_FOR);
        let allowance = if is_busy { BUSY_ALLOWANCE } else { LONE_ALLOWANCE };
        let by_budget = self.debt.saturating_sub(allowance).min(self.period);
        let earliest = last_cut.checked_add(self.commit_interval.max(by_budget))?;
        if !is_busy || Instant::now() < earliest {
            return Some(earliest);
        }
        let are_producers_waiting = last_write.is_some_and(|written| written + SILENCE <= earliest);
        let latest = earliest.checked_add(self.commit_interval)?;
        if are_producers_waiting && !self.in_flight.is_empty() && last_cut + self.upload_time + BURST < latest
        {
            // The last chunk's producers would have to wait longer for the chunk after this one. When it lands, this is
            // asked again.
            return Some(latest);
        }
        let burst_end = self.last_landed.map_or(earliest, |landed| landed + BURST);
        Some(burst_end.clamp(earliest, latest))
    }

    /// Notes a chunk, whether or not anybody waited for it.
    pub fn note_cut(&mut self) {
        let now = Instant::now();
        let paid_off = self.last_cut.map_or(Duration::ZERO, |last_cut| now - last_cut);
        // A flood of full chunks cannot be held back, and must not slow the writes of the hour after it.
        self.debt = self.debt.saturating_sub(paid_off).min(LONE_ALLOWANCE) + self.period;
        self.last_cut = Some(now);
        self.in_flight.push_back(now);
    }

    /// Notes that the oldest chunk on its way has landed.
    pub fn note_landed(&mut self) {
        self.last_landed = Some(Instant::now());
        self.upload_time = self.in_flight.pop_front().map_or(Duration::ZERO, |cut| cut.elapsed());
    }
}
