//! Following the source's metadata: which topics there are, and which broker leads each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Error, NodeId, Remedy, Result, TopicSettings, err};
use tierlog_kafka::Address;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::commits::CommitCopier;
use crate::context::{Context, Options};
use crate::copier::Copier;
use crate::source::Directory;
use crate::source::messages::metadata::{Metadata, SourceTopic};
use crate::table::State;
use crate::topics::{self, Readiness};
use crate::{reports, target};

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// However often copiers ask for it.
const LEAST_REFRESH_INTERVAL: Duration = Duration::from_millis(250);
/// How long one refresh makes topics for, so that thousands of new ones do not hold up a change of leader.
const PREPARE_FOR: Duration = Duration::from_secs(2);
/// How long catching up goes on while nothing is copied.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A running mirror. Dropping it stops it, at any moment.
pub struct Mirror {
    pub(crate) context: Arc<Context>,
    pub(crate) directory: Directory,
    /// If given, the only topics that it copies.
    only: Option<BTreeSet<String>>,
    copiers: BTreeMap<NodeId, (Address, AbortOnDropHandle<()>)>,
    /// The topics that match and are not being copied.
    left_out: BTreeMap<Arc<str>, LeftOut>,
    refreshed_at: Instant,
    _tasks: [AbortOnDropHandle<()>; 2],
}

enum LeftOut {
    /// Its turn has not come.
    Pending,
    /// It is tried again at each refresh, since the cause may be mended.
    Failed(Error),
    Promoted,
}

/// What a mirror that has caught up has.
#[derive(Debug)]
pub struct Summary {
    /// The partitions that have all that their source had.
    pub partitions: usize,
    /// A line for each partition that is stopped, and each topic that is refused.
    pub failures: Vec<String>,
}

impl Mirror {
    /// It fails unless it can reach the source and log in. Later failures are logged, and tried again.
    pub async fn start(options: Options) -> Result<Self> {
        Self::start_on(options, None).await
    }

    pub(crate) async fn start_on(options: Options, only: Option<BTreeSet<String>>) -> Result<Self> {
        TopicSettings::parse(options.settings.iter().cloned())?;
        let directory = options.source.directory();
        let context = Context::new(options);
        let reporter = tokio::spawn(reports::keep_reporting(context.clone()));
        let chooser = tokio::spawn(target::keep_choosing(context.clone()));
        let mut mirror = Self {
            _tasks: [reporter, chooser].map(AbortOnDropHandle::new),
            context,
            directory,
            only,
            copiers: BTreeMap::new(),
            left_out: BTreeMap::new(),
            refreshed_at: Instant::now(),
        };
        mirror.refresh().await?;
        Ok(mirror)
    }

    /// Copies records and commits for ever.
    pub async fn run(mut self) {
        let commits = CommitCopier::new(self.context.clone());
        let _commits = AbortOnDropHandle::new(tokio::spawn(commits.keep_copying()));
        if self.is_idle() {
            tracing::warn!("{}; waiting for one", self.no_match());
        }
        loop {
            self.refresh_if_due(REFRESH_INTERVAL).await;
        }
    }

    /// Copies what the source had when each partition was first seen, and then the commits.
    pub async fn run_until_caught_up(mut self) -> Result<Summary> {
        if self.is_idle() {
            return Err(self.no_match());
        }
        let summary = self.catch_up().await?;
        let mut commits = CommitCopier::new(self.context.clone());
        let groups = commits.read().await;
        commits.write(groups).await?;
        Ok(summary)
    }

    pub(crate) async fn catch_up(&mut self) -> Result<Summary> {
        let mut last_ends = Vec::new();
        let mut moved_at = Instant::now();
        while let Some(awaited) = self.awaited() {
            let ends = Vec::from_iter(self.context.table.lock().iter().map(|(_, tracked)| tracked.end));
            if ends != last_ends {
                last_ends = ends;
                moved_at = Instant::now();
            } else if moved_at.elapsed() > PATIENCE {
                return Err(err!(Unavailable, "nothing has been copied for {PATIENCE:?}: {awaited}"));
            }
            self.refresh_if_due(POLL_INTERVAL).await;
        }
        reports::report(&self.context).await;
        Ok(self.summary())
    }

    pub(crate) fn copies(&self, topic: &str) -> bool {
        self.context.options.topics.contains(topic)
            && self.only.as_ref().is_none_or(|only| only.contains(topic))
    }

    fn is_idle(&self) -> bool {
        self.left_out.is_empty() && self.context.table.lock().iter().next().is_none()
    }

    fn no_match(&self) -> Error {
        err!(
            UnknownTopic,
            "no topic that the source shows this user matches {:?}",
            self.context.options.topics.as_str()
        )
    }

