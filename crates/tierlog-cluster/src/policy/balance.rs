//! Evening out logs and partitions, with as few moves as that takes.

use std::collections::BTreeMap;

use tierlog_core::{LogId, NodeId, PartitionId};

/// One topic's partitions, by broker.
type Shares = BTreeMap<NodeId, Vec<PartitionId>>;

/// A preferred leader for each log among `brokers`, so that none has two logs more than another. A log stays with its
/// `present` broker if it can.
pub fn even_logs(present: &BTreeMap<LogId, Option<NodeId>>, brokers: &[NodeId]) -> BTreeMap<LogId, NodeId> {
    let mut logs = BTreeMap::from_iter(brokers.iter().map(|broker| (*broker, Vec::new())));
    let mut unassigned = Vec::new();
    for (log, broker) in present {
        match broker.and_then(|broker| logs.get_mut(&broker)) {
            Some(assigned) => assigned.push(*log),
            None => unassigned.push(*log),
        }
    }
    while let Some((most, least)) = most_and_least(logs.iter().map(|(broker, logs)| (*broker, logs.len()))) {
        let mut next = unassigned.pop();
        if next.is_none() && logs[&most].len() > logs[&least].len() + 1 {
            next = logs.entry(most).or_default().pop();
        }
        let Some(log) = next else { break };
        logs.entry(least).or_default().push(log);
    }
    logs.into_iter().flat_map(|(broker, logs)| logs.into_iter().map(move |log| (log, broker))).collect()
}

/// The moves after which no broker has two partitions more than another, of any topic or of all together. Each of
/// `topics` has its partitions with their brokers, which are among `brokers`.
pub fn even_partitions(
    topics: &[Vec<(PartitionId, NodeId)>],
    brokers: &[NodeId],
) -> BTreeMap<PartitionId, NodeId> {
    let no_shares = Shares::from_iter(brokers.iter().map(|broker| (*broker, Vec::new())));
    let mut by_topic = vec![no_shares; topics.len()];
    let mut totals = BTreeMap::from_iter(brokers.iter().map(|broker| (*broker, 0)));
    for (shares, partitions) in by_topic.iter_mut().zip(topics) {
        for (partition, broker) in partitions {
            shares.entry(*broker).or_default().push(*partition);
            *totals.entry(*broker).or_default() += 1;
        }
    }
    // Each topic by itself, with ties broken by the totals.
    for shares in &mut by_topic {
        while let Some((most, least)) =
            most_and_least(shares.iter().map(|(broker, share)| (*broker, (share.len(), totals[broker]))))
            && shares[&most].len() > shares[&least].len() + 1
        {
            move_one(shares, &mut totals, most, least);
        }
    }
    // Then the totals, by moves that keep each topic even.
    while let Some((most, least)) = most_and_least(totals.iter().map(|(broker, total)| (*broker, *total)))
        && totals[&most] > totals[&least] + 1
        && let Some(shares) = by_topic.iter_mut().find(|shares| shares[&most].len() > shares[&least].len())
    {
        move_one(shares, &mut totals, most, least);
    }

    let before = BTreeMap::from_iter(topics.iter().flatten().copied());
    let mut moves = BTreeMap::new();
    for (broker, share) in by_topic.into_iter().flatten() {
        let arriving = share.into_iter().filter(|partition| before[partition] != broker);
        moves.extend(arriving.map(|partition| (partition, broker)));
    }
    moves
}

fn move_one(shares: &mut Shares, totals: &mut BTreeMap<NodeId, usize>, from: NodeId, to: NodeId) {
    let partition = shares.entry(from).or_default().pop();
    shares.entry(to).or_default().extend(partition);
    *totals.entry(from).or_default() -= 1;
    *totals.entry(to).or_default() += 1;
}

/// The brokers with the highest load and the lowest.
fn most_and_least<T: Ord + Copy>(
    loads: impl Iterator<Item = (NodeId, T)> + Clone,
) -> Option<(NodeId, NodeId)> {
    let (most, _) = loads.clone().max_by_key(|(_, load)| *load)?;
    let (least, _) = loads.min_by_key(|(_, load)| *load)?;
    Some((most, least))
}
