//! Groups' commits, and what the engine knows of whether the records before them were lost.

use tierlog_core::commit_epochs::{self, Continuity};
use tierlog_core::{Commit, Durability, Epoch, ErrorKind, PartitionId, Result, closed, parts};

use super::{Engine, Role};
use crate::ReaderMode;
use crate::leader::Leader;
use crate::reader::Reader;
use crate::start::PreviousRun;
use crate::state::LogState;

impl Engine {
    /// A reader whose groups are its own.
    pub(super) fn follower(&self) -> Option<&Reader> {
        match &self.role {
            Role::Reader(reader) if self.site.reads == Some(ReaderMode::Follow) => Some(reader),
            _ => None,
        }
    }

    /// A group's commits as they were made, once they are durable.
    pub async fn commits_as_made(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        let live = |groups: &parts::GroupOffsets| {
            let catalog = self.site.catalog.read();
            let live = groups.of(group).filter(|(partition, _)| catalog.topic_of(*partition).is_ok());
            live.map(|(partition, commit)| (partition, commit.clone())).collect()
        };
        self.check_open()?;
        if let Some(follower) = self.follower() {
            return Ok(live(&follower.groups.lock()));
        }
        let Some(log) = self.log_of_group(group).map(|id| self.log(id)).transpose()? else {
            return Ok(Vec::new());
        };
        let (commits, needed) =
            log.serving().map(|inner| (live(&inner.state.groups), inner.holds.of_group(group)))?;
        log.ack(needed).await.map(|()| commits)
    }

    /// A commit as a consumer should resume from it. The partition must be served here.
    pub fn clamp(&self, partition: PartitionId, commit: &Commit) -> Result<Commit> {
        let log = self.log(self.assignment(partition).log)?;
        let mut inner = log.serving()?;
        let written = match log.seat(&mut inner, partition) {
            Err(deleted) if deleted.kind() == ErrorKind::UnknownShard => return Ok(commit.clone()),
            seat => seat?.written,
        };
        let high_watermark = log.bounds(&mut inner, partition)?.end;
        let never_written = parts::EpochHistory::default();
        let history = inner.state.partitions.get(&partition).map_or(&never_written, |state| &state.epochs);
        let mut clamped = history.clamp(commit, written.epoch, written.end);
        // Nobody has read a record above the high watermark, so no commit takes its epoch and its fate.
        if clamped.offset > high_watermark {
            clamped.epoch = commit.epoch;
        }
        Ok(clamped)
    }

    /// A group's last commit in a partition, durable or not, if the group is served here.
    pub fn last_commit(&self, group: &str, partition: PartitionId) -> Option<Commit> {
        if let Some(follower) = self.follower() {
            return follower.groups.lock().get(group, partition).cloned();
        }
        let log = self.log(self.log_of_group(group)?).ok()?;
        log.lock().state.groups.get(group, partition).cloned()
    }

    /// The durability of a partition's topic.
    pub fn durability_of(&self, partition: PartitionId) -> Option<Durability> {
        let level = self.site.catalog.read().topic_of(partition).ok()?.settings.durability();
        Some(level.unwrap_or(self.info.durability))
    }

    /// Corrects the epochs of commits that are about to be stored. A cluster does that itself, since their partitions
    /// may be on other brokers.
    pub(super) async fn correct_epochs(&self, group: &str, commits: &mut [(PartitionId, Option<Commit>)]) {
        if let Role::Member(_) = self.role {
            return;
        }
        for (partition, commit) in commits {
            let Some(commit) = commit.as_mut().filter(|commit| commit.known_epoch().is_some()) else {
                continue;
            };
            let last = self.last_commit(group, *partition);
            if let Some(good_in) = commit_epochs::good_in(commit, last.as_ref(), self.continuity(*partition))
            {
                commit_epochs::correct(self, *partition, commit, good_in).await;
            }
        }
    }

    fn continuity(&self, partition: PartitionId) -> Option<Continuity> {
        let present = self.bounds_of(partition).ok()?.epoch;
        // Readers see a record only once it has met its topic's durability.
        let intact_since = match (self.durability_of(partition)?, self.previous_run) {
            // A read-only broker gives out only what is in the bucket.
            _ if self.info.read_only => Epoch(0),
            (Durability::Replica | Durability::Bucket, _) => Epoch(0),
            (_, PreviousRun::Stopped(epoch)) | (Durability::Sync, PreviousRun::Crashed(epoch)) => epoch,
            _ => present,
        };
        Some(Continuity { intact_since, present })
    }
}

/// Closes the log of a broker alone, and tells its next start if nothing can have been lost.
///
/// The note removes the synced position. A start then takes nothing for a torn tail, and has only the checkpoint to
/// say where the log ends.
pub(super) async fn close_alone(leader: &Leader) -> Result<()> {
    let log = &leader.log;
    // A second close no longer has the directory's lock, and another process may be writing there.
    let was_serving = log.serving().is_ok();
    // A segment whose first write failed is never sealed, and may keep a part of that write, which would read as
    // damage. Writes are refused first, so that no such segment begins after this look.
    let may_be_torn = log.update(|inner| {
        inner.refusal.get_or_insert_with(closed);
        inner.head.active().is_some_and(|segment| segment.end() == segment.base())
    });
    let outcome = leader.close().await;

    let end = log.lock().state.position;
    let is_whole = was_serving && !may_be_torn && log.reached_so_far().synced >= end;
    if is_whole && matches!(log.dir.checkpoint::<LogState>(), Ok(Some(saved)) if saved.position == end) {
        let _the_next_start_assumes_a_crash_otherwise = log.dir.note_clean_stop();
    }
    outcome
}
