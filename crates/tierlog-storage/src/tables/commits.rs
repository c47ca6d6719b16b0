//! Commits that arrive with the leader epoch of an earlier start.

use std::collections::BTreeMap;

use tierlog_core::commit_epochs::{self, Continuity};
use tierlog_core::{Commit, Durability, Epoch, PartitionId, Result};

use super::TableAdapter;

impl TableAdapter {
    pub(super) async fn correct_stale_epochs(
        &self,
        group: &str,
        commits: &mut [(PartitionId, Option<Commit>)],
    ) -> Result<()> {
        let present = self.store.info.epoch;
        let is_stale = |commit: &Commit| commit.known_epoch().is_some_and(|epoch| epoch < present);
        if !commits.iter().filter_map(|(_, commit)| commit.as_ref()).any(is_stale) {
            return Ok(());
        }
        let last = BTreeMap::from_iter(self.store.group_commits(group).await?);
        for (partition, commit) in commits {
            let Some(commit) = commit.as_mut().filter(|commit| is_stale(commit)) else { continue };
            let continuity =
                self.is_fsynced(*partition).then_some(Continuity { intact_since: Epoch(0), present });
            if let Some(good_in) = commit_epochs::good_in(commit, last.get(partition), continuity) {
                commit_epochs::correct(self, *partition, commit, good_in).await;
            }
        }
        Ok(())
    }

    /// Whether a partition's records are fsynced before they are acknowledged, and so outlive a power cut.
    fn is_fsynced(&self, partition: PartitionId) -> bool {
        let cached = self.store.cached.read();
        let Ok(topic) = cached.catalog.topic_of(partition) else { return false };
        topic.settings.durability().unwrap_or(self.store.info.durability) > Durability::Async
    }
}
