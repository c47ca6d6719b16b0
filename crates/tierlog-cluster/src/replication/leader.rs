//! The leader's side: streaming frames to one follower, and adding it to the ISR in etcd or removing it.
//!
//! The leader may die between any two steps here, and whoever is then in etcd's ISR may be elected. `add_to_isr` and
//! `remove_from_isr` order their steps so that such a follower always has every acknowledged `replica` record that is
//! not in the bucket.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join3;
use tierlog_core::{Bytes, Position, Result, err};
use tierlog_runtime::Host;
use tokio::time::{sleep, timeout};

use super::{HEARTBEAT_INTERVAL, LeaderMessage, RECEIVE_TIMEOUT};
use crate::RETRY_PAUSE;
use crate::leadership::{LeaderTerm, Membership};
use crate::metadata::{LogMetadata, SessionId};
use crate::metadata_client::MetadataClient;
use crate::net::{Connection, Receiver, Sender};
use crate::state::SharedState;

/// A follower leaves the ISR when it takes longer than this to reach where the log ended.
const MAX_LAG: Duration = Duration::from_secs(1);
/// It joins only when it takes less than this, so that one near the limit does not flap.
const MAX_LAG_TO_JOIN: Duration = Duration::from_millis(250);
const LAG_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a follower may take to recover and truncate its replica.
const FOLLOWER_OPEN_TIMEOUT: Duration = Duration::from_mins(5);

/// Replicates one log to one follower, over one connection.
pub struct Replicator {
    leadership: Arc<LeaderTerm>,
    follower: SessionId,
    etcd: Arc<MetadataClient>,
}

impl Replicator {
    pub fn new(leadership: Arc<LeaderTerm>, follower: SessionId, etcd: Arc<MetadataClient>) -> Self {
        Self { leadership, follower, etcd }
    }

    /// Streams the log until that fails. The follower is then removed from the ISR, in a task on `host`.
    pub async fn run(self, connection: &mut Connection, state: &SharedState, host: &Host) -> Result<()> {
        // A follower that reconnects may truncate its replica, or set damaged segments aside. If it were still in the
        // ISR and the leader died, it would be elected without those records. So it is refused until the task for its
        // last connection has removed it.
        if !self.leadership.track_follower(self.follower) {
            return Err(err!(NotOwner, "the last link to this follower is still being closed"));
        }
        let outcome = tokio::select! {
            biased;
            () = self.leadership.ended().cancelled() => {
                Err(err!(NotOwner, "log {} is closing", self.leadership.log_id()))
            }
            () = state.wait_until(|view| !view.is_registered(self.follower)) => {
                Err(err!(NotOwner, "the follower is not registered in etcd"))
            }
            outcome = self.replicate(connection) => outcome,
        };
        host.spawn(async move {
            // If the removal fails, the follower may still be in etcd's ISR, so writes must go on waiting for it.
            if let Some(Ok(())) = self.leadership.ended().run_until_cancelled(self.remove_from_isr()).await {
                self.leadership.forget_follower(self.follower);
            }
        });
        outcome
    }

    async fn replicate(&self, connection: &mut Connection) -> Result<()> {
        let (sender, receiver) = connection.split();
        let (history, manifest) = self.leadership.log().history();
        let open = async {
            sender.send(&Result::<_>::Ok(history), manifest).await?;
            receiver.receive::<Position>().await
        };
        let opened = timeout(FOLLOWER_OPEN_TIMEOUT, open).await;
        let (start, _) = opened.map_err(|_| err!(Unavailable, "the follower did not open its replica"))??;
        self.acknowledge(start)?;
        try_join3(self.send_frames(sender, start), self.receive_acks(receiver), self.maintain_isr()).await?;
        Ok(())
    }

    async fn send_frames(&self, sender: &mut Sender, mut next: Position) -> Result<()> {
        let log = self.leadership.log();
        let mut archived = Position(0);
        loop {
            if let Some(manifest) = log.manifest_beyond(&mut archived) {
                sender.send(&Result::<_>::Ok(LeaderMessage::Manifest), manifest).await?;
            }
            let Ok(run) = timeout(HEARTBEAT_INTERVAL, log.frames_from(next)).await else {
                sender.send(&Result::<_>::Ok(LeaderMessage::Heartbeat), Bytes::new()).await?;
                continue;
            };
            let run = run?;
            next = next + run.frames.len() as u64;
            let message = LeaderMessage::Frames { segment: run.segment, start: run.start };
            sender.send(&Result::<_>::Ok(message), run.frames).await?;
        }
    }

