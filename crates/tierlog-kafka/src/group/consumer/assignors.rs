//! Kafka's two server-side assignors. Neither looks at racks, as every consumer reads from the leader.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};

use serde::{Deserialize, Serialize};
use tierlog_core::TopicId;

use super::TopicPartition;

/// How many pairs of members and topics `uniform` looks at to even a group out. Only a large group whose members all
/// subscribe differently runs out, and it goes on from there in its next epoch.
const BALANCING_STEPS: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignor {
    /// As evenly as subscriptions allow, moving as few partitions as it can.
    Uniform,
    /// Each topic in runs, so that topics of one size have the same partition on the same member.
    Range,
}

#[derive(Clone, Debug, Default)]
pub struct Subscriber {
    pub topics: BTreeSet<TopicId>,
    /// Its last target going in, and its next coming out.
    pub partitions: BTreeSet<TopicPartition>,
}

/// How many partitions each topic has.
type Topics = BTreeMap<TopicId, u32>;

impl Assignor {
    pub const ALL: [Self; 2] = [Self::Uniform, Self::Range];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    pub(super) fn assign(self, topics: &Topics, members: &mut [Subscriber]) {
        match self {
            Self::Uniform => uniform(topics, members),
            Self::Range => range(topics, members),
        }
    }
}

/// Each topic's subscribers, by their places.
fn subscribers(members: &[Subscriber]) -> BTreeMap<TopicId, Vec<usize>> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (index, member) in members.iter().enumerate() {
        for topic in &member.topics {
            by_topic.entry(*topic).or_default().push(index);
        }
    }
    by_topic
}

fn range(topics: &Topics, members: &mut [Subscriber]) {
    for member in members.iter_mut() {
        member.partitions.clear();
    }
    for (topic, subscribers) in subscribers(members) {
        let mut partitions = 0..topics.get(&topic).copied().unwrap_or(0);
        for (served, &index) in subscribers.iter().enumerate() {
            let share = partitions.len().div_ceil(subscribers.len() - served);
            members[index].partitions.extend(partitions.by_ref().take(share).map(|number| (topic, number)));
        }
    }
}

fn uniform(topics: &Topics, members: &mut [Subscriber]) {
    let mut taken = HashSet::new();
    for Subscriber { topics: subscribed, partitions } in members.iter_mut() {
        partitions.retain(|&(topic, number)| {
            let exists = topics.get(&topic).is_some_and(|count| number < *count);
            exists && subscribed.contains(&topic) && taken.insert((topic, number))
        });
    }
    // The topics with the least choice go first.
    let mut by_topic = Vec::from_iter(subscribers(members));
    by_topic.sort_by_key(|(_, subscribers)| subscribers.len());
    for (topic, subscribers) in by_topic {
        let load = |members: &[Subscriber], index: usize| Reverse((members[index].partitions.len(), index));
        let mut least_loaded =
            BinaryHeap::from_iter(subscribers.into_iter().map(|index| load(members, index)));
        for number in
            (0..topics.get(&topic).copied().unwrap_or(0)).filter(|number| !taken.contains(&(topic, *number)))
        {
            let Some(Reverse((_, index))) = least_loaded.pop() else { break };
            members[index].partitions.insert((topic, number));
            least_loaded.push(load(members, index));
        }
    }
    even_out(members);
}

/// Moves partitions from the busiest members until none could go to a member that has two fewer.
fn even_out(members: &mut [Subscriber]) {
    let mut by_load =
        BTreeSet::from_iter(members.iter().enumerate().map(|(index, it)| (it.partitions.len(), index)));
    let mut steps = BALANCING_STEPS;
    let mut has_moved = true;
    while std::mem::take(&mut has_moved) {
        let mut givers = by_load.clone();
        while let Some((load, giver)) = givers.pop_last() {
            let mut takers = by_load.iter().take_while(|(less, _)| less + 2 <= load);
            let found = takers.find_map(|&(less, taker)| {
                Some((less, taker, movable(&members[giver], &members[taker], &mut steps)?))
            });
            if steps == 0 {
                return;
            }
            let Some((less, taker, partition)) = found else { continue };
            members[giver].partitions.remove(&partition);
            members[taker].partitions.insert(partition);
            for set in [&mut by_load, &mut givers] {
                set.remove(&(load, giver));
                set.remove(&(less, taker));
                set.extend([(load - 1, giver), (less + 1, taker)]);
            }
            has_moved = true;
        }
    }
}

