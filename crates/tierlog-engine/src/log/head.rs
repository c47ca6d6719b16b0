//! The end of the log: the active segment, and the spare that takes its place.
//!
//! A segment begins with its first frame, so an idle log has none to seal. When the disk has no room for a spare,
//! a *cramped* segment still takes trims and commits, since a trim may be what frees the room.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Durability, Error, ErrorKind, Position, Result, err, text};
use tierlog_local::frame::{Draft, Event, Origin};
use tierlog_local::{Segment, Spare, Writer};
use tokio::time::{Instant, timeout};

use super::{Inner, Log, Marks, PATIENCE};
use crate::state::LogState;

const CRAMPED_BYTES: u64 = 256 << 10;
/// How long a write waits on a full disk, in case an eviction is about to make room.
const FULL_DISK_WAIT: Duration = Duration::from_millis(500);
const JOB: &str = "disk";

/// The kind of segment that a frame needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    Full,
    Cramped,
}

impl Room {
    pub fn for_event(draft: &Draft<'_>) -> Self {
        if draft.size() as u64 <= CRAMPED_BYTES / 2 { Self::Cramped } else { Self::Full }
    }
}

pub(crate) struct Head {
    segment_bytes: u64,
    active: Option<Active>,
    spare: Option<Spare>,
    wants_spare: bool,
    wants_cramped: bool,
    /// Sealed, and not closed yet. Oldest first.
    pub(super) sealed: VecDeque<Arc<Segment>>,
    /// The state at the last seal, until it is saved.
    pub(super) checkpoint: Option<LogState>,
}

struct Active {
    writer: Writer,
    room: Room,
    since: Instant,
}

impl Active {
    fn is_empty(&self) -> bool {
        let segment = self.writer.segment();
        segment.end() == segment.base()
    }
}

impl Head {
    pub(super) fn new(segment_bytes: u64) -> Self {
        let (active, spare, sealed, checkpoint) = Default::default();
        Self { segment_bytes, active, spare, wants_spare: true, wants_cramped: false, sealed, checkpoint }
    }

    pub fn active(&self) -> Option<&Arc<Segment>> {
        self.active.as_ref().map(|active| active.writer.segment())
    }

    pub(super) fn active_since(&self) -> Option<Instant> {
        self.active.as_ref().map(|active| active.since)
    }

    /// Whether a segment has been sealed, synced and cut to its length.
    pub fn has_closed(&self, segment: &Segment) -> bool {
        self.sealed.front().or(self.active()).is_none_or(|open| segment.base() < open.base())
    }

    /// Whether every segment with a frame has. One whose first write failed is never sealed, and the next start
    /// removes it.
    pub fn is_closed(&self) -> bool {
        self.sealed.is_empty() && self.active.as_ref().is_none_or(Active::is_empty)
    }

    pub(super) fn sync_began(&mut self) {
        self.active.iter_mut().for_each(|active| active.writer.sync_began());
    }

    fn offers(&self, room: Room) -> bool {
        self.active.as_ref().is_some_and(|active| active.room == Room::Full || room == Room::Cramped)
    }
}

impl Inner {
    /// Appends a frame that an empty segment has room for. Gives false if it must [wait](Log::room) for one.
    pub fn put(&mut self, origin: Origin, draft: &mut Draft<'_>, room: Room) -> Result<bool> {
        loop {
            if self.head.offers(room)
                && let Some(active) = &mut self.head.active
            {
                if active.writer.append(draft)? {
                    let used = self.state.position - active.writer.segment().base();
                    if used > self.head.segment_bytes / 4 {
                        self.ask_for_spare();
                    }
                    self.state.pass(origin, draft.size());
                    self.flush.note_write();
                    self.ship.note_write();
                    self.grown.take().inspect(|grown| grown.notify_waiters());
                    return Ok(true);
                }
                self.seal();
            }
            let Some(spare) = self.head.spare.take() else { return Ok(false) };
            self.activate(spare, Room::Full);
        }
    }

    /// Seals the active segment, if there is one with anything in it.
    pub fn seal(&mut self) {
        let Some(active) = self.head.active.take_if(|active| !active.is_empty()) else {
            // An empty segment's age starts again, or it would never be sealed by age once it has frames.
            self.head.active.iter_mut().for_each(|empty| empty.since = Instant::now());
            return;
        };
        self.head.sealed.push_back(active.writer.segment().clone());
        self.head.checkpoint = Some(self.state.clone());
        self.ask_for_spare();
        self.changed.notify_waiters();
    }

    /// Whether a log that is closing has closed every segment, or never will.
    pub fn has_settled(&mut self) -> Option<()> {
        let has_failed = self.refusal.as_ref().is_some_and(|why| why.kind() != ErrorKind::Closed);
        (self.head.is_closed() || has_failed).then_some(())
    }

