//! The schemas that were used last, and the ids that lately led to none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::{Failure, Schema};

const MAX_ENTRIES: usize = 1_000;
/// Of the schemas' text, to which their memory is in proportion.
const MAX_BYTES: usize = 8 << 20;
/// An id's schema never changes, but an unknown id may be registered or imported at any time.
const UNDECODABLE_FOR: Duration = Duration::from_secs(10);

type Fetched = Result<(Arc<Schema>, usize), Failure>;
/// Empty while the fetch is under way. If the caller that runs it goes away, one that waits takes over.
type Slot = Arc<OnceCell<(Fetched, Instant)>>;

#[derive(Default)]
pub(super) struct Cache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_id: HashMap<u32, Entry>,
    /// Counts look-ups, to tell which entry was used last.
    clock: u64,
}

struct Entry {
    slot: Slot,
    used_at: u64,
}

impl Cache {
    pub(super) async fn get<'a>(
        &self,
        id: u32,
        fetch: impl FnOnce() -> BoxFuture<'a, Fetched>,
    ) -> Result<Arc<Schema>, Failure> {
        let slot = self.0.lock().slot(id);
        let is_miss = !slot.initialized();
        let (fetched, _) = slot.get_or_init(|| async { (fetch().await, Instant::now()) }).await;
        if is_miss {
            self.0.lock().trim();
        }
        fetched.clone().map(|(schema, _)| schema)
    }
}

impl Entries {
    fn slot(&mut self, id: u32) -> Slot {
        self.clock += 1;
        if let Some(entry) = self.by_id.get_mut(&id).filter(|entry| !entry.is_stale()) {
            entry.used_at = self.clock;
            return entry.slot.clone();
        }
        // Here too, since a caller that gives up leaves an entry without reaching the other call.
        self.trim();
        let slot = Slot::default();
        self.by_id.insert(id, Entry { slot: slot.clone(), used_at: self.clock });
        slot
    }

    /// Failures go first: binary values that only look framed have endless ids, and must not push schemas out.
    fn trim(&mut self) {
        let mut bytes: usize = self.by_id.values().map(Entry::bytes).sum();
        while self.by_id.len() > MAX_ENTRIES || bytes > MAX_BYTES {
            let least = self.by_id.iter().min_by_key(|(_, entry)| (!entry.has_failed(), entry.used_at));
            let Some(id) = least.map(|(id, _)| *id) else { return };
            bytes = bytes.saturating_sub(self.by_id.remove(&id).map_or(0, |entry| entry.bytes()));
        }
    }
}

impl Entry {
    fn is_stale(&self) -> bool {
        match self.slot.get() {
            Some((Err(Failure::Unavailable(_)), _)) => true,
            Some((Err(Failure::Undecodable(_)), fetched_at)) => fetched_at.elapsed() >= UNDECODABLE_FOR,
            Some((Ok(_), _)) | None => false,
        }
    }

    fn has_failed(&self) -> bool {
        matches!(self.slot.get(), Some((Err(_), _)))
    }

    fn bytes(&self) -> usize {
        match self.slot.get() {
            Some((Ok((_, bytes)), _)) => *bytes,
            _ => 0,
        }
    }
}
