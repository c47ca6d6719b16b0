//! Telling the other brokers of a change to the catalog, and waiting until none can go by the old one.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tierlog_core::{Error, ErrorKind, Result, StorageAdapter, Topic, TopicChange, err};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::notice::{Notice, topic_of};
use crate::board::{RETRY_PAUSE, View};
use crate::net::Request;
use crate::node::Node;
use crate::record::{CATALOG_KEY, CLUSTER_KEY, Member, to_json};

/// Every broker reads the notice every few seconds, so it is kept short.
const TOPICS_IN_ETCD: usize = 32;
/// How long a broker has to read a change and say so, before it is asked to confirm the notice through etcd.
const READING: Duration = Duration::from_secs(1);
/// How long a change waits for a broker that can do no harm by missing it.
const ANNOUNCING: Duration = Duration::from_secs(2);
/// How much longer than a lease it waits for one that can.
const AFTER_THE_LEASE: Duration = Duration::from_secs(5);

impl Node {
    /// Once this has succeeded, no broker acknowledges a new write or commit by the topic's old rules.
    pub async fn change_topic(self: &Arc<Self>, change: TopicChange) -> Result<Arc<Topic>> {
        // Without etcd the change could be made, but the others could not be held to it.
        self.session().map_err(|error| Error::new(ErrorKind::Unavailable, error))?;
        let name = topic_of(&change).unwrap_or_default().to_owned();
        let topic = self.engine.change_topic(change.clone()).await?;

        let mut notice = Notice::clone(&self.board.view.borrow().notice);
        self.bring_up_to_date(&mut notice);
        // A burst of later changes may have pushed this one out of the notice already.
        let mut own = Notice::default();
        own.add(self.engine.catalog_log().version(), &change);
        match own.binding_version(&name).or(notice.binding_version(&name)) {
            Some(version) => join(self.announce(), self.enforce(version)).await.1?,
            None => self.announce().await,
        }
        Ok(topic)
    }

    /// Has the others read what this broker has just put in the catalog, as far as they can in a moment.
    pub async fn announce(self: &Arc<Self>) {
        let version = self.engine.catalog_log().version();
        let mut others = self.other_members();
        others.retain(|member| self.board.view.borrow().living(member.holder()).is_some());
        let confirmations = join_all(others.iter().map(|member| self.confirmation(member, version)));
        let _they_look_by_themselves_too = timeout(ANNOUNCING, join(self.post_notice(), confirmations)).await;
    }

    async fn enforce(self: &Arc<Self>, version: u64) -> Result<()> {
        let deadline = Instant::now() + self.options.lease + AFTER_THE_LEASE;
        let in_doubt = |why: String| {
            err!(
                Unavailable,
                "the change is made, but {why}, and so writes may still be taken by the old rules"
            )
        };
        timeout_at(deadline, self.post_notice())
            .await
            .map_err(|_| in_doubt("etcd does not answer".into()))?;

        // The view is at least as new as the notice, so it has every broker that opened a log before the change.
        // One that seems dead is waited for too: it may only be cut from this broker.
        let others = self.other_members();
        let wait = |member| timeout_at(deadline, self.confirmation(member, version));
        let outcomes = join_all(others.iter().map(wait)).await;
        if let Some((member, _)) = others.iter().zip(outcomes).find(|(_, outcome)| outcome.is_err()) {
            return Err(in_doubt(format!("broker {} has not confirmed it", member.broker.node_id)));
        }

        // An etcd that has lost its data does not list a broker that is cut from it, which counts on its old lease
        // until that runs out. It was last renewed before this session began.
        let session = self.session().map_err(|error| in_doubt(error.to_string()))?;
        if self.etcd_may_have_forgotten() {
            sleep_until(session.began + self.options.lease).await;
        }
        Ok(())
    }

    /// A broker that ran through the loss has lost its lease. One that started since finds logs with no record.
    fn etcd_may_have_forgotten(&self) -> bool {
        let view = self.board.view.borrow();
        self.has_lost_a_lease.load(Ordering::Relaxed)
            || self.logs().any(|log| !view.records.contains_key(&log))
    }

    pub fn other_members(&self) -> Vec<Member> {
        let view = self.board.view.borrow();
        view.members.values().filter(|member| member.broker.node_id != self.id()).cloned().collect()
    }

    /// Resolves once a broker has read the catalog up to `version`, goes by a notice of it, or has lost its lease.
    async fn confirmation(self: &Arc<Self>, member: &Member, version: u64) {
        let is_shown_in_etcd = |view: &View| match view.member(member.holder()) {
            Some(present) => present.catalog.filter(|progress| progress.heard >= version).map(drop),
            None => Some(()),
        };
        let has_read = async {
            while self.ask::<()>(member, &Request::Catalog(version)).await.is_err() {
                sleep(READING / 2).await;
            }
        };
        let call_the_roll = async {
            sleep(READING).await;
            // A broker of a release without notices can only answer.
            if member.catalog.is_some() {
                let call = |notice: &mut Notice| {
                    let asked = notice.roll_call.entry(member.broker.node_id).or_default();
                    *asked = version.max(*asked);
                };
                self.edit_notice(call).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = self.board.until(is_shown_in_etcd) => {}
            () = has_read => {}
            () = call_the_roll => {}
        }
    }

    /// Keeps trying until the notice in etcd covers all that this broker has read.
    pub(super) async fn post_notice(&self) {
        self.edit_notice(|notice| self.bring_up_to_date(notice)).await;
    }

    /// Withdraws a notice of changes that the bucket does not have, as after it was put back from a backup. Brokers
    /// would wait for those for ever. Call it with a version that was posted before the catalog was read to its end.
    pub async fn withdraw_false_notice(&self, posted: u64) {
        let read = self.engine.catalog_log().version();
        if read < posted {
            let withdraw = |notice: &mut Notice| {
                if notice.version == posted {
                    *notice = Notice { version: read, complete_after: read, ..Notice::default() };
                }
            };
            self.edit_notice(withdraw).await;
        }
    }

    fn bring_up_to_date(&self, notice: &mut Notice) {
        let catalog = self.engine.catalog_log();
        let posted = notice.version;
        let read = catalog.version();
        if read <= posted {
            return;
        }
        let recent = catalog.recent();
        if recent.complete_after() > posted {
            notice.forget_until(recent.complete_after());
        }
        for (version, change) in recent.iter().filter(|(version, _)| (posted + 1..=read).contains(version)) {
            notice.add(version, change);
        }
        notice.version = read;
    }

    /// Keeps trying until `edit` has nothing left to change.
    async fn edit_notice(&self, edit: impl Fn(&mut Notice)) {
        loop {
            let view = self.board.view.borrow().clone();
            let mut notice = Notice::clone(&view.notice);
            edit(&mut notice);
            if notice == *view.notice {
                return;
            }
            notice.keep_newest(TOPICS_IN_ETCD);
            notice.roll_call.retain(|node, _| view.members.contains_key(node));
            let cluster = (CLUSTER_KEY.to_owned(), Some(self.engine.info().cluster_id.to_string()));
            let expected = vec![view.expect(CATALOG_KEY.into()), cluster];
            match self.board.set(expected, to_json(&notice), None).await {
                Ok(true) => return,
                Ok(false) => sleep(RETRY_PAUSE / 10).await,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }
}
