//! Opening a log that this session has been elected to lead. The steps, and what each one prevents:
//!
//! 1. **Claim the next epoch in the bucket, and stop the last one.** The old leader may be frozen or cut off rather
//!    than dead. From now on it acknowledges nothing by an upload that this leader does not read.
//! 2. **Check that etcd's key is not stale.** If etcd was restored from a snapshot, the election went by an old leader
//!    and ISR, and opening the log would drop the real last leader's tail.
//! 3. **Confirm in etcd that this session still leads.** Another broker may have been elected while this one stalled.
//!    If this one's claim is the later, the manifest that it writes next would drop the rightful leader's tail.
//! 4. **Recover the disk, and upload the tail.** The next step empties the ISR, after which any broker may be elected
//!    and recover from the bucket alone.
//! 5. **Record the new epoch in etcd, with an empty ISR.** The old epoch's followers will not have this epoch's writes
//!    until they have caught up. If they stayed in the ISR, one could be elected without those writes.
//!
//! Only then does `leader` let the log take writes. Steps 1 and 4 are the engine's, whose `start` module has their
//! parts.

use std::time::Duration;

use futures_util::future::join;
use tierlog_core::{Durability, Epoch, Result, StorageAdapter, err};
use tierlog_engine::cluster::{LeaderLog, PriorEpochs};
use tierlog_runtime::Host;
use tokio::time::{sleep_until, timeout};

use super::Supervisor;
use crate::metadata::{LogMetadata, Tail};

/// How long a first try at opening may take, before the other candidates get theirs. It doubles with each failure.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How many partitions the report of an unclean election names.
const MAX_NAMED_PARTITIONS: usize = 20;

impl Supervisor {
    /// A broker that cannot open the log, as when it is cut off from the bucket, times out so that another can try.
    /// But if its disk may have the only copy of `async` or `sync` records, another leader would lose those. It then
    /// keeps the log for as long as opening takes.
    pub(super) async fn open_or_time_out(&mut self, host: &Host) -> Result<LeaderLog> {
        let metadata = self.metadata();
        if let Some(until) = self.state.read(|state| state.backoff_until(self.log)) {
            sleep_until(until).await;
        }
        let may_have_only_copy = self.catalog.tail_levels(self.log, &metadata).leader_only
            && metadata.tail != Tail::NothingToWaitFor
            && metadata.at_risk.is_none();
        if may_have_only_copy {
            return self.open(host).await;
        }
        let time = OPEN_TIMEOUT * 2_u32.pow(self.failures.min(8));
        timeout(time, self.open(host)).await.map_err(|_| err!(Unavailable, "it did not open in {time:?}"))?
    }

    async fn open(&mut self, host: &Host) -> Result<LeaderLog> {
        let listed_version = self.state.view().change_list().version;

        // Step 1. A claim reads only the directory's identity, so the follower's replica can finish closing meanwhile.
        let engine = self.engine.clone();
        let problems = self.problems.clone();
        let (claimed, ()) = join(engine.claim(self.log, host, &problems), self.finish_disk_work()).await;
        let claimed = claimed?;
        let (epoch, last_opened) = claimed.epochs();

        // Step 2.
        self.discard_metadata_if_stale(last_opened).await?;

        // Step 3. Whoever is elected after this write claims after it too, and so gets a later epoch than this one.
        let confirm = |metadata: &mut LogMetadata| {
            metadata.serving = false;
            metadata.claimed_epoch = metadata.claimed_epoch.max(epoch);
        };
        self.update_as_leader(confirm).await?;

        let before = self.metadata();
        let lossy_epoch = if before.at_risk.is_some() { Some(epoch) } else { before.lossy_epoch };
        let was_handed_over =
            before.tail == Tail::NothingToWaitFor && before.at_risk.is_none() && before.epoch > Epoch(0);
        let intact_since = was_handed_over.then(|| before.intact_since.unwrap_or(before.epoch));
        let unproven_epoch =
            if self.is_tail_unproven(&before, last_opened) { Some(epoch) } else { before.unproven_epoch };

        // Step 4. The catalog has been read to its end by the time that this returns.
        let log = claimed.open(PriorEpochs { served: before.epoch, lossy: lossy_epoch }).await?;
        self.publisher.withdraw_list_ahead_of_bucket(listed_version).await;
        let loss = before.at_risk.map(|level| self.describe_loss(&log, &before, level));
        if let Some(loss) = &loss {
            tracing::warn!("log {}: {loss}", self.log);
        }

        // Step 5.
        let default_durability = self.engine.info().durability;
        let begin_epoch = |metadata: &mut LogMetadata| {
            *metadata = LogMetadata {
                preferred_leader: metadata.preferred_leader.or(Some(self.state.broker_id())),
                serving: false,
                epoch,
                lossy_epoch,
                unproven_epoch,
                intact_since,
                tail_levels: self.catalog.levels(self.log, default_durability),
                default_durability: Some(default_durability),
                catalog_version: self.catalog.version(),
                isr: Vec::new(),
                tail: Tail::NothingToWaitFor,
                at_risk: None,
                may_have_lost: loss.clone().or(metadata.may_have_lost.take()),
                ..*metadata
            };
        };
        let inherited_move = log.inherited_move();
        if !inherited_move.is_empty() {
            // The last leader had closed partitions to move them. It may then have reopened them and taken more writes,
            // which only a longer replica has. If this broker finished the move and died, and that replica were
            // elected, the same offsets would be in two logs with different records. So the new epoch is recorded
            // first, which disqualifies every replica of an earlier one.
            self.update_as_leader(begin_epoch).await?;
            inherited_move.finish().await?;
        }
        let serve = |metadata: &mut LogMetadata| {
            begin_epoch(metadata);
            metadata.serving = true;
            metadata.tail = Tail::Tracked;
        };
        self.update_as_leader(serve).await?;
        Ok(log)
    }

