//! Which batches a topic's retention gives up, in the back ends that drop one batch at a time.

use std::time::Duration;

use tierlog_core::TopicSettings;

/// A topic's retention at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    keep_from_ms: i64,
    keep_bytes: u64,
}

impl Retention {
    pub(crate) fn new(settings: &TopicSettings, default: Option<Duration>, now_ms: i64) -> Self {
        let age_ms = settings.retention(default).and_then(|age| i64::try_from(age.as_millis()).ok());
        Self {
            keep_from_ms: age_ms.map_or(i64::MIN, |age_ms| now_ms.saturating_sub(age_ms)),
            keep_bytes: settings.retention_bytes().unwrap_or(u64::MAX),
        }
    }

    /// Whether a shard's oldest batch goes, given when the broker took it and how many bytes follow it.
    pub(crate) fn expires(self, broker_ms: i64, later_bytes: u64) -> bool {
        broker_ms < self.keep_from_ms || later_bytes >= self.keep_bytes
    }
}
