//! Putting the brokers' reports into words, with no I/O. Each fault gets one line, however many brokers have it.

use std::collections::BTreeSet;
use std::fmt::Display;

use tierlog_core::NodeId;
use tierlog_server::cluster::{BrokerHealth, BrokerState, ClusterStatus, Health, LogStatus};

use crate::etcd::ETCD_JOB;

pub(super) fn summarize(status: &ClusterStatus, brokers: Vec<BrokerHealth>, has_lease: bool) -> Health {
    let mut health = Health { brokers, ..Health::default() };
    keep_own_problems(&mut health.brokers);
    for report in health.brokers.iter().filter_map(|broker| broker.report.as_ref()) {
        health.totals.add(&report.tiers);
    }
    if has_lease {
        health.problems = absences(status, &health.brokers);
        health.warnings = warnings(status, &health.brokers);
        health.doubts = doubts(status, &health.brokers);
    } else {
        health.problems.push(without_lease(status.node_id, &mut health.brokers));
        health.doubts.push(format!("broker {} cannot see the cluster without etcd", status.node_id));
    }
    health.problems.extend(reported_problems(&health.brokers));
    health
}

/// A broker's status also lists the logs that are not served and the brokers that it cannot reach. The summary has
/// those once for all. A broker that only some others cannot reach stays in their reports.
fn keep_own_problems(brokers: &mut [BrokerHealth]) {
    let absent = brokers.iter().filter(|broker| broker.report.is_none());
    let absent = Vec::from_iter(absent.map(|broker| format!("broker {} at ", broker.broker.node_id)));
    for report in brokers.iter_mut().filter_map(|broker| broker.report.as_mut()) {
        report.problems.retain(|line| {
            let is_of_a_log = line.starts_with("log ") && line.contains(" is not served: ");
            !is_of_a_log && !absent.iter().any(|start| line.starts_with(start))
        });
        let set_aside = report.tiers.disk.set_aside.iter();
        report.problems.extend(set_aside.map(|path| format!("a failover set records aside in {path}")));
    }
}

/// The one line for a broker that has lost etcd, which takes the place of its own lines about that.
fn without_lease(node_id: NodeId, brokers: &mut [BrokerHealth]) -> String {
    let mut line = format!("broker {node_id} has no lease in etcd, and serves nothing until it has one");
    let label = format!("{ETCD_JOB}: ");
    for report in brokers.iter_mut().filter_map(|broker| broker.report.as_mut()) {
        if let Some(cause) = report.problems.iter().find_map(|line| line.strip_prefix(&label)) {
            line.push_str(&format!(": {cause}"));
        }
        report.problems.retain(|line| !line.starts_with(&label) && !line.contains("no lease in etcd"));
    }
    line
}

/// The brokers that are down or silent, and the logs that nobody serves.
fn absences(status: &ClusterStatus, brokers: &[BrokerHealth]) -> Vec<String> {
    let mut lines = Vec::new();
    for broker in brokers {
        let id = broker.broker.node_id;
        match broker.state {
            BrokerState::Down => lines.push(describe_down(broker, &status.logs)),
            BrokerState::Silent => lines.push(format!("broker {id} does not answer")),
            BrokerState::Up | BrokerState::Unknown => {}
        }
    }
    for log in &status.logs {
        lines.extend(log.waiting.iter().map(|why| format!("log {} is not served: {why}", log.log)));
    }
    lines
}

fn describe_down(broker: &BrokerHealth, logs: &[LogStatus]) -> String {
    let id = broker.broker.node_id;
    let mut line = match broker.down_since() {
        Some(since) => format!("broker {id} is down, since {since}"),
        None => format!("broker {id} is down, since before the others started"),
    };
    for log in logs.iter().filter(|log| log.serving && log.home == Some(id)) {
        if let Some(leader) = log.owner {
            let partitions = if log.partitions == 1 { "partition" } else { "partitions" };
            let count = log.partitions;
            line.push_str(&format!(
                "; its log {}, with {count} {partitions}, moved to broker {leader}",
                log.log
            ));
        }
    }
    line
}

fn warnings(status: &ClusterStatus, brokers: &[BrokerHealth]) -> Vec<String> {
    let mut lines = Vec::new();
    let under_replicated =
        status.logs.iter().filter(|log| log.serving && (log.in_sync.len() as u64) < log.wanted_followers);
    let under_replicated = Vec::from_iter(under_replicated.map(|log| log.log));
    if !under_replicated.is_empty() {
        lines.push(format!("too few followers are in sync for {}", named("log", &under_replicated)));
    }
    for broker in brokers.iter().filter(|broker| broker.state == BrokerState::Unknown) {
        lines.push(format!("broker {} runs a release that does not report its state", broker.broker.node_id));
    }
    lines
}

fn doubts(status: &ClusterStatus, brokers: &[BrokerHealth]) -> Vec<String> {
    let mut lines = Vec::new();
    let unreported =
        brokers.iter().filter(|broker| broker.report.is_none() && broker.state != BrokerState::Down);
    let unreported = Vec::from_iter(unreported.map(|broker| broker.broker.node_id));
    if !unreported.is_empty() {
        lines.push(format!("there is no report from {}", named("broker", &unreported)));
    }
    let reports = brokers.iter().filter_map(|broker| broker.report.as_ref());
    let covered = BTreeSet::from_iter(reports.flat_map(|report| &report.logs));
    let is_explained = |log: &LogStatus| log.serving && log.owner.is_some_and(|id| unreported.contains(&id));
    let uncovered = status.logs.iter().filter(|log| !covered.contains(&log.log) && !is_explained(log));
    let uncovered = Vec::from_iter(uncovered.map(|log| log.log));
    if !uncovered.is_empty() {
        lines.push(format!("no broker serves {}", named("log", &uncovered)));
    }
    lines
}

/// Each distinct line, after the brokers that report it.
fn reported_problems(brokers: &[BrokerHealth]) -> Vec<String> {
    let mut found: Vec<(&String, Vec<NodeId>)> = Vec::new();
    for broker in brokers {
        for line in broker.report.iter().flat_map(|report| &report.problems) {
            match found.iter_mut().find(|(known, _)| tierlog_core::Problems::are_alike(known, line)) {
                Some((_, ids)) => ids.push(broker.broker.node_id),
                None => found.push((line, vec![broker.broker.node_id])),
            }
        }
    }
    found.into_iter().map(|(line, ids)| format!("{}: {line}", named("broker", &ids))).collect()
}

/// `log 1`, or `logs 1, 2`.
fn named(noun: &str, ids: &[impl Display]) -> String {
    let plural = if ids.len() == 1 { "" } else { "s" };
    format!("{noun}{plural} {}", Vec::from_iter(ids.iter().map(ToString::to_string)).join(", "))
}
