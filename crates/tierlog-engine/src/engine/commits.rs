//! Groups' commits, and what the engine knows of whether the records before them were lost.

use tierlog_core::commit_epochs::{self, Continuity};
use tierlog_core::{Commit, Durability, Epoch, ErrorKind, PartitionId, Result, parts};

use super::{Engine, Mode};
use crate::read_only::OwnGroups;
use crate::start::PreviousRun;

impl Engine {
    /// Those of a read-only broker.
    pub(crate) fn own_groups(&self) -> Option<&OwnGroups> {
        match &self.mode {
            Mode::ReadOnly(read_only) => read_only.groups(),
            _ => None,
        }
    }

    /// A group's commits as they were made, once they are durable.
    pub async fn stored_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        let live = |groups: &parts::GroupOffsets| {
            let catalog = self.shared.catalog.read();
            let live = groups.of(group).filter(|(partition, _)| catalog.topic_of(*partition).is_ok());
            live.map(|(partition, commit)| (partition, commit.clone())).collect()
        };
        self.check_open()?;
        if let Some(own) = self.own_groups() {
            return Ok(own.read(live));
        }
        let Some(id) = self.log_of_group(group) else { return Ok(Vec::new()) };
        let reader = self.reader(id)?;
        let (commits, required) = {
            let locked = reader.log().lock_if_running()?;
            (live(&locked.state().groups), locked.watermarks().required_by_group(group))
        };
        reader.log().ack(required).await?;
        Ok(commits)
    }

    /// A commit as a consumer should resume from it. The partition must be served here.
    pub fn clamp(&self, partition: PartitionId, commit: &Commit) -> Result<Commit> {
        let reader = self.reader_of(partition)?;
        let mut locked = reader.log().lock_if_running()?;
        let written = match locked.partition(partition) {
            Err(deleted) if deleted.kind() == ErrorKind::UnknownShard => return Ok(commit.clone()),
            served => served?.written,
        };
        let high_watermark = locked.bounds(partition)?.end;
        let never_written = parts::EpochHistory::default();
        let history = locked.state().partitions.get(&partition).map_or(&never_written, |state| &state.epochs);
        let mut clamped = history.clamp(commit, written.epoch, written.end);
        // Nobody has read a record above the high watermark, so no commit takes its epoch and its fate.
        if clamped.offset > high_watermark {
            clamped.epoch = commit.epoch;
        }
        Ok(clamped)
    }

    /// A group's last commit in a partition, durable or not, if the group is served here.
    pub fn last_commit(&self, group: &str, partition: PartitionId) -> Option<Commit> {
        if let Some(own) = self.own_groups() {
            return own.read(|groups| groups.get(group, partition).cloned());
        }
        let reader = self.reader(self.log_of_group(group)?).ok()?;
        reader.log().lock().state().groups.get(group, partition).cloned()
    }

    /// The durability of a partition's topic.
    pub fn durability_of(&self, partition: PartitionId) -> Option<Durability> {
        let level = self.shared.catalog.read().topic_of(partition).ok()?.settings.durability();
        Some(level.unwrap_or(self.info.durability))
    }

    /// Corrects the epochs of commits that are about to be stored. A cluster does that itself, since their partitions
    /// may be on other brokers.
    pub(super) async fn correct_epochs(&self, group: &str, commits: &mut [(PartitionId, Option<Commit>)]) {
        if self.is_clustered() {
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
        let previous_run = match self.mode {
            Mode::Standalone { previous_run, .. } => previous_run,
            _ => PreviousRun::Elsewhere,
        };
        // Consumers see a record only once it has met its topic's durability.
        let intact_since = match (self.durability_of(partition)?, previous_run) {
            // A read-only broker gives out only what is in the bucket.
            _ if self.info.read_only => Epoch(0),
            (Durability::Replica | Durability::Bucket, _) => Epoch(0),
            (_, PreviousRun::Stopped(epoch)) | (Durability::Sync, PreviousRun::Crashed(epoch)) => epoch,
            _ => present,
        };
        Some(Continuity { intact_since, present })
    }
}
