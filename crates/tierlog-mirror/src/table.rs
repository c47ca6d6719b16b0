//! The partitions that a mirror copies, and how each is doing. Every change of that is logged here, once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::mirror::Stage;
use tierlog_core::{Error, ErrorKind, NodeId, Offset, Result, TopicId};
use tierlog_http::api::MirroredPartition;
use tierlog_kafka::Address;
use tokio::time::Instant;

use crate::source::messages::TopicPartition;
use crate::source::messages::metadata::{Leader, Metadata};

/// A problem is logged again after this, and not for each partition that has it.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Table {
    partitions: BTreeMap<TopicPartition, Tracked>,
    /// Rises whenever a copier has to gain or lose a partition.
    version: u64,
    brokers: BTreeMap<NodeId, Address>,
    /// When each of the source's brokers last answered a fetch.
    heard_at: BTreeMap<NodeId, Instant>,
    logged_at: BTreeMap<String, Instant>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tracked {
    pub source_id: Option<TopicId>,
    pub leader: Option<Leader>,
    pub state: State,
    /// The source's high watermark.
    pub source_end: Option<Offset>,
    /// The first of those that was seen.
    pub goal: Option<Offset>,
    /// The copy's end, once it has begun.
    pub end: Option<Offset>,
    /// The table's version since which the copy has only grown. A copier's place from before that is void.
    pub since: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Copying,
    /// For something that may pass.
    Waiting(String),
    /// Until the mirror is started again, or either topic is made again.
    Stopped(String),
    Promoted,
}

impl Tracked {
    pub fn is_active(&self) -> bool {
        matches!(self.state, State::Copying | State::Waiting(_))
    }

    pub fn has_reached_goal(&self) -> bool {
        self.end.zip(self.goal).is_some_and(|(end, goal)| end >= goal)
    }
}

/// Reading.
impl Table {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn brokers(&self) -> &BTreeMap<NodeId, Address> {
        &self.brokers
    }

    pub fn get(&self, partition: &TopicPartition) -> Option<&Tracked> {
        self.partitions.get(partition)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, &Tracked)> {
        self.partitions.iter()
    }

    /// Whether it has this many partitions of this very topic.
    pub fn has_topic(&self, topic: &Arc<str>, source_id: Option<TopicId>, partitions: usize) -> bool {
        let last = TopicPartition { topic: topic.clone(), partition: partitions.saturating_sub(1) as u32 };
        self.get(&last).is_some_and(|tracked| tracked.source_id == source_id)
    }

    pub fn has_heard_within(&self, node: NodeId, time: Duration) -> bool {
        self.heard_at.get(&node).is_some_and(|at| at.elapsed() < time)
    }
}

/// What the source says.
impl Table {
    /// A partition that it has of an earlier topic of that name starts afresh.
    pub fn add_topic(&mut self, topic: &Arc<str>, source_id: Option<TopicId>, partitions: usize) {
        self.partitions
            .retain(|partition, tracked| partition.topic != *topic || tracked.source_id == source_id);
        self.version += 1;
        for partition in 0..partitions as u32 {
            let partition = TopicPartition { topic: topic.clone(), partition };
            self.partitions.entry(partition).or_insert(Tracked {
                source_id,
                since: self.version,
                ..Tracked::default()
            });
        }
    }

    pub fn follow_leaders(&mut self, metadata: &Metadata) {
        self.brokers.clone_from(&metadata.brokers);
        let mut leaderless = Vec::new();
        for (partition, tracked) in &mut self.partitions {
            let topic = metadata.topics.get(&partition.topic).filter(|topic| topic.id == tracked.source_id);
            let leader = topic.and_then(|topic| *topic.partitions.get(partition.partition as usize)?);
            let leader = leader.filter(|leader| metadata.brokers.contains_key(&leader.node));
            if tracked.leader != leader {
                tracked.leader = leader;
                self.version += 1;
            }
            match (topic, leader) {
                (None, _) => leaderless.push((partition.clone(), "the source no longer lists the topic")),
                (_, None) => leaderless.push((partition.clone(), "it has no leader at the source")),
                _ => {}
            }
        }
        for (partition, problem) in leaderless {
            self.wait(&partition, problem);
        }
    }