/// A partition of the giver's that the taker subscribes to.
fn movable(giver: &Subscriber, taker: &Subscriber, steps: &mut usize) -> Option<TopicPartition> {
    let mut candidate = *giver.partitions.last()?;
    loop {
        *steps = steps.checked_sub(1)?;
        let (topic, _) = candidate;
        if taker.topics.contains(&topic) {
            return Some(candidate);
        }
        candidate = *giver.partitions.range(..(topic, 0)).next_back()?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(topics: impl IntoIterator<Item = u128>) -> Subscriber {
        Subscriber { topics: topics.into_iter().map(TopicId).collect(), ..Subscriber::default() }
    }

    fn numbers(member: &Subscriber, topic: u128) -> Vec<u32> {
        member.partitions.iter().filter(|(own, _)| own.0 == topic).map(|(_, number)| *number).collect()
    }

    #[test]
    fn range_puts_the_same_partitions_of_each_topic_together() {
        let mut members = vec![member([1, 2]); 3];
        Assignor::Range.assign(&[(TopicId(1), 7), (TopicId(2), 7)].into(), &mut members);
        for topic in [1, 2] {
            let runs = Vec::from_iter(members.iter().map(|member| numbers(member, topic)));
            assert_eq!(runs, [vec![0, 1, 2], vec![3, 4], vec![5, 6]]);
        }
    }

    #[test]
    fn uniform_moves_only_what_a_new_member_gets() {
        let topics = [(TopicId(1), 5), (TopicId(2), 19)].into();
        let mut members = Vec::new();
        for count in 1..=30 {
            let before: Vec<Subscriber> = members.clone();
            members.push(member([1, 2]));
            Assignor::Uniform.assign(&topics, &mut members);
            assert!(before.iter().zip(&members).all(|(old, new)| new.partitions.is_subset(&old.partitions)));
            assert!(members.iter().all(|it| it.partitions.len().abs_diff(24 / count) <= 1), "{count}");
        }
    }

    #[test]
    fn every_partition_goes_to_one_subscriber_and_none_could_go_to_a_much_idler_one() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut members = vec![Subscriber::default(); random.usize(1..8)];
            for _ in 0..5 {
                let topics: Topics = (0..4).map(|id| (TopicId(id), random.u32(1..12))).collect();
                let changed = random.usize(..members.len());
                members[changed].topics = topics.keys().copied().filter(|_| random.bool()).collect();
                let assignor = Assignor::ALL[random.usize(..2)];
                assignor.assign(&topics, &mut members);

                let wanted =
                    subscribers(&members).into_keys().flat_map(|id| (0..topics[&id]).map(move |n| (id, n)));
                let mut given = Vec::from_iter(members.iter().flat_map(|it| it.partitions.iter().copied()));
                given.sort();
                assert_eq!(given, Vec::from_iter(wanted), "seed {seed}");
                for (member, (topic, _)) in
                    members.iter().flat_map(|it| it.partitions.iter().map(move |p| (it, p)))
                {
                    assert!(member.topics.contains(topic), "seed {seed}");
                    let idlest = members
                        .iter()
                        .filter(|it| it.topics.contains(topic))
                        .map(|it| it.partitions.len())
                        .min();
                    assert!(
                        assignor == Assignor::Range || Some(member.partitions.len() - 1) <= idlest,
                        "seed {seed}"
                    );
                }
            }
        }
    }
}
