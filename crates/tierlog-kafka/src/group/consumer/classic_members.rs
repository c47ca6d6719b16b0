//! Members that speak the classic protocol in a consumer group, and the group's change from and to a classic one.
//!
//! Such a member never leads. Its join is a heartbeat that is answered at once, with its epoch as the generation. Its
//! sync fetches its assignment, and its heartbeat says when it must join again.

use std::collections::BTreeSet;

use bytes::Bytes;
use tokio::time::Instant;

use super::member::{Member, Profile};
use super::{ConsumerGroup, Found, TopicPartition};
use crate::error::{ApiError, ApiResult, Code};
use crate::group::classic::{self, ClassicGroup, MemberMetadata};
use crate::group::consumer_protocol::{self, CONSUMER, NamedPartitions};
use crate::group::messages::{Caller, JoinRequest, JoinResult, SyncRequest, SyncResult};
use crate::limits;

/// `None` unless it is a consumer.
fn profile_of(classic: &MemberMetadata) -> Option<Profile> {
    Some(Profile {
        instance_id: classic.instance_id.clone(),
        rack_id: None,
        client_id: classic.client_id.clone(),
        host: classic.host,
        user: classic.user.clone(),
        session_timeout: classic.session_timeout,
        rebalance_timeout: classic.rebalance_timeout,
        names: classic.topics()?.into_iter().map(str::to_owned).collect(),
        pattern: None,
        matched: BTreeSet::new(),
        assignor: None,
        classic_protocols: Some(classic.protocols.clone()),
    })
}

fn classic_of(profile: &Profile) -> Option<MemberMetadata> {
    Some(MemberMetadata {
        instance_id: profile.instance_id.clone(),
        client_id: profile.client_id.clone(),
        host: profile.host,
        user: profile.user.clone(),
        session_timeout: profile.session_timeout,
        rebalance_timeout: profile.rebalance_timeout,
        protocol_type: CONSUMER.to_owned(),
        protocols: profile.classic_protocols.clone()?,
    })
}

/// The assignor that a classic member is told that the group has, with its subscription.
fn favourite(profile: &Profile) -> Option<&(String, Bytes)> {
    profile.classic_protocols.as_ref()?.first()
}

/// Changing over.
impl ConsumerGroup {
    /// Every member keeps its partitions.
    pub(in crate::group) fn upgraded(classic: &ClassicGroup, found: &Found, now: Instant) -> ApiResult<Self> {
        let mut group = Self::new(classic.generation().max(0), now);
        group.topics.extend(found.topics.iter().filter_map(|(name, topic)| Some((name.clone(), (*topic)?))));
        for (id, old) in classic.members() {
            // An assignor that passes data of its own, as that of Kafka Streams does, cannot be stood in for.
            let profile =
                profile_of(&old.profile).filter(|_| !consumer_protocol::has_user_data(&old.assignment));
            let profile = profile.ok_or_else(|| {
                let why = "the group has classic members that are not plain consumers: stop them all first";
                ApiError::new(Code::GroupIdNotFound, why)
            })?;
            let mut member = Member::new(profile, now);
            member.epoch = group.epoch;
            member.previous_epoch = group.epoch;
            member.target = group.by_id(consumer_protocol::assignment(&old.assignment).unwrap_or_default());
            member.target.retain(|partition| !group.held.contains(partition));
            member.assigned = member.target.iter().map(|partition| (*partition, group.epoch)).collect();
            group.add_member(id.clone(), member);
        }
        group.raise_epoch();
        Ok(group)
    }

    /// A classic group that is rebalancing, once only classic members are left. It waits until they have one epoch and
    /// none is changing, because a member with another generation would lose its partitions without a commit.
    pub(in crate::group) fn downgraded(&self, now: Instant) -> Option<ClassicGroup> {
        let (leader, first) = self.members.first_key_value()?;
        let is_ready =
            |member: &Member| member.is_classic() && member.epoch == first.epoch && member.due.is_none();
        if !self.members.values().all(|member| is_ready(member) && member.revoking.is_empty()) {
            return None;
        }
        let stored = classic::Stored {
            generation: first.epoch,
            protocol_type: CONSUMER.to_owned(),
            protocol: self.common_protocol(&first.profile, None)?.clone(),
            leader: leader.clone(),
        };
        let convert = |(id, member): (&String, &Member)| {
            Some((id.clone(), (classic_of(&member.profile)?, self.classic_assignment(member))))
        };
        let members: Vec<_> = self.members.iter().map(convert).collect::<Option<_>>()?;
        let mut classic = ClassicGroup::restore(stored, members, now);
        classic.rebalance(now);
        Some(classic)
    }

