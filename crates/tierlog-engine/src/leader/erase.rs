//! The start of an erasure: its frames. From then on reads hide its records, and a job takes their bytes out.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_core::parts::erasures::Erasure;
use tierlog_core::{Offset, PendingErasure, Result};
use tierlog_local::frame::Event;

use super::Leader;
use crate::log::Locked;

/// So many fit in a frame of the smallest segment, beside the most partitions that a topic has.
const KEYS_PER_FRAME: usize = 25_000;

impl Leader {
    /// Erases keys from all that this log has of the partitions in `until`, and waits until the bucket has that.
    pub async fn erase(self: &Arc<Self>, erasure: Erasure) -> Result<()> {
        let erasure = within_this_log(erasure, &self.log.lock());
        let parts = erasure.keys.chunks(KEYS_PER_FRAME).filter(|_| !erasure.until.is_empty());
        let parts =
            Vec::from_iter(parts.map(|keys| Arc::new(Erasure { keys: keys.to_vec(), ..erasure.clone() })));
        for (index, part) in parts.iter().enumerate() {
            let append = |locked: &mut Locked| {
                let erasures = &locked.state().erasures;
                // The call may come twice, and the second must not erase what was written after the first.
                if erasures.iter().any(|(_, known)| known.id == part.id && known.keys == part.keys) {
                    return Ok(None);
                }
                erasures.check_room(parts[index..].iter().map(|part| part.weight()).sum())?;
                Ok(Some(Event::Erase(part.clone())))
            };
            self.writer.append_event(append).await?;
        }
        self.make_safe().await
    }

    /// Oldest first. One that took several frames counts as rewritten once all of them are.
    pub fn pending_erasures(&self) -> Result<Vec<PendingErasure>> {
        let locked = self.log.lock_if_running()?;
        let erased_until = locked.snapshot().removed().erased_until;
        let mut by_id = BTreeMap::<_, PendingErasure>::new();
        for (position, erasure) in locked.state().erasures.iter() {
            let pending = by_id.entry((erasure.at_ms, erasure.id)).or_default();
            pending.id = erasure.id;
            pending.topic = erasure.topic;
            pending.since_ms = erasure.at_ms;
            pending.keys += erasure.keys.len() as u64;
            pending.is_rewritten = position <= erased_until;
        }
        Ok(by_id.into_values().collect())
    }
}

/// Ends an erasure where the log's partitions do, and leaves out those that it has never had a record of.
fn within_this_log(mut erasure: Erasure, locked: &Locked) -> Erasure {
    erasure.until.retain(|partition, until| {
        *until = locked.state().offsets(*partition).end;
        *until > Offset(0)
    });
    erasure
}
