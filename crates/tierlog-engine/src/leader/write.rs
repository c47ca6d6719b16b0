//! Putting batches, trims and group commits in the log.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use tierlog_core::parts::Verdict;
use tierlog_core::{
    Ack, Append, Appended, Bounds, Commit, Durability, Epoch, Error, Offset, PartitionId, Placed, Result,
    err, text,
};
use tierlog_local::Spare;
use tierlog_local::frame::{BATCH_OVERHEAD_BYTES, Draft, Event, Origin};

use super::{Leader, ship};
use crate::log::{Inner, Marks, Room, Seat};

/// One call's writes so far.
#[derive(Default)]
struct Writing {
    places: Vec<Result<Placed>>,
    needed: Marks,
    /// The partitions that readers can already see more of.
    grown: Vec<PartitionId>,
    /// The partitions with a batch that no segment takes. Their other batches are refused with it.
    too_large: BTreeMap<PartitionId, Error>,
}

impl Leader {
    pub async fn append(&self, batches: &[impl Borrow<Append>]) -> Appended {
        let mut writing = Writing { places: Vec::with_capacity(batches.len()), ..Writing::default() };
        for Append { shard: partition, batch } in batches.iter().map(Borrow::borrow) {
            let fits = self.check_size(BATCH_OVERHEAD_BYTES + batch.batch().bytes().len());
            writing.too_large.extend(fits.err().map(|refusal| (*partition, refusal)));
        }
        while !self.append_while_they_fit(batches, &mut writing) {
            if let Err(error) = self.log.room(Room::Full).await {
                writing.places.resize(batches.len(), Err(error));
            }
        }
        Appended { places: writing.places, durable: self.log.ack(writing.needed) }
    }

    /// Says whether every batch has its answer.
    fn append_while_they_fit(&self, batches: &[impl Borrow<Append>], writing: &mut Writing) -> bool {
        let origin = self.origin();
        let mut inner = self.log.lock();
        for append in batches[writing.places.len()..].iter().map(Borrow::borrow) {
            if let Some(refusal) = writing.too_large.get(&append.shard) {
                writing.places.push(Err(refusal.clone()));
                continue;
            }
            let Some(placed) = self.append_one(&mut inner, origin, append, writing).transpose() else {
                break;
            };
            writing.places.push(placed);
        }
        inner.ask(writing.needed);
        ship::wake_if_full(&inner);
        drop(inner);
        writing.grown.drain(..).for_each(|partition| self.log.waiters.wake(partition));
        writing.places.len() == batches.len()
    }

    /// Gives `None` if the batch must wait for a segment.
    fn append_one(
        &self,
        inner: &mut Inner,
        origin: Origin,
        &Append { shard: partition, ref batch }: &Append,
        writing: &mut Writing,
    ) -> Result<Option<Placed>> {
        inner.check_takes_writes()?;
        let Seat { rules, written: Bounds { first, end, epoch }, .. } =
            self.log.open_seat(inner, partition)?;
        let batch = rules.admit(batch, origin.broker_ms)?;
        let append_time_ms = rules.stamps_append_time.then_some(origin.broker_ms);
        let mut placed = Placed { base_offset: end, first_offset: first, append_time_ms };
        let needed = |inner: &Inner| Marks::needed(rules.durability, inner.state.position);

        let lossy = self.lossy_epoch(rules.durability, epoch);
        if let Verdict::Duplicate(original) =
            self.skips.judge(&inner.state.producers, partition, batch.batch(), lossy)?
        {
            placed.base_offset = original;
        } else {
            let is_held = rules.durability > Durability::Async;
            if is_held {
                inner.holds.check_room()?;
            }
            let term_limit = Spare::term_limit(self.log.options.segment_size);
            let indexed = rules.indexes_keys && batch.terms().len() <= term_limit;
            let mut draft = Draft::batch(origin, partition, &batch, (end, epoch), indexed);
            if !self.put(inner, origin, &mut draft, Room::Full)? {
                return Ok(None);
            }
            inner.state.add_batch(origin, partition, batch.batch(), end, indexed);
            if is_held {
                inner.holds.hold(partition, end, needed(inner));
            } else {
                writing.grown.push(partition);
            }
        }
        writing.needed = writing.needed.join(needed(inner));
        Ok(Some(placed))
    }

