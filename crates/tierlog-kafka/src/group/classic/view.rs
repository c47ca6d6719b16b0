//! What can be read from a classic group without changing it.

use std::collections::BTreeSet;

use tierlog_server::{GroupMember, GroupState, LiveGroup};

use super::member::Member;
use super::{ClassicGroup, MemberMetadata};
use crate::error::Code;
use crate::group::consumer_protocol::{self, CONSUMER};

impl ClassicGroup {
    pub fn state(&self) -> GroupState {
        self.state
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    /// The assignor, while its assignments hold.
    pub fn stable_protocol(&self) -> Option<&str> {
        (self.state == GroupState::Stable).then_some(&self.protocol)
    }

    pub fn members(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    /// The topics that its members read, unless there is no telling.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut all = BTreeSet::new();
        for profile in self.profiles() {
            all.extend(profile.topics()?);
        }
        Some(all.into_iter().map(str::to_owned).collect())
    }

    /// The topics that its members subscribe to or have.
    pub fn known_topics(&self) -> BTreeSet<String> {
        let assignments =
            self.members.values().filter_map(|member| consumer_protocol::assignment(&member.assignment));
        assignments
            .flatten()
            .map(|(name, _)| name)
            .chain(self.subscribed_topics().into_iter().flatten())
            .collect()
    }

    pub fn is_open_to(&self, user: &str, readable: impl Fn(&str) -> bool) -> bool {
        let is_accessible = |profile: &MemberMetadata| {
            profile.user.as_deref() == Some(user)
                || profile
                    .topics()
                    .is_some_and(|topics| !topics.is_empty() && topics.into_iter().all(&readable))
        };
        self.profiles().all(is_accessible)
    }

    pub fn snapshot(&self) -> LiveGroup {
        let has_assignments = self.state == GroupState::Stable && self.protocol_type == CONSUMER;
        let members = self.members().map(|(id, Member { profile, assignment, .. })| {
            let mut member = GroupMember::default();
            member.member_id = id.clone();
            member.instance_id = profile.instance_id.clone();
            member.client_id = profile.client_id.clone();
            member.host = profile.host.to_string();
            if has_assignments {
                member.assignment = consumer_protocol::assignment(assignment).unwrap_or_default();
            }
            member
        });
        let mut group = LiveGroup::default();
        group.state = self.state;
        group.members = members.collect();
        group.protocol_type = self.protocol_type.clone();
        group.protocol = self.protocol.clone();
        group
    }

    /// Checks that a joining member has an assignor in common with all members, except the one that it replaces.
    pub fn check_protocols(&self, joining: &MemberMetadata, except: Option<&str>) -> Result<(), Code> {
        let others =
            || self.members().filter(|(id, _)| Some(id.as_str()) != except).map(|(_, one)| &one.profile);
        let is_common = |name: &str| others().all(|other| other.metadata(name).is_some());
        let fits = others().all(|other| other.protocol_type == joining.protocol_type)
            && joining.protocols.iter().any(|(name, _)| is_common(name));
        if fits { Ok(()) } else { Err(Code::InconsistentGroupProtocol) }
    }

    /// Of the assignors that all members have, the one that most of them like best.
    pub fn elect_protocol(&self) -> String {
        let offered = self.profiles().take(1).flat_map(|first| &first.protocols).map(|(name, _)| name);
        let common = offered.filter(|name| self.profiles().all(|profile| profile.metadata(name).is_some()));
        let mut votes: Vec<_> = common.map(|name| (name, 0)).collect();
        for profile in self.profiles() {
            let favourite =
                profile.protocols.iter().find_map(|(own, _)| votes.iter().position(|(name, _)| *name == own));
            if let Some(index) = favourite {
                let (_, count) = &mut votes[index];
                *count += 1;
            }
        }
        // `max_by_key` gives the last of equals, so reversing lets the first member's order break a tie.
        votes
            .into_iter()
            .rev()
            .max_by_key(|(_, count)| *count)
            .map(|(name, _)| name.clone())
            .unwrap_or_default()
    }

    fn profiles(&self) -> impl Iterator<Item = &MemberMetadata> {
        self.members.values().map(|member| &member.profile)
    }
}