    pub fn check_takes_writes(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    /// Whether writes are refused for want of room.
    pub fn is_full(&self) -> bool {
        self.lacks_room() && !self.head.offers(Room::Full)
    }

    /// Whether the last try for a spare failed for want of room.
    pub(super) fn lacks_room(&self) -> bool {
        self.failures.get(JOB).is_some_and(|error| error.kind() == ErrorKind::Full)
    }

    fn activate(&mut self, spare: Spare, room: Room) {
        self.seal();
        let writer = spare.activate(self.state.position);
        Arc::make_mut(&mut self.view).add(writer.segment().clone());
        self.head.active = Some(Active { writer, room, since: Instant::now() });
        self.head.wants_spare = room == Room::Cramped;
        self.changed.notify_waiters();
    }

    fn ask_for_spare(&mut self) {
        if !std::mem::replace(&mut self.head.wants_spare, true) {
            self.changed.notify_waiters();
        }
    }
}

impl Log {
    /// Waits until a frame that [`Inner::put`] had no room for may fit.
    pub async fn room(&self, room: Room) -> Result<()> {
        self.lock().head.wants_cramped |= room == Room::Cramped;
        let ready = |inner: &mut Inner| match &inner.refusal {
            Some(refusal) => Some(Err(refusal.clone())),
            None => (inner.head.spare.is_some() || inner.head.offers(room)).then_some(Ok(())),
        };
        let began = Instant::now();
        loop {
            if let Ok(outcome) = timeout(FULL_DISK_WAIT, self.until(ready)).await {
                return outcome;
            }
            match self.lock().failures.get(JOB) {
                Some(failure) if failure.kind() == ErrorKind::Full => return Err(failure.clone()),
                Some(failure) => return Err(Error::new(ErrorKind::Unavailable, failure)),
                None if began.elapsed() >= PATIENCE => {
                    return Err(err!(Unavailable, "the disk is too slow to give a new segment"));
                }
                None => {}
            }
        }
    }

    /// The room that one more segment needs, with some left for checkpoints and rebuilt queues.
    pub(super) fn room_for_a_segment(&self) -> u64 {
        Spare::footprint(self.options.segment_size) + (self.options.segment_size / 8).max(4 * CRAMPED_BYTES)
    }
}

pub(super) async fn keep_a_spare(log: Arc<Log>) {
    loop {
        let wanted = |inner: &mut Inner| {
            let newest = inner.head.active().or(inner.head.sealed.back());
            let named_at = newest.map_or(Position(0), |segment| segment.base() + 1);
            let is_written = inner.state.position >= named_at;
            (inner.head.wants_spare && inner.head.spare.is_none() && is_written).then_some(named_at)
        };
        // The newest segment has the spare's file names until its first sync.
        let named_at = log.until(wanted).await;
        if log.make_durable(Marks::needed(Durability::Sync, named_at)).await.is_err() {
            return;
        }
        match log.note(JOB, prepare(&log).await) {
            Ok(spare) => log.update(|inner| inner.head.spare = Some(spare)),
            Err(_) => {
                let _tried_again_otherwise = open_cramped(&log).await;
                log.rest(FULL_DISK_WAIT / 4).await;
            }
        }
    }
}

async fn prepare(log: &Arc<Log>) -> Result<Spare> {
    let size = log.options.segment_size;
    let needed = log.room_for_a_segment();
    loop {
        let dir = log.dir.clone();
        let prepare = move || {
            if dir.free_bytes() < needed {
                let path = dir.path();
                let needed = text::size(needed);
                return Err(err!(
                    Full,
                    "the disk of {path:?} lacks the {needed} that a new segment needs; free some, or lower \
                     storage.segment_size"
                ));
            }
            Spare::prepare(&dir, size)
        };
        match log.host.blocking(prepare).await {
            Err(error) if error.kind() == ErrorKind::Full && log.evict_oldest().await? => {}
            prepared => return prepared,
        }
    }
}

async fn open_cramped(log: &Log) -> Result<()> {
    let needed =
        |inner: &mut Inner| std::mem::take(&mut inner.head.wants_cramped) && inner.head.active.is_none();
    if !needed(&mut log.lock()) {
        return Ok(());
    }
    let dir = log.dir.clone();
    let spare = log.host.blocking(move || Spare::prepare(&dir, CRAMPED_BYTES)).await?;
    // An empty segment can be neither named nor sealed, so no spare could follow it. This frame changes nothing.
    let begin = |inner: &mut Inner| {
        let origin = Origin { epoch: inner.epoch, broker_ms: log.host.now_ms() };
        inner.put(origin, &mut Draft::event(origin, &Event::EpochStart), Room::Cramped).is_ok()
    };
    let mut has_begun = log.update(|inner| {
        inner.check_takes_writes()?;
        inner.activate(spare, Room::Cramped);
        Result::<_>::Ok(begin(inner))
    })?;
    while !has_begun {
        tokio::time::sleep(FULL_DISK_WAIT).await;
        has_begun = log.update(|inner| inner.check_takes_writes().map(|()| begin(inner)))?;
    }
    Ok(())
}
