//! All of a consumer group is stored, but for its clocks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tierlog_core::TopicId;
use tierlog_core::parts::group_records::Records;
use tokio::time::Instant;

use super::member::{Holdings, Member, Profile};
use super::{ConsumerGroup, TopicInfo, by_topic};
use crate::group::stored::{self, StoredGroup};

#[derive(Serialize, Deserialize)]
#[serde(rename = "ConsumerGroup")]
pub struct Stored {
    epoch: i32,
    assignment_epoch: i32,
    topics: BTreeMap<String, TopicInfo>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredMember {
    profile: Profile,
    epoch: i32,
    previous_epoch: i32,
    assigned: StoredHoldings,
    revoking: StoredHoldings,
    target: Vec<(TopicId, Vec<u32>)>,
}

/// By topic: each partition's number, and the epoch in which the member got it.
type StoredHoldings = Vec<(TopicId, Vec<(u32, i32)>)>;

fn pack(holdings: &Holdings) -> StoredHoldings {
    by_topic(holdings.iter().map(|(&(topic, number), &since)| (topic, (number, since))))
}

fn unpack(stored: StoredHoldings) -> Holdings {
    let of_topic =
        |(topic, all): (_, Vec<_>)| all.into_iter().map(move |(number, since)| ((topic, number), since));
    stored.into_iter().flat_map(of_topic).collect()
}

impl ConsumerGroup {
    pub(in crate::group) fn records(&self) -> Records {
        let group = Stored {
            epoch: self.epoch,
            assignment_epoch: self.assignment_epoch,
            topics: self.topics.clone(),
        };
        let store = |member: &Member| StoredMember {
            profile: member.profile.clone(),
            epoch: member.epoch,
            previous_epoch: member.previous_epoch,
            assigned: pack(&member.assigned),
            revoking: pack(&member.revoking),
            target: by_topic(member.target.iter().copied()),
        };
        stored::encode(
            &StoredGroup::Consumer(group),
            self.members.iter().map(|(id, member)| (id, store(member))),
        )
    }

    /// Its members' sessions start now.
    pub(in crate::group) fn restore(
        stored: Stored,
        members: BTreeMap<String, StoredMember>,
        now: Instant,
    ) -> Self {
        let Stored { epoch, assignment_epoch, mut topics } = stored;
        topics.retain(|_, topic| topic.partitions as usize <= tierlog_core::limits::TOPIC_PARTITIONS);
        let mut group = Self { assignment_epoch, topics, ..Self::new(epoch, now) };
        for (id, StoredMember { mut profile, epoch, previous_epoch, assigned, revoking, target }) in members {
            stored::bound_timeouts(&mut profile.session_timeout, &mut profile.rebalance_timeout);
            let mut member = Member::new(profile, now);
            member.epoch = epoch;
            member.previous_epoch = previous_epoch;
            member.assigned = unpack(assigned);
            member.revoking = unpack(revoking);
            member.due = (!member.revoking.is_empty()).then(|| now + member.profile.rebalance_timeout);
            for (topic, numbers) in target {
                member.target.extend(numbers.into_iter().map(|number| (topic, number)));
            }
            group.add_member(id, member);
        }
        group
    }
}
