//! The follower's side.

use std::convert::Infallible;

use tierlog_core::{LogId, Result, err};
use tierlog_engine::member::{FollowerLog, LeaderHistory, Run};
use tierlog_runtime::Running;
use tokio::time::timeout;

use super::{Feed, SILENCE};
use crate::net::{Request, Wire};
use crate::node::{Desk, Node};
use crate::record::{Holder, Member};

/// A copy that is open, or being opened. It outlasts its link, and must be closed.
pub struct Copy {
    running: Running,
    replica: Option<FollowerLog>,
}

impl Copy {
    pub fn new(node: &Node) -> Self {
        Self { running: Running(node.engine.host().child()), replica: None }
    }

    pub async fn close(self) {
        if let Some(replica) = self.replica {
            replica.close().await;
        }
        self.running.0.stop();
        self.running.0.stopped().await;
    }
}

/// Follows a log until that fails. It may be dropped at any point.
pub async fn follow(
    node: &Node,
    desk: &Desk,
    (log, me): (LogId, Holder),
    leader: &Member,
    copy: &mut Copy,
) -> Result<Infallible> {
    let mut wire = node.peers.connect(leader).await?;
    wire.send(&Request::Follow(log, me)).await?;
    let (offer, manifest) = hear::<LeaderHistory>(&mut wire).await?;
    let epoch = offer.epoch;
    *desk.copy.lock() = Default::default();
    let replica = copy
        .replica
        .insert(node.engine.follow(log, (offer, &manifest), &copy.running.0, &desk.problems).await?);
    loop {
        if !wire.receiver.has_message() {
            let end = replica.end();
            *desk.copy.lock() = (epoch, end);
            wire.send(&end).await?;
        }
        match hear(&mut wire).await? {
            (Feed::Frames { segment, start }, frames) => {
                replica.append(&Run { segment, start, frames }).await?
            }
            (Feed::Archived, manifest) => replica.adopt(&manifest)?,
            (Feed::Beat, _) => {}
        }
        desk.problems.clear(crate::steward::FOLLOWING);
    }
}

async fn hear<T: serde::de::DeserializeOwned>(wire: &mut Wire) -> Result<(T, tierlog_core::Bytes)> {
    let heard = timeout(SILENCE, wire.receiver.receive::<Result<T>>()).await;
    let (head, body) = heard.map_err(|_| err!(Unavailable, "the leader fell silent"))??;
    Ok((head?, body))
}