    /// The last leader epoch of a partition that may have begun with a loss. A gap after that is a batch which is still
    /// on its way through the last leader, and which the next must not overtake.
    fn lossy_epoch(&self, level: Durability, present: Epoch) -> Epoch {
        match self.lossy {
            _ if level == Durability::Async => present,
            Some(lossy) => Epoch(present.0.saturating_sub(self.leadership.epoch.0.saturating_sub(lossy.0))),
            None => Epoch(0),
        }
    }

    /// Moves a partition's first offset up, and waits until that would outlive a power cut at least.
    pub async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        let check = |inner: &mut Inner| {
            let bounds = self.log.open_seat(inner, partition).and(self.log.bounds(inner, partition))?;
            Bounds { first: Offset(0), ..bounds }.check(before)?;
            Ok((before > bounds.first).then_some(Event::Trim(partition, before)))
        };
        let settle = |inner: &mut Inner| {
            let needed = self
                .needed_by(inner, [partition])
                .join(Marks::needed(Durability::Sync, inner.state.position));
            inner.ask(needed);
            (inner.state.offsets(partition).start, needed)
        };
        let (first, needed) = self.write_event(check, settle).await?;
        self.log.ack(needed).await.map(|()| first)
    }

    pub async fn commit_group(
        &self,
        group: &str,
        commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        let partitions = || commits.iter().map(|(partition, _)| *partition);
        let check = |inner: &mut Inner| {
            partitions().try_for_each(|partition| self.log.rules(inner, partition).map(drop))?;
            inner.state.groups.check(group, &commits)?;
            Ok((!commits.is_empty()).then(|| Event::Commits(group.to_owned(), commits.clone())))
        };
        let settle = |inner: &mut Inner| {
            let needed = self.needed_by(inner, partitions());
            if needed != Marks::default() {
                inner.holds.hold_group(group, needed);
                inner.ask(needed);
            }
            needed
        };
        Ok(self.log.ack(self.write_event(check, settle).await?))
    }

    /// Writes the event that `check` gives, if any, and calls `settle` before the lock is let go.
    pub async fn write_event<T>(
        &self,
        check: impl Fn(&mut Inner) -> Result<Option<Event>>,
        settle: impl FnOnce(&mut Inner) -> T,
    ) -> Result<T> {
        loop {
            let room = {
                let origin = self.origin();
                let inner = &mut *self.log.lock();
                inner.check_takes_writes()?;
                let Some(event) = check(inner)? else { return Ok(settle(inner)) };
                let mut draft = Draft::event(origin, &event);
                self.check_size(draft.size())?;
                let room = Room::for_event(&draft);
                if self.put(inner, origin, &mut draft, room)? {
                    inner.state.add_event(event);
                    return Ok(settle(inner));
                }
                room
            };
            self.log.room(room).await?;
        }
    }

    /// What the levels of these partitions ask of the log so far.
    fn needed_by(&self, inner: &mut Inner, partitions: impl IntoIterator<Item = PartitionId>) -> Marks {
        let end = inner.state.position;
        let levels = partitions.into_iter().filter_map(|partition| self.log.rules(inner, partition).ok());
        levels.fold(Marks::default(), |needed, rules| needed.join(Marks::needed(rules.durability, end)))
    }

    /// Appends a frame. An epoch's start is written with its first frame, so an idle leader writes nothing.
    fn put(&self, inner: &mut Inner, origin: Origin, draft: &mut Draft<'_>, room: Room) -> Result<bool> {
        let has_begun = inner.state.epoch() == origin.epoch
            || inner.put(origin, &mut Draft::event(origin, &Event::EpochStart), room)?;
        Ok(has_begun && inner.put(origin, draft, room)?)
    }

    fn check_size(&self, frame_bytes: usize) -> Result<()> {
        if frame_bytes <= Spare::frame_limit(self.log.options.segment_size) {
            return Ok(());
        }
        let size = text::size(frame_bytes as u64);
        Err(err!(TooLarge, "a write of {size} does not fit in a segment; raise storage.segment_size"))
    }

    fn origin(&self) -> Origin {
        Origin { epoch: self.leadership.epoch, broker_ms: self.log.host.now_ms() }
    }
}
