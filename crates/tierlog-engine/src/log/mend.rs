//! Getting round a segment that cannot be read. It is taken out of use, and archives or `restore` stand in for it.

use std::sync::Arc;

use tierlog_bucket::tail::{ChunkRef, Tail};
use tierlog_core::{Durability, ErrorKind, Result, err};
use tierlog_local::{DataDir, Segment};

use super::{Fault, Log, Marks};

impl Log {
    /// Gets round a segment that cannot be read, if the bucket has its records. After that, a new view serves.
    pub async fn mend(self: &Arc<Self>, Fault { segment, error }: Fault) -> Result<()> {
        let view = self.view();
        if !view.has(&segment) {
            return Ok(());
        }
        let log = self.clone();
        let archived = segment.end() <= view.archived();
        if !archived && error.kind() != ErrorKind::Damaged {
            return Err(error);
        }
        self.for_caller(async move {
            // A copy that fails in its turn would be fetched and set aside for ever.
            let is_a_copy =
                log.update(|inner| inner.mended.contains(&segment.base()) && inner.view.has(&segment));
            if !archived && (is_a_copy || !log.can_restore(&segment).await?) {
                let error = err!(
                    Damaged,
                    "{error}, and the bucket has no sound copy; stop tierlog and run tierlog repair"
                );
                return Err(log.note_damage(error));
            }
            tracing::warn!("{error}; taking its records from the bucket");
            log.lock().damage_found += u64::from(error.kind() == ErrorKind::Damaged);
            log.until(|inner| inner.head.has_closed(&segment).then_some(())).await;
            let now_ms = log.host.now_ms();
            let set_aside = move |dir: &DataDir, base| dir.set_aside(base, now_ms).map(drop);
            if archived { log.evict(&segment).await } else { log.withdraw(&segment, set_aside).await }
        })
        .await
    }

    /// Whether tail chunks have all of a damaged segment. If they have its damaged part, the rest is shipped.
    async fn can_restore(&self, segment: &Arc<Segment>) -> Result<bool> {
        let scanned = segment.clone();
        let scan = move || Ok(scanned.sound_end());
        if self.options.shipping().is_none() || self.host.blocking(scan).await? >= self.lock().ship.done {
            return Ok(false);
        }
        self.update(|inner| {
            if inner.head.active().is_some_and(|active| Arc::ptr_eq(active, segment)) {
                inner.seal();
            }
        });
        self.make_durable(Marks::needed(Durability::Bucket, segment.end())).await?;
        let tail = Tail::new(ChunkRef::list(&self.store, self.layout).await?, &self.manifest().contents);
        Ok(tail.reach(segment.base()) >= segment.end())
    }
}
