//! Changing the catalog: telling the other brokers, and waiting until none can go by the old one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tierlog_bucket::Slot;
use tierlog_core::access::{AccessChange, AccessRequest};
use tierlog_core::{AccessStore, Error, ErrorKind, LogId, Result, StorageAdapter, Topic, TopicChange, err};
use tierlog_engine::Engine;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::RETRY_PAUSE;
use crate::etcd::{CompareAndSwap, Condition};
use crate::metadata::{CATALOG_KEY, CLUSTER_KEY, ChangeList, ClusterView, Registration, to_json, topic_of};
use crate::metadata_client::MetadataClient;
use crate::net::Request;
use crate::peers::Peers;
use crate::state::{SharedState, State};

/// Every broker reads the change list every few seconds, so it is kept short.
const MAX_LISTED_TOPICS: usize = 32;
/// How long a broker has to read a change and answer, before it is asked to confirm through etcd.
const DIRECT_ANSWER_TIME: Duration = Duration::from_secs(1);
/// How long a change waits for a broker that can do no harm by missing it.
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(2);
/// How much longer than a lease it waits for one that can.
const ENFORCE_MARGIN: Duration = Duration::from_secs(5);

pub struct CatalogPublisher {
    engine: Arc<Engine>,
    state: Arc<SharedState>,
    etcd: Arc<MetadataClient>,
    peers: Arc<Peers>,
    lease_time: Duration,
}

impl CatalogPublisher {
    pub fn new(
        engine: Arc<Engine>,
        state: Arc<SharedState>,
        etcd: Arc<MetadataClient>,
        peers: Arc<Peers>,
        lease_time: Duration,
    ) -> Self {
        Self { engine, state, etcd, peers, lease_time }
    }

    /// Once this has succeeded, no broker acknowledges a new write or commit under the topic's old rules.
    pub async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        // Without etcd the change could be made in the bucket, but not enforced.
        self.state.check_lease().map_err(|error| Error::new(ErrorKind::Unavailable, error))?;
        let name = topic_of(&change).unwrap_or_default().to_owned();
        let topic = self.engine.change_topic(change.clone()).await?;

