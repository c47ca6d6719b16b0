//! Which brokers may be elected to lead a log, and in what order.

use crate::metadata::{ClusterView, Levels, LogMetadata, Registration, SessionId, Tail};

/// Who may take a log that has lost its leader. A broker with that leader's disk needs no election: see
/// `supervisor::failover`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Election {
    /// In the order of their turns: the ISR in the order in which it joined, and others by preference. Any of them has
    /// every acknowledged `replica` record or finds it in the bucket, so the longest log need not win. With none,
    /// only the last leader's disk or an operator can end the wait.
    pub candidates: Vec<SessionId>,
    /// Whether `async` or `sync` records may be lost, so that the leader must first get time to come back.
    pub is_unclean: bool,
}

/// `levels` are those at which records in the log's tail may have been acknowledged.
pub fn after_leader_loss(view: &ClusterView, log: &LogMetadata, levels: Levels) -> Election {
    let anyone = Vec::from_iter(by_preference(view, log).into_iter().map(Registration::session));
    if log.tail == Tail::NothingToWaitFor {
        return Election { candidates: anyone, is_unclean: false };
    }
    let live_isr = Vec::from_iter(log.isr.iter().copied().filter(|follower| view.is_alive(*follower)));
    let leader_has_lease = log.leader.is_some_and(|leader| view.is_registered(leader));
    let a_follower_has_lease = log.isr.iter().any(|follower| view.is_registered(*follower));
    let needs_no_follower = !levels.replica || log.bucket_has_replica_writes();

    let candidates = if levels.leader_only && leader_has_lease {
        // The leader seems dead, but the network may only be partitioned between it and this broker. It would go on
        // acknowledging `async` and `sync` writes alone, and a new leader would lose them. So its lease must
        // expire first.
        Vec::new()
    } else if needs_no_follower && !a_follower_has_lease {
        // No follower has `replica` records that the bucket lacks, and none can acknowledge more.
        //
        // The second condition matters even if no topic is at `replica`. The leader and a follower may both be cut off
        // from this broker, and be acknowledging writes to a `replica` topic that it has not read of. A leader from
        // outside the ISR would lose those. A follower in the ISR has them, and once it stops following it
        // acknowledges no more.
        anyone
    } else if levels.is_empty() && !leader_has_lease {
        // The bucket has everything, and the leader has stopped. The ISR goes first, as it has the log on disk, but
        // the others may step in if it fails to open the log.
        let others = anyone.into_iter().filter(|broker| !live_isr.contains(broker));
        live_isr.iter().copied().chain(others).collect()
    } else {
        // Only the ISR is sure to have every record that was acknowledged at `replica`.
        live_isr
    };
    Election { candidates, is_unclean: levels.leader_only }
}

/// The brokers to which a running leader should offer its log, best first. A leader that is leaving offers it to
/// anyone. Any other offers it only to the preferred leader, once that is in the ISR or if the log has no followers.
pub fn handover_targets<'a>(
    view: &'a ClusterView,
    log: &LogMetadata,
    leader: &Registration,
) -> Vec<&'a Registration> {
    let mut targets = by_preference(view, log);
    if !leader.is_leaving() {
        targets.retain(|broker| {
            let is_caught_up = leader.followers == 0 || log.isr.contains(&broker.session());
            log.preferred_leader == Some(broker.id()) && is_caught_up
        });
    }
    targets
}

/// The eligible brokers but for the log's leader: the preferred leader, the ISR, and then those that lead least.
fn by_preference<'a>(view: &'a ClusterView, log: &LogMetadata) -> Vec<&'a Registration> {
    let mut brokers =
        Vec::from_iter(view.eligible_brokers().filter(|broker| log.leader != Some(broker.session())));
    brokers.sort_by_key(|broker| {
        let is_preferred = log.preferred_leader == Some(broker.id());
        let is_in_isr = log.isr.contains(&broker.session());
        let logs_led = view.logs().filter(|(_, other)| other.leader == Some(broker.session())).count();
        (!is_preferred, !is_in_isr, logs_led)
    });
    brokers
}
