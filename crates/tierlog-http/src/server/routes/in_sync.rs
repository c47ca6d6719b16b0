//! Whether a broker leads and follows all that it should, so that a rolling upgrade may stop the next one.

use tierlog_core::NodeId;
use tierlog_server::cluster::{ClusterStatus, LogStatus};

/// What the answering broker still waits for, a line each. A log counts only if this broker is its leader, its
/// preferred leader or a follower. Otherwise one follower with a full disk would keep every new pod of the cluster
/// from getting ready.
pub(super) fn outstanding(cluster: &ClusterStatus) -> Vec<String> {
    cluster.logs.iter().filter_map(|log| outstanding_in(log, cluster.node_id)).collect()
}

fn outstanding_in(status: &LogStatus, me: NodeId) -> Option<String> {
    let log = status.log;
    let is_preferred_leader = status.home == Some(me);
    let is_leader = status.owner == Some(me);
    if !is_preferred_leader && !is_leader && !status.followers.contains(&me) {
        return None;
    }
    if !status.serving {
        return Some(format!("log {log} is not served"));
    }
    if is_preferred_leader && !is_leader {
        return Some(format!("log {log} has not come back to this broker"));
    }
    let behind = status.followers.iter().find(|follower| !status.in_sync.contains(follower))?;
    Some(format!("broker {behind} is not in sync in log {log}"))
}

#[cfg(test)]
mod tests {
    use tierlog_core::LogId;

    use super::*;

    fn log(number: u16, preferred: i32, leader: i32, follower: i32, is_in_sync: bool) -> LogStatus {
        LogStatus {
            log: LogId(number),
            home: Some(NodeId(preferred)),
            owner: Some(NodeId(leader)),
            serving: true,
            followers: vec![NodeId(follower)],
            in_sync: Vec::from_iter(is_in_sync.then_some(NodeId(follower))),
            ..LogStatus::default()
        }
    }

    #[test]
    fn a_broker_waits_for_its_own_logs_and_for_those_that_it_follows() {
        let logs = vec![
            log(0, 1, 1, 2, true),
            log(1, 1, 2, 1, true),
            log(2, 3, 3, 1, false),
            log(3, 2, 2, 3, false),
            LogStatus { serving: false, ..log(4, 1, 1, 2, true) },
        ];
        let waits = outstanding(&ClusterStatus { node_id: NodeId(1), logs, ..ClusterStatus::default() });
        let expected = [
            "log 1 has not come back to this broker",
            "broker 1 is not in sync in log 2",
            "log 4 is not served",
        ];
        assert_eq!(waits, expected);
    }
}
