//! The whole cluster's state, gathered by whichever broker is asked.
//!
//! Nothing is taken to be well for want of news. The sums are complete only if this broker has its lease, every
//! running broker has reported, and every log is in some report. Anything less is listed as a doubt.

mod notes;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tierlog_core::{LogId, NodeId, Problems, Result, StorageAdapter};
use tierlog_server::cluster::{Broker, BrokerHealth, BrokerState, ClusterStatus, Health, Report};
use tokio::time::timeout;

use self::notes::Departure;
pub use self::notes::{Notes, keep_notes};
use crate::board::View;
use crate::face::Face;
use crate::net::Request;
use crate::node::Node;
use crate::record::{Member, to_json};

/// The first version of the brokers' protocol that has [`Request::Report`].
const REPORTS_SINCE: u16 = 2;
/// How long the others have to report.
const PATIENCE: Duration = Duration::from_millis(1500);
/// A log that has had no broker for this long is not merely changing hands.
const LONGEST_HANDOVER: Duration = Duration::from_secs(5);

/// The answer to [`Request::Report`]. It travels as JSON, so that a later release can add to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Answer {
    report: Report,
    departures: Vec<Departure>,
}

impl Node {
    pub async fn answer_with_report(self: &Arc<Self>) -> Result<String> {
        let report = self.report().await;
        let departures = self.notes.departures(&self.board.view.borrow(), self.host.now_ms());
        Ok(to_json(&Answer { report, departures: departures.into_values().collect() }))
    }

    async fn report(self: &Arc<Self>) -> Report {
        // A log that opens or closes while the status is taken may or may not be in it, so it is not vouched for.
        let mut logs = Vec::from_iter(self.logs().filter(|log| self.lead(*log).is_ok()));
        let status = Face::local(self.clone()).status().await;
        logs.retain(|log| self.lead(*log).is_ok());

        let tiers = status.tiers.unwrap_or_default();
        let (earlier_requests, window) =
            self.notes.oldest_requests().unwrap_or_else(|| (tiers.bucket.requests.clone(), Duration::ZERO));
        let problems = Problems::merge(status.problems, &tiers.bucket.url);
        Report { problems, logs, tiers, earlier_requests, window_ms: window.as_millis() as u64 }
    }

    /// The brokers that should be running and are not: each log's home, and those that were seen to die.
    pub fn down(&self, view: &View) -> BTreeSet<NodeId> {
        let homes = view.records.values().filter_map(|record| record.home);
        let departed = self.notes.departures(view, self.host.now_ms()).into_keys();
        let is_running = |id: &NodeId| view.members.get(id).is_some_and(|it| is_running(view, it));
        homes.chain(departed).filter(|id| *id != self.id() && !is_running(id)).collect()
    }

    /// Why a log is not served, once that has lasted too long to be worth waiting for.
    pub fn outage(&self, log: LogId) -> Option<String> {
        if self.notes.unserved_for(log) < LONGEST_HANDOVER {
            return None;
        }
        let view = self.board.view.borrow().clone();
        Some(format!("log {log} is not served: {}", self.waiting(&view, log)?))
    }

    pub async fn health(self: &Arc<Self>, status: &ClusterStatus) -> Health {
        let view = self.board.view.borrow().clone();
        let has_lease = self.session().is_ok();
        let others =
            view.members.values().filter(|it| it.broker.node_id != self.id() && is_running(&view, it));
        let others = join_all(others.map(|member| self.ask_for_report(member, has_lease))).await;
        let mut brokers = BTreeMap::from_iter(others.into_iter().map(|it| (it.broker.node_id, it)));

        let own = BrokerHealth {
            broker: view.members.get(&self.id()).map_or(&self.options.broker, |it| &it.broker).clone(),
            state: BrokerState::Up,
            down_since_ms: None,
            report: Some(self.report().await),
        };
        brokers.insert(self.id(), own);

        // After the reports, which tell of departures that this broker did not see.
        let mut departures = self.notes.departures(&view, self.host.now_ms());
        for node_id in self.down(&view) {
            let departure = departures.remove(&node_id);
            let down = BrokerHealth {
                // With no lease, the view is as old as the last that etcd gave, and the broker may be back.
                state: if has_lease { BrokerState::Down } else { BrokerState::Unknown },
                down_since_ms: departure.as_ref().map(|it| it.since_ms).filter(|_| has_lease),
                broker: departure.map_or_else(|| Broker { node_id, ..Broker::default() }, |it| it.broker),
                report: None,
            };
            brokers.insert(node_id, down);
        }
        verdict::judge(status, brokers.into_values().collect(), has_lease)
    }

    async fn ask_for_report(self: &Arc<Self>, member: &Member, has_lease: bool) -> BrokerHealth {
        let mut health = BrokerHealth { broker: member.broker.clone(), ..BrokerHealth::default() };
        if !has_lease || *member.protocol.end() < REPORTS_SINCE {
            return health;
        }
        let answer = timeout(PATIENCE, self.ask::<String>(member, &Request::Report)).await;
        let Ok(Ok(answer)) = answer else {
            health.state = BrokerState::Silent;
            return health;
        };
        if let Ok(Answer { report, departures }) = serde_json::from_str(&answer) {
            departures.into_iter().for_each(|departure| self.notes.hear_of(departure));
            health.state = BrokerState::Up;
            health.report = Some(report);
        }
        health
    }
}

/// One that has been given a log since its connections closed is only cut off from this broker.
pub fn is_running(view: &View, member: &Member) -> bool {
    let owns = |log: &LogId| view.leader(*log).is_some_and(|leader| leader.session == member.session);
    view.living(member.holder()).is_some() || view.records.keys().any(owns)
}
