//! Which batches a topic's retention deletes, in the back ends that delete one batch at a time.

use std::time::Duration;

use tierlog_core::{TopicSettings, is_from_the_future};

/// A topic's retention at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    now_ms: i64,
    keep_from_ms: i64,
    keep_bytes: u64,
}

impl Retention {
    pub(crate) fn new(settings: &TopicSettings, default: Option<Duration>, now_ms: i64) -> Self {
        let age_ms = settings.retention(default).and_then(|age| i64::try_from(age.as_millis()).ok());
        Self {
            now_ms,
            keep_from_ms: age_ms.map_or(i64::MIN, |age_ms| now_ms.saturating_sub(age_ms)),
            keep_bytes: settings.retention_bytes().unwrap_or(u64::MAX),
        }
    }

    /// Whether a partition's oldest batch goes, given when the broker took it and how many bytes follow it.
    pub(crate) fn expires(self, broker_ms: i64, later_bytes: u64) -> bool {
        self.is_too_old(broker_ms) || later_bytes >= self.keep_bytes
    }

    pub(crate) fn is_too_old(self, broker_ms: i64) -> bool {
        broker_ms < self.keep_from_ms
    }

    /// Whether retention goes by age, and a batch's age is unknown because the broker's clock was ahead when it
    /// took the batch. Such a batch would keep every later one from expiring until its time came. No batch is
    /// younger than a later one, so it is deleted as soon as a later batch expires.
    pub(crate) fn is_undated(self, broker_ms: i64) -> bool {
        self.keep_from_ms > i64::MIN && is_from_the_future(broker_ms, self.now_ms)
    }
}

/// How far after an undated batch to look for a dated one: 1, 2, 4 and so on, and then `last`.
pub(crate) fn probes(last: u64) -> impl Iterator<Item = u64> {
    (0..u64::BITS).map(|power| 1 << power).take_while(move |distance| *distance < last).chain([last])
}