    /// Something that has yet to catch up, in words.
    fn awaited(&self) -> Option<String> {
        for (topic, why) in &self.left_out {
            match why {
                LeftOut::Pending => return Some(format!("the topic {topic:?} is not ready")),
                LeftOut::Failed(error) if may_pass(error) => {
                    return Some(format!("the topic {topic:?}: {error}"));
                }
                _ => {}
            }
        }
        let table = self.context.table.lock();
        let (partition, tracked) = table.iter().find(|(_, it)| it.is_active() && !it.has_reached_goal())?;
        Some(match &tracked.state {
            State::Waiting(problem) => format!("{partition}: {problem}"),
            _ => format!("the source gives no records for {partition}"),
        })
    }

    fn summary(&self) -> Summary {
        let mut summary = Summary { partitions: 0, failures: Vec::new() };
        for (topic, why) in &self.left_out {
            if let LeftOut::Failed(error) = why {
                summary.failures.push(format!("the topic {topic:?} is refused: {error}"));
            }
        }
        for (partition, tracked) in self.context.table.lock().iter() {
            match &tracked.state {
                State::Stopped(reason) => summary.failures.push(format!("{partition} is stopped: {reason}")),
                State::Promoted => {}
                _ => summary.partitions += 1,
            }
        }
        summary
    }

    /// Returns after `longest_wait` if no refresh is due by then.
    async fn refresh_if_due(&mut self, longest_wait: Duration) {
        let is_pending = self.left_out.values().any(|why| matches!(why, LeftOut::Pending));
        let is_wanted =
            is_pending || timeout(longest_wait, self.context.wants_metadata.notified()).await.is_ok();
        if is_wanted || self.refreshed_at.elapsed() >= REFRESH_INTERVAL {
            sleep(LEAST_REFRESH_INTERVAL.saturating_sub(self.refreshed_at.elapsed())).await;
            if let Err(error) = self.refresh().await {
                self.context.table.lock().warn(error);
            }
        }
    }

    async fn refresh(&mut self) -> Result<()> {
        self.refreshed_at = Instant::now();
        let metadata = self.directory.metadata().await?;
        self.context.table.lock().follow_leaders(&metadata);
        self.prepare_topics(&metadata).await;
        self.context.table.lock().follow_leaders(&metadata);
        self.follow_brokers();
        Ok(())
    }

    async fn prepare_topics(&mut self, metadata: &Metadata) {
        let deadline = Instant::now() + PREPARE_FOR;
        let mut earlier = std::mem::take(&mut self.left_out);
        for (name, topic) in &metadata.topics {
            if !self.copies(name)
                || self.context.table.lock().has_topic(name, topic.id, topic.partitions.len())
            {
                continue;
            }
            let why = match earlier.remove(name) {
                Some(LeftOut::Promoted) => Some(LeftOut::Promoted),
                earlier if Instant::now() > deadline => earlier.or(Some(LeftOut::Pending)),
                _ => self.prepare(name, topic).await,
            };
            self.left_out.extend(why.map(|why| (name.clone(), why)));
        }
    }

    async fn prepare(&mut self, name: &Arc<str>, topic: &SourceTopic) -> Option<LeftOut> {
        let readiness = match topic.partitions.is_empty() {
            true => Err(err!(Unavailable, "the source lists none of its partitions")),
            false => topics::prepare(&self.context, self.directory.any_broker(), name, topic).await,
        };
        let mut table = self.context.table.lock();
        match readiness {
            Ok(Readiness::Ready(partitions)) => {
                table.add_topic(name, topic.id, partitions);
                None
            }
            Ok(Readiness::Promoted) => {
                tracing::info!("the topic {name:?} has been promoted, and is not copied");
                Some(LeftOut::Promoted)
            }
            Err(error) => {
                table.warn(format_args!("the topic {name:?} is not copied: {error}"));
                Some(LeftOut::Failed(error))
            }
        }
    }

    /// Has one copier for each of the source's brokers.
    fn follow_brokers(&mut self) {
        let brokers = self.context.table.lock().brokers().clone();
        self.copiers
            .retain(|node, (address, copier)| brokers.get(node) == Some(address) && !copier.is_finished());
        for (node, address) in brokers {
            self.copiers.entry(node).or_insert_with(|| {
                let broker = self.context.options.source.connection(address.clone());
                let copier = Copier::new(self.context.clone(), node, broker);
                (address, AbortOnDropHandle::new(tokio::spawn(copier.run())))
            });
        }
    }
}

fn may_pass(error: &Error) -> bool {
    matches!(error.remedy(), Remedy::Retry | Remedy::Reopen)
}
