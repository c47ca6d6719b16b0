//! A group's commits, whose partitions may be in other logs than the group.
//!
//! The group's log may outlive a tail that the partition's log loses. New records then take the lost offsets, and a
//! commit that points past them would make consumers skip those. So each commit carries a leader epoch, and is moved
//! back to where that epoch ended when it is read.

use futures_util::future::join_all;
use tierlog_core::commit_epochs::{self, Continuity};
use tierlog_core::{
    Ack, Commit, Durability, Epoch, Error, ErrorKind, Offset, PartitionId, Result, StorageAdapter,
};

use super::ClusterStorage;
use super::local::in_doubt_if_closed;
use crate::metadata::LogMetadata;
use crate::net::Request;

impl ClusterStorage {
    pub(super) async fn read_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        if self.engine.log_of_group(group).is_none() {
            // Its first commit may have been acknowledged since this broker read the catalog.
            self.catalog.read_to_end().await?;
        }
        let Some(log) = self.engine.log_of_group(group) else { return Ok(Vec::new()) };
        let mut commits = if self.forwards {
            self.router
                .call_leader(|| log, || self.commits_local(group), Request::Commits(group.into()))
                .await?
        } else {
            self.commits_local(group).await?
        };
        // Only a partition's leader knows where its earlier epochs ended.
        for (partition, commit) in &mut commits {
            let Some(epoch) = commit.epoch else { continue };
            if self.router.partition_leader(*partition).is_none_or(|leader| leader.epoch != epoch) {
                let clamped = self.clamp_commit(*partition, commit).await;
                *commit = clamped.map_err(|error| Error::new(ErrorKind::Unavailable, error))?;
            }
        }
        Ok(commits)
    }

    pub(super) async fn write_commits(
        &self,
        group: &str,
        mut commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<Ack> {
        let log = self.publisher.log_for_group(group).await?;
        self.correct_epochs(group, &mut commits).await;
        let partitions = Vec::from_iter(commits.iter().map(|(partition, _)| *partition));
        let commit =
            |commits| self.under_current_rules(&partitions, self.engine.commit_group(group, commits));
        if !self.forwards {
            return self.with_lease(commit(commits)).await.map(in_doubt_if_closed);
        }
        let local = || {
            self.with_lease(async {
                let durable = commit(commits.clone()).await?;
                in_doubt_if_closed(durable).await
            })
        };
        match self.router.call_leader(|| log, local, Request::Commit(group.into(), commits.clone())).await {
            Ok(()) => Ok(Ack::done()),
            Err(error) => Err(self.unavailable_if_known(&partitions, error)),
        }
    }

    /// Corrects the epochs of commits that are about to be stored. Clients may give none, or a stale one.
    pub(super) async fn correct_epochs(&self, group: &str, commits: &mut [(PartitionId, Option<Commit>)]) {
        let mut corrections = Vec::new();
        for (partition, commit) in commits {
            if let Some(commit) = commit {
                corrections.push(self.correct_epoch(group, *partition, commit));
            }
        }
        join_all(corrections).await;
    }

    async fn correct_epoch(&self, group: &str, partition: PartitionId, commit: &mut Commit) {
        let last = self.engine.last_commit(group, partition);
        let continuity = self.continuity(partition);
        let present = continuity.map(|continuity| continuity.present);
        if commit.known_epoch().is_none() {
            // Without an epoch it could never be moved back, so it gets that of the record before it.
            if present.is_some() && commit.offset > Offset(0) {
                commit.epoch =
                    commit_epochs::epoch_before(self, partition, commit.offset).await.or(commit.epoch);
            }
            return;
        }
        let Some(good_in) = commit_epochs::good_in(commit, last.as_ref(), continuity) else { return };
        // Kafka's clients give the present epoch only for records of that epoch, and they repeat their last commit
        // while they are idle. Neither is worth a call to the leader. Callers that are forwarded for, such as a
        // reset, give the present epoch for any offset.
        let is_current = commit.epoch == present && !self.forwards;
        let is_repeated = last.is_some_and(|last| last.offset == commit.offset && last.epoch == commit.epoch);
        if is_current || is_repeated {
            return;
        }
        if present.is_some() {
            commit_epochs::correct(self, partition, commit, good_in).await;
        } else {
            commit.epoch = Some(good_in);
        }
    }

    /// A partition's present leader epoch, and since which one it has lost nothing. `None` while it has no leader.
    fn continuity(&self, partition: PartitionId) -> Option<Continuity> {
        // The leader comes first, so that what is known of losses is at least as new as its epoch.
        let present = self.router.partition_leader(partition)?.epoch;
        let assignment = self.engine.catalog_log().placement().assignment(partition);
        let is_async = self.engine.durability_of(partition)? == Durability::Async;
        let view = self.state.view();
        if !view.has_log(assignment.log) {
            return None;
        }
        let metadata = view.log(assignment.log);

        // At `async`, anything but a handover may lose records that consumers have read. Above it, they read only what
        // outlives its leader, unless an unclean election gives that up or every replica loses power.
        let log_intact_since = if is_async {
            metadata.intact_since.unwrap_or(metadata.epoch)
        } else {
            metadata.lossy_epoch.max(metadata.unproven_epoch).unwrap_or_default()
        };
        let may_have_lost = |log: &LogMetadata| {
            log.lossy_epoch.is_some() || log.unproven_epoch.is_some() || log.at_risk.is_some()
        };
        let no_log_has_lost = !view.logs().any(|(_, log)| may_have_lost(log));
        let arrived_in_this_epoch = assignment.entry > metadata.catalog_version;
        let intact_since = if !is_async && no_log_has_lost {
            Epoch(0)
        } else if arrived_in_this_epoch {
            // A move loses nothing, but what the old log lost before its last epoch is not known here.
            assignment.epoch_base
        } else {
            Epoch(assignment.epoch_base.0.saturating_add(log_intact_since.0))
        };
        Some(Continuity { intact_since, present })
    }
}
