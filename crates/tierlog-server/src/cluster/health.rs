//! The state of a whole cluster, as one broker has gathered it from the others.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tierlog_core::{LogId, Requests, Tiers};

use super::Broker;

/// Who is down, what is wrong, and how much is not in the bucket, across all brokers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// Every broker, running or not, in order of id.
    pub brokers: Vec<BrokerHealth>,
    /// What is wrong anywhere, a line each.
    pub problems: Vec<String>,
    /// What needs no action yet, a line each.
    pub warnings: Vec<String>,
    /// The sums of the brokers' reports.
    pub totals: Totals,
    /// Why those sums may be too low, a line each. While this is not empty, the totals do not show that all is
    /// uploaded.
    pub doubts: Vec<String>,
}

/// One broker of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BrokerHealth {
    /// What it last said of itself. Of one that no running broker has seen, only the id is known.
    #[serde(flatten)]
    pub broker: Broker,
    /// Whether it runs.
    pub state: BrokerState,
    /// When it went down, in milliseconds since 1970, if a running broker saw that.
    pub down_since_ms: Option<i64>,
    /// Its own figures, if it gave them.
    pub report: Option<Report>,
}

/// Whether a broker runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrokerState {
    /// It has given its report.
    Up,
    /// It has a lease in etcd, and does not answer.
    Silent,
    /// Its process has ended, or its lease has expired.
    Down,
    /// Its release gives no report, or the broker that asks has no lease itself.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What a broker says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// Its own problems.
    pub problems: Vec<String>,
    /// The logs that `tiers` covers.
    pub logs: Vec<LogId>,
    /// Its disk, and its logs' part of the bucket.
    pub tiers: Tiers,
    /// Its count of requests `window_ms` ago, from which their rate follows.
    pub earlier_requests: Requests,
    /// The time since its start, and at most about a day.
    pub window_ms: u64,
}

/// Figures of [`Tiers`], summed over brokers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// Bytes that are not in the bucket yet.
    pub unshipped_bytes: u64,
    /// The age of the oldest of those, or 0.
    pub unshipped_age_ms: u64,
    /// Bytes that are in no archive yet.
    pub unarchived_bytes: u64,
    /// The bytes of log on the leaders' disks.
    pub disk_bytes: u64,
    /// How many archives there are.
    pub archives: u64,
    /// Their size in the bucket.
    pub stored_bytes: u64,
    /// The size of the batches in them, before the archives' compression.
    pub record_bytes: u64,
}

impl Totals {
    /// Adds one broker's figures.
    pub fn add(&mut self, tiers: &Tiers) {
        self.unshipped_age_ms = self.unshipped_age_ms.max(tiers.unshipped_age_ms);
        for (sum, more) in [
            (&mut self.unshipped_bytes, tiers.unshipped_bytes),
            (&mut self.unarchived_bytes, tiers.unarchived_bytes),
            (&mut self.disk_bytes, tiers.disk.bytes),
            (&mut self.archives, tiers.bucket.archives),
            (&mut self.stored_bytes, tiers.bucket.stored_bytes),
            (&mut self.record_bytes, tiers.bucket.record_bytes),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

impl BrokerHealth {
    /// When it went down, as people read it: `2026-03-04 10:00:00 UTC`.
    pub fn down_since(&self) -> Option<String> {
        /// The year 10000, which has no such form.
        const END_MS: u64 = 253_402_300_800_000;
        let ms = u64::try_from(self.down_since_ms?).ok().filter(|ms| *ms < END_MS)?;
        let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(ms));
        Some(time.to_string().replace('T', " ").replace('Z', " UTC"))
    }
}
