//! A log's replicas, in Kafka's sense: the brokers that should have a copy, whether or not they run.
//!
//! Followers are chosen among the brokers that run, so a lost one is replaced at once if there is a spare. If there
//! is none, the lost one must stay listed: Kafka's tools call a partition under-replicated only when it has more
//! replicas than in-sync ones.

use tierlog_core::{LogId, NodeId};

use crate::board::View;
use crate::plan;

/// `default_followers` stands in for the leader's own setting while the leader is gone.
pub(super) fn of(view: &View, log: LogId, default_followers: usize) -> Vec<NodeId> {
    let record = view.record(log);
    let leader = record.leader.map(|leader| leader.node).or(record.home);
    let mut replicas = Vec::from_iter(leader);
    for follower in plan::followers(view, &record).iter().chain(&record.in_sync) {
        if !replicas.contains(&follower.node) {
            replicas.push(follower.node);
        }
    }

    let wanted = 1 + view.leader(log).map_or(default_followers, |leader| leader.followers);
    // A broker stays a log's home while it is down, and until it is drained or the cluster is rebalanced.
    let homes = record.home.into_iter().chain(view.records.values().filter_map(|other| other.home));
    for home in homes {
        if replicas.len() >= wanted {
            break;
        }
        let is_lost = view.members.get(&home).is_none_or(|member| member.broker.leaving);
        if is_lost && !replicas.contains(&home) {
            replicas.push(home);
        }
    }
    replicas
}
