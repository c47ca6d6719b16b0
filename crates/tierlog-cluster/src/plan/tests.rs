use std::collections::BTreeMap;

use tierlog_core::{PartitionId, Token};
use tierlog_server::cluster::Broker;

use super::*;
use crate::board::Link;

fn holder(node: i32) -> Holder {
    Holder { node: NodeId(node), session: Token(node as u128) }
}

/// Brokers 1, 2 and so on, in these zones.
fn view(zones: &[&str], followers: usize) -> View {
    let mut view = View::default();
    for (node, zone) in (1..).zip(zones) {
        let broker = Broker { node_id: NodeId(node), zone: (*zone).into(), ..Broker::default() };
        view.members.insert(
            NodeId(node),
            Member { broker, session: holder(node).session, followers, protocol: 1..=1, catalog: None },
        );
    }
    view
}

#[test]
fn a_log_is_taken_at_once_only_if_nothing_acknowledged_can_be_lost() {
    let [bucket, replica, weak] =
        [(false, false), (false, true), (true, false)].map(|(weak, replica)| Levels { weak, replica });
    let mut view = view(&["", "", ""], 1);
    view.links.insert(holder(3).session, Link::Dead(0));
    // Broker 9 is gone, and broker 3 seems dead.
    for (tail, in_sync, levels, heirs, may_lose) in [
        (Tail::Tracked, &[2][..], replica, &[2][..], false),
        (Tail::Tracked, &[9, 2], bucket, &[2, 1], false),
        (Tail::Tracked, &[], replica, &[1, 2], false),
        (Tail::Tracked, &[9], bucket, &[1, 2], false),
        (Tail::Tracked, &[3], bucket, &[1, 2], false),
        (Tail::Tracked, &[3], replica, &[], false),
        (Tail::Tracked, &[9], replica, &[], false),
        (Tail::Unknown, &[], replica, &[], false),
        (Tail::Tracked, &[2], weak, &[2], true),
        (Tail::Unknown, &[], weak, &[1, 2], true),
        (Tail::Nowhere, &[9], Levels { weak: true, replica: true }, &[1, 2], false),
    ] {
        let record =
            Record { tail, in_sync: in_sync.iter().copied().map(holder).collect(), ..Record::default() };
        let expected = Succession { heirs: heirs.iter().copied().map(holder).collect(), may_lose };
        assert_eq!(succession(&view, &record, levels), expected, "{tail:?} {in_sync:?} {levels:?}");
    }
    // A leader that only seems dead may be acknowledging with its follower, for a topic that is new.
    let record = Record { leader: Some(holder(3)), in_sync: vec![holder(2)], ..Record::default() };
    assert_eq!(succession(&view, &record, bucket).heirs, [holder(2)]);
    assert_eq!(succession(&view, &record, weak).heirs, []);
}

#[test]
fn followers_are_in_other_zones() {
    let record = Record { leader: Some(holder(2)), home: Some(NodeId(2)), ..Record::default() };
    assert_eq!(followers(&view(&["", "", "", ""], 2), &record), [3, 4].map(holder));
    assert_eq!(followers(&view(&["c", "a", "a", "b", "b"], 2), &record), [4, 1].map(holder));
    assert_eq!(followers(&view(&["a", "a"], 2), &record), [holder(1)]);
}

#[test]
fn a_new_broker_gets_a_log_from_one_that_has_two() {
    let homes = BTreeMap::from_iter((0..).map(LogId).zip([1, 1, 2, 9].map(|node| Some(NodeId(node)))));
    let even = even_homes(&homes, &[1, 2, 3, 4].map(NodeId));
    assert_eq!(Vec::from_iter(even.values().map(|node| node.0)), [1, 4, 2, 3]);
}

#[test]
fn partitions_end_up_even_and_then_stay() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut next = 0..;
        let brokers = Vec::from_iter((0..random.i32(1..6)).map(NodeId));
        let mut topic = |_| {
            let count = random.usize(1..12);
            let used = random.usize(1..=brokers.len());
            Vec::from_iter(
                next.by_ref()
                    .take(count)
                    .map(|partition| (PartitionId(partition), brokers[random.usize(..used)])),
            )
        };
        let mut topics = Vec::from_iter((0..5).map(&mut topic));
        let moves = even_partitions(&topics, &brokers);
        topics
            .iter_mut()
            .flatten()
            .for_each(|(partition, node)| *node = *moves.get(partition).unwrap_or(node));
        for partitions in topics.iter().chain([&topics.concat()]) {
            let counts = brokers.iter().map(|node| partitions.iter().filter(|it| it.1 == *node).count());
            assert!(counts.clone().max().unwrap() <= counts.min().unwrap() + 1, "seed {seed}");
        }
        assert_eq!(even_partitions(&topics, &brokers), BTreeMap::new(), "seed {seed}");
    }
}
