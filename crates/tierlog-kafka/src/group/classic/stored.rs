//! A classic group is stored whenever it is stable or empty. Nobody has an assignment from a generation in between, so
//! the next coordinator can go on from the last stable one.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tierlog_core::parts::group_records::Records;
use tierlog_server::GroupState;
use tokio::time::Instant;

use super::member::Member;
use super::{ClassicGroup, INITIAL_REBALANCE_DELAY, MemberMetadata};
use crate::group::stored::{self, StoredGroup};

#[derive(Serialize, Deserialize)]
#[serde(rename = "ClassicGroup")]
pub struct Stored {
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
}

/// With its assignment.
pub type StoredMember = (MemberMetadata, Bytes);

impl ClassicGroup {
    /// A stable group, whose members' sessions start now.
    pub fn restore(
        stored: Stored,
        members: impl IntoIterator<Item = (String, StoredMember)>,
        now: Instant,
    ) -> Self {
        let Stored { generation, protocol_type, protocol, leader } = stored;
        let mut group = Self {
            state: GroupState::Stable,
            generation,
            protocol_type,
            protocol,
            leader,
            is_fresh: false,
            ..Self::new(now, INITIAL_REBALANCE_DELAY)
        };
        for (id, (mut profile, assignment)) in members {
            stored::bound_timeouts(&mut profile.session_timeout, &mut profile.rebalance_timeout);
            group.instances.extend(profile.instance_id.clone().map(|instance| (instance, id.clone())));
            let mut member = Member::new(profile, now);
            member.assignment = assignment;
            member.is_new = false;
            group.members.insert(id, member);
        }
        group.note_settled();
        group
    }

    pub fn records(&self) -> Records {
        self.settled.clone()
    }

    pub(super) fn note_settled(&mut self) {
        let group = StoredGroup::Classic(Stored {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
        });
        let members = self.members.iter().map(|(id, member)| (id, (&member.profile, &member.assignment)));
        self.settled = stored::encode(&group, members);
        self.has_changed = true;
    }
}
