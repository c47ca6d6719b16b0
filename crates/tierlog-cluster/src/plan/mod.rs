//! Who gets what, as far as etcd's keys decide that. Each broker works it out alike from its view, with no I/O.

mod balance;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tierlog_bucket::Placement;
use tierlog_core::parts::Catalog;
use tierlog_core::{Durability, LogId, NodeId};

pub use self::balance::{even_homes, even_partitions};
use crate::board::View;
use crate::record::{Holder, Member, Record, Tail};

/// What a log may have acknowledged, and not put in the bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Levels {
    /// Records at `async` or `sync`, which only its leader is sure to have.
    pub weak: bool,
    pub replica: bool,
}

impl Levels {
    /// A group's commits meet the levels of its topics, which may be any.
    pub fn of(catalog: &Catalog, placement: &Placement, log: LogId, default: Durability) -> Self {
        let has_groups = placement.has_groups(log);
        let mut levels = Self::default();
        for topic in catalog.topics() {
            if has_groups || topic.shards().any(|partition| placement.assignment(partition.id).log == log) {
                let level = topic.settings.durability().unwrap_or(default);
                levels.weak |= level < Durability::Replica;
                levels.replica |= level == Durability::Replica;
            }
        }
        levels
    }

    pub fn and(self, other: Self) -> Self {
        Self { weak: self.weak || other.weak, replica: self.replica || other.replica }
    }
}

/// Who may take a log whose leader is gone, besides a broker with that leader's disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Succession {
    /// In their order. With none, only that disk or an operator can end the wait.
    pub heirs: Vec<Holder>,
    /// Whether `async` or `sync` records may be lost, so that the leader gets time to come back.
    pub may_lose: bool,
}

pub fn succession(view: &View, record: &Record, levels: Levels) -> Succession {
    let anyone = || Vec::from_iter(by_preference(view, record).into_iter().map(Member::holder));
    if record.tail == Tail::Nowhere {
        return Succession { heirs: anyone(), may_lose: false };
    }
    let members = Vec::from_iter(record.in_sync.iter().copied().filter(|it| view.living(*it).is_some()));
    // A member that only seems dead could still be acknowledging for a leader that only seems so.
    let may_be_running = record.in_sync.iter().any(|it| view.member(*it).is_some());
    let is_in_the_bucket = !levels.replica || (record.tail == Tail::Tracked && record.in_sync.is_empty());
    let leader_may_be_running = record.leader.is_some_and(|leader| view.member(leader).is_some());
    let heirs = match () {
        // Nothing is given up for a leader that only seems dead.
        () if levels.weak && leader_may_be_running => Vec::new(),
        () if is_in_the_bucket && !may_be_running => anyone(),
        // A member may be unable to open it, and has nothing that the others lack.
        () if levels == Levels::default() && !leader_may_be_running => {
            members.iter().copied().chain(anyone().into_iter().filter(|it| !members.contains(it))).collect()
        }
        () => members,
    };
    Succession { heirs, may_lose: levels.weak }
}

/// The brokers that may be given a log: its home, its followers in sync, and then those that have least.
fn by_preference<'a>(view: &'a View, record: &Record) -> Vec<&'a Member> {
    let load =
        |member: &Member| view.records.values().filter(|it| it.leader == Some(member.holder())).count();
    let mut members =
        Vec::from_iter(view.candidates().filter(|member| record.leader != Some(member.holder())));
    members.sort_by_key(|it| {
        (record.home != Some(it.broker.node_id), !record.in_sync.contains(&it.holder()), load(it))
    });
    members
}

/// Whom a leader should hand a log to: anyone if it is leaving, and else the log's home once that has a copy.
pub fn receivers<'a>(view: &'a View, record: &Record, leader: &Member) -> Vec<&'a Member> {
    let is_home = |it: &Member| {
        record.home == Some(it.broker.node_id)
            && (leader.followers == 0 || record.in_sync.contains(&it.holder()))
    };
    by_preference(view, record).into_iter().filter(|it| leader.broker.leaving || is_home(it)).collect()
}

/// The brokers that should follow a log: its home, then one from each other zone, going round from the leader's id.
pub fn followers(view: &View, record: &Record) -> Vec<Holder> {
    let Some(leader) = record.leader.and_then(|leader| view.member(leader)) else { return Vec::new() };
    let others = view.members.values().filter(|it| !it.broker.leaving && it.session != leader.session);
    let mut left = Vec::from_iter(others);
    let mut zones = BTreeSet::from([&leader.broker.zone]);
    let mut chosen = Vec::new();
    while chosen.len() < leader.followers {
        let rank = |it: &&Member| {
            let id = it.broker.node_id;
            let zone = &it.broker.zone;
            let is_home = record.home == Some(id);
            (!is_home, zones.contains(zone), id < leader.broker.node_id, id)
        };
        let Some(next) = left.iter().copied().min_by_key(rank) else { break };
        left.retain(|it| it.session != next.session);
        zones.insert(&next.broker.zone);
        chosen.push(next.holder());
    }
    chosen
}

/// One that is in sync goes on until those that should follow are, so that the set is not left empty meanwhile.
pub fn is_to_follow(view: &View, record: &Record, me: Holder) -> bool {
    let chosen = followers(view, record);
    chosen.contains(&me)
        || (record.in_sync.contains(&me) && !chosen.iter().all(|it| record.in_sync.contains(it)))
}

/// Whether every log is at home with a broker of its own, and this one has none. Anything less even is left to
/// `rebalance`, as a broker that is away may come back.
pub fn needs_a_log(view: &View, logs: impl ExactSizeIterator<Item = LogId>, me: NodeId) -> bool {
    let count = logs.len();
    let is_up = |node: &NodeId| view.candidates().any(|member| member.broker.node_id == *node);
    let homes = BTreeSet::from_iter(logs.filter_map(|log| view.record(log).home).filter(is_up));
    homes.len() == count && !homes.contains(&me) && is_up(&me)
}
