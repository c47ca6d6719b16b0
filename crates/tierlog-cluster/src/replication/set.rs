//! How far a leader may count its followers to have come, as a state machine.

use std::collections::BTreeMap;

use tierlog_core::Position;

use crate::record::Holder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It is neither listed in etcd nor waited for.
    Behind,
    /// It is waited for, and may be listed.
    Joining,
    Listed,
    /// It is being struck off, and may still be listed.
    Leaving,
}

/// Each follower that is being fed, with its phase and the end of its copy.
#[derive(Debug, Default)]
pub struct Set(pub BTreeMap<Holder, (Phase, Position)>);

impl Set {
    fn has(&self, phase: Phase) -> bool {
        self.0.values().any(|(other, _)| *other == phase)
    }

    /// How far everyone has come who could be promoted. With nobody who is sure to be listed, that promises nothing:
    /// a successor that finds the set empty takes the bucket to have all.
    pub fn replicated(&self) -> Option<Position> {
        let awaited = self.0.values().filter(|(phase, _)| *phase != Phase::Behind);
        awaited.map(|(_, end)| *end).min().filter(|_| self.has(Phase::Listed))
    }

    /// Whether writes will soon be acknowledged without the bucket.
    pub fn can_be_counted_on(&self) -> bool {
        self.has(Phase::Listed) && !self.has(Phase::Leaving)
    }
}

#[cfg(test)]
mod tests {
    use tierlog_core::{NodeId, Token};

    use super::Phase::*;
    use super::*;

    #[test]
    fn whoever_may_be_listed_is_waited_for() {
        for (followers, replicated, counts) in [
            (&[(Joining, 9)][..], None, false),
            (&[(Leaving, 9), (Leaving, 5)], None, false),
            (&[(Listed, 9), (Behind, 1)], Some(9), true),
            (&[(Listed, 9), (Joining, 7)], Some(7), true),
            (&[(Listed, 9), (Leaving, 5)], Some(5), false),
        ] {
            let holder = |node| Holder { node: NodeId(node), session: Token(0) };
            let set =
                Set((0..).zip(followers).map(|(node, it)| (holder(node), (it.0, Position(it.1)))).collect());
            assert_eq!(
                (set.replicated(), set.can_be_counted_on()),
                (replicated.map(Position), counts),
                "{followers:?}"
            );
        }
    }
}
