//! Trimming partitions by their topics' retention, and giving up deleted topics after `delete_grace`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Leadership;
use tierlog_core::{Bounds, Offset, PartitionId, Result, async_trait};
use tierlog_local::frame::Event;
use tokio::time::Instant;

use super::clock::Clock;
use super::expiry::{AgeCut, Dating, Records};
use super::{Periodic, millis};
use crate::earlier_logs::EarlierLogs;
use crate::job::Worker;
use crate::leader::{LateCatalogChanges, Leader, Writer};
use crate::log::Locked;
use crate::read::LogReader;

const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// What a partition keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Rule {
    age: Option<Duration>,
    bytes: Option<u64>,
    dating: Dating,
}

/// Why a partition need not be looked at again yet.
#[derive(Clone, Copy)]
struct Seen {
    rule: Rule,
    first: Offset,
    /// Its end, if a new record could move the cut.
    end: Option<Offset>,
    looked_ms: i64,
    expires_ms: i64,
}

impl Seen {
    fn still_holds(&self, rule: Rule, bounds: Bounds, now_ms: i64) -> bool {
        self.rule == rule
            && self.first == bounds.first
            && self.end.is_none_or(|end| end == bounds.end)
            && (self.looked_ms..=self.expires_ms).contains(&now_ms)
    }
}

/// A moment at which a partition began with records from the future. Whatever any wall clock says, all that it had then
/// is at least as old as that moment.
#[derive(Clone, Copy)]
struct Sighting {
    at: Instant,
    end: Offset,
}

pub(super) struct Retention {
    reader: Arc<LogReader>,
    writer: Arc<Writer>,
    earlier_logs: Arc<EarlierLogs>,
    leadership: Leadership,
    late_changes: Arc<LateCatalogChanges>,
    clock: Arc<Clock>,
    /// That of topics that set none.
    default_age: Option<Duration>,
    grace: Duration,
    seen: BTreeMap<PartitionId, Seen>,
    sightings: BTreeMap<PartitionId, Sighting>,
}

#[async_trait]
impl Worker for Periodic<Retention> {
    async fn step(&mut self) -> Result<()> {
        tokio::time::sleep(self.interval.min(LONGEST_INTERVAL)).await;
        self.work.lock().await.enforce().await
    }
}

impl Retention {
    /// Trims what has expired, and gives up the deleted topics whose grace is over.
    pub async fn enforce(&mut self) -> Result<()> {
        let rules = self.rules();
        self.seen.retain(|partition, _| rules.contains_key(partition));
        self.sightings.retain(|partition, _| rules.contains_key(partition));
        let mut trims = Vec::new();
        let mut outcome = Ok(());
        for (&partition, &rule) in &rules {
            match self.first_kept(partition, rule).await {
                Ok(first) => trims.extend(first.map(|first| (partition, first))),
                Err(error) => outcome = Err(error),
            }
        }

        // Retention may have been lengthened by a request whose answer was lost, and a trim cannot be undone. So the
        // catalog is read again, and a partition is trimmed only if its rule is still the same.
        if !trims.is_empty() {
            self.reader.log().catalog().refresh().await?;
        }
        let present = self.rules();
        for (partition, first) in trims {
            if present.get(&partition) == rules.get(&partition) {
                self.trim(partition, first).await?;
            }
        }
        self.purge_deleted_topics().await?;
        outcome
    }

    pub fn new(leader: &Leader, earlier_logs: &Arc<EarlierLogs>, clock: &Arc<Clock>) -> Self {
        Self {
            reader: leader.reader().clone(),
            writer: leader.writer().clone(),
            earlier_logs: earlier_logs.clone(),
            leadership: leader.leadership().clone(),
            late_changes: leader.late_changes().clone(),
            clock: clock.clone(),
            default_age: leader.options().retention,
            grace: leader.options().delete_grace,
            seen: BTreeMap::new(),
            sightings: BTreeMap::new(),
        }
    }