    async fn receive_acks(&self, receiver: &mut Receiver) -> Result<()> {
        loop {
            let received = timeout(RECEIVE_TIMEOUT, receiver.receive()).await;
            let (end, _) = received.map_err(|_| err!(Unavailable, "the follower fell silent"))??;
            self.acknowledge(end)?;
        }
    }

    /// An end beyond the leader's own would acknowledge later writes that the follower does not have.
    fn acknowledge(&self, end: Position) -> Result<()> {
        if end > self.leadership.log().end() {
            let log = self.leadership.log_id();
            return Err(err!(Damaged, "the follower claims position {end}, which log {log} has not reached"));
        }
        self.leadership.acknowledge(self.follower, end);
        Ok(())
    }

    /// Adds the follower to the ISR whenever it keeps up, and removes it whenever it does not.
    async fn maintain_isr(&self) -> Result<()> {
        loop {
            while !self.catches_up_within(MAX_LAG_TO_JOIN).await {}
            if self.add_to_isr().await? {
                while self.catches_up_within(MAX_LAG).await {
                    sleep(LAG_CHECK_INTERVAL).await;
                }
            }
            self.remove_from_isr().await?;
        }
    }

    /// Returns false if the follower falls behind before it can be added.
    ///
    /// If it were added to etcd first, it could be elected while it lacked writes that had been acknowledged without
    /// it. So new writes wait for it from now on, then it must reach every earlier write, and only then is it added.
    async fn add_to_isr(&self) -> Result<bool> {
        self.leadership.set_membership(self.follower, Membership::Joining);
        if !self.catches_up_within(MAX_LAG).await {
            return Ok(false);
        }
        let add = |metadata: &mut LogMetadata| {
            metadata.isr.retain(|follower| *follower != self.follower);
            metadata.isr.push(self.follower);
            true
        };
        self.update_metadata(add).await?;
        self.leadership.set_membership(self.follower, Membership::InSync);
        tracing::info!(
            "log {}: broker {} has joined the ISR",
            self.leadership.log_id(),
            self.follower.broker
        );
        Ok(true)
    }

    /// Until etcd has the smaller ISR, writes wait for the follower or for the bucket. Otherwise a leader that is cut
    /// off from both the follower and etcd would acknowledge writes alone, and the follower would be elected and lose
    /// them.
    ///
    /// The last follower is removed only once the bucket has all that was acknowledged at `replica`. An empty ISR lets
    /// any broker be elected and recover from the bucket alone. The upload has a fixed goal: with no follower in sync,
    /// only the bucket acknowledges anything more.
    async fn remove_from_isr(&self) -> Result<()> {
        if self.leadership.membership(self.follower) == Membership::OutOfSync {
            return Ok(());
        }
        self.leadership.set_membership(self.follower, Membership::Leaving);
        let log = self.leadership.log();
        // A chunk is acknowledged before it is known to have gone to the right bucket. Waiting for an upload shows
        // that.
        let mut is_bucket_confirmed = false;
        loop {
            let remove = |metadata: &mut LogMetadata| {
                metadata.isr.retain(|follower| *follower != self.follower);
                !metadata.isr.is_empty() || (is_bucket_confirmed && log.uploaded() >= log.replicated())
            };
            if self.update_metadata(remove).await? {
                break;
            }
            // The wait is bounded, because another follower may join meanwhile and make the upload unnecessary.
            if let Ok(uploaded) = timeout(5 * RETRY_PAUSE, log.upload_until(log.replicated())).await {
                uploaded?;
                is_bucket_confirmed = true;
            }
        }
        self.leadership.set_membership(self.follower, Membership::OutOfSync);
        tracing::info!("log {}: broker {} has left the ISR", self.leadership.log_id(), self.follower.broker);
        Ok(())
    }

    /// Whether the follower reaches, within this time, where the log ends now.
    async fn catches_up_within(&self, time: Duration) -> bool {
        let end = self.leadership.log().end();
        timeout(time, self.leadership.follower_reaches(self.follower, end)).await.is_ok()
    }

    async fn update_metadata(&self, edit: impl Fn(&mut LogMetadata) -> bool + Sync) -> Result<bool> {
        self.etcd.update_log_as_leader(self.leadership.session(), self.leadership.log_id(), edit).await
    }
}
