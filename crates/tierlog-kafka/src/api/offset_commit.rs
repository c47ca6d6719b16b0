//! OffsetCommit. Commits meet their topics' durability and never expire. A negative offset removes the commit.

use tierlog_core::{Ack, Commit, PartitionId};

use super::commits::{self, Change, Commits, Layout};
use super::group_access::{self, check_group};
use super::prelude::*;
use crate::group::{Caller, MayCommit};

api!(
    OffsetCommit,
    2..=10,
    &[
        Str,
        I32,
        Str,
        Since(7, &Nullable(&Str)),
        Until(4, &I64),
        Structs(&[Until(9, &Str), Since(10, &Id), Structs(&[I32, I64, Since(6, &I32), Nullable(&Str)])]),
    ]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let version = call.version();
    let mut reader = call.reader();
    let group = reader.string()?.unwrap_or_default();
    let generation = reader.i32()?;
    let member_id = reader.string()?.unwrap_or_default();
    let instance_id = if version >= 7 { reader.string()? } else { None };
    if version <= 4 {
        reader.i64()?; // The retention time.
    }
    let layout = Layout { has_topic_ids: version >= 10, has_leader_epochs: version >= 6 };
    let (commits, answers) = commits::read(session, &mut reader, layout).await?;
    let stored = store(session, group, Caller::new(member_id, instance_id, generation), commits).await;
    Ok(answers.reply(&call, version >= 3, stored))
}

async fn store(
    session: &Session,
    group: &str,
    caller: Caller<'_>,
    Commits { mut changes, partitions }: Commits,
) -> ApiResult<Ack> {
    let broker = &session.broker;
    session.authorize(Operation::Read, Resource::Group(group))?;
    check_group(session, group)?;
    // This may wait for another broker, so it comes before the check that the member is still in the group.
    session.fetched_epochs.correct(&*broker.storage, group, &mut changes).await;
    let _guard = broker.commit_locks.lock(group).await;
    if broker.groups.check_commit(group, caller, &partitions)? == MayCommit::OnlyForward {
        let present = group_access::commits(session, group).await?;
        if changes.iter().any(|change| goes_back(&present, change)) {
            return Err(Code::UnknownMemberId.into());
        }
        // Reading the commits may have waited, and a generation may have formed meanwhile.
        broker.groups.check_commit(group, caller, &partitions)?;
    }
    if changes.is_empty() {
        return Ok(Ack::done());
    }
    broker.groups.store_before_commit(group).await?;
    if caller.generation < 0 {
        session.rights().note_commit(group);
    }
    Ok(broker.storage.commit_group(group, changes).await?)
}

/// `present` is in order of partition.
fn goes_back(present: &[(PartitionId, Commit)], (partition_id, commit): &Change) -> bool {
    let Ok(index) = present.binary_search_by_key(partition_id, |(id, _)| *id) else {
        return false;
    };
    let (_, before) = &present[index];
    commit.as_ref().is_none_or(|commit| commit.offset < before.offset)
}
