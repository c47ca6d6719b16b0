//! Appending a mirror's batches at their own offsets. [`Importer`] decides the frames, and this writes them.

use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_core::batch::CheckedBatch;
use tierlog_core::mirror::{Import, PartitionCopy, Report};
use tierlog_core::parts::WriteRules;
use tierlog_core::parts::mirroring::{Importer, LagTracker, Step};
use tierlog_core::{Durability, PartitionId, PartitionMap, Result, err};
use tierlog_local::frame::{BATCH_OVERHEAD_BYTES, Draft, Event, Origin};

use super::writer::required_by;
use super::{Leader, upload};
use crate::log::{Locked, Outcome, Progress, SegmentKind};

/// Those of the copies that this leader has been asked about.
pub(super) type LagTrackers = Mutex<PartitionMap<LagTracker>>;

impl Leader {
    /// See [`Mirrors::import`](tierlog_core::Mirrors::import).
    pub async fn import(self: &Arc<Self>, imports: Vec<Import>) -> Result<Vec<Result<PartitionCopy>>> {
        let check = |Import { partition, fetched, report }| {
            (partition, fetched.map(|fetched| Importer::new(partition, fetched)), report)
        };
        let checked: Vec<_> =
            self.log.host().blocking(move || Ok(imports.into_iter().map(check).collect())).await?;

        let mut required = Progress::default();
        let mut copies = Vec::with_capacity(checked.len());
        for (partition, importer, report) in checked {
            let appended = match importer {
                Some(importer) => self.append_import(partition, importer).await,
                None => Ok(()),
            };
            let locked = &mut *self.log.lock();
            // The answer tells of another mirror's frames too, so it waits even if nothing was appended.
            required = required.max(required_by(locked, [partition]));
            copies.push(appended.and_then(|()| self.note_report(locked, partition, report)));
        }
        self.log.lock().watermarks_mut().request(required);
        self.log.ack(required).await?;
        Ok(copies)
    }

    pub fn describe_copies(&self, partitions: &[PartitionId]) -> Result<Vec<Result<PartitionCopy>>> {
        self.log.check_running()?;
        let catalog = self.log.catalog();
        let known = Vec::from_iter(self.lags.lock().keys().copied());
        for dead in known.into_iter().filter(|partition| catalog.read().is_dead(*partition)) {
            self.lags.lock().remove(&dead);
        }
        Ok(partitions.iter().map(|partition| self.describe_copy(&mut self.log.lock(), *partition)).collect())
    }

    /// A partition that this log serves, as a copy.
    pub fn describe_copy(&self, locked: &mut Locked, partition: PartitionId) -> Result<PartitionCopy> {
        let mut copy = locked.describe_copy(partition);
        if locked.partition(partition)?.rules.is_mirrored {
            let now_ms = self.log.host().now_ms();
            copy.lag =
                self.lags.lock().entry(partition).or_insert_with(|| LagTracker::new(now_ms)).lag(now_ms);
        }
        Ok(copy)
    }

    fn note_report(
        &self,
        locked: &mut Locked,
        partition: PartitionId,
        report: Report,
    ) -> Result<PartitionCopy> {
        let copy = self.describe_copy(locked, partition)?;
        // A mirror sends an empty one to ask where to go on from.
        if report != Report::default()
            && let Some(tracker) = self.lags.lock().get_mut(&partition)
        {
            tracker.note(report, copy.tip.offset, self.log.host().now_ms());
        }
        Ok(copy)
    }

    async fn append_import(&self, partition: PartitionId, mut importer: Importer) -> Result<()> {
        self.writer.check_size(BATCH_OVERHEAD_BYTES + importer.largest_batch_bytes())?;
        loop {
            let outcome = self.append_while_it_fits(partition, &mut importer);
            self.log.consumers().wake_each([partition].into_iter());
            if outcome? == Outcome::Appended {
                return Ok(());
            }
            self.log.wait_to_append(SegmentKind::Regular).await?;
        }
    }

    fn append_while_it_fits(&self, partition: PartitionId, importer: &mut Importer) -> Result<Outcome> {
        let origin = self.writer.origin();
        let locked = &mut *self.log.lock();
        locked.health().check_writable()?;
        let rules = locked.writable_partition(partition)?.rules;
        if !importer.continues(locked.state().offsets(partition), &locked.state().transactions.partitions) {
            return Ok(Outcome::Appended);
        }
        if !rules.is_mirrored {
            return Err(err!(InvalidSetting, "the topic does not have mirror=true"));
        }

        let mut outcome = Outcome::Appended;
        while outcome == Outcome::Appended {
            let state = locked.state();
            let step = importer.next_step(
                state.offsets(partition),
                &state.transactions.partitions,
                origin.broker_ms,
            )?;
            let Some(step) = step else { break };
            outcome = self.take_step(locked, origin, partition, rules, step)?;
        }
        importer.pause(locked.state().offsets(partition), &locked.state().transactions.partitions);
        upload::wake_if_a_chunk_is_full(locked);
        Ok(outcome)
    }

    fn take_step(
        &self,
        locked: &mut Locked,
        origin: Origin,
        partition: PartitionId,
        rules: WriteRules,
        step: Step<'_>,
    ) -> Result<Outcome> {
        let mut append_event =
            |event: Event| locked.append_event(origin, Draft::event(origin, &event), event);
        let (batch, ended) = match step {
            Step::Event(event) => return append_event(Event::Mirror(partition, event)),
            Step::Trim(first) => return append_event(Event::Trim(partition, first)),
            Step::Batch(batch) => (batch, None),
            Step::Marker { batch, first, aborted } => {
                // The entry goes first. A marker without one would show aborted records as committed.
                if let Some(entry) = aborted.map(CheckedBatch::abort_entry)
                    && locked.append_own_batch(origin, partition.abort_index(), &entry)? == Outcome::MustWait
                {
                    return Ok(Outcome::MustWait);
                }
                (batch, Some(first))
            }
        };

        // A transaction needs no more than its topic's level here: whatever a failover loses is copied again.
        let is_pending = rules.durability > Durability::Async;
        if is_pending {
            locked.watermarks().check_room_for_a_batch()?;
        }
        let written = locked.partition(partition)?.written;
        let is_indexed = self.writer.indexes(rules, &batch);
        let outcome =
            locked.append_batch(origin, partition, &batch, (written.end, written.epoch), is_indexed)?;
        if outcome == Outcome::Appended && is_pending {
            let required = Progress::required_by(rules.durability, locked.end());
            let watermarks = locked.watermarks_mut();
            watermarks.hold_batch(partition, written.end, required);
            if let Some(first) = ended {
                watermarks.hold_marker(partition, first, required);
            }
            // The caller may hang up before it asks.
            watermarks.request(required);
        }
        Ok(outcome)
    }
}
