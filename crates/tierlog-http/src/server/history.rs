//! The counters as they stood at past moments, for the console's charts and the rates behind the bill.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Requests, Status, now_ms};
use tierlog_server::Traffic;
use tokio::time::{Instant, sleep};

use super::App;
use crate::api::Throughput;

const INTERVAL: Duration = Duration::from_secs(5);
const OPENING_INTERVAL: Duration = Duration::from_millis(50);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

#[derive(Clone)]
struct Sample {
    at: Instant,
    time_ms: i64,
    written_records: u64,
    written_bytes: u64,
    read_bytes: u64,
    requests: Requests,
}

impl Sample {
    fn take(protocols: &[(&str, &Traffic)], status: Status) -> Self {
        let sum = |count: fn(&Traffic) -> u64| protocols.iter().map(|(_, traffic)| count(traffic)).sum();
        Self {
            at: Instant::now(),
            time_ms: now_ms(),
            written_records: sum(Traffic::written_records),
            written_bytes: sum(|traffic| traffic.writes.bytes()),
            read_bytes: sum(|traffic| traffic.reads.bytes()),
            requests: status.tiers.unwrap_or_default().bucket.requests,
        }
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Every sample of the last hour.
    recent: Mutex<VecDeque<Sample>>,
    /// One for each hour of the last day.
    hourly: Mutex<VecDeque<Sample>>,
}

/// Samples for ever. It begins once storage is open, so that the requests of a start are in no rate.
pub(super) async fn record(app: &App) {
    loop {
        let Some(storage) = app.storage.get() else {
            sleep(OPENING_INTERVAL).await;
            continue;
        };
        app.history.push(Sample::take(&app.protocols(), storage.status().await));
        sleep(INTERVAL).await;
    }
}

impl History {
    fn push(&self, sample: Sample) {
        for (samples, spacing, span) in [(&self.recent, Duration::ZERO, HOUR), (&self.hourly, HOUR, DAY)] {
            let mut samples = samples.lock();
            if samples.back().is_none_or(|last| sample.at - last.at >= spacing) {
                samples.push_back(sample.clone());
            }
            samples.retain(|old| sample.at - old.at <= span);
        }
    }

    /// The oldest count of requests that is kept, and its age.
    pub(super) fn oldest_requests(&self) -> Option<(Requests, Duration)> {
        self.hourly.lock().front().map(|sample| (sample.requests.clone(), sample.at.elapsed()))
    }

    pub(super) fn throughput(&self) -> Throughput {
        let samples = self.recent.lock();
        let mut rates = Throughput::default();
        for (before, after) in samples.iter().zip(samples.iter().skip(1)) {
            let seconds = (after.at - before.at).as_secs_f32();
            let rate =
                |count: fn(&Sample) -> u64| count(after).saturating_sub(count(before)) as f32 / seconds;
            rates.times_ms.push(after.time_ms);
            rates.written_records.push(rate(|sample| sample.written_records));
            rates.written_bytes.push(rate(|sample| sample.written_bytes));
            rates.read_bytes.push(rate(|sample| sample.read_bytes));
            rates.uploaded_bytes.push(rate(|sample| sample.requests.uploaded_bytes));
            rates.downloaded_bytes.push(rate(|sample| sample.requests.downloaded_bytes));
        }
        rates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_days_of_samples_leave_an_hour_of_rates_and_a_day_of_requests() {
        let history = History::default();
        let mut sample = Sample::take(&[], Status::default());
        for _ in 0..48 * 60 {
            sample.at += Duration::from_secs(60);
            sample.written_bytes += 6000;
            sample.requests.put += 1;
            history.push(sample.clone());
        }
        assert_eq!(history.throughput().written_bytes, [100.0; 60]);
        assert_eq!(history.oldest_requests().unwrap().0.put, 24 * 60 + 1);
    }
}
