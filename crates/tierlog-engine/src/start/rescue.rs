//! For a repair: making segments of the frames that are still sound around a loss.

use std::sync::Arc;

use tierlog_core::{ErrorKind, Position, Result};
use tierlog_local::frame::{Content, Event, Frames, Origin};
use tierlog_local::{Damage, DataDir, Recovered, Restoring, Segment, readable_frames};

use super::disk::Recovery;
use crate::exposed::Exposed;
use crate::remote::frames_within;
use crate::snapshot::{Snapshot, gaps};
use crate::state::LogState;

/// Makes a segment of each unbroken run of the frames that it is given.
struct Runs {
    dir: Arc<DataDir>,
    open: Option<Restoring>,
    made: Vec<Arc<Segment>>,
}

impl Runs {
    fn new(dir: &Arc<DataDir>) -> Self {
        Self { dir: dir.clone(), open: None, made: Vec::new() }
    }

    fn add(&mut self, position: Position, frames: &[u8]) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.end() != position) {
            self.end_run()?;
        }
        let open = self.open.take().map_or_else(|| Restoring::begin(&self.dir, position), Ok)?;
        self.open.insert(open).append(frames)
    }

    fn end_run(&mut self) -> Result<()> {
        self.made.extend(self.open.take().map(Restoring::finish).transpose()?);
        Ok(())
    }
}

/// Checks the frames that recovery takes on trust, in the segments that end after `from`.
pub(super) fn check_all(recovered: Recovered, from: Position) -> Result<Recovered, Damage> {
    for segment in recovered.segments.iter().filter(|segment| segment.end() > from) {
        let base = segment.base();
        let position = segment.sound_end();
        if position < segment.end() {
            return Err(Damage { path: segment.path().to_owned(), base, position });
        }
    }
    Ok(recovered)
}

/// Sets a damaged segment aside, and puts back its sound frames.
pub(super) fn frames(dir: &Arc<DataDir>, base: Position, now_ms: i64) -> Result<()> {
    let next = dir.bases()?.into_iter().find(|other| *other > base).unwrap_or(Position::MAX);
    let aside = dir.set_aside(base, now_ms)?;
    let mut runs = Runs::new(dir);
    readable_frames(&aside, |frame, _| {
        if (base..next).contains(&frame.position) { runs.add(frame.position, frame.bytes()) } else { Ok(()) }
    })?;
    runs.end_run()
}

/// Fills every gap between `segments` with what sound chunks have of it.
pub(super) async fn chunks(recovery: &Recovery<'_>, segments: &mut Vec<Arc<Segment>>) -> Result<()> {
    let in_bucket = recovery.in_bucket;
    let store = recovery.remote.store();
    let mut runs = Runs::new(recovery.dir);
    let mut last_segment = None;
    for gap in gaps(segments, in_bucket.manifest.contents.archived..Position::MAX) {
        for listed in in_bucket
            .tail
            .starting_from(Position(0))
            .iter()
            .filter(|it| it.start < gap.end && it.end > gap.start)
        {
            let chunk = match recovery.remote.read_chunk(*listed).await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    store.check_none_offline()?;
                    continue;
                }
                read => read?,
            };
            let start = gap.start.max(chunk.start);
            let frames = frames_within(&chunk, gap.clone());
            let is_new_segment = last_segment.replace(chunk.segment) != Some(chunk.segment);
            let add = move |_: &Arc<DataDir>| {
                if is_new_segment {
                    runs.end_run()?;
                }
                Frames::checked(&frames, start)
                    .try_for_each(|frame| runs.add(frame.position, frame.bytes()))?;
                Ok(runs)
            };
            runs = recovery.on_disk(add).await?;
        }
    }
    segments.extend(recovery.on_disk(move |_| runs.end_run().map(|()| runs.made)).await?);
    segments.sort_by_key(|segment| segment.base());
    Ok(())
}

/// Puts a segment of filler in each gap that is left, so that the log can be replayed and uploaded as any other.
pub(super) async fn fill_gaps(
    recovery: &Recovery<'_>,
    mut snapshot: Snapshot,
    state: &LogState,
) -> Result<Snapshot> {
    let end = snapshot.segments().last().map_or(state.position, |last| last.end().max(state.position));
    let broker_ms = recovery.now_ms();
    // A frame ends at the state's position, as replaying begins there.
    let around = [snapshot.archived()..state.position, state.position..end];
    for gap in around.map(|within| gaps(snapshot.segments(), within)).concat() {
        let before = snapshot.segments().iter().rfind(|segment| segment.base() < gap.start);
        let written = before.and_then(|it| it.epoch());
        let origin = Origin { epoch: state.epoch_at(gap.start).max(written.unwrap_or_default()), broker_ms };
        let fill = move |dir: &Arc<DataDir>| {
            let mut filling = Restoring::begin(dir, gap.start)?;
            filling.fill(origin, gap.end)?;
            filling.finish()
        };
        snapshot.add_segment(recovery.on_disk(fill).await?);
    }
    Ok(snapshot)
}

/// What is exposed after the `trusted` state, if frames are lost. Filler shows that too: a repair that was interrupted
/// may have left it, and the next one then finds no gap.
pub(super) fn exposed(snapshot: &Snapshot, trusted: &LogState, mut has_losses: bool) -> Result<Exposed> {
    let mut exposed = Exposed::default();
    exposed.add_open(trusted);
    for segment in snapshot.segments_after(trusted.position) {
        let start = segment.base().max(trusted.position);
        for frame in Frames::checked(&segment.frames_in(start..segment.end()), start) {
            match frame.content()? {
                Content::Batch(stored) => exposed.add_batch(&stored),
                Content::Event(event) => has_losses |= matches!(event, Event::Filler(_)),
            }
        }
    }
    Ok(if has_losses { exposed } else { Exposed::default() })
}
