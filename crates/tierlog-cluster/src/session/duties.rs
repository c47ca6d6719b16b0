//! What a broker does during a session, and how one follows another.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tierlog_core::{Result, Token};
use tokio::time::{sleep, timeout};

use super::{Session, register};
use crate::board::{RETRY_PAUSE, View};
use crate::node::Node;
use crate::{catalog, plan, steward};

/// How long a start waits for every log to be served, to see whether it is to have one of its own.
const STARTING: Duration = Duration::from_secs(5);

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
                never = catalog::heed(node, &session) => never,
                never = get_a_log(node, &session) => never,
            }
            *node.session.lock() = None;
            session.over.cancel();
        };
        futures_util::future::join(duties, tend_the_logs(node, &session)).await;
        let _it_lapses_otherwise = node.board.registry.revoke(session.lease).await;
        last = Some(session.me.session);
        node.has_lost_a_lease.store(true, Ordering::Relaxed);
    }
}

/// Runs a steward for each log, and ends once the session is over and all of them have.
async fn tend_the_logs(node: &Arc<Node>, session: &Arc<Session>) {
    let catalog = node.engine.catalog_log();
    let mut stewards = FuturesUnordered::new();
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
    let mut watched = BTreeSet::<Token>::new();
    let mut watches = FuturesUnordered::new();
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

/// Adds a log for this broker if it is the only one without, and then counts it as started.
async fn get_a_log(node: &Arc<Node>, session: &Session) -> ! {
    let catalog = node.engine.catalog_log();
    let board = &node.board;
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
