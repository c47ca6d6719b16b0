//! The leader's side.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join3;
use tierlog_core::{Bytes, LogId, Position, Result, err};
use tierlog_engine::member::LeaderLog;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::set::{Phase, Set};
use super::{BEAT, Feed, SILENCE};
use crate::board::{RETRY_PAUSE, View};
use crate::net::{Receiver, Sender, Wire};
use crate::node::Node;
use crate::record::{Holder, Record};
use crate::session::Session;

/// A follower is in sync while it gets to where the log was this long ago, and joins when it does so in a quarter.
const LAG: Duration = Duration::from_secs(1);
/// How long a follower may take to recover its copy.
const OPENING: Duration = Duration::from_mins(5);

/// A log that this broker serves.
pub struct Lead {
    pub owned: LeaderLog,
    log: LogId,
    node: Arc<Node>,
    session: Arc<Session>,
    set: watch::Sender<Set>,
    pub over: CancellationToken,
}

impl Lead {
    pub fn new(node: Arc<Node>, session: Arc<Session>, log: LogId, owned: LeaderLog) -> Self {
        Self { owned, log, node, over: session.over.child_token(), session, set: Default::default() }
    }

    /// Feeds a follower until that fails. Whatever it does to its disk after a new offer, it is not listed by then.
    pub async fn feed(self: Arc<Self>, wire: &mut Wire, follower: Holder) -> Result<()> {
        if !self.enter(follower) {
            return Err(err!(NotOwner, "the last link to this follower is still being closed"));
        }
        let is_gone = |view: &View| view.member(follower).is_none().then_some(());
        let outcome = tokio::select! {
            biased;
            () = self.over.cancelled() => Err(err!(NotOwner, "log {} is closing", self.log)),
            () = self.node.board.until(is_gone) => Err(err!(NotOwner, "the follower is not listed in etcd")),
            outcome = self.stream(wire, follower) => outcome,
        };
        let lead = self.clone();
        self.node.host.spawn(async move {
            if let Some(Ok(())) = lead.over.run_until_cancelled(lead.strike_off(follower)).await {
                lead.update(|set| _ = set.0.remove(&follower));
            }
        });
        outcome
    }

    fn enter(&self, follower: Holder) -> bool {
        self.set.send_if_modified(|set| {
            let is_new = !set.0.contains_key(&follower);
            set.0.entry(follower).or_insert((Phase::Behind, Position(0)));
            is_new
        })
    }

    async fn stream(&self, wire: &mut Wire, follower: Holder) -> Result<()> {
        let (offer, manifest) = self.owned.offer();
        let open = async {
            wire.sender.send(&Result::<_>::Ok(offer), manifest).await?;
            wire.receive::<Position>().await
        };
        let start = timeout(OPENING, open)
            .await
            .map_err(|_| err!(Unavailable, "the follower did not open its copy"))??;
        self.note_end(follower, start)?;
        let Wire { sender, receiver, .. } = wire;
        try_join3(self.send(sender, start), self.hear(receiver, follower), self.keep_listed(follower))
            .await
            .map(drop)
    }

    async fn send(&self, sender: &mut Sender, mut next: Position) -> Result<()> {
        let mut archived = Position(0);
        loop {
            if let Some(manifest) = self.owned.manifest_beyond(&mut archived) {
                sender.send(&Result::<_>::Ok(Feed::Archived), manifest).await?;
            }
            let (feed, body) = match timeout(BEAT, self.owned.run_from(next)).await {
                Ok(run) => {
                    run.map(|run| (Feed::Frames { segment: run.segment, start: run.start }, run.frames))?
                }
                Err(_idle) => (Feed::Beat, Bytes::new()),
            };
            next = next + body.len() as u64;
            sender.send(&Result::<_>::Ok(feed), body).await?;
        }
    }

    async fn hear(&self, receiver: &mut Receiver, follower: Holder) -> Result<()> {
        loop {
            let heard = timeout(SILENCE, receiver.receive()).await;
            self.note_end(follower, heard.map_err(|_| err!(Unavailable, "the follower fell silent"))??.0)?;
        }
    }

    fn note_end(&self, follower: Holder, end: Position) -> Result<()> {
        if end > self.owned.end() {
            return Err(err!(
                Damaged,
                "the follower claims position {end}, which log {} has not reached",
                self.log
            ));
        }
        self.update(|set| set.0.get_mut(&follower).into_iter().for_each(|it| it.1 = it.1.max(end)));
        Ok(())
    }

    /// Lists a follower whenever it keeps up, and strikes it off whenever it does not.
    async fn keep_listed(&self, follower: Holder) -> Result<()> {
        loop {
            while !self.catches_up(follower, LAG / 4).await {}
            self.set_phase(follower, Phase::Joining);
            if self.catches_up(follower, LAG).await {
                let list = |record: &mut Record| {
                    record.in_sync.retain(|listed| *listed != follower);
                    record.in_sync.push(follower);
                    true
                };
                self.session.change_own(&self.node, self.log, list).await?;
                self.set_phase(follower, Phase::Listed);
                tracing::info!("log {}: broker {} is in sync", self.log, follower.node);
                while self.catches_up(follower, LAG).await {
                    sleep(LAG / 4).await;
                }
            }
            self.strike_off(follower).await?;
        }
    }

    /// Whether a follower gets, within this time, to where the log ends now.
    async fn catches_up(&self, follower: Holder, time: Duration) -> bool {
        let end = self.owned.end();
        let mut set = self.set.subscribe();
        timeout(time, set.wait_for(|set| set.0[&follower].1 >= end)).await.is_ok()
    }

    async fn strike_off(&self, follower: Holder) -> Result<()> {
        if self.set.borrow().0[&follower].0 == Phase::Behind {
            return Ok(());
        }
        self.set_phase(follower, Phase::Leaving);
        // Once nobody is sure to be listed, nothing more is acknowledged but by the bucket.
        let strike = |record: &mut Record| {
            record.in_sync.retain(|listed| *listed != follower);
            !record.in_sync.is_empty() || self.owned.shipped() >= self.owned.replicated()
        };
        while !self.session.change_own(&self.node, self.log, strike).await? {
            timeout(5 * RETRY_PAUSE, self.owned.ship(self.owned.replicated())).await.unwrap_or(Ok(()))?;
        }
        self.set_phase(follower, Phase::Behind);
        tracing::info!("log {}: broker {} is out of sync", self.log, follower.node);
        Ok(())
    }

    fn set_phase(&self, follower: Holder, phase: Phase) {
        self.update(|set| set.0.get_mut(&follower).into_iter().for_each(|it| it.0 = phase));
    }

    fn update(&self, change: impl FnOnce(&mut Set)) {
        self.set.send_modify(|set| {
            change(set);
            self.owned.set_has_isr(set.can_be_counted_on());
            set.replicated().into_iter().for_each(|replicated| self.owned.note_replicated(replicated));
        });
    }
}
