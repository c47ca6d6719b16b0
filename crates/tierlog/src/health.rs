//! The lines about health that `tierlog status` and `tierlog cluster status` both print.

use std::time::Duration;

use tierlog_core::text::{duration, size};
use tierlog_server::cluster::{Broker, BrokerHealth, BrokerState, ClusterStatus, Health, LogStatus};

use crate::output::count;

/// The cluster's health. If the answering broker's release gathers no reports, every broker's state is unknown.
pub fn of_cluster(status: &ClusterStatus) -> Health {
    status.health.clone().unwrap_or_else(|| {
        let unknown = |broker: &Broker| BrokerHealth { broker: broker.clone(), ..BrokerHealth::default() };
        let unserved =
            |log: &LogStatus| Some(format!("log {} is not served: {}", log.log, log.waiting.as_ref()?));
        Health {
            brokers: status.brokers.iter().map(unknown).collect(),
            problems: status.logs.iter().filter_map(unserved).collect(),
            doubts: vec![format!("the release of broker {} does not gather reports", status.node_id)],
            ..Health::default()
        }
    })
}

/// `2 brokers up, 1 down; 3 of 3 logs served`.
pub fn summary(logs: &[LogStatus], health: &Health) -> String {
    let brokers = |state| health.brokers.iter().filter(|broker| broker.state == state).count();
    let mut states = vec![format!("{} up", count(brokers(BrokerState::Up) as u64, "broker"))];
    for (state, name) in [
        (BrokerState::Down, "down"),
        (BrokerState::Silent, "not answering"),
        (BrokerState::Unknown, "unknown"),
    ] {
        if brokers(state) > 0 {
            states.push(format!("{} {name}", brokers(state)));
        }
    }
    let served = logs.iter().filter(|log| log.serving).count();
    format!("{}; {served} of {} served", states.join(", "), count(logs.len() as u64, "log"))
}

/// What no broker has uploaded yet. While a report is missing, it is given as unknown or as a minimum, never as
/// zero.
pub fn not_uploaded(Health { totals, doubts, .. }: &Health) -> String {
    let known = size_and_age(totals.unshipped_bytes, totals.unshipped_age_ms);
    match (doubts.join("; "), totals.unshipped_bytes) {
        (why, _) if why.is_empty() => known,
        (why, 0) => format!("unknown: {why}"),
        (why, _) => format!("at least {known}; {why}"),
    }
}

/// A row for each problem, possible loss and warning.
pub fn notices(logs: &[LogStatus], health: &Health) -> Vec<(&'static str, String)> {
    let loss =
        |log: &LogStatus| Some(("May be lost", format!("log {}: {}", log.log, log.may_have_lost.as_ref()?)));
    let mut rows = Vec::from_iter(health.problems.iter().map(|line| ("Problem", line.clone())));
    rows.extend(logs.iter().filter_map(loss));
    rows.extend(health.warnings.iter().map(|line| ("Warning", line.clone())));
    rows
}

/// The size of some records, and the age of the oldest if there are any.
pub fn size_and_age(bytes: u64, age_ms: u64) -> String {
    match age_ms {
        0 => size(bytes),
        ms => format!("{}, the oldest {} old", size(bytes), duration(Duration::from_millis(ms))),
    }
}