    /// Every leader records its claim in etcd before it opens the log. So if the bucket shows a later epoch than etcd
    /// knows of, etcd was restored from a snapshot or the log has been repaired. The key is reset, and this fails. The
    /// next election then asks the bucket whose disk led last.
    async fn discard_metadata_if_stale(&self, last_opened: Epoch) -> Result<()> {
        let known = self.metadata().claimed_epoch;
        if known == Epoch(0) || known >= last_opened {
            return Ok(());
        }
        let reset = |metadata: &mut LogMetadata| {
            *metadata = LogMetadata { preferred_leader: metadata.preferred_leader, ..LogMetadata::default() };
        };
        self.update_as_leader(reset).await?;
        Err(err!(Fenced, "etcd knew of epoch {known}, but log {} has been opened in {last_opened}", self.log))
    }

    /// Whether `replica` records may be gone although the election was clean: every broker that had them may have
    /// lost power, or etcd may have forgotten an earlier loss.
    fn is_tail_unproven(&self, metadata: &LogMetadata, last_opened: Epoch) -> bool {
        if metadata.epoch == Epoch(0) {
            // The log is new, or was a standalone broker's, or etcd has lost its key. Only the last is in doubt.
            return last_opened > Epoch(0) && self.catalog.is_cluster();
        }
        // A process that has not restarted has not lost its page cache.
        let leader_kept_running = self.state.read(|state| state.has_intact_epoch(self.log, metadata.epoch));
        let view = self.state.view();
        let a_follower_kept_running = metadata.isr.iter().any(|follower| view.is_registered(*follower));
        !metadata.bucket_has_replica_writes() && !leader_kept_running && !a_follower_kept_running
    }

    /// Names the partitions, and the offsets in them, from which an unclean election may have lost records.
    fn describe_loss(&self, log: &LeaderLog, metadata: &LogMetadata, at_risk: Durability) -> String {
        let default = metadata.default_durability.unwrap_or(self.engine.info().durability);
        let topics = Vec::from_iter(self.engine.catalog_log().read().topics().cloned());
        // If the tail has a level that no topic has now, some topic's level was changed, and it could be any topic.
        let levels_are_current =
            self.catalog.tail_levels(self.log, metadata) == self.catalog.levels(self.log, default);
        let at_risk = if levels_are_current { at_risk } else { Durability::Bucket };

        let mut partitions = Vec::new();
        for topic in topics.iter().filter(|topic| topic.settings.durability().unwrap_or(default) <= at_risk) {
            let in_this_log =
                topic.shards().filter(|partition| self.catalog.log_of(partition.id) == self.log);
            partitions.extend(in_this_log.map(|partition| (&topic.name, partition)));
        }
        let mut parts =
            vec![format!("the takeover in epoch {} may have lost the last group commits", log.epoch())];
        for (topic, partition) in partitions.iter().take(MAX_NAMED_PARTITIONS) {
            let offset = log.next_offset(partition.id);
            parts.push(format!("{topic:?} partition {} from offset {offset}", partition.partition));
        }
        if partitions.len() > MAX_NAMED_PARTITIONS {
            parts
                .push(format!("and the ends of {} more partitions", partitions.len() - MAX_NAMED_PARTITIONS));
        }
        parts.join(", ")
    }
}
