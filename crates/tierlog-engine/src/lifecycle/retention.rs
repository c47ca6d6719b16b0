//! Trimming shards by their topics' retention, and giving up deleted topics after `delete_grace`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_bucket::tree::Extent;
use tierlog_core::{Offset, Result, ShardId};
use tierlog_local::frame::Event;

use super::millis;
use crate::log::{Inner, Log, View};
use crate::owner::Owner;

const INTERVAL: Duration = Duration::from_secs(5);

/// What a shard keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Rule {
    age: Option<Duration>,
    bytes: Option<u64>,
}

/// Why a shard need not be looked at again yet.
#[derive(Clone, Copy)]
struct Seen {
    rule: Rule,
    end: Offset,
    expires_ms: i64,
}

/// A log, and the offsets of a shard that it has.
type Stay = (Arc<Log>, Arc<View>, Range<Offset>);

pub(super) struct Retention {
    owner: Arc<Owner>,
    seen: Mutex<BTreeMap<ShardId, Seen>>,
}

impl Retention {
    pub fn new(owner: &Arc<Owner>) -> Self {
        Self { owner: owner.clone(), seen: Mutex::default() }
    }

    pub async fn apply(self: Arc<Self>) -> Result<()> {
        let log = &self.owner.log;
        tokio::time::sleep(super::interval(&log.options).min(INTERVAL)).await;
        let (rules, mut trims, mut failure) = (self.rules(), Vec::new(), Ok(()));
        self.seen.lock().retain(|shard, _| rules.contains_key(shard));
        for (&shard, &rule) in &rules {
            match self.first_kept(shard, rule).await {
                Ok(first) => trims.extend(first.map(|first| (shard, first))),
                Err(error) => failure = Err(error),
            }
        }
        // A setting may have been changed by a request whose answer was lost.
        if !trims.is_empty() {
            log.catalog.refresh().await?;
        }
        let present = self.rules();
        for (shard, first) in trims.into_iter().filter(|(shard, _)| present.get(shard) == rules.get(shard)) {
            let check = |inner: &mut Inner| {
                let is_due = log.open_seat(inner, shard).is_ok_and(|seat| first > seat.written.first);
                Ok(is_due.then_some(Event::Trim(shard, first)))
            };
            self.owner.write_event(check, |_| ()).await?;
        }
        self.purge().await.and(failure)
    }

    fn rules(&self) -> BTreeMap<ShardId, Rule> {
        let (log, mut rules) = (&self.owner.log, BTreeMap::new());
        for topic in log.catalog.read().topics() {
            let rule = Rule {
                age: topic.settings.retention(log.options.retention),
                bytes: topic.settings.retention_bytes(),
            };
            if rule.age.is_some() || rule.bytes.is_some() {
                let placement = log.catalog.placement();
                let here = topic.shards().filter(|shard| placement.stay(shard.id).log == log.layout.0);
                rules.extend(here.map(|shard| (shard.id, rule)));
            }
        }
        rules
    }

