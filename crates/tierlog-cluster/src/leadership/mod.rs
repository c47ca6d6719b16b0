//! One epoch of leading one log: the open log, and how far its followers have come. This is where a follower's
//! acknowledgement reaches the engine. Talking to followers and to etcd is left to `replication::leader`.

mod isr;

use std::sync::Arc;

use tierlog_core::{LogId, Position};
use tierlog_engine::cluster::LeaderLog;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::isr::Isr;
pub use self::isr::Membership;
use crate::metadata::SessionId;
use crate::session::Session;

pub struct LeaderTerm {
    log_id: LogId,
    log: LeaderLog,
    session: Arc<Session>,
    /// It has its own lock rather than the broker's, because the engine is called while it is held: see `update`.
    isr: watch::Sender<Isr>,
    ended: CancellationToken,
}

impl LeaderTerm {
    pub fn new(log_id: LogId, log: LeaderLog, session: Arc<Session>) -> Self {
        let ended = session.child_token();
        Self { log_id, log, session, isr: watch::Sender::default(), ended }
    }

    pub fn log_id(&self) -> LogId {
        self.log_id
    }

    pub fn log(&self) -> &LeaderLog {
        &self.log
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Stops replication, once the log is closed.
    pub fn end(&self) {
        self.ended.cancel();
    }

    /// Cancelled by `end`, or when the session ends.
    pub fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    /// Starts to track a follower, as out of sync. Returns false if it is tracked already.
    pub fn track_follower(&self, follower: SessionId) -> bool {
        self.isr.send_if_modified(|isr| isr.track(follower))
    }

    pub fn forget_follower(&self, follower: SessionId) {
        self.update(|isr| isr.forget(follower));
    }

    /// Notes that a follower has the log up to `end`, which may complete the acknowledgement of writes.
    pub fn acknowledge(&self, follower: SessionId, end: Position) {
        self.update(|isr| isr.acknowledge(follower, end));
    }

    pub fn membership(&self, follower: SessionId) -> Membership {
        self.isr.borrow().membership(follower)
    }

    pub fn set_membership(&self, follower: SessionId, membership: Membership) {
        self.update(|isr| isr.set_membership(follower, membership));
    }

    /// Resolves once a follower has acknowledged the log up to `position`.
    pub async fn follower_reaches(&self, follower: SessionId, position: Position) {
        let mut isr = self.isr.subscribe();
        // This cannot fail, as `self` has the sender.
        let _ = isr.wait_for(|isr| isr.end(follower) >= position).await;
    }

    /// The engine is told before the lock is released. Otherwise a position that was computed before a follower began
    /// to join could reach the engine afterwards, and acknowledge a write that this follower lacks.
    fn update(&self, change: impl FnOnce(&mut Isr)) {
        self.isr.send_modify(|isr| {
            change(isr);
            self.log.set_followers_keep_up(isr.is_keeping_up());
            if let Some(replicated) = isr.replicated() {
                self.log.note_replicated(replicated);
            }
        });
    }
}
