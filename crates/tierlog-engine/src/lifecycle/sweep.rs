//! Deleting condemned objects after `delete_grace`, and condemning those that no manifest ever listed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_bucket::Condemned;
use tierlog_bucket::layout::{Object, ObjectKind};
use tierlog_core::{Position, Result, is_from_the_future};
use tokio::time::Instant;

use super::clock::Clock;
use super::{interval, millis};
use crate::leader::Leader;

pub(super) struct Deletion {
    leader: Arc<Leader>,
    clock: Arc<Clock>,
    /// When this process first saw each object that was condemned at a time in the future.
    sightings: Mutex<BTreeMap<Object, Instant>>,
}

impl Deletion {
    pub fn new(leader: &Arc<Leader>, clock: &Arc<Clock>) -> Self {
        Self { leader: leader.clone(), clock: clock.clone(), sightings: Mutex::default() }
    }

    pub async fn pass(self: Arc<Self>) -> Result<()> {
        let log = &self.leader.log;
        tokio::time::sleep(interval(&log.options)).await;
        let due = self.due(&log.manifest().contents.condemned);
        if due.is_empty() {
            return Ok(());
        }
        log.store.delete(&due.iter().map(|object| log.layout.key(*object)).collect::<Vec<_>>()).await?;
        let mut change = self.leader.change(Position(0)).await?;
        change.contents.condemned.retain(|condemned| !due.contains(&condemned.object));
        self.sightings.lock().retain(|object, _| !due.contains(object));
        change.commit().await
    }

    /// The objects whose grace is over. One that was condemned under a clock that was ahead would wait for that
    /// time to come. It goes with the next that has a credible time, or once it has been seen to wait for the grace.
    fn due(&self, condemned: &[Condemned]) -> BTreeSet<Object> {
        let grace = self.leader.log.options.delete_grace;
        let now_ms = self.clock.now_ms();
        let until_ms = now_ms.saturating_sub(millis(grace));
        let mut sightings = self.sightings.lock();
        let mut due = BTreeSet::new();
        let mut next_is_due = false;
        for Condemned { object, since_ms, .. } in condemned.iter().rev() {
            let is_due = if is_from_the_future(*since_ms, now_ms) {
                next_is_due || sightings.entry(*object).or_insert_with(Instant::now).elapsed() >= grace
            } else {
                *since_ms <= until_ms
            };
            if is_due {
                due.insert(*object);
            }
            next_is_due = is_due;
        }
        due
    }
}

pub(super) struct Sweep {
    leader: Arc<Leader>,
    has_run: AtomicBool,
}

impl Sweep {
    pub fn new(leader: &Arc<Leader>) -> Self {
        Self { leader: leader.clone(), has_run: AtomicBool::new(false) }
    }

    /// Runs soon after the start, as a crash is what leaves orphans, and then once in each `delete_grace`.
    pub async fn pass(self: Arc<Self>) -> Result<()> {
        let Leader { log, leadership, uploading, .. } = &*self.leader;
        let options = &self.leader.log.options;
        let seldom = options.delete_grace.clamp(Duration::from_secs(30), Duration::from_hours(24));
        tokio::time::sleep(if self.has_run.load(Ordering::Relaxed) { seldom } else { interval(options) })
            .await;
        log.store.abort_abandoned_uploads(log.layout, leadership.epoch).await?;

        // While no upload awaits its commit, each of our names so far is in the manifest or never will be.
        let settled = uploading.try_write().map_or(0, |_idle| leadership.next_number());
        let manifest = log.manifest();
        let contents = &manifest.contents;
        let mut known: BTreeSet<_> = contents.runs.iter().map(|run| run.object).collect();
        known.extend(contents.condemned.iter().map(|condemned| condemned.object));
        let mut unread = contents.archives.children.clone();
        while let Some(child) = unread.pop() {
            known.insert(child.object);
            if child.height > 0 {
                unread.extend(child.read_page(&log.store, log.layout).await?.children);
            }
        }

        let mut orphans = Vec::new();
        for kind in [ObjectKind::Archive, ObjectKind::Run, ObjectKind::Page] {
            let listed = log.store.list(&log.layout.folder(kind), None).await?;
            let named =
                listed.iter().filter_map(|listed| Some((Object::parse(kind, &listed.name)?, listed.size)));
            orphans.extend(named.filter(|(object, _)| {
                (object.epoch, object.number) < (leadership.epoch, settled) && !known.contains(object)
            }));
        }
        if !orphans.is_empty() {
            let mut change = self.leader.change(Position(0)).await?;
            let since_ms = log.host.now_ms();
            let condemn = |(object, size)| Condemned { object, size, was_committed: false, since_ms };
            change.contents.condemned.extend(orphans.into_iter().map(condemn));
            change.commit().await?;
        }
        self.has_run.store(true, Ordering::Relaxed);
        Ok(())
    }
}
