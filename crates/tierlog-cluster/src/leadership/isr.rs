//! Which followers a leader waits for before it acknowledges a `replica` write, as a state machine with no I/O.
//!
//! Any follower in etcd's ISR may be elected, so each must have every acknowledged `replica` record that is not in the
//! bucket. But the leader cannot change etcd and its own memory in one step, and may crash or lose etcd's answer in
//! between. So it waits for every follower that *may* be in etcd's ISR: from before it asks to add one, until etcd has
//! confirmed the removal. A write that reaches the bucket first waits for no follower.
//!
//! ```text
//! OutOfSync ──▶ Joining ──▶ InSync ──▶ Leaving ──▶ OutOfSync
//!                  └─────────────────────▲
//! ```

use std::collections::BTreeMap;

use tierlog_core::Position;

use crate::metadata::SessionId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// Not in etcd's ISR. Writes do not wait for it.
    OutOfSync,
    /// About to be added, so it may be in etcd's ISR already. Writes wait for it.
    Joining,
    /// In etcd's ISR. Writes wait for it.
    InSync,
    /// Being removed, so it may still be in etcd's ISR. Writes wait for it.
    Leaving,
}

#[derive(Debug)]
struct Follower {
    membership: Membership,
    /// How far it has acknowledged the log.
    end: Position,
}

/// The followers that are connected, and those that have disconnected and are not out of the ISR yet.
#[derive(Debug, Default)]
pub struct Isr {
    followers: BTreeMap<SessionId, Follower>,
}

impl Isr {
    /// Starts to track a follower, as out of sync. Returns false if it is tracked already.
    pub fn track(&mut self, follower: SessionId) -> bool {
        if self.followers.contains_key(&follower) {
            return false;
        }
        self.followers.insert(follower, Follower { membership: Membership::OutOfSync, end: Position(0) });
        true
    }

    pub fn forget(&mut self, follower: SessionId) {
        self.followers.remove(&follower);
    }

    pub fn acknowledge(&mut self, follower: SessionId, end: Position) {
        if let Some(follower) = self.followers.get_mut(&follower) {
            follower.end = follower.end.max(end);
        }
    }

    pub fn set_membership(&mut self, follower: SessionId, membership: Membership) {
        if let Some(follower) = self.followers.get_mut(&follower) {
            follower.membership = membership;
        }
    }

    /// The follower must be tracked.
    pub fn membership(&self, follower: SessionId) -> Membership {
        self.followers[&follower].membership
    }

    /// The follower must be tracked.
    pub fn end(&self, follower: SessionId) -> Position {
        self.followers[&follower].end
    }

    /// How far `replica` writes may be acknowledged: the lowest end of the followers that may be in etcd's ISR.
    ///
    /// It is `None` unless some follower is certainly in it. Otherwise etcd's ISR may be empty, and if the leader then
    /// died, any broker could be elected and would recover from the bucket alone. A write that only a joining or
    /// leaving follower had acknowledged would be lost.
    pub fn replicated(&self) -> Option<Position> {
        if !self.has(Membership::InSync) {
            return None;
        }
        let awaited = self.followers.values().filter(|follower| follower.membership != Membership::OutOfSync);
        awaited.map(|follower| follower.end).min()
    }

    /// Whether followers will acknowledge a new write soon. If not, the engine uploads it at once instead.
    pub fn is_keeping_up(&self) -> bool {
        self.has(Membership::InSync) && !self.has(Membership::Leaving)
    }

    fn has(&self, membership: Membership) -> bool {
        self.followers.values().any(|follower| follower.membership == membership)
    }
}

#[cfg(test)]
mod tests {
    use tierlog_core::{NodeId, Token};

    use super::Membership::{InSync, Joining, Leaving, OutOfSync};
    use super::*;

    #[test]
    fn every_follower_that_may_be_in_the_isr_is_waited_for() {
        for (followers, replicated, is_keeping_up) in [
            (&[(Joining, 9)][..], None, false),
            (&[(Leaving, 9), (Leaving, 5)], None, false),
            (&[(InSync, 9), (OutOfSync, 1)], Some(9), true),
            (&[(InSync, 9), (Joining, 7)], Some(7), true),
            (&[(InSync, 9), (Leaving, 5)], Some(5), false),
        ] {
            let mut isr = Isr::default();
            for (id, &(membership, end)) in (0..).zip(followers) {
                let follower = SessionId { broker: NodeId(id), token: Token(0) };
                assert!(isr.track(follower));
                isr.set_membership(follower, membership);
                isr.acknowledge(follower, Position(end));
            }
            assert_eq!(isr.replicated(), replicated.map(Position), "{followers:?}");
            assert_eq!(isr.is_keeping_up(), is_keeping_up, "{followers:?}");
        }
    }
}
