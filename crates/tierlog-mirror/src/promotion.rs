//! The planned cut-over: seeing that the source is quiet and that all has arrived, and then opening the topics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tierlog_core::mirror::Stage;
use tierlog_core::{Error, ErrorKind, NodeId, Offset, Result, err};
use tierlog_http::api::MirroredTopic;

use crate::commits::{CommitCopier, SourceGroups};
use crate::context::Options;
use crate::mirror::Mirror;
use crate::reports;
use crate::source::messages::TopicPartition;
use crate::source::messages::metadata::Metadata;
use crate::source::messages::offsets::{Edge, ListOffsets, answer_for};
use crate::table::State;

/// How long the source must stay as it is once the copies have caught up. Within it a running mirror hears of their ends,
/// so that it holds no commit to an earlier one after the last have been copied.
const QUIET_FOR: Duration = reports::INTERVAL.saturating_add(Duration::from_secs(1));

type Offsets = BTreeMap<TopicPartition, Offset>;

/// Topics that are ready to be opened for writes.
pub struct Promotion {
    mirror: Mirror,
    /// The source's high watermarks, at which the copies end.
    ends: Offsets,
}

impl Promotion {
    /// Copies what these mirrored topics lack, checks that their source is quiet, and copies the last commits.
    pub async fn prepare(options: Options, topics: &[MirroredTopic]) -> Result<Self> {
        let names = BTreeSet::from_iter(topics.iter().map(|topic| topic.topic.clone()));
        check_same_topics(&options, topics).await?;
        let mut mirror = Mirror::start_on(options, Some(names)).await?;
        let mut commits = CommitCopier::new(mirror.context.clone());

        if let Some(failure) = mirror.catch_up().await?.failures.first() {
            return Err(not_ready(failure));
        }
        let ends = source_offsets(&mut mirror, Edge::HighWatermark).await?;
        let groups = commits.read().await;
        tokio::time::sleep(QUIET_FOR).await;

        let mut promotion = Self { mirror, ends };
        if let Some(partition) = promotion.first_to_differ(Edge::HighWatermark).await? {
            return Err(not_ready(format_args!("the source is not quiet: {partition} is still written to")));
        }
        if let Some(partition) = promotion.first_to_differ(Edge::LastStable).await? {
            return Err(not_ready(format_args!("a transaction is still open in {partition} at the source")));
        }
        promotion.check_arrived().await?;
        let last_groups = commits.read().await;
        check_groups(&groups, &last_groups)?;
        commits.write(last_groups).await?;
        Ok(promotion)
    }

    /// Checks the topics as they were promoted. The target may have lost its tail since they were ready, and a producer
    /// that was only pausing may have written to the source.
    pub async fn check_outcome(mut self, promoted: &[MirroredTopic]) -> Result<()> {
        for MirroredTopic { topic, partitions, .. } in promoted {
            for copy in partitions {
                let partition = TopicPartition { topic: topic.as_str().into(), partition: copy.partition };
                if self.ends.get(&partition).is_some_and(|source_end| copy.end < *source_end) {
                    let lost = format!("{partition} has lost its records from offset {} on", copy.end);
                    return Err(err!(Damaged, "the topics are promoted, but {lost}; keep the source"));
                }
            }
        }
        let unchecked =
            |error: Error| error.context("the topics are promoted, but the source's last check failed");
        match self.first_to_differ(Edge::HighWatermark).await.map_err(unchecked)? {
            None => Ok(()),
            Some(partition) => Err(err!(
                InvalidRequest,
                "the topics are promoted, but the source has since taken records that were not copied, as in {partition} \
                 from offset {}",
                self.ends.get(&partition).copied().unwrap_or_default()
            )),
        }
    }

    async fn first_to_differ(&mut self, edge: Edge) -> Result<Option<TopicPartition>> {
        let mut present = source_offsets(&mut self.mirror, edge).await?.into_iter();
        Ok(present
            .find(|(partition, offset)| self.ends.get(partition) != Some(offset))
            .map(|(partition, _)| partition))
    }

