//! Running what `tierlog compact` and `tierlog erase --dry-run` ask of a log.

use std::sync::Arc;

use futures_util::FutureExt;
use tierlog_core::{Result, Rewrite, TopicId, async_trait};
use tokio::sync::Mutex;

use super::compaction::{Compactor, Occasion};
use super::purge::Purger;
use super::rewriter::Rewriter;
use super::{dry_run, moved_away, retention};
use crate::job::{Job, Worker};
use crate::leader::{Leader, Task};

#[derive(Clone)]
pub(super) struct TaskRunner {
    pub leader: Arc<Leader>,
    pub rewriter: Arc<Rewriter>,
    pub retention: Arc<Mutex<retention::Retention>>,
    pub compactor: Arc<Mutex<Compactor>>,
    pub purger: Purger,
}

#[async_trait]
impl Worker for TaskRunner {
    async fn step(&mut self) -> Result<()> {
        for (ticket, task) in self.leader.tasks().take_unbegun().await {
            let runner = self.clone();
            let run = async move { runner.leader.tasks().finish(ticket, runner.run(task).await) };
            self.leader.log().spawn(Job::RunTasks, run.boxed());
        }
        Ok(())
    }
}

impl TaskRunner {
    async fn run(&self, task: Task) -> Result<Rewrite> {
        match task {
            Task::Compact(topic) => self.compact(topic).await,
            Task::Measure(erasure) => dry_run::measure(&self.leader, &self.rewriter, erasure).await,
        }
    }

    async fn compact(&self, topic: Option<TopicId>) -> Result<Rewrite> {
        let leader = &self.leader;
        leader.log().catalog().refresh().await?;
        self.retention.lock().await.enforce().await?;
        moved_away::trim(leader.writer(), &leader.leadership().store).await?;
        leader.archive_all().await?;
        let mut rewrite = self.purger.purge(topic).await?;
        let mut compactor = self.compactor.lock().await;
        rewrite += compactor.run(Occasion::Asked(topic)).await?;
        // With no grace, the tombstones that this pass has kept are due already.
        rewrite += compactor.run(Occasion::Asked(topic)).await?;
        Ok(rewrite)
    }
}
