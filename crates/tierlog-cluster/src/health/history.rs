//! What a broker remembers for its reports, because etcd does not keep it. All of it is lost at a restart.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tierlog_core::{LogId, NodeId, Requests};
use tierlog_server::cluster::Broker;
use tokio::time::Instant;

use crate::metadata::ClusterView;

/// This many hourly counts of requests span a day.
const COUNTS_KEPT: usize = 25;
/// How long a dead broker is listed if it is no log's preferred leader. Such a one cannot be drained to remove it.
const SPARE_BROKER_LISTED_MS: i64 = 3_600_000;

#[derive(Default)]
pub(super) struct History {
    /// The brokers that were alive in the last view.
    alive: BTreeMap<NodeId, Broker>,
    lost: BTreeMap<NodeId, LostBroker>,
    unserved_since: BTreeMap<LogId, Instant>,
    hourly_counts: VecDeque<(Instant, Requests)>,
}

/// A broker that was seen to die or to lose its lease.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LostBroker {
    pub broker: Broker,
    pub since_ms: i64,
    /// If it was a log's preferred leader then and is none's now, an operator has drained it.
    #[serde(rename = "was_home")]
    was_preferred_leader: bool,
}

impl History {
    pub fn observe(&mut self, view: &ClusterView, now_ms: i64) {
        let alive = view.brokers().filter(|broker| view.is_alive(broker.session()));
        let alive =
            BTreeMap::from_iter(alive.map(|registration| (registration.id(), registration.broker.clone())));
        for (id, broker) in std::mem::replace(&mut self.alive, alive) {
            if !self.alive.contains_key(&id) {
                let was_preferred_leader = view.preferred_leaders().any(|preferred| preferred == id);
                self.lost.insert(id, LostBroker { broker, since_ms: now_ms, was_preferred_leader });
            }
        }
        self.lost.retain(|id, _| !self.alive.contains_key(id));
        for (log, _) in view.logs() {
            if view.is_served(log) {
                self.unserved_since.remove(&log);
            } else {
                self.unserved_since.entry(log).or_insert_with(Instant::now);
            }
        }
    }

    /// The brokers that were lost and are still expected back. One that was drained is not.
    pub fn lost_brokers(&mut self, view: &ClusterView, now_ms: i64) -> BTreeMap<NodeId, LostBroker> {
        let preferred_leaders = BTreeSet::from_iter(view.preferred_leaders());
        self.lost.retain(|id, lost| {
            let is_recent = now_ms.saturating_sub(lost.since_ms) < SPARE_BROKER_LISTED_MS;
            let was_drained = lost.was_preferred_leader || lost.broker.leaving;
            preferred_leaders.contains(id) || (is_recent && !was_drained)
        });
        // `observe` may not have seen this view yet.
        let is_back = |id: NodeId| view.broker(id).is_some_and(|broker| view.is_alive(broker.session()));
        self.lost.iter().filter(|(id, _)| !is_back(**id)).map(|(id, lost)| (*id, lost.clone())).collect()
    }

    /// Takes the word of another broker, which may have been running for longer. Of two times for one loss the earlier
    /// is kept, since a broker that was cut off from etcd sees it late.
    pub fn learn_of(&mut self, lost: LostBroker) {
        let id = lost.broker.node_id;
        let is_news = self.lost.get(&id).is_none_or(|known| {
            let is_a_later_run = lost.broker.started_ms > known.broker.started_ms;
            let is_the_same_run = lost.broker.started_ms == known.broker.started_ms;
            is_a_later_run || (is_the_same_run && lost.since_ms < known.since_ms)
        });
        if is_news && !self.alive.contains_key(&id) {
            self.lost.insert(id, lost);
        }
    }

    /// For how long nobody has served a log.
    pub fn unserved_for(&self, log: LogId) -> Duration {
        self.unserved_since.get(&log).map_or(Duration::ZERO, Instant::elapsed)
    }

    pub fn add_hourly_count(&mut self, requests: Requests, now: Instant) {
        if self.hourly_counts.len() == COUNTS_KEPT {
            self.hourly_counts.pop_front();
        }
        self.hourly_counts.push_back((now, requests));
    }

    /// The oldest count of requests that is kept, and its age.
    pub fn oldest_count(&self) -> Option<(Requests, Duration)> {
        self.hourly_counts.front().map(|(at, requests)| (requests.clone(), at.elapsed()))
    }
}
