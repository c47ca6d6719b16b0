//! The writes other than appends, a transaction each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tierlog_core::parts::{GroupOffsets, Plan, Stamp, commit_weight, commits_full};
use tierlog_core::{
    Bounds, Commit, Durability, Offset, ProducerId, Result, ShardId, Token, Topic, TopicChange, err, limits,
    now_ms,
};

use super::database::*;
use super::store::{Store, Transaction};

impl Store {
    pub(super) fn plan(&self, change: &TopicChange, stamp: Stamp) -> Result<Plan> {
        let name = self.info.storage_type;
        let replica = self.replica.read();
        if matches!(change, TopicChange::Restore { topic } if replica.catalog.topic(topic).is_err()) {
            return Err(err!(UnknownTopic, "the {name} back end keeps no deleted topics to restore"));
        }
        let plan = replica.catalog.plan(change, stamp)?;
        if matches!(change, TopicChange::Create { .. } | TopicChange::Configure { .. }) {
            plan.topic.settings.durability().map_or(Ok(()), |level| self.check_durability(level))?;
        }
        Ok(plan)
    }

    pub(super) fn check_durability(&self, level: Durability) -> Result<()> {
        let because = match (level, self.facts.no_sync_because) {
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
        let dying = match &change {
            TopicChange::Delete { .. } => plan.topic.shards().map(|shard| shard.id).collect(),
            TopicChange::DeleteShard { topic, shard } => {
                BTreeSet::from([self.replica.read().catalog.topic(topic)?.shard_named(shard)?.id])
            }
            _ => BTreeSet::new(),
        };
        if !dying.is_empty() {
            for (group, shard, old) in transaction.session.commits(None).await? {
                if dying.contains(&shard) {
                    set_commit(&mut transaction.changes, group, shard, Some(&old), None);
                }
            }
        }
        let changes = &mut transaction.changes;
        changes.catalog = Some(self.replica.read().entry(change, stamp, &plan));
        changes.counters.catalog = changes.counters.catalog + 1;
        changes.sync = true;
        transaction.commit().await.map(|()| plan.topic)
    }

    pub(super) async fn new_producer_id(&self) -> Result<ProducerId> {
        let mut transaction = self.begin(&[]).await?;
        let changes = &mut transaction.changes;
        changes.counters.producers = changes.counters.producers + 1;
        changes.sync = true;
        let id = ProducerId(changes.counters.producers as i64);
        transaction.commit().await.map(|()| id)
    }

    pub(super) async fn trim(&self, shard: ShardId, before: Offset) -> Result<Offset> {
        let mut transaction = self.begin(&[shard]).await?;
        self.replica.read().catalog.topic_of(shard)?;
        let row = transaction.row(shard);
        Bounds { first: Offset(0), ..self.bounds(&row) }.check(before)?;
        if before <= row.first {
            return Ok(row.first);
        }
        let entries = transaction.session.entries(&[Scan { shard, from: before, limit: 1 }]).await?;
        move_first(&mut transaction, shard, before, entries.iter().flatten().next());
        transaction.commit().await.map(|()| before)
    }

    pub(super) async fn commit_group(
        &self,
        group: &str,
        commits: Vec<(ShardId, Option<Commit>)>,
    ) -> Result<()> {
        GroupOffsets::default().check(group, &commits)?;
        let mut transaction = self.begin(&[]).await?;
        let stored = transaction.session.commits(Some(group)).await?;
        let stored = BTreeMap::from_iter(stored.into_iter().map(|(_, shard, commit)| (shard, commit)));
        let changes = &mut transaction.changes;
        let allowed_bytes = changes.counters.commit_bytes.max(limits::GROUP_OFFSETS_BYTES as u64);
        for (shard, commit) in BTreeMap::from_iter(commits) {
            let level = self.replica.read().catalog.topic_of(shard)?.settings.durability();
            changes.sync |= level.unwrap_or(self.info.durability) > Durability::Async;
            set_commit(changes, group.to_owned(), shard, stored.get(&shard), commit);
        }
        if changes.counters.commit_bytes > allowed_bytes {
            return Err(commits_full());
        }
        transaction.commit().await
    }
}

/// `entry` is of the batch that holds `first`, unless that is the shard's end.
///
/// It is synced, since postings before a first offset may be dropped at any time.
pub(super) fn move_first(
    transaction: &mut Transaction<'_>,
    shard: ShardId,
    first: Offset,
    entry: Option<&Entry>,
) {
    transaction.changes.sync = true;
    let row = transaction.edit(shard);
    row.first = first;
    row.epochs.forget_before(first);
    (row.first_position, row.first_ms) = entry.map_or((row.position, 0), |it| (it.position, it.broker_ms));
}

fn set_commit(
    changes: &mut Changes,
    group: String,
    shard: ShardId,
    old: Option<&Commit>,
    new: Option<Commit>,
) {
    let weight = |commit: Option<&Commit>| commit_weight(&group, commit) as u64;
    let total = &mut changes.counters.commit_bytes;
    *total = (*total + weight(new.as_ref())).saturating_sub(weight(old));
    changes.commits.insert((group, shard), new);
}
