//! Giving a commit the right leader epoch before it is stored.
//!
//! A stored commit that points past the end of its epoch is moved back when it is read. That is right for a
//! consumer that had read a lost tail. But sarama sends the epoch that it got from OffsetFetch with every commit,
//! whatever it reads later, and one commit of its looks just like that consumer's. So an epoch is replaced when the
//! commit arrives, if anything shows that the offset is good in a later one:
//!
//! - No record has been lost since that epoch, as far as the back end can be sure.
//! - The group's last commit has a later epoch. A consumer that tracks epochs never goes forwards in offsets and
//!   backwards in epochs.
//! - The consumer got its position in a later epoch. Only the Kafka server knows that.
//!
//! With none of these the commit moves back, since records read twice do less harm than records skipped.

use std::time::Duration;

use tokio::time::timeout;

use super::StorageAdapter;
use crate::{Commit, Epoch, Offset, PartitionId};

/// How long a commit waits for an answer from its partition's leader, which may be another broker, and down.
const LEADER_WAIT: Duration = Duration::from_secs(1);

/// A partition's present leader epoch, and how far back it is known to have lost nothing.
#[derive(Clone, Copy, Debug)]
pub struct Continuity {
    /// Every record that could be read in this epoch or a later one is still at its offset, or has expired.
    pub intact_since: Epoch,
    /// The present epoch.
    pub present: Epoch,
}

/// The latest epoch in which a commit's offset is known to be good. `last` is the commit that it replaces.
pub fn good_in(commit: &Commit, last: Option<&Commit>, continuity: Option<Continuity>) -> Option<Epoch> {
    let mut epoch = commit.known_epoch()?;
    if let Some(last) = last.filter(|last| last.offset <= commit.offset) {
        epoch = epoch.max(last.epoch.unwrap_or(epoch));
    }
    if let Some(continuity) = continuity.filter(|it| it.intact_since <= epoch) {
        epoch = epoch.max(continuity.present);
    }
    Some(epoch)
}

/// Corrects the epoch of a commit whose offset is good in the epoch `good_in`. The offset stays.
///
/// It stores the record's own epoch where it can, because brokers of an earlier release return it unchanged.
pub async fn correct<S: StorageAdapter + ?Sized>(
    store: &S,
    partition: PartitionId,
    commit: &mut Commit,
    good_in: Epoch,
) {
    let Some(clamped) = clamp(store, partition, commit).await else {
        commit.epoch = commit.epoch.max(Some(good_in));
        return;
    };
    if clamped.offset == commit.offset {
        *commit = clamped;
        return;
    }
    if commit.epoch >= Some(good_in) {
        return;
    }
    // A commit past the high watermark can only come from reading a tail that was since lost. Its epoch must stay,
    // so that the commit moves back and the records that now take those offsets are not skipped.
    let bounds = timeout(LEADER_WAIT, super::raw::bounds(store, partition)).await;
    if matches!(bounds, Ok(Ok(raw)) if commit.offset > raw.bounds.end) {
        return;
    }
    commit.epoch = Some(good_in);
    if let Some(clamped) =
        clamp(store, partition, commit).await.filter(|clamped| clamped.offset == commit.offset)
    {
        *commit = clamped;
    }
}

/// The epoch of the record before `offset`, if readers can see such a record and its leader answers in time.
pub async fn epoch_before<S: StorageAdapter + ?Sized>(
    store: &S,
    partition: PartitionId,
    offset: Offset,
) -> Option<Epoch> {
    // No record has this epoch, so it comes back only if there is no record to lower it to.
    const UNLOWERED: Epoch = Epoch(u32::MAX);
    let probe = Commit { epoch: Some(UNLOWERED), ..Commit::at(offset) };
    clamp(store, partition, &probe).await?.epoch.filter(|epoch| *epoch != UNLOWERED)
}

/// `None` if the partition's leader does not answer in time.
async fn clamp<S: StorageAdapter + ?Sized>(
    store: &S,
    partition: PartitionId,
    commit: &Commit,
) -> Option<Commit> {
    timeout(LEADER_WAIT, store.clamp_commit(partition, commit)).await.ok()?.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64, epoch: u32) -> Commit {
        Commit { epoch: Some(Epoch(epoch)), ..Commit::at(Offset(offset)) }
    }

    #[test]
    fn an_epoch_rises_only_on_evidence() {
        let since = |epoch| Some(Continuity { intact_since: Epoch(epoch), present: Epoch(5) });
        assert_eq!(good_in(&at(50, 2), None, since(2)), Some(Epoch(5)));
        assert_eq!(good_in(&at(50, 2), None, since(3)), Some(Epoch(2)));
        assert_eq!(good_in(&at(50, 2), Some(&at(40, 3)), since(4)), Some(Epoch(3)));
        assert_eq!(good_in(&at(50, 2), Some(&at(40, 3)), since(3)), Some(Epoch(5)));
        assert_eq!(good_in(&at(50, 2), Some(&at(60, 3)), None), Some(Epoch(2)));
        assert_eq!(good_in(&at(50, 0), Some(&at(40, 3)), since(0)), None);
    }
}
