//! The engine's [`Removals`]. Only a log's leader rewrites its archives, so each call goes to every log that has had
//! any of the topic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tierlog_core::parts::erasures::Erasure;
use tierlog_core::{
    Bytes, ErrorKind, Format, LogId, Offset, PendingErasure, Removals, Result, Rewrite, Token, Topic,
    async_trait, err,
};
use tokio::time::{Instant, sleep};

use super::Engine;
use crate::earlier_logs::STALE_AFTER;
use crate::leader::Task;
use crate::transactions::{Answer, Call, unexpected};

/// How long a task waits for a log to have a leader again.
const FAILOVER_WAIT: Duration = Duration::from_mins(1);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl Engine {
    /// Also reads the catalog to its end, since a partition or a move that this broker had not heard of would be missed.
    async fn check_can_remove(&self) -> Result<()> {
        self.leaders()?;
        self.check_open()?;
        if self.is_clustered() {
            self.refresh_catalog().await?;
        }
        self.check_format_2("compacting, erasing and purging")?;
        if !self.shared.options.offload {
            return Err(err!(
                Unsupported,
                "records are removed from archives, which need bucket.offload = true"
            ));
        }
        Ok(())
    }

    async fn new_erasure(&self, topic: &str, keys: &[Bytes]) -> Result<(Arc<Topic>, Erasure)> {
        self.check_can_remove().await?;
        let topic = self.shared.catalog.read().topic(topic)?.clone();
        let host = self.shared.host();
        let id = host.token();
        let topic_id = topic.id;
        let now_ms = host.now_ms();
        let keys = keys.to_vec();
        let mut erasure = host.blocking(move || Erasure::new(id, topic_id, now_ms, &keys)).await?;
        erasure.until = topic.shards().map(|partition| (partition.id, Offset::MAX)).collect();
        Ok((topic, erasure))
    }

    /// The logs that have had any of a topic, or all of them.
    fn logs_of(&self, topic: Option<&Topic>) -> BTreeSet<LogId> {
        let placement = self.shared.catalog.placement();
        let Some(topic) = topic else { return placement.logs().collect() };
        let assignments = topic.shards().flat_map(|partition| placement.assignments(partition.id));
        assignments.map(|(assignment, _)| assignment.log).collect()
    }

    /// Whether any partition of a topic, or of all, has moved.
    fn has_moved(&self, topic: Option<&Topic>) -> bool {
        let placement = self.shared.catalog.placement();
        match topic {
            Some(topic) => topic.shards().any(|partition| placement.assignment(partition.id).entry > 0),
            None => placement.moved().next().is_some(),
        }
    }

    async fn run_everywhere(&self, topic: Option<&Topic>, task: &Task) -> Result<Rewrite> {
        let mut all = Rewrite::default();
        for rewrite in try_join_all(self.logs_of(topic).into_iter().map(|log| self.run(log, task))).await? {
            all += rewrite;
        }
        Ok(all)
    }

    async fn run(&self, log: LogId, task: &Task) -> Result<Rewrite> {
        let ticket = self.shared.host().token();
        let mut answered_at = Instant::now();
        loop {
            match self.call(log, Call::Task(ticket, task.clone())).await {
                Ok(Answer::Finished(rewrite)) => return Ok(rewrite),
                Ok(Answer::Unfinished) => answered_at = Instant::now(),
                Ok(_) => return Err(unexpected()),
                Err(error) => {
                    let is_failover = self.is_clustered()
                        && matches!(
                            error.kind(),
                            ErrorKind::NotOwner | ErrorKind::Closed | ErrorKind::Fenced
                        );
                    if !is_failover || answered_at.elapsed() > FAILOVER_WAIT {
                        return Err(error);
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
            self.check_open()?;
        }
    }
}

#[async_trait]
impl Removals for Engine {
    async fn erase(&self, topic: &str, keys: &[Bytes]) -> Result<Token> {
        let (topic, erasure) = self.new_erasure(topic, keys).await?;
        let logs = self.logs_of(Some(&topic));
        try_join_all(logs.into_iter().map(|log| self.call(log, Call::Erase(erasure.clone())))).await?;
        // A partition's leader reads its earlier logs by their manifests, and may have had old ones until now. After a
        // move that is later than this look, it reads them afresh.
        if self.is_clustered() {
            self.refresh_catalog().await?;
        }
        if self.has_moved(Some(&topic)) {
            sleep(STALE_AFTER).await;
        }
        Ok(erasure.id)
    }

    async fn measure_erasure(&self, topic: &str, keys: &[Bytes]) -> Result<Rewrite> {
        let (topic, erasure) = self.new_erasure(topic, keys).await?;
        self.run_everywhere(Some(&topic), &Task::Measure(erasure)).await
    }

    async fn erasures(&self) -> Result<Vec<PendingErasure>> {
        self.leaders()?;
        if self.is_clustered() {
            self.refresh_catalog().await?;
        }
        if self.shared.catalog.format() < Format::V2 {
            return Ok(Vec::new());
        }
        let mut all = BTreeMap::<_, PendingErasure>::new();
        for answer in
            try_join_all(self.logs_of(None).into_iter().map(|log| self.call(log, Call::ListErasures))).await?
        {
            let Answer::Erasures(some) = answer else { return Err(unexpected()) };
            for pending in some {
                let known = all.entry((pending.since_ms, pending.id)).or_insert_with(|| pending.clone());
                known.keys = known.keys.max(pending.keys);
                known.is_rewritten &= pending.is_rewritten;
            }
        }
        Ok(all.into_values().collect())
    }

    async fn compact(&self, topic: Option<&str>) -> Result<Rewrite> {
        self.check_can_remove().await?;
        let topic = topic.map(|name| self.shared.catalog.read().topic(name).cloned()).transpose()?;
        let task = Task::Compact(topic.as_ref().map(|topic| topic.id));
        let mut all = self.run_everywhere(topic.as_deref(), &task).await?;
        if self.has_moved(topic.as_deref()) {
            // Earlier logs follow what the present ones have committed, and readers follow them.
            all += self.run_everywhere(topic.as_deref(), &task).await?;
            sleep(STALE_AFTER).await;
        }
        Ok(all)
    }
}
