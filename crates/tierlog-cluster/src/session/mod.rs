//! A session: the time for which a broker holds one lease. When that lapses it closes every log, and begins again.

mod register;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tierlog_core::cluster::Broker;
use tierlog_core::{LogId, Result, Token, err};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::board::{RETRY_PAUSE, View};
use crate::net::PROTOCOL;
use crate::node::{ETCD_JOB, Node};
use crate::record::{Holder, Member, Record, member_key, to_json};
use crate::registry::Lease;
use crate::{plan, steward};

/// How often the catalog is read when nothing says that it has changed.
const CATALOG_INTERVAL: Duration = Duration::from_secs(10);
/// How long a start waits for every log to be served, to see whether it is to have one of its own.
const STARTING: Duration = Duration::from_secs(5);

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
        Member { broker, session: self.me.session, followers: node.options.followers, protocol: PROTOCOL }
    }

    /// Puts what has changed about this broker in etcd.
    pub async fn publish(&self, node: &Node) -> Result<()> {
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
            match self.change(node, log, |record| record.owner == Some(self.me) && edit(record)).await {
                Err(_) if !self.over.is_cancelled() => sleep(RETRY_PAUSE).await,
                Ok(false) if node.board.view.borrow().record(log).owner != Some(self.me) => {
                    return Err(err!(Fenced, "log {log} has another owner"));
                }
                ended => return ended,
            }
        }
    }

    /// Renews the lease until it lapses.
    async fn keep(&self, node: &Node) {
        let (time, mut pause) = (node.options.lease, node.options.lease / 6);
        loop {
            let until = *self.holds_until.lock();
            let renew = async {
                sleep(pause).await;
                (Instant::now(), node.board.registry.renew(self.lease).await)
            };
            match timeout_at(until, renew).await {
                Ok((sent, Ok(true))) if self.holds() => {
                    (*self.holds_until.lock(), pause) = (sent + time, time / 6);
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

/// Runs one session after another, until the broker is closed or refused.
pub async fn run(node: &Arc<Node>) -> Result<()> {
    let mut last = None;
    loop {
        let session = tokio::select! {
            biased;
            _ = node.stopped() => return Ok(()),
            session = register::until_done(node, last) => Arc::new(session?),
        };
        *node.session.lock() = Some(session.clone());
        let duties = async {
            let is_gone = |view: &View| view.member(session.me).is_none().then_some(());
            tokio::select! {
                biased;
                _ = node.stopped() => {}
                () = session.keep(node) => tracing::warn!("the lease in etcd has lapsed: serving nothing until it is back"),
                () = node.board.until(is_gone) => tracing::warn!("etcd no longer lists this broker"),
                never = node.board.keep_fresh() => never,
                never = watch_the_others(node) => never,
                never = follow_the_catalog(node) => never,
                never = get_a_log(node, &session) => never,
            }
            *node.session.lock() = None;
            session.over.cancel();
        };
        futures_util::future::join(duties, tend_the_logs(node, &session)).await;
        let _it_lapses_otherwise = node.board.registry.revoke(session.lease).await;
        last = Some(session.me.session);
    }
}

/// Runs a steward for each log, and ends once the session is over and all of them have.
async fn tend_the_logs(node: &Arc<Node>, session: &Arc<Session>) {
    let (catalog, mut stewards) = (node.engine.catalog_log(), FuturesUnordered::new());
    while !session.over.is_cancelled() {
        let version = catalog.version();
        for log in node.logs().skip(stewards.len()) {
            stewards.push(node.host.run(steward::run(node.clone(), session.clone(), log)));
        }
        tokio::select! {
            biased;
            () = session.over.cancelled() => {}
            _ = stewards.next() => break,
            () = catalog.passes(version) => {}
        }
    }
    stewards.count().await;
}

async fn watch_the_others(node: &Node) -> ! {
    let (mut watched, mut watches) = (BTreeSet::<Token>::new(), FuturesUnordered::new());
    loop {
        let unwatched = |view: &View| {
            view.members
                .values()
                .find(|it| it.broker.node_id != node.id() && !watched.contains(&it.session))
                .cloned()
        };
        tokio::select! {
            biased;
            member = node.board.until(unwatched) => {
                watched.insert(member.session);
                watches.push(async move {
                    tokio::select! {
                        biased;
                        () = node.board.until(|view| view.member(member.holder()).is_none().then_some(())) => member.session,
                        never = node.watch(&member) => never,
                    }
                });
            }
            Some(gone) = watches.next() => {
                watched.remove(&gone);
                node.peers.forget_all_but(&node.board.view.borrow());
            }
        }
    }
}

async fn follow_the_catalog(node: &Node) -> ! {
    const JOB: &str = "reading the catalog";
    let catalog = node.engine.catalog_log();
    loop {
        let is_behind =
            |view: &View| view.records.values().any(|it| it.catalog > catalog.version()).then_some(());
        let _either = timeout(CATALOG_INTERVAL, node.board.until(is_behind)).await;
        match node.engine.with_catalog(|catalog| async move { catalog.poll().await }).await {
            Ok(_) => node.problems.clear(JOB),
            Err(error) => node.problems.report(JOB, error),
        }
        // Those who wait on the view may be waiting for this.
        node.board.view.send_modify(|_| ());
        sleep(RETRY_PAUSE).await;
    }
}

/// Adds a log for this broker if it is the only one without, and then counts it as started.
async fn get_a_log(node: &Arc<Node>, session: &Session) -> ! {
    let (catalog, board) = (node.engine.catalog_log(), &node.board);
    while let version = catalog.version()
        && !catalog.placement().is_cluster()
    {
        catalog.passes(version).await;
    }
    let get = async {
        let is_settled = |view: &View| node.logs().all(|log| view.server(log).is_some()).then_some(());
        loop {
            board.until(is_settled).await;
            if !plan::needs_a_log(&board.view.borrow(), node.logs(), node.id()) {
                break;
            }
            if node.add_log(session, session.me).await.is_err() {
                sleep(RETRY_PAUSE).await;
            }
        }
    };
    let mut get = std::pin::pin!(get);
    let is_done = timeout(STARTING, &mut get).await.is_ok();
    node.started.send_replace(true);
    if !is_done {
        get.await;
    }
    std::future::pending().await
}
