//! What this broker knows of the cluster: etcd's keys as last read, and how its links to the others are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{LogId, NodeId, Result, Token, err};
use tierlog_runtime::Host;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::catalog::Notice;
use crate::record::*;
use crate::registry::{Lease, Registry, Revision, Snapshot, Swap};

/// How often etcd is read when no watch says that it has changed.
const READ_INTERVAL: Duration = Duration::from_secs(2);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Up,
    /// It does not answer, or has not been reached yet.
    Silent,
    /// Its connection closed and it took no new one, when etcd was at this revision.
    Dead(Revision),
}

#[derive(Clone, Debug, Default)]
pub struct View {
    snapshot: Snapshot,
    pub members: BTreeMap<NodeId, Member>,
    pub records: BTreeMap<LogId, Record>,
    pub notice: Arc<Notice>,
    /// By session.
    pub links: BTreeMap<Token, Link>,
}

impl View {
    pub fn revision(&self) -> Revision {
        self.snapshot.revision
    }

    /// A key's value, as it must be for a swap to succeed.
    pub fn expect(&self, key: String) -> (String, Option<String>) {
        let value = self.snapshot.entries.get(&key).map(|(value, _)| value.clone());
        (key, value)
    }

    pub fn cluster(&self) -> Result<Option<Token>> {
        let parse = |(text, _): &(String, _)| u128::from_str_radix(text, 16).map(Token);
        let id = self.snapshot.entries.get(CLUSTER_KEY).map(parse).transpose();
        id.map_err(|_| {
            err!(Config, "another program has keys under this name in etcd; set another cluster.name")
        })
    }

    pub fn record(&self, log: LogId) -> Record {
        self.records.get(&log).cloned().unwrap_or_default()
    }

    /// A broker whose session has not ended.
    pub fn member(&self, holder: Holder) -> Option<&Member> {
        self.members.get(&holder.node).filter(|member| member.session == holder.session)
    }

    /// The same, unless it has been found dead.
    pub fn living(&self, holder: Holder) -> Option<&Member> {
        self.member(holder).filter(|_| !matches!(self.links.get(&holder.session), Some(Link::Dead(_))))
    }

    /// The brokers that may be given something.
    pub fn candidates(&self) -> impl Iterator<Item = &Member> {
        self.members
            .values()
            .filter(|member| !member.broker.leaving && self.living(member.holder()).is_some())
    }

    /// A log's leader, unless it is gone. One that has been given the log since it was found dead is only cut off.
    pub fn leader(&self, log: LogId) -> Option<&Member> {
        let leader = self.member(self.records.get(&log)?.leader?)?;
        let written = self.snapshot.entries.get(&record_key(log)).map_or(0, |(_, revision)| *revision);
        (!matches!(self.links.get(&leader.session), Some(Link::Dead(since)) if *since >= written))
            .then_some(leader)
    }

    /// The same, once it has opened the log.
    pub fn server(&self, log: LogId) -> Option<&Member> {
        self.leader(log).filter(|_| self.records[&log].serving)
    }

    /// An entry that cannot be read counts as missing, so its log is taken for leaderless or its broker for gone.
    fn take_in(&mut self, snapshot: Snapshot) {
        let under = |folder: &'static str| {
            snapshot
                .entries
                .iter()
                .filter_map(move |(key, (value, _))| Some((key.strip_prefix(folder)?, value)))
        };
        let members = under(MEMBERS).filter_map(|(_, value)| serde_json::from_str::<Member>(value).ok());
        self.members = members.map(|member| (member.broker.node_id, member)).collect();
        let record = |(log, value): (&str, &String)| {
            Some((LogId(log.parse().ok()?), serde_json::from_str(value).ok()?))
        };
        self.records = under(RECORDS).filter_map(record).collect();
        let notice =
            snapshot.entries.get(CATALOG_KEY).and_then(|(value, _)| serde_json::from_str(value).ok());
        self.notice = Arc::new(notice.unwrap_or_default());
        self.links.retain(|session, _| self.members.values().any(|member| member.session == *session));
        self.snapshot = snapshot;
    }
}

pub struct Board {
    pub registry: Arc<dyn Registry>,
    pub view: watch::Sender<View>,
}

impl Board {
    /// Waits until `found` gives something.
    pub async fn until<T>(&self, mut found: impl FnMut(&View) -> Option<T>) -> T {
        let mut views = self.view.subscribe();
        loop {
            if let Some(found) = found(&views.borrow_and_update()) {
                return found;
            }
            let _the_sender_is_ours = views.changed().await;
        }
    }

    /// Takes etcd's word whatever was known before: it may have lost its data, and begun counting again.
    pub async fn reset(&self) -> Result<View> {
        let mut view = View::default();
        view.take_in(self.registry.read().await?);
        self.view.send_replace(view.clone());
        Ok(view)
    }

    pub async fn refresh(&self) -> Result<Revision> {
        let snapshot = self.registry.read().await?;
        let revision = snapshot.revision;
        self.take_in(snapshot);
        Ok(revision)
    }

    pub async fn keep_fresh(&self) -> ! {
        loop {
            let revision = self.view.borrow().revision();
            let watched = timeout(READ_INTERVAL, self.registry.changed(revision)).await.unwrap_or(Ok(()));
            if self.refresh().await.and(watched).is_err() || self.view.borrow().revision() == revision {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    pub fn set_link(&self, session: Token, link: Link) {
        self.view.send_if_modified(|view| view.links.insert(session, link) != Some(link));
    }

    /// Says whether the key was set.
    pub async fn set(
        &self,
        expected: Vec<(String, Option<String>)>,
        value: String,
        lease: Option<Lease>,
    ) -> Result<bool> {
        let key = expected[0].0.clone();
        let (is_set, snapshot) = self.registry.swap(Swap { expected, key, value, lease }).await?;
        self.take_in(snapshot);
        Ok(is_set)
    }

    /// Changes a log's record, if `edit` agrees to the latest and this session still runs, and says whether it did.
    pub async fn change(
        &self,
        (me, host): (Holder, &Host),
        log: LogId,
        edit: impl Fn(&mut Record) -> bool,
    ) -> Result<bool> {
        let mut is_latest = false;
        loop {
            let (mut record, expected) = {
                let view = self.view.borrow();
                view.member(me).ok_or_else(|| err!(NotOwner, "this broker's lease has lapsed"))?;
                (view.record(log), [record_key(log), member_key(me.node)].map(|key| view.expect(key)))
            };
            if edit(&mut record) {
                record.stamp = host.token();
                if self.set(expected.into(), to_json(&record), None).await? {
                    return Ok(true);
                }
            } else if is_latest {
                return Ok(false);
            } else {
                self.refresh().await?;
            }
            // From an etcd that has lost its data, no answer is taken in.
            if std::mem::replace(&mut is_latest, true) {
                sleep(RETRY_PAUSE / 10).await;
            }
        }
    }

    fn take_in(&self, snapshot: Snapshot) {
        self.view.send_if_modified(|view| {
            (snapshot.revision > view.revision()).then(|| view.take_in(snapshot)).is_some()
        });
    }
}