    async fn check_arrived(&self) -> Result<()> {
        reports::report(&self.mirror.context).await;
        let table = self.mirror.context.table.lock();
        for (partition, source_end) in &self.ends {
            let tracked = table.get(partition);
            let end = tracked.and_then(|tracked| tracked.end);
            if end != Some(*source_end) && tracked.is_none_or(|tracked| tracked.state != State::Promoted) {
                let end = end.unwrap_or_default();
                return Err(not_ready(format_args!(
                    "{partition} ends at {end} here, and at {source_end} at the source"
                )));
            }
        }
        Ok(())
    }
}

fn not_ready(why: impl std::fmt::Display) -> Error {
    err!(InvalidRequest, "nothing was promoted: {why}")
}

/// Checks that the topics which match are the same at both ends, but for those that have been dealt with.
async fn check_same_topics(options: &Options, mirrored: &[MirroredTopic]) -> Result<()> {
    let Metadata { mut topics, .. } = options.source.directory().metadata().await?;
    for MirroredTopic { topic, partitions, .. } in mirrored {
        let at_source = topics.remove(&**topic).map_or(0, |source| source.partitions.len());
        if at_source < partitions.len() {
            let here = partitions.len();
            return Err(not_ready(format_args!(
                "the topic {topic:?} has {here} partitions here, and {at_source} at the source"
            )));
        }
    }
    for topic in topics.keys().filter(|topic| options.topics.contains(topic)) {
        match options.target.topic_as_copy(topic).await {
            Ok(found) if found.partitions.iter().any(|it| it.stage == Some(Stage::Promoted)) => {}
            Err(error) if error.kind() != ErrorKind::UnknownTopic => return Err(error.into()),
            _ => {
                return Err(not_ready(format_args!(
                    "the source's topic {topic:?} matches --topics, and is not mirrored"
                )));
            }
        }
    }
    Ok(())
}

fn check_groups(before: &SourceGroups, after: &SourceGroups) -> Result<()> {
    if let Some(failure) = before.failure.as_ref().or(after.failure.as_ref()) {
        return Err(not_ready(failure));
    }
    if let Some((group, _)) = after.commits.iter().find(|(group, it)| before.commits.get(*group) != Some(it))
    {
        return Err(not_ready(format_args!(
            "the source is not quiet: the group {group:?} still commits there"
        )));
    }
    // A consumer that was killed, and any Streams application, stays a member for a while. So this is no refusal.
    for group in &after.with_members {
        tracing::warn!(
            "the group {group:?} still has members at the source; what they commit from now on is not copied"
        );
    }
    Ok(())
}

/// For every partition that the source has of the mirror's topics.
async fn source_offsets(mirror: &mut Mirror, edge: Edge) -> Result<Offsets> {
    let Metadata { brokers, topics } = mirror.directory.metadata().await?;
    let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
    for (topic, source) in topics.iter().filter(|(topic, _)| mirror.copies(topic)) {
        for (number, leader) in (0..).zip(&source.partitions) {
            let partition = TopicPartition { topic: topic.clone(), partition: number };
            let Some(leader) = leader.filter(|leader| brokers.contains_key(&leader.node)) else {
                return Err(err!(Unavailable, "{partition} has no leader at the source"));
            };
            by_leader.entry(leader.node).or_default().push((partition, leader.epoch));
        }
    }

    let mut offsets = Offsets::new();
    for (node, partitions) in &by_leader {
        let mut broker = mirror.context.options.source.connection(brokers[node].clone());
        let answers = broker.ask(&ListOffsets { edge, partitions }).await?;
        for (partition, _) in partitions {
            let offset = answer_for(partition, &answers);
            let offset =
                offset.map_err(|code| err!(Unavailable, "the source answers {code} for {partition}"))?;
            offsets.insert(partition.clone(), offset);
        }
    }
    Ok(offsets)
}
