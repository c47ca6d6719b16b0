//! A session: the time for which a broker holds one lease. When that lapses it closes every log, and begins again.

mod duties;
mod register;

use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use tierlog_core::{LogId, Result, err};
use tierlog_server::cluster::Broker;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

pub use self::duties::run;
use crate::board::RETRY_PAUSE;
use crate::net::PROTOCOL;
use crate::node::{ETCD_JOB, Node};
use crate::record::{Holder, Member, Record, member_key, to_json};
use crate::registry::Lease;

pub struct Session {
    pub me: Holder,
    lease: Lease,
    pub began: Instant,
    /// When the last renewal that succeeded was sent, plus the lease's time. etcd counts from later than that.
    holds_until: Mutex<Instant>,
    pub over: CancellationToken,
}

impl Session {
    pub fn holds(&self) -> bool {
        Instant::now() < *self.holds_until.lock()
    }

    fn member(&self, node: &Node) -> Member {
        let broker =
            Broker { leaving: node.is_leaving.load(Ordering::Relaxed), ..node.options.broker.clone() };
        Member {
            broker,
            session: self.me.session,
            followers: node.options.followers,
            protocol: PROTOCOL,
            catalog: Some(node.catalog_progress()),
        }
    }

    /// Puts what has changed about this broker in etcd.
    pub async fn publish(&self, node: &Node) -> Result<()> {
        // The first try fails if another task of this broker has just published.
        match self.try_to_publish(node).await {
            Ok(()) => Ok(()),
            Err(_) => self.try_to_publish(node).await,
        }
    }

    async fn try_to_publish(&self, node: &Node) -> Result<()> {
        let expected = Some(node.board.view.borrow()).filter(|view| view.member(self.me).is_some());
        let expected = Vec::from_iter(expected.map(|view| view.expect(member_key(self.me.node))));
        let is_set = !expected.is_empty()
            && node.board.set(expected, to_json(&self.member(node)), Some(self.lease)).await?;
        is_set.then_some(()).ok_or_else(|| err!(Unavailable, "this broker's lease has lapsed"))
    }

    /// Changes a log's record if `edit` agrees, and says whether it did.
    pub async fn change(&self, node: &Node, log: LogId, edit: impl Fn(&mut Record) -> bool) -> Result<bool> {
        let changed =
            self.over.run_until_cancelled(node.board.change((self.me, &node.host), log, edit)).await;
        changed.unwrap_or_else(|| Err(err!(NotOwner, "this broker's lease has lapsed")))
    }

    /// The same for a log that this session owns, and for as long as that takes.
    pub async fn change_own(
        &self,
        node: &Node,
        log: LogId,
        edit: impl Fn(&mut Record) -> bool,
    ) -> Result<bool> {
        loop {
            match self.change(node, log, |record| record.leader == Some(self.me) && edit(record)).await {
                Err(_) if !self.over.is_cancelled() => sleep(RETRY_PAUSE).await,
                Ok(false) if node.board.view.borrow().record(log).leader != Some(self.me) => {
                    return Err(err!(Fenced, "log {log} has another leader"));
                }
                ended => return ended,
            }
        }
    }

    /// Renews the lease until it lapses.
    async fn keep(&self, node: &Node) {
        let time = node.options.lease;
        let mut pause = node.options.lease / 6;
        loop {
            let until = *self.holds_until.lock();
            let renew = async {
                sleep(pause).await;
                (Instant::now(), node.board.registry.renew(self.lease).await)
            };
            match timeout_at(until, renew).await {
                Ok((sent, Ok(true))) if self.holds() => {
                    *self.holds_until.lock() = sent + time;
                    pause = time / 6;
                    node.problems.clear(ETCD_JOB);
                }
                Ok((_, Err(error))) => {
                    node.problems.report(ETCD_JOB, error);
                    pause = RETRY_PAUSE;
                }
                _ => return,
            }
        }
    }
}
