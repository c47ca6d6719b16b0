//! How a group forms its next generation, and what time does to it.

use std::time::Duration;

use tierlog_server::GroupState::*;
use tokio::time::Instant;

use super::machine::{EMPTY_TIME, Group};
use super::member::Member;
use super::messages::Joined;
use crate::limits;

impl Group {
    /// Does whatever is due, and says whether the group is still worth remembering.
    pub(super) fn tick(&mut self, now: Instant) -> bool {
        self.invited.retain(|_, expiry| *expiry > now);
        let never_synced = self.state == CompletingRebalance && now >= self.deadline;
        let is_gone = |member: &Member| member.expiry().is_some_and(|expiry| never_synced || expiry <= now);
        if self.expel_all(is_gone) {
            self.rebalance(now);
        } else if self.state == PreparingRebalance {
            self.try_to_complete(now);
        }
        self.state != Empty || now < self.deadline
    }

    /// When [`tick`](Self::tick) next has something to do. Heartbeats only make that later.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let of_state = match (self.state, self.regroup_until.max(self.gather_until)) {
            (Stable, _) => None,
            (PreparingRebalance, Some(gathered)) => Some(gathered),
            _ => Some(self.deadline),
        };
        self.members
            .values()
            .filter_map(Member::expiry)
            .chain(self.invited.values().copied())
            .chain(of_state)
            .min()
    }

    /// Starts a rebalance if none is under way, and ends it if nobody is missing.
    pub(super) fn rebalance(&mut self, now: Instant) {
        if self.state == Empty {
            self.gather_until = Some(now + self.gather_time);
        }
        if self.state != PreparingRebalance {
            for member in self.members.values_mut() {
                if member.syncing.take().is_some() {
                    member.hear(now);
                }
            }
            self.state = PreparingRebalance;
            self.deadline = now + self.rebalance_timeout();
        }
        self.try_to_complete(now);
    }

    fn try_to_complete(&mut self, now: Instant) {
        self.regroup_until.take_if(|until| *until <= now);
        self.gather_until.take_if(|until| *until <= now);
        let all_joined = self.members.values().all(|member| member.joining.is_some());
        if self.regroup_until.or(self.gather_until).is_some() || (!all_joined && now < self.deadline) {
            return;
        }
        // A static member that is late keeps its place. A new one that hung up owns nothing, and would stall all.
        self.expel_all(|member| match &member.joining {
            Some(promise) => member.is_new && promise.is_abandoned(),
            None => member.profile.instance_id.is_none(),
        });
        if self.members.is_empty() {
            self.state = Empty;
            self.deadline = now + EMPTY_TIME;
            self.protocol = String::new();
            return;
        }
        self.deadline = now + self.rebalance_timeout().max(*limits::SESSION_TIMEOUTS.start());
        let present = || self.members.iter().filter(|(_, member)| member.joining.is_some()).map(|(id, _)| id);
        let Some(leader) = present().find(|id| **id == self.leader).or_else(|| present().next()) else {
            return;
        };
        self.leader = leader.clone();
        self.protocol = self.elect_protocol();
        self.state = CompletingRebalance;
        self.is_fresh = false;
        self.generation = self.generation.checked_add(1).unwrap_or(1);

        let mut promises = Vec::new();
        for (id, member) in &mut self.members {
            member.is_new = false;
            if let Some(promise) = member.joining.take() {
                member.hear(now);
                promises.push((id.clone(), promise));
            }
        }
        promises.into_iter().for_each(|(id, promise)| promise.keep(Ok(self.joined(&id))));
    }

    pub(super) fn joined(&self, id: &str) -> Joined {
        let members =
            self.members.iter().take_while(|_| id == self.leader).map(|(id, Member { profile, .. })| {
                (
                    id.clone(),
                    profile.instance_id.clone(),
                    profile.metadata(&self.protocol).cloned().unwrap_or_default(),
                )
            });
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.collect(),
            replaced_leader: None,
        }
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// Says whether there were any.
    fn expel_all(&mut self, is_gone: impl Fn(&Member) -> bool) -> bool {
        let gone: Vec<_> =
            self.members.iter().filter(|(_, member)| is_gone(member)).map(|(id, _)| id.clone()).collect();
        gone.iter().for_each(|id| self.expel(id));
        !gone.is_empty()
    }
}
