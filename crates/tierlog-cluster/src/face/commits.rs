//! The leader epochs of commits, whose partitions may be on other brokers than their group.

use futures_util::future::join_all;
use tierlog_core::commit_epochs::{self, Continuity};
use tierlog_core::{Commit, Durability, Epoch, Offset, PartitionId};

use super::Face;

impl Face {
    /// Corrects the epochs of commits that are about to be stored.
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
        let last = self.node.engine.last_commit(group, partition);
        let continuity = self.continuity(partition);
        let present = continuity.map(|it| it.present);
        if commit.known_epoch().is_none() {
            // The group's log may outlive a tail that the partition's log loses. With no epoch, the commit would
            // then skip the records that take those offsets.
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

    /// `None` while the partition has no leader.
    fn continuity(&self, partition: PartitionId) -> Option<Continuity> {
        let engine = &self.node.engine;
        // The leader comes first, so that what is known of losses is at least as new as its epoch.
        let present = self.node.leader(partition)?.epoch;
        let assignment = engine.catalog_log().placement().assignment(partition);
        let is_async = engine.durability_of(partition)? == Durability::Async;
        let view = self.node.board.view.borrow();
        let record = view.records.get(&assignment.log)?;

        // Above `async`, readers see only what outlives its leader, unless a takeover gives it up or every
        // copy loses power.
        let log_intact_since = if is_async {
            record.intact_since.unwrap_or(record.epoch)
        } else {
            record.lossy.max(record.unproven).unwrap_or_default()
        };
        let no_log_has_lost = view
            .records
            .values()
            .all(|record| record.lossy.is_none() && record.unproven.is_none() && record.at_risk.is_none());
        let arrived_in_this_epoch = assignment.entry > record.catalog;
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
