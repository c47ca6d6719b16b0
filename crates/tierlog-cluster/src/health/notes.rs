//! What a broker remembers for its reports, because etcd does not keep it. All of it is lost at a restart.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tierlog_core::{Epoch, LogId, NodeId, Requests, StorageAdapter, Tiers};
use tierlog_engine::member::LeaderLog;
use tierlog_server::cluster::Broker;
use tokio::time::{Instant, sleep};

use crate::board::View;
use crate::node::Node;

const HOUR: Duration = Duration::from_hours(1);
/// How many hourly counts of requests make a day.
const COUNTS_KEPT: usize = 25;
/// How long a broker that died is listed if it is home to no log. Such a one cannot be drained to remove it.
const HOMELESS_LISTED_MS: i64 = 3_600_000;

#[derive(Default)]
pub struct Notes(Mutex<Noted>);

#[derive(Default)]
struct Noted {
    /// The brokers that were running in the last view.
    running: BTreeMap<NodeId, Broker>,
    departures: BTreeMap<NodeId, Departure>,
    unserved_since: BTreeMap<LogId, Instant>,
    leftovers: BTreeMap<LogId, Leftover>,
    hourly_requests: VecDeque<(Instant, Requests)>,
}

/// A broker that was seen to go.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Departure {
    pub broker: Broker,
    pub since_ms: i64,
    /// Whether it was home to a log then. If it is to none now, an operator has drained it.
    was_home: bool,
}

/// What this disk has of a log that it has closed, and the bucket lacks.
struct Leftover {
    epoch: Epoch,
    bytes: u64,
    age_when_noted: Duration,
    noted: Instant,
}

/// Keeps the notes for as long as the broker runs.
pub async fn keep_notes(node: Arc<Node>) {
    tokio::join!(watch_the_view(&node), count_requests(&node));
}

async fn watch_the_view(node: &Node) {
    let mut views = node.board.view.subscribe();
    while views.changed().await.is_ok() {
        node.notes.take_in(&views.borrow_and_update(), node.host.now_ms());
    }
}

/// It begins once the broker has started, so that the requests of a start are in no rate.
async fn count_requests(node: &Node) {
    drop(node.started.subscribe().wait_for(|started| *started).await);
    loop {
        let requests = node.engine.status().await.tiers.unwrap_or_default().bucket.requests;
        {
            let counts = &mut node.notes.0.lock().hourly_requests;
            if counts.len() == COUNTS_KEPT {
                counts.pop_front();
            }
            counts.push_back((Instant::now(), requests));
        }
        sleep(HOUR).await;
    }
}

impl Notes {
    fn take_in(&self, view: &View, now_ms: i64) {
        let mut noted = self.0.lock();
        let living = view.members.values().filter(|member| view.living(member.holder()).is_some());
        let running = BTreeMap::from_iter(living.map(|it| (it.broker.node_id, it.broker.clone())));
        for (id, broker) in std::mem::replace(&mut noted.running, running) {
            if !noted.running.contains_key(&id) {
                let was_home = view.records.values().any(|record| record.home == Some(id));
                noted.departures.insert(id, Departure { broker, since_ms: now_ms, was_home });
            }
        }
        let Noted { running, departures, unserved_since, .. } = &mut *noted;
        departures.retain(|id, _| !running.contains_key(id));
        for &log in view.records.keys() {
            if view.server(log).is_some() {
                unserved_since.remove(&log);
            } else {
                unserved_since.entry(log).or_insert_with(Instant::now);
            }
        }
    }

    /// The brokers that were seen to go and are still missed. One that was drained is not.
    pub(super) fn departures(&self, view: &View, now_ms: i64) -> BTreeMap<NodeId, Departure> {
        // The task that watches the view may not have seen this one yet.
        let is_back = |id: &NodeId| view.members.get(id).is_some_and(|it| view.living(it.holder()).is_some());
        let homes = BTreeSet::from_iter(view.records.values().filter_map(|record| record.home));
        let mut noted = self.0.lock();
        noted.departures.retain(|id, departure| {
            let is_recent = now_ms.saturating_sub(departure.since_ms) < HOMELESS_LISTED_MS;
            let was_drained = departure.was_home || departure.broker.leaving;
            homes.contains(id) || (is_recent && !was_drained)
        });
        let missed = noted.departures.iter().filter(|(id, _)| !is_back(id));
        missed.map(|(id, departure)| (*id, departure.clone())).collect()
    }

    /// Takes another broker's word, which may have run for longer. Of two times for one departure the earlier is the
    /// better, since a broker that was cut from etcd notices late.
    pub(super) fn hear_of(&self, departure: Departure) {
        let mut noted = self.0.lock();
        let id = departure.broker.node_id;
        let is_news = noted.departures.get(&id).is_none_or(|known| {
            let is_a_later_run = departure.broker.started_ms > known.broker.started_ms;
            let is_the_same_run = departure.broker.started_ms == known.broker.started_ms;
            is_a_later_run || (is_the_same_run && departure.since_ms < known.since_ms)
        });
        if is_news && !noted.running.contains_key(&id) {
            noted.departures.insert(id, departure);
        }
    }

    /// For how long nobody has served a log.
    pub(super) fn unserved_for(&self, log: LogId) -> Duration {
        self.0.lock().unserved_since.get(&log).map_or(Duration::ZERO, Instant::elapsed)
    }

    /// The oldest count of requests that is kept, and its age.
    pub(super) fn oldest_requests(&self) -> Option<(Requests, Duration)> {
        self.0.lock().hourly_requests.front().map(|(at, requests)| (requests.clone(), at.elapsed()))
    }

    /// Notes what the bucket lacks of a log that is being closed. The engine's status covers only open logs, so
    /// without this a broker that loses its lease during an outage of the bucket would say that nothing is unshipped.
    pub fn note_closing(&self, log: LogId, owned: &LeaderLog) {
        let (bytes, age_when_noted) = owned.unshipped();
        let leftover = Leftover { epoch: owned.epoch(), bytes, age_when_noted, noted: Instant::now() };
        self.0.lock().leftovers.insert(log, leftover);
    }

    /// Adds those bytes to a status. They count until a later epoch serves the log: by then its leader has shipped
    /// them, or has recorded that they may be lost.
    pub fn add_leftovers(&self, view: &View, tiers: &mut Tiers) {
        let mut noted = self.0.lock();
        noted.leftovers.retain(|log, it| it.bytes > 0 && view.record(*log).epoch <= it.epoch);
        for leftover in noted.leftovers.values() {
            let age = leftover.age_when_noted + leftover.noted.elapsed();
            tiers.unshipped_bytes += leftover.bytes;
            tiers.unarchived_bytes += leftover.bytes;
            tiers.disk.bytes += leftover.bytes;
            tiers.unshipped_age_ms = tiers.unshipped_age_ms.max(age.as_millis() as u64);
        }
    }
}
