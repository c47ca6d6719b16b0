//! Trimming partitions by their topics' retention, and giving up deleted topics after `delete_grace`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{Bounds, Offset, PartitionId, Result};
use tierlog_local::frame::Event;
use tokio::time::Instant;

use super::clock::Clock;
use super::expiry::{AgeCut, Records};
use super::millis;
use crate::leader::Leader;
use crate::log::Inner;

const INTERVAL: Duration = Duration::from_secs(5);

/// What a partition keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Rule {
    age: Option<Duration>,
    bytes: Option<u64>,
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
    leader: Arc<Leader>,
    clock: Arc<Clock>,
    seen: Mutex<BTreeMap<PartitionId, Seen>>,
    sightings: Mutex<BTreeMap<PartitionId, Sighting>>,
}

impl Retention {
    pub fn new(leader: &Arc<Leader>, clock: &Arc<Clock>) -> Self {
        Self {
            leader: leader.clone(),
            clock: clock.clone(),
            seen: Mutex::default(),
            sightings: Mutex::default(),
        }
    }

    pub async fn apply(self: Arc<Self>) -> Result<()> {
        let log = &self.leader.log;
        tokio::time::sleep(super::interval(&log.options).min(INTERVAL)).await;
        let rules = self.rules();
        let mut trims = Vec::new();
        let mut failure = Ok(());
        self.seen.lock().retain(|partition, _| rules.contains_key(partition));
        self.sightings.lock().retain(|partition, _| rules.contains_key(partition));
        for (&partition, &rule) in &rules {
            match self.first_kept(partition, rule).await {
                Ok(first) => trims.extend(first.map(|first| (partition, first))),
                Err(error) => failure = Err(error),
            }
        }
        // A setting may have been changed by a request whose answer was lost.
        if !trims.is_empty() {
            log.catalog.refresh().await?;
        }
        let present = self.rules();
        for (partition, first) in
            trims.into_iter().filter(|(partition, _)| present.get(partition) == rules.get(partition))
        {
            let check = |inner: &mut Inner| {
                let is_due = log.open_seat(inner, partition).is_ok_and(|seat| first > seat.written.first);
                Ok(is_due.then_some(Event::Trim(partition, first)))
            };
            self.leader.write_event(check, |_| ()).await?;
        }
        self.purge().await.and(failure)
    }

    fn rules(&self) -> BTreeMap<PartitionId, Rule> {
        let log = &self.leader.log;
        let mut rules = BTreeMap::new();
        for topic in log.catalog.read().topics() {
            let rule = Rule {
                age: topic.settings.retention(log.options.retention),
                bytes: topic.settings.retention_bytes(),
            };
            if rule.age.is_some() || rule.bytes.is_some() {
                let placement = log.catalog.placement();
                let here =
                    topic.shards().filter(|partition| placement.assignment(partition.id).log == log.layout.0);
                rules.extend(here.map(|partition| (partition.id, rule)));
            }
        }
        rules
    }

    /// A partition's new first offset, if it has one. Records go a batch at a time, or a block once archived.
    async fn first_kept(&self, partition: PartitionId, rule: Rule) -> Result<Option<Offset>> {
        let log = &self.leader.log;
        let now_ms = self.clock.now_ms();
        let (bounds, view) = {
            let mut inner = log.lock();
            (log.bounds(&mut inner, partition), inner.view.clone())
        };
        let Some(bounds) = bounds.ok().filter(|it| it.first < it.end && view.backlog.is_empty()) else {
            return Ok(None);
        };
        if let Some(end) =
            rule.age.and_then(|age| self.sighted_end(partition, age)).filter(|end| *end > bounds.first)
        {
            return Ok(Some(end));
        }
        if self.seen.lock().get(&partition).is_some_and(|seen| seen.still_holds(rule, bounds, now_ms)) {
            return Ok(None);
        }

        let records = Records::locate(&self.leader, partition, view).await?;
        let mut first = bounds.first;
        let mut seen = Seen { rule, first, end: None, looked_ms: now_ms, expires_ms: i64::MAX };
        if let Some(limit) = rule.bytes {
            first = first.max(records.cut_by_size(limit).await?.unwrap_or(bounds.end));
            seen.end = Some(bounds.end);
        }
        if let Some(age_ms) = rule.age.map(millis) {
            let AgeCut { undated, young } =
                records.cut_by_age(first, now_ms.saturating_sub(age_ms), now_ms).await?;
            first = first.max(undated.or(young).map_or(bounds.end, |oldest| oldest.start));
            seen.expires_ms =
                young.or(undated).map_or(i64::MIN, |next| next.broker_ms.saturating_add(age_ms));
            if young.is_none() {
                seen.end = Some(bounds.end);
            }
            self.note_sighting(partition, bounds, undated.is_some());
        }
        let first = first.min(bounds.end);
        if first == bounds.first {
            self.seen.lock().insert(partition, seen);
        }
        Ok((first > bounds.first).then_some(first))
    }

    /// The end that a partition had at a sighting longer than `age` ago.
    fn sighted_end(&self, partition: PartitionId, age: Duration) -> Option<Offset> {
        let sighting = *self.sightings.lock().get(&partition)?;
        (sighting.at.elapsed() > age).then_some(sighting.end)
    }

    fn note_sighting(&self, partition: PartitionId, bounds: Bounds, begins_in_the_future: bool) {
        let mut sightings = self.sightings.lock();
        if sightings.get(&partition).is_some_and(|earlier| earlier.end <= bounds.first) {
            sightings.remove(&partition);
        }
        if begins_in_the_future {
            sightings.entry(partition).or_insert(Sighting { at: Instant::now(), end: bounds.end });
        }
    }

    async fn purge(&self) -> Result<()> {
        let log = &self.leader.log;
        let grace = log.options.delete_grace;
        let until_ms = self.clock.now_ms().saturating_sub(millis(grace));
        // A topic takes writes until its deletion is known, so the grace runs from then.
        let is_known = self.leader.surprised_at.lock().is_none_or(|at| at.elapsed() >= grace);
        if is_known && log.catalog.read().deleted().iter().any(|deleted| deleted.at_ms <= until_ms) {
            self.leader.leadership.check().await?;
            log.catalog.purge(until_ms).await?;
        }
        Ok(())
    }
}
