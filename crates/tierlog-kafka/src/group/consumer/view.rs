//! What can be read from a consumer group without changing it.

use std::collections::{BTreeMap, BTreeSet};

use tierlog_core::TopicId;
use tierlog_server::{GroupMember, GroupState, LiveGroup};

use super::member::Member;
use super::{ConsumerGroup, TopicPartition, by_topic};
use crate::group::consumer_protocol::{CONSUMER, NamedPartitions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    /// Its targets are out of date.
    Assigning,
    /// Some member has yet to reach its target.
    Reconciling,
    Stable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }

    /// tierlog's own API has one set of states for both protocols.
    fn nearest_classic(self) -> GroupState {
        match self {
            Self::Empty => GroupState::Empty,
            Self::Assigning => GroupState::PreparingRebalance,
            Self::Reconciling => GroupState::CompletingRebalance,
            Self::Stable => GroupState::Stable,
        }
    }
}

impl ConsumerGroup {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn state(&self) -> State {
        if self.is_empty() {
            State::Empty
        } else if self.assignment_epoch != self.epoch {
            State::Assigning
        } else if self.members.values().all(|member| member.is_settled(self.epoch)) {
            State::Stable
        } else {
            State::Reconciling
        }
    }

    pub fn epoch(&self) -> i32 {
        self.epoch
    }

    pub fn assignment_epoch(&self) -> i32 {
        self.assignment_epoch
    }

    pub fn members(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    pub fn subscribed_topics(&self) -> BTreeSet<String> {
        let all = BTreeSet::from_iter(self.members.values().flat_map(|member| member.profile.topics()));
        all.into_iter().cloned().collect()
    }

    pub fn topic_names(&self) -> BTreeMap<TopicId, &String> {
        self.topics.iter().map(|(name, topic)| (topic.id, name)).collect()
    }

    /// It leaves out the topics that are gone.
    pub(super) fn by_name(&self, partitions: impl Iterator<Item = TopicPartition>) -> NamedPartitions {
        named(&self.topic_names(), partitions)
    }

    pub(in crate::group) fn is_open_to(&self, user: &str, readable: impl Fn(&str) -> bool) -> bool {
        self.members.values().map(|member| &member.profile).all(|profile| {
            let has_topics = profile.topics().next().is_some();
            profile.user.as_deref() == Some(user)
                || (has_topics && profile.topics().all(|topic| readable(topic)))
        })
    }

    pub(in crate::group) fn snapshot(&self) -> LiveGroup {
        let names = self.topic_names();
        let members = self.members().map(|(id, Member { profile, assigned, .. })| {
            let mut member = GroupMember::default();
            member.member_id = id.clone();
            member.instance_id = profile.instance_id.clone();
            member.client_id = profile.client_id.clone();
            member.host = profile.host.to_string();
            member.assignment = named(&names, assigned.keys().copied());
            member
        });
        let mut group = LiveGroup::default();
        group.state = self.state().nearest_classic();
        group.members = members.collect();
        group.protocol_type = CONSUMER.to_owned();
        group.protocol = self.assignor().name().to_owned();
        group
    }
}

fn named(
    names: &BTreeMap<TopicId, &String>,
    partitions: impl Iterator<Item = TopicPartition>,
) -> NamedPartitions {
    let topics = by_topic(partitions).into_iter();
    let mut named =
        Vec::from_iter(topics.filter_map(|(id, numbers)| Some(((*names.get(&id)?).clone(), numbers))));
    named.sort();
    named
}