    /// Those of the partitions on this log that have a limit.
    fn rules(&self) -> BTreeMap<PartitionId, Rule> {
        let log = self.reader.log();
        let mut rules = BTreeMap::new();
        for topic in log.catalog().read().topics() {
            let rule = Rule {
                age: topic.settings.retention(self.default_age),
                bytes: topic.settings.retention_bytes(),
                dating: if topic.settings.ages_by_record_time() { Dating::Record } else { Dating::Append },
            };
            if rule.age.is_some() || rule.bytes.is_some() {
                let placement = log.catalog().placement();
                let here =
                    topic.shards().filter(|partition| placement.assignment(partition.id).log == log.id());
                rules.extend(here.map(|partition| (partition.id, rule)));
            }
        }
        rules
    }

    async fn trim(&self, partition: PartitionId, first: Offset) -> Result<()> {
        let trim = |locked: &mut Locked| {
            let is_due =
                locked.writable_partition(partition).is_ok_and(|served| first > served.written.first);
            Ok(is_due.then_some(Event::Trim(partition, first)))
        };
        self.writer.append_event(trim).await?;
        self.reader.log().consumers().wake_each([partition].into_iter());
        Ok(())
    }

    /// A partition's new first offset, if it has one. Records go a batch at a time, or a block once archived.
    async fn first_kept(&mut self, partition: PartitionId, rule: Rule) -> Result<Option<Offset>> {
        let now_ms = self.clock.now_ms();
        let (bounds, snapshot) = {
            let mut locked = self.reader.log().lock();
            let Ok(bounds) = locked.bounds(partition) else { return Ok(None) };
            (bounds, locked.snapshot().clone())
        };
        if bounds.first >= bounds.end || !snapshot.unrestored().is_empty() {
            return Ok(None);
        }
        if let Some(age) = rule.age
            && let Some(end) = self.sighted_end(partition, age)
            && end > bounds.first
        {
            return Ok(Some(end));
        }
        if self.seen.get(&partition).is_some_and(|seen| seen.still_holds(rule, bounds, now_ms)) {
            return Ok(None);
        }

        let records = Records::locate(partition, &self.reader, snapshot, &self.earlier_logs).await?;
        let mut first = bounds.first;
        let mut seen = Seen { rule, first, end: None, looked_ms: now_ms, expires_ms: i64::MAX };
        if let Some(limit) = rule.bytes {
            first = first.max(records.cut_by_size(limit).await?.unwrap_or(bounds.end));
            seen.end = Some(bounds.end);
        }
        if let Some(age_ms) = rule.age.map(millis) {
            let AgeCut { undated, young } =
                records.cut_by_age(first, rule.dating, now_ms.saturating_sub(age_ms), now_ms).await?;
            first = first.max(undated.or(young).map_or(bounds.end, |oldest| oldest.start));
            seen.expires_ms = young.or(undated).map_or(i64::MIN, |next| next.since_ms.saturating_add(age_ms));
            if young.is_none() {
                seen.end = Some(bounds.end);
            }
            self.note_sighting(partition, bounds, undated.is_some());
        }
        let first = first.min(bounds.end);
        if first == bounds.first {
            self.seen.insert(partition, seen);
        }
        Ok((first > bounds.first).then_some(first))
    }

    /// The end that a partition had at a sighting longer than `age` ago.
    fn sighted_end(&self, partition: PartitionId, age: Duration) -> Option<Offset> {
        let sighting = self.sightings.get(&partition)?;
        (sighting.at.elapsed() > age).then_some(sighting.end)
    }

    fn note_sighting(&mut self, partition: PartitionId, bounds: Bounds, begins_in_the_future: bool) {
        let sightings = &mut self.sightings;
        if sightings.get(&partition).is_some_and(|earlier| earlier.end <= bounds.first) {
            sightings.remove(&partition);
        }
        if begins_in_the_future {
            sightings.entry(partition).or_insert(Sighting { at: Instant::now(), end: bounds.end });
        }
    }

    async fn purge_deleted_topics(&self) -> Result<()> {
        let catalog = self.reader.log().catalog();
        let until_ms = self.clock.now_ms().saturating_sub(millis(self.grace));
        // A topic takes writes until its deletion is known, so the grace runs from then.
        if self.late_changes.any_within(self.grace) {
            return Ok(());
        }
        if catalog.read().deleted().iter().any(|deleted| deleted.at_ms <= until_ms) {
            self.leadership.check().await?;
            catalog.purge(until_ms).await?;
        }
        Ok(())
    }
}