    /// A shard's new first offset, if it has one. Records go a batch at a time, or a block once archived.
    async fn first_kept(&self, shard: ShardId, rule: Rule) -> Result<Option<Offset>> {
        let (log, now_ms) = (&self.owner.log, self.owner.log.host.now_ms());
        let (bounds, view) = {
            let mut inner = log.lock();
            (log.bounds(&mut inner, shard), inner.view.clone())
        };
        let Some(bounds) = bounds.ok().filter(|it| it.first < it.end && view.backlog.is_empty()) else {
            return Ok(None);
        };
        let still_holds = |seen: &Seen| {
            seen.rule == rule && now_ms <= seen.expires_ms && (rule.bytes.is_none() || seen.end == bounds.end)
        };
        if self.seen.lock().get(&shard).is_some_and(still_holds) {
            return Ok(None);
        }

        let (mut first, mut expires_ms, stays) =
            (bounds.first, i64::MAX, self.stays(shard, view.clone()).await?);
        if let Some(kept) = rule.bytes {
            let unarchived = move || view.unarchived_bytes(shard).map_err(|fault| fault.error);
            let archived = stays.iter().map(|(log, view, _)| (log.layout.0, view.archives().bytes_of(shard)));
            let archived: u64 = BTreeMap::from_iter(archived).values().sum();
            let excess =
                Arc::new(Mutex::new((archived + log.host.blocking(unarchived).await?).saturating_sub(kept)));
            let is_kept = move |extent: &Extent| {
                let mut excess = excess.lock();
                excess.checked_sub(extent.bytes).map(|left| *excess = left).is_none()
            };
            let oldest = oldest_kept(&stays, shard, Offset(0), is_kept).await?;
            first = first.max(oldest.map_or(bounds.end, |oldest| oldest.offsets.start));
        }
        if let Some(age_ms) = rule.age.map(millis) {
            let is_kept = move |extent: &Extent| extent.broker_ms >= now_ms.saturating_sub(age_ms);
            let oldest = oldest_kept(&stays, shard, first, is_kept).await?;
            expires_ms = oldest.as_ref().map_or(i64::MIN, |oldest| oldest.broker_ms.saturating_add(age_ms));
            first = first.max(oldest.map_or(bounds.end, |oldest| oldest.offsets.start));
        }
        let first = first.min(bounds.end);
        if first == bounds.first {
            self.seen.lock().insert(shard, Seen { rule, end: bounds.end, expires_ms });
        }
        Ok((first > bounds.first).then_some(first))
    }

    /// Where a shard's records are, oldest first.
    async fn stays(&self, shard: ShardId, view: Arc<View>) -> Result<Vec<Stay>> {
        let Owner { site, log, .. } = &*self.owner;
        let (present, mut stays) = (log.catalog.placement().stay(shard), Vec::new());
        for (id, offsets) in site.stays_before(shard, present) {
            let past = if id == log.layout.0 { log.clone() } else { site.past(id, present.entry).await? };
            stays.push((past.clone(), if id == log.layout.0 { view.clone() } else { past.view() }, offsets));
        }
        stays.push((log.clone(), view, present.from..Offset::MAX));
        Ok(stays)
    }

    async fn purge(&self) -> Result<()> {
        let log = &self.owner.log;
        let until_ms = log.host.now_ms().saturating_sub(millis(log.options.delete_grace));
        // A topic takes writes until its deletion is known, so the grace runs from then.
        let is_known = self.owner.surprised_ms.load(Ordering::Relaxed) <= until_ms;
        if is_known && log.catalog.read().deleted().iter().any(|deleted| deleted.at_ms <= until_ms) {
            self.owner.ownership.check().await?;
            log.catalog.purge(until_ms).await?;
        }
        Ok(())
    }
}

/// The first block or batch from `from` on that `is_kept` accepts.
async fn oldest_kept(
    stays: &[Stay],
    shard: ShardId,
    from: Offset,
    is_kept: impl Fn(&Extent) -> bool + Clone + Send + 'static,
) -> Result<Option<Extent>> {
    for (log, view, offsets) in stays.iter().filter(|(_, _, offsets)| offsets.end > from) {
        // A shard that came back to a log has extents there that span two stays. Those are looked into.
        let (is_kept, Range { start, end }) = (is_kept.clone(), offsets.clone());
        let wanted = move |it: &Extent| it.offsets.start < start || it.offsets.end > end || is_kept(it);
        match log.first_accepted(view, shard, from.max(start), wanted).await {
            Ok(Some(found)) if found.offsets.start < end => return Ok(Some(found)),
            Ok(_) => {}
            Err(error) => {
                // Another log's archives may have been replaced. The next pass has the new ones.
                log.reload().await;
                return Err(error);
            }
        }
    }
    Ok(None)
}
