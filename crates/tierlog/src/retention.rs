//! What `topic create` and `topic alter` say before they set a retention or compaction, which delete records for good.

use std::time::Duration;

use anyhow::Result;
use tierlog_core::settings::month_warning;
use tierlog_http::api::{Partition, TopicDescription};
use tierlog_http::{Client, Point};
use tierlog_storage::{TopicSettings, now_ms};

use crate::output::{self, count};

/// The settings that decide what a topic keeps.
const KEYS: [&str; 3] = ["cleanup.policy", "retention.bytes", "retention.ms"];
/// Records that would expire this soon count as deleted: there is no time to notice a mistake.
const SOON_MS: i64 = 5 * 60_000;

/// What each partition of a topic keeps. `None` is all.
#[derive(Clone, Copy)]
struct Limits {
    age: Option<Duration>,
    bytes: Option<u64>,
}

/// Warns of values whose unit is likely not the one that was meant.
pub fn warn_of_units(set: &[(String, String)]) {
    for (key, value) in set {
        let warning = match (key.as_str(), value.trim().parse::<u64>()) {
            ("retention.ms" | "retention.bytes", Ok(0)) => {
                Some("0 keeps nothing; -1 keeps everything".into())
            }
            ("retention.ms", Ok(ms @ ..1000)) => {
                Some(format!("{ms} is in milliseconds; for days write {ms}d"))
            }
            ("retention.bytes", Ok(bytes @ ..1000)) => {
                Some(format!("{bytes} is in bytes; give a unit, as in {bytes}GiB"))
            }
            // It is not a bare number, so it has a unit.
            ("retention.ms", Err(_)) => month_warning(value),
            _ => None,
        };
        if let Some(warning) = warning {
            output::warn(format_args!("{key}: {warning}"));
        }
    }
}

/// At a terminal, asks before changes that start the compaction of a topic with records.
pub async fn confirm_compaction(
    client: &Client,
    name: &str,
    changes: &[(String, Option<String>)],
    yes: bool,
) -> Result<()> {
    let bears_on_it = |(key, _): &&(String, Option<String>)| key == "cleanup.policy" || key == "compaction";
    if !output::would_ask(yes) || !changes.iter().any(|change| bears_on_it(&change)) {
        return Ok(());
    }
    let before = client.topic(name).await?;
    let mut after = before.clone();
    for (key, value) in changes.iter().filter(bears_on_it) {
        match value {
            Some(value) => after.settings.insert(key.clone(), value.trim().to_lowercase()),
            None => after.settings.remove(key),
        };
    }
    if before.is_compacted() || !after.is_compacted() || before.partitions.iter().all(|it| records(it) == 0) {
        return Ok(());
    }
    output::confirm(
        format_args!("Topic {name:?} will keep only the last record of each key. Compact it?"),
        yes,
    )
}

/// At a terminal, says how many records these changes would delete, if any, and asks. `None` unsets a key.
pub async fn confirm_deletion(
    client: &Client,
    name: &str,
    changes: &[(String, Option<String>)],
    yes: bool,
) -> Result<()> {
    if !output::would_ask(yes) || !changes.iter().any(|(key, _)| KEYS.contains(&key.as_str())) {
        return Ok(());
    }
    let topic = client.topic(name).await?;
    let own = topic.settings.iter().filter(|(key, _)| KEYS.contains(&key.as_str()));
    let mut settings = TopicSettings::parse(own)?;
    let before = Limits::of(&topic, &settings);
    for (key, value) in changes {
        settings.set(key, value.as_deref())?;
    }
    let tightened = Limits::of(&topic, &settings).tighter_than(before);
    if tightened.age.is_none() && tightened.bytes.is_none() {
        return Ok(());
    }

    let deleted = tightened.records_beyond(client, &topic).await?;
    if deleted == 0 {
        return Ok(());
    }
    let all = count(topic.partitions.iter().map(records).sum(), "record");
    let deleted = indicatif::HumanCount(deleted);
    output::confirm(format_args!("This would delete about {deleted} of the {all} in {name:?}. Go on?"), yes)
}

fn records(partition: &Partition) -> u64 {
    partition.record_count()
}

impl Limits {
    fn of(topic: &TopicDescription, settings: &TopicSettings) -> Self {
        let default = topic.default_retention_ms.map(Duration::from_millis);
        Self { age: settings.retention(default), bytes: settings.retention_bytes() }
    }

    /// Only the limits that keep less than those before.
    fn tighter_than(self, before: Self) -> Self {
        Self {
            age: self.age.filter(|age| before.age.is_none_or(|before| *age < before)),
            bytes: self.bytes.filter(|bytes| before.bytes.is_none_or(|before| *bytes < before)),
        }
    }

    /// An estimate. Retention goes by when the broker took a record, for which its own time stands in here, and by
    /// the sizes of batches, for which the partition's average does.
    async fn records_beyond(self, client: &Client, topic: &TopicDescription) -> Result<u64> {
        let mut first_kept = Vec::new();
        if let Some(age) = self.age {
            let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
            let oldest_ms = (now_ms() + SOON_MS).saturating_sub(age_ms);
            first_kept = client.offsets(&topic.name, Point::Time(oldest_ms), None).await?;
        }
        let mut total = 0;
        for partition in &topic.partitions {
            partition.check_available()?;
            let too_old = match first_kept.binary_search_by_key(&partition.partition, |it| it.partition) {
                Ok(index) => first_kept[index].offset - partition.first,
                // There is no limit on age.
                Err(_) => 0,
            };
            let excess_bytes = self.bytes.map_or(0, |kept| partition.bytes.saturating_sub(kept));
            let excess_share = excess_bytes as f64 / partition.bytes.max(1) as f64;
            let too_many = (records(partition) as f64 * excess_share).ceil() as u64;
            total += too_old.max(too_many);
        }
        Ok(total)
    }
}