        let mut recent = ChangeList::clone(self.state.view().change_list());
        self.add_new_changes(&mut recent);
        // A burst of later changes may have pushed this one out of the list already.
        let mut own = ChangeList::default();
        own.add(self.engine.catalog_log().version(), &change);
        match own.version_to_enforce(&name).or(recent.version_to_enforce(&name)) {
            Some(version) => {
                let ((), enforced) = join(self.announce(), self.enforce(version)).await;
                enforced?;
            }
            None => self.announce().await,
        }
        Ok(topic)
    }

    /// Changes ACLs or quotas. Even a request that changes nothing waits for every broker: it may be the retry of one
    /// that did.
    pub async fn change_access(&self, request: AccessRequest) -> Result<AccessChange> {
        self.state.check_lease().map_err(|error| Error::new(ErrorKind::Unavailable, error))?;
        let change = AccessStore::change(&*self.engine, request).await?;
        let ((), enforced) = join(self.announce(), self.enforce(self.engine.catalog_log().version())).await;
        enforced.map(|()| change)
    }

    /// A group's log. A group that has none is assigned one now.
    pub async fn log_for_group(&self, group: &str) -> Result<LogId> {
        if self.engine.log_of_group(group).is_none() {
            let slot = Slot::of(group);
            self.engine.with_catalog(|catalog| async move { catalog.assign(slot).await }).await?;
            self.announce().await;
        }
        self.engine.log_of_group(group).ok_or_else(|| err!(Unavailable, "the group has no log yet"))
    }

    /// Has the other brokers read what this one has just put in the catalog. It is best effort, as they also poll.
    pub async fn announce(&self) {
        let version = self.engine.catalog_log().version();
        let view = self.state.view();
        let others = view.brokers_except(self.state.broker_id()).filter(|peer| view.is_alive(peer.session()));
        let confirmations = join_all(others.map(|peer| self.confirmation(peer, version)));
        let _ = timeout(ANNOUNCE_TIMEOUT, join(self.publish_change_list(), confirmations)).await;
    }

    /// Waits until no broker can serve by a catalog older than `version`.
    async fn enforce(&self, version: u64) -> Result<()> {
        let deadline = Instant::now() + self.lease_time + ENFORCE_MARGIN;
        let in_doubt = |why: String| {
            err!(Unavailable, "the change is made, but {why}, and so a broker may still go by the old rules")
        };
        timeout_at(deadline, self.publish_change_list())
            .await
            .map_err(|_| in_doubt("etcd does not answer".into()))?;

        // The view is now at least as new as the list, so it has every broker that opened a log before the change.
        // One that seems dead is waited for too: it may be cut off from this broker and still reach its clients.
        let view = self.state.view();
        let others = Vec::from_iter(view.brokers_except(self.state.broker_id()));
        let confirmations = others.iter().map(|peer| timeout_at(deadline, self.confirmation(peer, version)));
        let outcomes = join_all(confirmations).await;
        if let Some((peer, _)) = others.iter().zip(outcomes).find(|(_, outcome)| outcome.is_err()) {
            return Err(in_doubt(format!("broker {} has not confirmed it", peer.id())));
        }

        // If etcd has lost its data, a broker that is cut off from etcd is no longer listed, but serves until its old
        // lease runs out. That lease was last renewed before this session began, so one lease from then is enough.
        let session = self.state.session().map_err(|error| in_doubt(error.to_string()))?;
        if self.etcd_may_have_lost_its_data() {
            sleep_until(session.began() + self.lease_time).await;
        }
        Ok(())
    }

    /// A broker that ran through such a loss has lost its lease. One that started since finds logs with no key.
    fn etcd_may_have_lost_its_data(&self) -> bool {
        let view = self.state.view();
        let mut logs = self.engine.catalog_log().placement().logs();
        self.state.read(State::has_lost_a_lease) || logs.any(|log| !view.has_log(log))
    }

    /// Resolves once a broker has read the catalog up to `version`, has a change list that covers that version, or
    /// has lost its lease.
    async fn confirmation(&self, peer: &Registration, version: u64) {
        let is_confirmed_in_etcd = |view: &ClusterView| match view.registration(peer.session()) {
            Some(present) => present.catalog.is_some_and(|progress| progress.notified >= version),
            None => true,
        };
        let ask_directly = async {
            while self.peers.ask::<()>(peer, &Request::ReadCatalog(version)).await.is_err() {
                sleep(DIRECT_ANSWER_TIME / 2).await;
            }
        };
        let ask_through_etcd = async {
            sleep(DIRECT_ANSWER_TIME).await;
            // A broker of the first release does not read the list, so it can only answer directly.
            if peer.catalog.is_some() {
                let ask = |list: &mut ChangeList| {
                    let asked = list.must_confirm.entry(peer.id()).or_default();
                    *asked = version.max(*asked);
                };
                self.update_change_list(ask).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = self.state.wait_until(is_confirmed_in_etcd) => {}
            () = ask_directly => {}
            () = ask_through_etcd => {}
        }
    }

    /// Keeps trying until the list in etcd covers all that this broker has read.
    pub(super) async fn publish_change_list(&self) {
        self.update_change_list(|list| self.add_new_changes(list)).await;
    }

    /// Withdraws a list of changes that the bucket does not have, as after the bucket was restored from a backup.
    /// Brokers would refuse those topics for ever. `listed` is the version that the list had *before* this broker read
    /// the catalog to its end, so that a change which is merely new cannot be mistaken for one of those.
    pub async fn withdraw_list_ahead_of_bucket(&self, listed: u64) {
        let read = self.engine.catalog_log().version();
        if read < listed {
            let withdraw = |list: &mut ChangeList| {
                if list.version == listed {
                    *list = ChangeList { version: read, complete_after: read, ..ChangeList::default() };
                }
            };
            self.update_change_list(withdraw).await;
        }
    }

    /// Adds the changes that this broker has read and that `list` lacks.
    fn add_new_changes(&self, list: &mut ChangeList) {
        let catalog = self.engine.catalog_log();
        let listed = list.version;
        let read = catalog.version();
        if read <= listed {
            return;
        }
        let recent = catalog.recent();
        if recent.complete_after() > listed {
            list.forget_until(recent.complete_after());
        }
        for (version, change) in recent.iter().filter(|(version, _)| (listed + 1..=read).contains(version)) {
            list.add(version, change);
        }
        list.version = read;
        list.access = catalog.access_version().min(read);
    }

    /// Keeps trying until etcd has the edit, or `edit` has nothing left to change.
    async fn update_change_list(&self, edit: impl Fn(&mut ChangeList)) {
        loop {
            let view = self.state.view();
            let mut list = ChangeList::clone(view.change_list());
            edit(&mut list);
            if list == **view.change_list() {
                return;
            }
            list.keep_newest(MAX_LISTED_TOPICS);
            list.must_confirm.retain(|id, _| view.broker(*id).is_some());
            let cluster_id = self.engine.info().cluster_id.to_string();
            let is_our_cluster = Condition { key: CLUSTER_KEY.into(), value: Some(cluster_id) };
            let swap = CompareAndSwap {
                conditions: vec![view.unchanged(CATALOG_KEY), is_our_cluster],
                key: CATALOG_KEY.into(),
                value: to_json(&list),
                lease: None,
            };
            match self.etcd.compare_and_swap(swap).await {
                Ok(true) => return,
                Ok(false) => sleep(RETRY_PAUSE / 10).await,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }
}
