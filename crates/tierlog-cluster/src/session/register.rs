//! Entering the cluster, unless this broker does not belong in it. A refusal changes nothing.

use std::sync::Arc;

use futures_util::future::join_all;
use tierlog_core::{Error, ErrorKind, Result, StorageAdapter, Token, err};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::Session;
use crate::board::{RETRY_PAUSE, View};
use crate::net::{PROTOCOL, check_protocol};
use crate::node::{ETCD_JOB, Node};
use crate::record::{CLUSTER_KEY, Holder, member_key, to_json};

/// `last` is this process's last session.
pub(super) async fn until_done(node: &Arc<Node>, last: Option<Token>) -> Result<Session> {
    let mut contested_since = None;
    let token = node.host.token();
    loop {
        match attempt(node, token, last).await {
            Ok(session) => {
                node.problems.clear(ETCD_JOB);
                return Ok(session);
            }
            // What stands in the way goes when its lease lapses, if its broker has died.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                if contested_since.get_or_insert_with(Instant::now).elapsed() > 2 * node.options.lease {
                    return Err(Error::new(ErrorKind::Config, error));
                }
            }
            Err(error) if error.kind() == ErrorKind::Config && last.is_none() => return Err(error),
            Err(error) => {
                node.problems.report(ETCD_JOB, error);
                contested_since = None;
            }
        }
        sleep(2 * RETRY_PAUSE).await;
    }
}

async fn attempt(node: &Arc<Node>, token: Token, last: Option<Token>) -> Result<Session> {
    let board = &node.board;
    let cluster = node.engine.info().cluster_id;
    let view = board.reset().await?;
    if let Some(other) = view.cluster()?.filter(|other| *other != cluster) {
        return Err(err!(
            Config,
            "etcd has the cluster {other}, and the bucket {cluster}; check cluster.etcd and cluster.name"
        ));
    }
    check_the_id(node, &view, [Some(token), last]).await?;
    if last.is_none() {
        check_the_others(node, &view).await?;
        node.engine.mark_the_disk().await?;
    }
    if view.cluster()?.is_none() {
        board.set(vec![view.expect(CLUSTER_KEY.into())], cluster.to_string(), None).await?;
    }

    let began = Instant::now();
    let session = Session {
        me: Holder { node: node.id(), session: token },
        lease: board.registry.grant(node.options.lease).await?,
        holds_until: (began + node.options.lease).into(),
        over: CancellationToken::new(),
        began,
    };
    let expected = vec![view.expect(member_key(node.id())), (CLUSTER_KEY.into(), Some(cluster.to_string()))];
    let is_set = board.set(expected, to_json(&session.member(node)), Some(session.lease)).await?;
    is_set
        .then_some(session)
        .ok_or_else(|| err!(Unavailable, "another broker has registered at the same time"))
}

/// An entry under this broker's id is replaced at once only if it is this process's, or that of a dead one here.
async fn check_the_id(node: &Node, view: &View, ours: [Option<Token>; 2]) -> Result<()> {
    let Some(other) = view.members.get(&node.id()).filter(|other| !ours.contains(&Some(other.session)))
    else {
        return Ok(());
    };
    let id = node.id();
    let address = &other.broker.address;
    let own = &node.options.broker;
    let taken =
        format!("the broker at {address:?} has cluster.node_id {id} already; give each broker its own");
    match node.peers.connect(other).await {
        Ok(_) => Err(Error::new(ErrorKind::Config, taken)),
        Err(error)
            if error.kind() == ErrorKind::Closed
                && (own.address == *address || own.http == other.broker.http) =>
        {
            Ok(())
        }
        Err(_) => Err(Error::new(ErrorKind::AlreadyExists, taken)),
    }
}

async fn check_the_others(node: &Node, view: &View) -> Result<()> {
    let others = || view.members.values().filter(|other| other.broker.node_id != node.id());
    for other in others() {
        let id = other.broker.node_id;
        check_protocol(&PROTOCOL, &other.protocol)
            .map_err(|error| error.context(format_args!("broker {id}")))?;
    }
    let mut failures =
        join_all(others().map(|other| node.peers.connect(other))).await.into_iter().filter_map(Result::err);
    if let Some(refusal) = failures.find(|error| error.kind() == ErrorKind::Config) {
        return Err(refusal);
    }
    match if view.members.is_empty() { node.engine.rival().await? } else { None } {
        None => Ok(()),
        Some(address) => Err(err!(
            AlreadyExists,
            "the broker at {address:?} is running on this bucket, alone or on another etcd; stop it, or check \
             cluster.etcd and cluster.name"
        )),
    }
}
