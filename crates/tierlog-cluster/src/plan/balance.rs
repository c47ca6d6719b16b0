//! Evening out logs and partitions, with as few moves as that takes.

use std::collections::BTreeMap;

use tierlog_core::{LogId, NodeId, PartitionId};

/// A home for each log among `brokers`, so that none has two more than another. A log stays where it is if it can.
pub fn even_homes(homes: &BTreeMap<LogId, Option<NodeId>>, brokers: &[NodeId]) -> BTreeMap<LogId, NodeId> {
    let mut logs = BTreeMap::from_iter(brokers.iter().map(|node| (*node, Vec::new())));
    let mut homeless = Vec::new();
    for (log, home) in homes {
        home.and_then(|home| logs.get_mut(&home)).unwrap_or(&mut homeless).push(*log);
    }
    while let Some((most, least)) = extremes(logs.iter().map(|(node, logs)| (*node, logs.len()))) {
        let is_uneven = logs[&most].len() > logs[&least].len() + 1;
        let next = homeless.pop().or_else(|| logs.get_mut(&most).filter(|_| is_uneven)?.pop());
        let Some(log) = next else { break };
        logs.entry(least).or_default().push(log);
    }
    logs.into_iter().flat_map(|(node, logs)| logs.into_iter().map(move |log| (log, node))).collect()
}

/// The moves after which no broker has two partitions more than another, of any topic or of all together. Each of
/// `topics` has its partitions with their brokers, which are among `brokers`.
pub fn even_partitions(
    topics: &[Vec<(PartitionId, NodeId)>],
    brokers: &[NodeId],
) -> BTreeMap<PartitionId, NodeId> {
    let nothing = BTreeMap::from_iter(brokers.iter().map(|node| (*node, Vec::new())));
    let mut shares = vec![nothing; topics.len()];
    let mut totals = BTreeMap::from_iter(brokers.iter().map(|node| (*node, 0)));
    for (share, partitions) in shares.iter_mut().zip(topics) {
        for (partition, node) in partitions {
            share.entry(*node).or_default().push(*partition);
            *totals.entry(*node).or_default() += 1;
        }
    }
    let shift =
        |share: &mut BTreeMap<NodeId, Vec<PartitionId>>, totals: &mut BTreeMap<NodeId, usize>, from, to| {
            let partition = share.entry(from).or_default().pop();
            share.entry(to).or_default().extend(partition);
            *totals.entry(from).or_default() -= 1;
            *totals.entry(to).or_default() += 1;
        };
    for share in &mut shares {
        while let Some((most, least)) =
            extremes(share.iter().map(|(node, own)| (*node, (own.len(), totals[node]))))
            && share[&most].len() > share[&least].len() + 1
        {
            shift(share, &mut totals, most, least);
        }
    }
    while let Some((most, least)) = extremes(totals.iter().map(|(node, total)| (*node, *total)))
        && totals[&most] > totals[&least] + 1
        && let Some(share) = shares.iter_mut().find(|share| share[&most].len() > share[&least].len())
    {
        shift(share, &mut totals, most, least);
    }
    let before = BTreeMap::from_iter(topics.iter().flatten().copied());
    let after = shares
        .into_iter()
        .flatten()
        .flat_map(|(node, own)| own.into_iter().map(move |partition| (partition, node)));
    after.filter(|(partition, node)| before[partition] != *node).collect()
}

/// The brokers with the most and the least.
fn extremes<T: Ord + Copy>(loads: impl Iterator<Item = (NodeId, T)> + Clone) -> Option<(NodeId, NodeId)> {
    Some((loads.clone().max_by_key(|it| it.1)?.0, loads.min_by_key(|it| it.1)?.0))
}
