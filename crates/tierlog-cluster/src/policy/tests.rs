use std::collections::BTreeMap;

use tierlog_core::{LogId, NodeId, PartitionId, Token};
use tierlog_server::cluster::Broker;

use super::assignment::followers;
use super::balance::{even_logs, even_partitions};
use super::election::{Election, after_leader_loss};
use crate::etcd::{Entry, Snapshot};
use crate::metadata::{
    ClusterView, Levels, Liveness, LogMetadata, Registration, SessionId, Tail, broker_key, to_json,
};

fn session(broker: i32) -> SessionId {
    SessionId { broker: NodeId(broker), token: Token(broker as u128) }
}

/// Brokers 1, 2 and so on, in these zones.
fn view(zones: &[&str], followers: usize) -> ClusterView {
    let mut snapshot = Snapshot::default();
    for (id, zone) in (1..).zip(zones) {
        let broker = Broker { node_id: NodeId(id), zone: (*zone).into(), ..Broker::default() };
        let registration =
            Registration { broker, token: session(id).token, followers, protocol: 1..=1, catalog: None };
        snapshot.entries.insert(broker_key(NodeId(id)), Entry { value: to_json(&registration), modified: 0 });
    }
    ClusterView::parse(snapshot)
}

#[test]
fn a_leader_is_replaced_at_once_only_if_nothing_acknowledged_can_be_lost() {
    let bucket = Levels { leader_only: false, replica: false };
    let replica = Levels { leader_only: false, replica: true };
    let leader_only = Levels { leader_only: true, replica: false };
    let mut view = view(&["", "", ""], 1);
    view.set_liveness(session(3), Liveness::Dead(0));
    // Broker 9 has no lease. Broker 3 has one, and seems dead.
    for (tail, isr, levels, candidates, is_unclean) in [
        (Tail::Tracked, &[2][..], replica, &[2][..], false),
        (Tail::Tracked, &[9, 2], bucket, &[2, 1], false),
        (Tail::Tracked, &[], replica, &[1, 2], false),
        (Tail::Tracked, &[9], bucket, &[1, 2], false),
        (Tail::Tracked, &[3], bucket, &[1, 2], false),
        (Tail::Tracked, &[3], replica, &[], false),
        (Tail::Tracked, &[9], replica, &[], false),
        (Tail::Unknown, &[], replica, &[], false),
        (Tail::Tracked, &[2], leader_only, &[2], true),
        (Tail::Unknown, &[], leader_only, &[1, 2], true),
        (Tail::NothingToWaitFor, &[9], leader_only.union(replica), &[1, 2], false),
    ] {
        let log =
            LogMetadata { tail, isr: isr.iter().copied().map(session).collect(), ..LogMetadata::default() };
        let expected = Election { candidates: candidates.iter().copied().map(session).collect(), is_unclean };
        assert_eq!(after_leader_loss(&view, &log, levels), expected, "{tail:?} {isr:?} {levels:?}");
    }
    // A leader that only seems dead may be acknowledging writes with its follower, to a topic that is new.
    let log = LogMetadata { leader: Some(session(3)), isr: vec![session(2)], ..LogMetadata::default() };
    assert_eq!(after_leader_loss(&view, &log, bucket).candidates, [session(2)]);
    assert_eq!(after_leader_loss(&view, &log, leader_only).candidates, []);
}

#[test]
fn followers_are_in_other_zones() {
    let log =
        LogMetadata { leader: Some(session(2)), preferred_leader: Some(NodeId(2)), ..LogMetadata::default() };
    assert_eq!(followers(&view(&["", "", "", ""], 2), &log), [3, 4].map(session));
    assert_eq!(followers(&view(&["c", "a", "a", "b", "b"], 2), &log), [4, 1].map(session));
    assert_eq!(followers(&view(&["a", "a"], 2), &log), [session(1)]);
}

#[test]
fn a_new_broker_gets_a_log_from_one_that_has_two() {
    let present = BTreeMap::from_iter((0..).map(LogId).zip([1, 1, 2, 9].map(|id| Some(NodeId(id)))));
    let even = even_logs(&present, &[1, 2, 3, 4].map(NodeId));
    assert_eq!(Vec::from_iter(even.into_values()), [1, 4, 2, 3].map(NodeId));
}

#[test]
fn partitions_end_up_even_and_then_stay() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ids = (0..).map(PartitionId);
        let brokers = Vec::from_iter((0..random.i32(1..6)).map(NodeId));
        let mut topics = Vec::new();
        for _ in 0..5 {
            let count = random.usize(1..12);
            let used = random.usize(1..=brokers.len());
            topics
                .push(Vec::from_iter(ids.by_ref().take(count).map(|id| (id, brokers[random.usize(..used)]))));
        }
        let moves = even_partitions(&topics, &brokers);
        for (partition, broker) in topics.iter_mut().flatten() {
            if let Some(to) = moves.get(partition) {
                *broker = *to;
            }
        }
        for partitions in topics.iter().chain([&topics.concat()]) {
            let counts =
                brokers.iter().map(|broker| partitions.iter().filter(|(_, on)| on == broker).count());
            assert!(counts.clone().max().unwrap() <= counts.min().unwrap() + 1, "seed {seed}");
        }
        assert_eq!(even_partitions(&topics, &brokers), BTreeMap::new(), "seed {seed}");
    }
}
