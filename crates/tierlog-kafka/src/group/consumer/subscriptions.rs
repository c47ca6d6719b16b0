//! How a group keeps up with the topics that its members subscribe to, and turns them into targets.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::assignors::Subscriber;
use super::{Assignor, ConsumerGroup, Found, Lookup, PARTITION_BYTES};

/// How long what was looked up is believed. A large group's heartbeats must not each go through every topic.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

fn is_stale(checked: Option<Instant>, now: Instant) -> bool {
    checked.is_none_or(|checked| now >= checked + CHECK_INTERVAL)
}

impl ConsumerGroup {
    pub(in crate::group) fn lookup(&self, member_id: &str, now: Instant) -> Lookup {
        let member = self.members.get(member_id).filter(|member| is_stale(member.pattern_checked, now));
        Lookup {
            names: if is_stale(self.topics_checked, now) {
                self.subscribed_topics()
            } else {
                BTreeSet::new()
            },
            pattern: member.and_then(|member| member.profile.pattern.clone()),
        }
    }

    /// The bytes that it would grow by.
    pub(super) fn growth_from(&self, found: &Found) -> usize {
        let known = |name: &str| self.topics.get(name).map_or(0, |topic| topic.partitions);
        let new = found
            .topics
            .iter()
            .filter_map(|(name, topic)| Some(topic.as_ref()?.partitions.saturating_sub(known(name))));
        new.map(|partitions| partitions as usize * PARTITION_BYTES).sum()
    }

    /// Takes in what was found for a member. Says whether the targets must be computed again.
    pub(super) fn learn(&mut self, id: &str, Found { topics, matches }: Found, now: Instant) -> bool {
        let mut has_news = false;
        if is_stale(self.topics_checked, now) && self.topics.keys().all(|name| topics.contains_key(name)) {
            self.topics_checked = Some(now);
        }
        for (name, topic) in topics {
            let was = match topic {
                Some(topic) => self.topics.insert(name, topic),
                None => self.topics.remove(&name),
            };
            has_news |= was != topic;
        }
        // All members with that pattern and user learn at once. Otherwise the first would get a new topic to itself.
        if let Some(((pattern, matched), asker)) = matches.zip(self.members.get(id)) {
            let user = asker.profile.user.clone();
            for member in self.members.values_mut() {
                if member.profile.pattern.as_ref() != Some(&pattern) || member.profile.user != user {
                    continue;
                }
                member.pattern_checked = Some(now);
                if member.profile.matched != matched {
                    member.profile.matched.clone_from(&matched);
                    has_news = true;
                }
            }
        }
        has_news
    }

    /// The one that most members ask for.
    pub fn assignor(&self) -> Assignor {
        let votes = |assignor| {
            self.members.values().filter(|member| member.profile.assignor == Some(assignor)).count()
        };
        if votes(Assignor::Range) > votes(Assignor::Uniform) { Assignor::Range } else { Assignor::Uniform }
    }

    pub(super) fn assign(&mut self) {
        let assignor = self.assignor();
        let subscribed = self.subscribed_topics();
        self.topics.retain(|name, _| subscribed.contains(name));
        // A static member keeps its place when it comes back under another id.
        let mut members = Vec::from_iter(&mut self.members);
        members.sort_by(|(_, one), (_, other)| one.profile.instance_id.cmp(&other.profile.instance_id));
        let mut subscribers = Vec::from_iter(members.iter_mut().map(|(_, member)| Subscriber {
            topics: member.profile.topics().filter_map(|name| Some(self.topics.get(name)?.id)).collect(),
            partitions: std::mem::take(&mut member.target),
        }));
        assignor.assign(
            &self.topics.values().map(|topic| (topic.id, topic.partitions)).collect(),
            &mut subscribers,
        );
        for ((_, member), subscriber) in members.into_iter().zip(subscribers) {
            member.target = subscriber.partitions;
        }
        self.assignment_epoch = self.epoch;
    }
}
