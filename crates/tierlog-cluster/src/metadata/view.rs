//! The cluster as one broker sees it at one moment: etcd's keys as last read, and which brokers answer it.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use tierlog_core::{LogId, NodeId, Result, Token, err};

use super::{
    BROKERS_PREFIX, CATALOG_KEY, CLUSTER_KEY, ChangeList, LOGS_PREFIX, LogMetadata, Registration, SessionId,
    log_key,
};
use crate::etcd::{Condition, Revision, Snapshot};

/// What the failure detector makes of another broker. It is one broker's opinion, and may be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Up,
    /// It does not answer. It may be frozen, or the network between the two may be partitioned.
    Unreachable,
    /// Its connection closed and it refused a new one, as a dead process does, or it answers without that session.
    /// etcd was then at this revision.
    Dead(Revision),
}

/// A change of liveness clones the view under the lock that writes take, so clones share all that came from etcd.
#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    snapshot: Arc<Snapshot>,
    brokers: Arc<BTreeMap<NodeId, Registration>>,
    logs: Arc<BTreeMap<LogId, LogMetadata>>,
    change_list: Arc<ChangeList>,
    /// By session token. A broker that has not been probed yet is absent.
    liveness: BTreeMap<Token, Liveness>,
}

impl ClusterView {
    /// A value that cannot be parsed counts as missing, so its log seems to have no leader or its broker to be gone.
    pub fn parse(snapshot: Snapshot) -> Self {
        let mut brokers = BTreeMap::new();
        let mut logs = BTreeMap::new();
        let mut change_list = ChangeList::default();
        for (key, entry) in &snapshot.entries {
            if key.starts_with(BROKERS_PREFIX) {
                if let Ok(broker) = serde_json::from_str::<Registration>(&entry.value) {
                    brokers.insert(broker.id(), broker);
                }
            } else if let Some(log) = key.strip_prefix(LOGS_PREFIX) {
                if let Ok(log) = log.parse()
                    && let Ok(metadata) = serde_json::from_str(&entry.value)
                {
                    logs.insert(LogId(log), metadata);
                }
            } else if key == CATALOG_KEY {
                change_list = serde_json::from_str(&entry.value).unwrap_or_default();
            }
        }
        Self {
            snapshot: Arc::new(snapshot),
            brokers: Arc::new(brokers),
            logs: Arc::new(logs),
            change_list: Arc::new(change_list),
            liveness: BTreeMap::new(),
        }
    }

    /// Takes over what an earlier view knew of the sessions that are still registered.
    pub fn inherit_liveness(&mut self, earlier: &Self) {
        for broker in self.brokers.values() {
            if let Some(liveness) = earlier.liveness(broker.session()) {
                self.liveness.insert(broker.token, liveness);
            }
        }
    }

    pub fn set_liveness(&mut self, session: SessionId, liveness: Liveness) {
        self.liveness.insert(session.token, liveness);
    }

    pub fn revision(&self) -> Revision {
        self.snapshot.revision
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        self.revision() != other.revision() || self.liveness != other.liveness
    }

    /// The condition that a key still has the value that it has here.
    pub fn unchanged(&self, key: &str) -> Condition {
        let value = self.snapshot.entries.get(key).map(|entry| entry.value.clone());
        Condition { key: key.to_owned(), value }
    }

    pub fn cluster_id(&self) -> Result<Option<Token>> {
        let Some(entry) = self.snapshot.entries.get(CLUSTER_KEY) else { return Ok(None) };
        match u128::from_str_radix(&entry.value, 16) {
            Ok(id) => Ok(Some(Token(id))),
            Err(_) => Err(err!(
                Config,
                "another program has keys under this name in etcd; set another cluster.name"
            )),
        }
    }

    pub fn change_list(&self) -> &Arc<ChangeList> {
        &self.change_list
    }

    /// Every broker that has a lease, in order of id.
    pub fn brokers(&self) -> impl Iterator<Item = &Registration> {
        self.brokers.values()
    }

    pub fn brokers_except(&self, id: NodeId) -> impl Iterator<Item = &Registration> {
        self.brokers().filter(move |broker| broker.id() != id)
    }

    /// The brokers that may be given a log to lead.
    pub fn eligible_brokers(&self) -> impl Iterator<Item = &Registration> {
        self.brokers().filter(|broker| !broker.is_leaving() && self.is_alive(broker.session()))
    }

    pub fn broker(&self, id: NodeId) -> Option<&Registration> {
        self.brokers.get(&id)
    }

    /// `None` once the session has ended, even if its broker has begun another.
    pub fn registration(&self, session: SessionId) -> Option<&Registration> {
        self.broker(session.broker).filter(|broker| broker.token == session.token)
    }

    /// Whether a session still has its lease. If so it may be acknowledging writes, however dead it seems from here.
    pub fn is_registered(&self, session: SessionId) -> bool {
        self.registration(session).is_some()
    }

    /// Whether a session has its lease, and has not been found dead.
    pub fn is_alive(&self, session: SessionId) -> bool {
        self.is_registered(session) && !matches!(self.liveness(session), Some(Liveness::Dead(_)))
    }

    /// Whether a broker is alive, or has shown itself to be by leading a log since it was found dead.
    pub fn is_running(&self, broker: &Registration) -> bool {
        let leads = |log: &LogId| self.leader(*log).is_some_and(|leader| leader.token == broker.token);
        self.is_alive(broker.session()) || self.logs.keys().any(leads)
    }

    pub fn liveness(&self, session: SessionId) -> Option<Liveness> {
        self.liveness.get(&session.token).copied()
    }

    /// Whether the last attempt to reach a session failed.
    pub fn is_unreachable(&self, session: SessionId) -> bool {
        self.liveness(session).is_some_and(|liveness| liveness != Liveness::Up)
    }

    /// Every log that has a key.
    pub fn logs(&self) -> impl Iterator<Item = (LogId, &LogMetadata)> {
        self.logs.iter().map(|(log, metadata)| (*log, metadata))
    }

    pub fn has_log(&self, log: LogId) -> bool {
        self.logs.contains_key(&log)
    }

    /// A log with no key has the default: no leader, and an unknown tail.
    pub fn log(&self, log: LogId) -> &LogMetadata {
        static ABSENT: LazyLock<LogMetadata> = LazyLock::new(LogMetadata::default);
        self.logs.get(&log).unwrap_or_else(|| &ABSENT)
    }

    /// The preferred leader of each log that has one.
    pub fn preferred_leaders(&self) -> impl Iterator<Item = NodeId> {
        self.logs.values().filter_map(|metadata| metadata.preferred_leader)
    }

    /// A log's leader, unless its lease has expired or it has been found dead. `None` starts a failover.
    ///
    /// A firewall that resets connections between two brokers makes each seem dead to the other, and they could take
    /// a log from each other for ever. So a leader counts as dead only if the log's key has not been written since it
    /// was found so.
    pub fn leader(&self, log: LogId) -> Option<&Registration> {
        let leader = self.registration(self.log(log).leader?)?;
        if let Some(Liveness::Dead(found_at)) = self.liveness(leader.session()) {
            let written_at = self.snapshot.entries.get(&log_key(log)).map_or(0, |entry| entry.modified);
            if written_at <= found_at {
                return None;
            }
        }
        Some(leader)
    }

    /// A log's leader, once it has opened the log.
    pub fn serving_leader(&self, log: LogId) -> Option<&Registration> {
        self.leader(log).filter(|_| self.log(log).serving)
    }

    pub fn is_served(&self, log: LogId) -> bool {
        self.serving_leader(log).is_some()
    }
}
