//! How a group forms its next generation, and what time does to it.

use std::time::Duration;

use tierlog_server::GroupState;
use tokio::time::Instant;

use super::member::Member;
use super::{ClassicGroup, EMPTY_TIME};
use crate::group::messages::{JoinResult, JoinedMember};
use crate::limits;

impl ClassicGroup {
    /// Does whatever is due, and says whether the group is still worth remembering.
    pub fn tick(&mut self, now: Instant) -> bool {
        self.pending_members.retain(|_, expiry| *expiry > now);
        let never_synced = self.state == GroupState::CompletingRebalance && now >= self.deadline;
        let is_gone = |member: &Member| member.expiry().is_some_and(|expiry| never_synced || expiry <= now);
        if self.remove_members(is_gone) {
            self.rebalance(now);
        } else if self.state == GroupState::PreparingRebalance {
            self.try_to_complete(now);
        }
        self.state != GroupState::Empty || now < self.deadline
    }

    /// When [`tick`](Self::tick) next has something to do. Heartbeats only make that later.
    pub fn next_deadline(&self) -> Option<Instant> {
        let of_state = match (self.state, self.rejoin_until.max(self.initial_delay_until)) {
            (GroupState::Stable, _) => None,
            (GroupState::PreparingRebalance, Some(until)) => Some(until),
            _ => Some(self.deadline),
        };
        self.members
            .values()
            .filter_map(Member::expiry)
            .chain(self.pending_members.values().copied())
            .chain(of_state)
            .min()
    }

    /// Starts a rebalance if none is under way, and ends it if nobody is missing.
    pub fn rebalance(&mut self, now: Instant) {
        if self.state == GroupState::Empty {
            self.initial_delay_until = Some(now + self.initial_delay);
        }
        if self.state != GroupState::PreparingRebalance {
            for member in self.members.values_mut() {
                if member.syncing.take().is_some() {
                    member.renew_session(now);
                }
            }
            self.state = GroupState::PreparingRebalance;
            self.deadline = now + self.rebalance_timeout();
        }
        self.try_to_complete(now);
    }

    fn try_to_complete(&mut self, now: Instant) {
        self.rejoin_until.take_if(|until| *until <= now);
        self.initial_delay_until.take_if(|until| *until <= now);
        let all_joined = self.members.values().all(|member| member.joining.is_some());
        if self.rejoin_until.or(self.initial_delay_until).is_some() || (!all_joined && now < self.deadline) {
            return;
        }
        // A static member that is late stays in the group. A new member that has disconnected is dropped: it has no
        // partitions yet, and those that it got would go unread until its session ended.
        self.remove_members(|member| match &member.joining {
            Some(responder) => member.is_new && responder.is_disconnected(),
            None => member.profile.instance_id.is_none(),
        });
        if self.members.is_empty() {
            self.state = GroupState::Empty;
            self.deadline = now + EMPTY_TIME;
            self.protocol = String::new();
            self.note_settled();
            return;
        }
        self.deadline = now + self.rebalance_timeout().max(*limits::SESSION_TIMEOUTS.start());
        let present = || self.members.iter().filter(|(_, member)| member.joining.is_some()).map(|(id, _)| id);
        let Some(leader) = present().find(|id| **id == self.leader).or_else(|| present().next()) else {
            return;
        };
        self.leader = leader.clone();
        self.protocol = self.elect_protocol();
        self.state = GroupState::CompletingRebalance;
        self.is_fresh = false;
        self.generation = self.generation.checked_add(1).unwrap_or(1);

        let mut responders = Vec::new();
        for (id, member) in &mut self.members {
            member.is_new = false;
            if let Some(responder) = member.joining.take() {
                member.renew_session(now);
                responders.push((id.clone(), responder));
            }
        }
        for (id, responder) in responders {
            responder.send(Ok(self.joined(&id)));
        }
    }

    pub fn joined(&self, id: &str) -> JoinResult {
        let describe = |(id, Member { profile, .. }): (&String, &Member)| JoinedMember {
            member_id: id.clone(),
            instance_id: profile.instance_id.clone(),
            metadata: profile.metadata(&self.protocol).cloned().unwrap_or_default(),
        };
        let members =
            if id == self.leader { self.members.iter().map(describe).collect() } else { Vec::new() };
        JoinResult {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members,
            replaced_leader: None,
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// Removes the members that are gone, and says whether there were any.
    fn remove_members(&mut self, is_gone: impl Fn(&Member) -> bool) -> bool {
        let gone: Vec<_> =
            self.members.iter().filter(|(_, member)| is_gone(member)).map(|(id, _)| id.clone()).collect();
        for id in &gone {
            self.remove_member(id);
        }
        !gone.is_empty()
    }
}