    /// An assignor of this member's that every classic member has, except the one that it replaces.
    fn common_protocol<'a>(&self, profile: &'a Profile, except: Option<&str>) -> Option<&'a String> {
        let others = || self.members.iter().filter(|(id, _)| Some(id.as_str()) != except);
        let offers = || others().filter_map(|(_, member)| member.profile.classic_protocols.as_ref());
        let mut names = profile.classic_protocols.iter().flatten().map(|(name, _)| name);
        names.find(|name| offers().all(|offer| offer.iter().any(|(other, _)| other == *name)))
    }

    fn by_id(&self, named: NamedPartitions) -> BTreeSet<TopicPartition> {
        let known = named.into_iter().filter_map(|(name, numbers)| Some((*self.topics.get(&name)?, numbers)));
        let partitions = known.flat_map(|(topic, numbers)| {
            numbers
                .into_iter()
                .filter(move |number| *number < topic.partitions)
                .map(move |number| (topic.id, number))
        });
        partitions.collect()
    }

    fn classic_assignment(&self, member: &Member) -> Bytes {
        consumer_protocol::encode_assignment(&self.by_name(member.assigned.keys().copied()))
    }
}

/// Their requests.
impl ConsumerGroup {
    pub(in crate::group) fn join_classic(
        &mut self,
        JoinRequest { member_id, asks_for_id_first, profile }: JoinRequest,
        found: Found,
        new_id: &str,
        room_bytes: usize,
        now: Instant,
    ) -> Result<JoinResult, Code> {
        let profile = profile_of(&profile).ok_or(Code::InconsistentGroupProtocol)?;
        let instance_id = profile.instance_id.as_deref();
        let former_id = match instance_id {
            Some(instance) if member_id.is_empty() => self.instances.get(instance).cloned(),
            None if member_id.is_empty() && asks_for_id_first => return Err(Code::MemberIdRequired),
            // The ids that were given out are not remembered.
            None if !self.members.contains_key(&member_id) && member_id.len() <= limits::MEMBER_ID_BYTES => {
                None
            }
            _ => self.identify_classic(&member_id, instance_id).map(|_| Some(member_id.clone()))?,
        };
        self.common_protocol(&profile, former_id.as_deref()).ok_or(Code::InconsistentGroupProtocol)?;
        let (protocol, subscription) = favourite(&profile).cloned().ok_or(Code::InconsistentGroupProtocol)?;
        let id = if member_id.is_empty() { new_id } else { &member_id };
        // Before the targets change, since that forgets the topics that nobody subscribes to any more.
        let owned = self.by_id(consumer_protocol::owned(&subscription).unwrap_or_default());
        self.admit(id, former_id.as_deref(), profile, found, room_bytes, now)?;
        self.reconcile(id, 0, Some(&owned), now);

        let member = self.members.get_mut(id).ok_or(Code::UnknownMemberId)?;
        member.due = Some(now + member.profile.rebalance_timeout);
        Ok(JoinResult {
            generation: member.epoch,
            protocol_type: CONSUMER.to_owned(),
            protocol,
            leader: String::new(),
            members: Vec::new(),
            replaced_leader: None,
        })
    }

    pub(in crate::group) fn sync_classic(
        &mut self,
        caller: Caller<'_>,
        request: &SyncRequest<'_>,
        now: Instant,
    ) -> Result<SyncResult, Code> {
        let member = self.validate_classic(caller, now)?;
        let protocol = favourite(&member.profile).map(|(name, _)| name.clone()).unwrap_or_default();
        if request.protocol_type.is_some_and(|named| named != CONSUMER) {
            return Err(Code::InconsistentGroupProtocol);
        }
        // It has joined a classic group, which has changed since. Its assignment may be from another generation.
        if member.due.take().is_none() && request.protocol.is_some_and(|named| named != protocol) {
            return Err(Code::RebalanceInProgress);
        }
        self.has_changed = true;
        let assignment = self.classic_assignment(&self.members[caller.member_id]);
        Ok(SyncResult { protocol_type: CONSUMER.to_owned(), protocol, assignment })
    }

    pub(in crate::group) fn heartbeat_classic(
        &mut self,
        caller: Caller<'_>,
        now: Instant,
    ) -> Result<(), Code> {
        self.validate_classic(caller, now)?;
        let member = self.members.get_mut(caller.member_id).ok_or(Code::UnknownMemberId)?;
        let could_take_more = member.target.iter().any(|partition| !self.held.contains(partition));
        if member.epoch == self.epoch && member.revoking.is_empty() && !could_take_more {
            return Ok(());
        }
        if member.due.is_none() {
            member.due = Some(now + member.profile.rebalance_timeout);
            self.has_changed = true;
        }
        Err(Code::RebalanceInProgress)
    }

    fn identify_classic(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Member, Code> {
        Some(self.identify(member_id, instance_id)?)
            .filter(|member| member.is_classic())
            .ok_or(Code::UnknownMemberId)
    }

    /// Checks the caller's generation, and renews its session.
    fn validate_classic(&mut self, caller: Caller<'_>, now: Instant) -> Result<&mut Member, Code> {
        if self.identify_classic(caller.member_id, caller.instance_id)?.epoch != caller.generation {
            return Err(Code::IllegalGeneration);
        }
        let member = self.members.get_mut(caller.member_id).ok_or(Code::UnknownMemberId)?;
        member.renew_session(now);
        Ok(member)
    }
}
