//! What one broker tells another of a group's members, in version 1 of their protocol.
//!
//! Postcard goes by the order of fields and variants, so nothing here ever changes.
#![allow(missing_docs, reason = "each field is that of the live type with the same name")]

use serde::{Deserialize, Serialize};
use tierlog_core::format::Frozen;

use crate::GroupState;

#[derive(Serialize, Deserialize)]
pub struct LiveGroup {
    state: State,
    protocol_type: String,
    protocol: String,
    members: Vec<GroupMember>,
}

#[derive(Serialize, Deserialize)]
enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

#[derive(Serialize, Deserialize)]
pub struct GroupMember {
    member_id: String,
    instance_id: Option<String>,
    client_id: String,
    host: String,
    assignment: Vec<(String, Vec<u32>)>,
}

impl Frozen for crate::LiveGroup {
    type V1 = LiveGroup;

    fn freeze(&self) -> LiveGroup {
        let state = match self.state {
            GroupState::Empty => State::Empty,
            GroupState::PreparingRebalance => State::PreparingRebalance,
            GroupState::CompletingRebalance => State::CompletingRebalance,
            GroupState::Stable => State::Stable,
        };
        LiveGroup {
            state,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            members: self.members.freeze(),
        }
    }

    fn thaw(LiveGroup { state, protocol_type, protocol, members }: LiveGroup) -> Self {
        let state = match state {
            State::Empty => GroupState::Empty,
            State::PreparingRebalance => GroupState::PreparingRebalance,
            State::CompletingRebalance => GroupState::CompletingRebalance,
            State::Stable => GroupState::Stable,
        };
        Self { state, protocol_type, protocol, members: Frozen::thaw(members) }
    }
}

impl Frozen for crate::GroupMember {
    type V1 = GroupMember;

    fn freeze(&self) -> GroupMember {
        let Self { member_id, instance_id, client_id, host, assignment } = self.clone();
        GroupMember { member_id, instance_id, client_id, host, assignment }
    }

    fn thaw(GroupMember { member_id, instance_id, client_id, host, assignment }: GroupMember) -> Self {
        Self { member_id, instance_id, client_id, host, assignment }
    }
}
