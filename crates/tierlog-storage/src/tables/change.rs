//! The writes other than appends, a transaction each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tierlog_core::parts::{GroupOffsets, Plan, Stamp, commit_weight, commits_full};
use tierlog_core::{
    Bounds, Commit, Durability, Offset, PartitionId, ProducerId, Result, Token, Topic, TopicChange, err,
    limits, now_ms,
};

use super::database::*;
use super::store::{Store, Transaction};

impl Store {
    pub(super) fn plan(&self, change: &TopicChange, stamp: Stamp) -> Result<Plan> {
        let name = self.info.storage_type;
        let cached = self.cached.read();
        if matches!(change, TopicChange::Restore { topic } if cached.catalog.topic(topic).is_err()) {
            return Err(err!(UnknownTopic, "the {name} back end keeps no deleted topics to restore"));
        }
        let plan = cached.catalog.plan(change, stamp)?;
        if matches!(change, TopicChange::Create { .. } | TopicChange::Configure { .. }) {
            plan.topic.settings.durability().map_or(Ok(()), |level| self.check_durability(level))?;
        }
        Ok(plan)
    }

    pub(super) fn check_durability(&self, level: Durability) -> Result<()> {
        let because = match (level, self.database_info.no_sync_because) {
            (Durability::Async, _) | (Durability::Sync, None) => return Ok(()),
            (Durability::Sync, Some(cause)) => format!(", because {cause}"),
            _ => String::new(),
        };
        Err(err!(
            InvalidSetting,
            "the {} back end cannot give {level} durability{because}",
            self.info.storage_type
        ))
    }

    pub(super) async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        let change = change.checked()?;
        let mut transaction = self.begin(&[]).await?;
        let stamp = Stamp { token: Token::random(), at_ms: now_ms() };
        let plan = self.plan(&change, stamp)?;
        let deleted = match &change {
            TopicChange::Delete { .. } => plan.topic.shards().map(|partition| partition.id).collect(),
            TopicChange::DeleteShard { topic, shard: partition } => {
                BTreeSet::from([self.cached.read().catalog.topic(topic)?.shard_named(partition)?.id])
            }
            _ => BTreeSet::new(),
        };
        if !deleted.is_empty() {
            for (group, partition, old) in transaction.session.commits(None).await? {
                if deleted.contains(&partition) {
                    set_commit(&mut transaction.changes, group, partition, Some(&old), None);
                }
            }
        }
        let changes = &mut transaction.changes;
        changes.catalog = Some(self.cached.read().entry(change, stamp, &plan));
        changes.counters.catalog += 1;
        changes.fsync = true;
        transaction.commit().await.map(|()| plan.topic)
    }

    pub(super) async fn new_producer_id(&self) -> Result<ProducerId> {
        let mut transaction = self.begin(&[]).await?;
        let changes = &mut transaction.changes;
        changes.counters.producers += 1;
        changes.fsync = true;
        let id = ProducerId(changes.counters.producers as i64);
        transaction.commit().await.map(|()| id)
    }

    pub(super) async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        let mut transaction = self.begin(&[partition]).await?;
        self.cached.read().catalog.topic_of(partition)?;
        let row = transaction.row(partition);
        Bounds { first: Offset(0), ..self.bounds(&row) }.check(before)?;
        if before <= row.first {
            return Ok(row.first);
        }
        let entries = transaction.session.entries(&[Scan { partition, from: before, limit: 1 }]).await?;
        move_first(&mut transaction, partition, before, entries.iter().flatten().next());
        transaction.commit().await.map(|()| before)
    }

    pub(super) async fn commit_group(
        &self,
        group: &str,
        commits: Vec<(PartitionId, Option<Commit>)>,
    ) -> Result<()> {
        GroupOffsets::default().check(group, &commits)?;
        let mut transaction = self.begin(&[]).await?;
        let stored = transaction.session.commits(Some(group)).await?;
        let stored =
            BTreeMap::from_iter(stored.into_iter().map(|(_, partition, commit)| (partition, commit)));
        let changes = &mut transaction.changes;
        let allowed_bytes = changes.counters.commit_bytes.max(limits::GROUP_OFFSETS_BYTES as u64);
        for (partition, commit) in BTreeMap::from_iter(commits) {
            let level = self.cached.read().catalog.topic_of(partition)?.settings.durability();
            if level.unwrap_or(self.info.durability) > Durability::Async {
                changes.fsync = true;
            }
            set_commit(changes, group.to_owned(), partition, stored.get(&partition), commit);
        }
        if changes.counters.commit_bytes > allowed_bytes {
            return Err(commits_full());
        }
        transaction.commit().await
    }
}

/// Advances a partition's first offset. `entry` is of the batch that holds `first`, unless that is the partition's
/// end.
///
/// The change is always fsynced. Postings before the first offset may be dropped at any time, so if a power cut
/// undid the change, the records that came back could not be found by key.
pub(super) fn move_first(
    transaction: &mut Transaction<'_>,
    partition: PartitionId,
    first: Offset,
    entry: Option<&Entry>,
) {
    transaction.changes.fsync = true;
    let row = transaction.edit(partition);
    row.first = first;
    row.epochs.forget_before(first);
    row.first_position = entry.map_or(row.position, |entry| entry.position);
    row.first_ms = entry.map_or(0, |entry| entry.broker_ms);
}

fn set_commit(
    changes: &mut Changes,
    group: String,
    partition: PartitionId,
    old: Option<&Commit>,
    new: Option<Commit>,
) {
    let weight = |commit: Option<&Commit>| commit_weight(&group, commit) as u64;
    let total = &mut changes.counters.commit_bytes;
    *total = (*total + weight(new.as_ref())).saturating_sub(weight(old));
    changes.commits.insert((group, partition), new);
}
