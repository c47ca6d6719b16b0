//! Keeping a spare segment ready, so that no write waits for the disk to make one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tierlog_core::{ErrorKind, Position, Result, err, text};
use tierlog_local::frame::Origin;
use tierlog_local::{DataDir, Spare};

use super::{LocalTier, space_for_a_segment};
use crate::job::Job;
use crate::log::{EMERGENCY_SEGMENT_BYTES, FULL_DISK_WAIT, Locked, Progress, SegmentKind};

/// How soon it tries again. A write that waits on a full disk sees several tries.
const RETRY_AFTER: Duration = FULL_DISK_WAIT.checked_div(4).expect("the divisor is not 0");

struct Preallocator {
    local: Arc<LocalTier>,
    segment_bytes: u64,
}

pub(super) fn start(local: &Arc<LocalTier>, segment_bytes: u64) {
    let preallocator = Preallocator { local: local.clone(), segment_bytes };
    local.log.spawn(Job::Preallocate, preallocator.run().boxed());
}

impl Preallocator {
    async fn run(self) {
        let log = &self.local.log;
        loop {
            // The newest segment has the spare's file names until its first fsync, which renames it.
            let first_frame = log.wait_for(|locked| spare_is_due(locked)).await;
            if log.make_durable(Progress::fsynced(first_frame)).await.is_err() {
                return;
            }
            match log.report(Job::Preallocate, self.make_spare().await) {
                Ok(spare) => log.update(|locked| locked.appender_mut().give_spare(spare)),
                Err(_) => {
                    // If this fails too, the waiting event is refused, and the next one asks again.
                    let _ = self.begin_emergency_segment().await;
                    log.wait_for_update(RETRY_AFTER).await;
                }
            }
        }
    }

    /// It evicts archived segments for as long as that is what it takes.
    async fn make_spare(&self) -> Result<Spare> {
        let segment_bytes = self.segment_bytes;
        loop {
            let dir = self.local.dir.clone();
            match self.local.log.host().blocking(move || preallocate(&dir, segment_bytes)).await {
                Err(error) if error.kind() == ErrorKind::Full && self.local.evict_oldest().await? => {}
                outcome => return outcome,
            }
        }
    }

    async fn begin_emergency_segment(&self) -> Result<()> {
        let log = &self.local.log;
        if !log.lock().appender_mut().take_emergency_request() {
            return Ok(());
        }
        let dir = self.local.dir.clone();
        let mut spare =
            Some(log.host().blocking(move || Spare::prepare(&dir, EMERGENCY_SEGMENT_BYTES)).await?);
        // An empty segment can be neither renamed nor sealed, so no spare could follow it. It gets a frame that
        // changes nothing, and until it has one this job does nothing else.
        let mut write_first_frame = |locked: &mut Locked| -> Result<bool> {
            locked.health().check_writable()?;
            if let Some(spare) = spare.take() {
                locked.roll(spare, SegmentKind::Emergency);
            }
            let origin = Origin { epoch: locked.epoch(), broker_ms: log.host().now_ms() };
            Ok(locked.append_epoch_start(origin, SegmentKind::Emergency).is_ok())
        };
        while !log.update(&mut write_first_frame)? {
            tokio::time::sleep(FULL_DISK_WAIT).await;
        }
        Ok(())
    }
}

/// If a spare is to be made, gives the position up to which the log must be fsynced first.
fn spare_is_due(locked: &Locked) -> Option<Position> {
    let appender = locked.appender();
    let first_frame = appender.newest_open().map_or(Position(0), |segment| segment.base() + 1);
    (appender.needs_spare() && locked.end() >= first_frame).then_some(first_frame)
}

fn preallocate(dir: &Arc<DataDir>, segment_bytes: u64) -> Result<Spare> {
    let needed = space_for_a_segment(segment_bytes);
    if dir.free_bytes() < needed {
        let path = dir.path();
        let needed = text::size(needed);
        return Err(err!(
            Full,
            "the disk of {path:?} lacks the {needed} that a new segment needs; free some, or lower \
             storage.segment_size"
        ));
    }
    Spare::prepare(dir, segment_bytes)
}