    pub fn note_heard(&mut self, node: NodeId) {
        self.heard_at.insert(node, Instant::now());
    }

    pub fn note_source_end(&mut self, partition: &TopicPartition, source_end: Offset) {
        if let Some(tracked) = self.partitions.get_mut(partition) {
            tracked.source_end = Some(source_end);
            tracked.goal.get_or_insert(source_end);
        }
    }
}

/// What the target says.
impl Table {
    /// Notes where a copy ends. Answers overtake each other, so it has lost records only if it ends before `known`, which
    /// is where it ended before the question was sent. An idle partition would not find that out by appending.
    pub fn note_end(&mut self, partition: &TopicPartition, known: Option<Offset>, copy: &MirroredPartition) {
        let Some(tracked) = self.partitions.get_mut(partition) else { return };
        let end = (copy.stage != Some(Stage::Empty)).then_some(copy.end);
        if end < known {
            self.version += 1;
            tracked.since = self.version;
            tracked.end = end;
        }
        tracked.end = tracked.end.max(end);
    }

    /// Gives the copy, unless the answer means that nothing can be appended to it at present.
    pub fn note_answer(
        &mut self,
        partition: &TopicPartition,
        answer: Result<MirroredPartition>,
    ) -> Option<MirroredPartition> {
        let copy = answer.map_err(|error| self.note_refusal(partition, &error)).ok()?;
        match copy.stage? {
            Stage::Empty | Stage::Mirrored => return Some(copy),
            Stage::Own => self.stop(partition, "the target has records of its own"),
            Stage::Promoted => self.end_with(partition, State::Promoted),
        }
        None
    }

    fn note_refusal(&mut self, partition: &TopicPartition, error: &Error) {
        match error.kind() {
            ErrorKind::CorruptBatch | ErrorKind::InvalidBatch | ErrorKind::TooLarge => {
                self.stop(partition, format_args!("the target refuses a batch: {error}"));
            }
            // It has been deleted, and perhaps made again. The next look at the source's topics finds out.
            ErrorKind::UnknownTopic | ErrorKind::UnknownShard | ErrorKind::InvalidSetting => {
                if self.partitions.contains_key(partition) {
                    self.partitions.retain(|known, _| known.topic != partition.topic);
                    self.version += 1;
                }
            }
            _ => self.wait(partition, format_args!("the target: {error}")),
        }
    }
}

/// Changes of state.
impl Table {
    pub fn wait(&mut self, partition: &TopicPartition, problem: impl ToString) {
        let Some(tracked) = self.partitions.get_mut(partition).filter(|tracked| tracked.is_active()) else {
            return;
        };
        let problem = problem.to_string();
        tracked.state = State::Waiting(problem.clone());
        if self.is_due_in_log(&problem) {
            tracing::warn!("{partition} waits, and others may too: {problem}");
        }
    }

    pub fn resume(&mut self, partition: &TopicPartition) {
        if let Some(tracked) = self.partitions.get_mut(partition).filter(|tracked| tracked.is_active()) {
            tracked.state = State::Copying;
        }
    }

    pub fn stop(&mut self, partition: &TopicPartition, reason: impl ToString) {
        self.end_with(partition, State::Stopped(reason.to_string()));
    }

    fn end_with(&mut self, partition: &TopicPartition, state: State) {
        let Some(tracked) = self.partitions.get_mut(partition).filter(|tracked| tracked.is_active()) else {
            return;
        };
        match &state {
            State::Stopped(reason) => tracing::error!("{partition} is stopped: {reason}"),
            _ if partition.partition == 0 => tracing::info!("the topic {:?} is promoted", partition.topic),
            _ => {}
        }
        tracked.state = state;
        self.version += 1;
    }

    /// Logs a problem that is no partition's.
    pub fn warn(&mut self, problem: impl ToString) {
        let problem = problem.to_string();
        if self.is_due_in_log(&problem) {
            tracing::warn!("{problem}");
        }
    }

    fn is_due_in_log(&mut self, problem: &str) -> bool {
        if self.logged_at.get(problem).is_some_and(|at| at.elapsed() < REPEAT_AFTER) {
            return false;
        }
        self.logged_at.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        self.logged_at.insert(problem.to_owned(), Instant::now());
        true
    }
}
