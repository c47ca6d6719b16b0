//! Which brokers should have a replica of a log, and whether a broker should get a log of its own.

use std::collections::BTreeSet;

use tierlog_core::{LogId, NodeId};

use crate::metadata::{ClusterView, LogMetadata, Registration, SessionId};

/// The brokers that should follow a log: its preferred leader, and then one from each other zone, going round the ids
/// from the leader's.
pub fn followers(view: &ClusterView, log: &LogMetadata) -> Vec<SessionId> {
    let Some(leader) = log.leader.and_then(|leader| view.registration(leader)) else { return Vec::new() };
    let mut unchosen =
        Vec::from_iter(view.brokers().filter(|broker| !broker.is_leaving() && broker.token != leader.token));
    let mut used_zones = BTreeSet::from([&leader.broker.zone]);
    let mut chosen = Vec::new();
    while chosen.len() < leader.followers {
        let rank = |candidate: &&Registration| {
            let is_preferred = log.preferred_leader == Some(candidate.id());
            let shares_a_zone = used_zones.contains(&candidate.broker.zone);
            let wraps_around = candidate.id() < leader.id();
            (!is_preferred, shares_a_zone, wraps_around, candidate.id())
        };
        let Some(next) = unchosen.iter().copied().min_by_key(rank) else { break };
        unchosen.retain(|broker| broker.token != next.token);
        used_zones.insert(&next.broker.zone);
        chosen.push(next.session());
    }
    chosen
}

/// Whether a session should follow a log. A follower that is being replaced stays until its replacements are in the
/// ISR. Otherwise the ISR would be empty meanwhile, and every `replica` write would wait for the bucket.
pub fn should_follow(view: &ClusterView, log: &LogMetadata, session: SessionId) -> bool {
    let chosen = followers(view, log);
    let all_are_in_isr = chosen.iter().all(|follower| log.isr.contains(follower));
    chosen.contains(&session) || (log.isr.contains(&session) && !all_are_in_isr)
}

/// A log's replicas in Kafka's sense: the brokers that should have it, whether or not they run. `default_followers`
/// stands in for the leader's own setting while there is no leader.
///
/// Followers are chosen among the brokers that run, so a lost one is replaced at once if there is a spare. If there
/// is none, the lost one must stay in this list: Kafka's tools call a partition under-replicated only when it has more
/// replicas than in-sync ones.
pub fn replicas(view: &ClusterView, log: LogId, default_followers: usize) -> Vec<NodeId> {
    let metadata = view.log(log);
    let leader = metadata.leader.map(|leader| leader.broker).or(metadata.preferred_leader);
    let mut replicas = Vec::from_iter(leader);
    for follower in followers(view, metadata).iter().chain(&metadata.isr) {
        if !replicas.contains(&follower.broker) {
            replicas.push(follower.broker);
        }
    }

    let wanted = 1 + view.leader(log).map_or(default_followers, |leader| leader.followers);
    // A broker that is down stays a preferred leader until it is drained or the cluster is rebalanced. That is the
    // only trace of it in etcd.
    for broker in metadata.preferred_leader.into_iter().chain(view.preferred_leaders()) {
        if replicas.len() >= wanted {
            break;
        }
        let is_lost = view.broker(broker).is_none_or(Registration::is_leaving);
        if is_lost && !replicas.contains(&broker) {
            replicas.push(broker);
        }
    }
    replicas
}

/// Whether every log has a running preferred leader of its own, and this broker is none of them. Anything less even
/// is left to `rebalance`, because a broker that is down may come back.
pub fn needs_a_log(view: &ClusterView, logs: impl ExactSizeIterator<Item = LogId>, broker: NodeId) -> bool {
    let log_count = logs.len();
    let is_eligible = |id: &NodeId| view.eligible_brokers().any(|eligible| eligible.id() == *id);
    let preferred =
        BTreeSet::from_iter(logs.filter_map(|log| view.log(log).preferred_leader).filter(is_eligible));
    preferred.len() == log_count && !preferred.contains(&broker) && is_eligible(&broker)
}
