//! The whole cluster's health, gathered by whichever broker is asked.
//!
//! No news is not good news. The totals are complete only if this broker has its lease, every running broker has
//! reported, and every log is in some report. Anything less is listed as a doubt.

mod history;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tierlog_core::{LogId, NodeId, Problems, StorageAdapter};
use tierlog_runtime::Host;
use tierlog_server::cluster::{Broker, BrokerHealth, BrokerState, ClusterStatus, Health, Report};
use tokio::time::{Instant, sleep, timeout};

use self::history::{History, LostBroker};
use crate::catalog::LocalCatalog;
use crate::metadata::{ClusterView, Registration, to_json};
use crate::net::Request;
use crate::peers::Peers;
use crate::state::SharedState;

/// The first version of the brokers' protocol that has `Request::Report`.
const REPORTS_SINCE: u16 = 2;
/// How long the other brokers have to report.
const REPORT_TIMEOUT: Duration = Duration::from_millis(1500);
/// A log that has not been served for this long is not merely changing leader.
const LONGEST_LEADER_CHANGE: Duration = Duration::from_secs(5);

/// The answer to `Request::Report`. It travels as JSON, so that a later release can add to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Answer {
    report: Report,
    #[serde(rename = "departures")]
    lost_brokers: Vec<LostBroker>,
}

pub struct HealthMonitor {
    broker: Broker,
    host: Host,
    state: Arc<SharedState>,
    peers: Arc<Peers>,
    catalog: Arc<LocalCatalog>,
    /// This broker's own storage.
    storage: Arc<dyn StorageAdapter>,
    /// Only reports depend on this, so it stays out of the lock that writes take.
    history: Mutex<History>,
}

impl HealthMonitor {
    pub fn new(
        broker: Broker,
        host: Host,
        state: Arc<SharedState>,
        peers: Arc<Peers>,
        catalog: Arc<LocalCatalog>,
        storage: Arc<dyn StorageAdapter>,
    ) -> Self {
        Self { broker, host, state, peers, catalog, storage, history: Mutex::default() }
    }

    /// Keeps the history for as long as the broker runs. `engine` gives the counts of requests to the bucket.
    pub async fn keep_history(self: Arc<Self>, engine: Arc<dyn StorageAdapter>) {
        let observe_views = async {
            let mut changes = self.state.view_changes();
            while changes.changed().await.is_ok() {
                let view = self.state.view();
                self.history.lock().observe(&view, self.host.now_ms());
            }
        };
        let count_requests = async {
            // The requests of a start would distort the rate.
            self.state.started().await;
            loop {
                let requests = engine.status().await.tiers.unwrap_or_default().bucket.requests;
                self.history.lock().add_hourly_count(requests, Instant::now());
                sleep(Duration::from_hours(1)).await;
            }
        };
        tokio::join!(observe_views, count_requests);
    }

    /// The answer to another broker's `Request::Report`.
    pub async fn report_as_json(&self) -> String {
        let report = self.report().await;
        let lost_brokers = self.lost_brokers(&self.state.view()).into_values().collect();
        to_json(&Answer { report, lost_brokers })
    }

    /// The brokers that should be running and are not: preferred leaders, and those that were seen to die.
    pub fn down_brokers(&self, view: &ClusterView) -> BTreeSet<NodeId> {
        let expected = view.preferred_leaders().chain(self.lost_brokers(view).into_keys());
        let is_running = |id: NodeId| view.broker(id).is_some_and(|broker| view.is_running(broker));
        expected.filter(|id| *id != self.broker.node_id && !is_running(*id)).collect()
    }

    /// Whether a log has gone unserved for too long to be worth waiting for.
    pub fn has_outage(&self, log: LogId) -> bool {
        self.history.lock().unserved_for(log) >= LONGEST_LEADER_CHANGE
    }

    /// Asks every running broker for its report, and sums them up.
    pub async fn survey(&self, status: &ClusterStatus) -> Health {
        let id = self.broker.node_id;
        let view = self.state.view();
        let has_lease = self.state.check_lease().is_ok();
        let others = view.brokers_except(id).filter(|peer| view.is_running(peer));
        let others = join_all(others.map(|peer| self.ask_for_report(peer, has_lease))).await;
        let mut brokers =
            BTreeMap::from_iter(others.into_iter().map(|health| (health.broker.node_id, health)));

        let own = BrokerHealth {
            broker: view.broker(id).map_or(&self.broker, |registration| &registration.broker).clone(),
            state: BrokerState::Up,
            down_since_ms: None,
            report: Some(self.report().await),
        };
        brokers.insert(id, own);

        // This comes after the reports, which tell of brokers that were lost before this one started.
        let mut lost_brokers = self.lost_brokers(&view);
        for node_id in self.down_brokers(&view) {
            let lost = lost_brokers.remove(&node_id);
            let down = BrokerHealth {
                // With no lease, the view is as old as etcd's last answer, and the broker may be back.
                state: if has_lease { BrokerState::Down } else { BrokerState::Unknown },
                down_since_ms: lost.as_ref().map(|lost| lost.since_ms).filter(|_| has_lease),
                broker: lost.map_or_else(|| Broker { node_id, ..Broker::default() }, |lost| lost.broker),
                report: None,
            };
            brokers.insert(node_id, down);
        }
        summary::summarize(status, brokers.into_values().collect(), has_lease)
    }

    async fn report(&self) -> Report {
        // A log that opens or closes while the status is taken may or may not be counted in it, so it is left out.
        let mut logs = Vec::from_iter(self.catalog.logs().filter(|log| self.state.leads(*log)));
        let status = self.storage.status().await;
        logs.retain(|log| self.state.leads(*log));

        let tiers = status.tiers.unwrap_or_default();
        let oldest = self.history.lock().oldest_count();
        let (earlier_requests, window) =
            oldest.unwrap_or_else(|| (tiers.bucket.requests.clone(), Duration::ZERO));
        let problems = Problems::merge(status.problems, &tiers.bucket.url);
        Report { problems, logs, tiers, earlier_requests, window_ms: window.as_millis() as u64 }
    }

    async fn ask_for_report(&self, peer: &Registration, has_lease: bool) -> BrokerHealth {
        let mut health = BrokerHealth { broker: peer.broker.clone(), ..BrokerHealth::default() };
        if !has_lease || *peer.protocol.end() < REPORTS_SINCE {
            return health;
        }
        let Ok(Ok(answer)) = timeout(REPORT_TIMEOUT, self.peers.ask::<String>(peer, &Request::Report)).await
        else {
            health.state = BrokerState::Silent;
            return health;
        };
        if let Ok(Answer { report, lost_brokers }) = serde_json::from_str(&answer) {
            for lost in lost_brokers {
                self.history.lock().learn_of(lost);
            }
            health.state = BrokerState::Up;
            health.report = Some(report);
        }
        health
    }

    fn lost_brokers(&self, view: &ClusterView) -> BTreeMap<NodeId, LostBroker> {
        self.history.lock().lost_brokers(view, self.host.now_ms())
    }
}
