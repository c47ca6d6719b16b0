//! TxnOffsetCommit: commits that take effect if their transaction does. From version 5 it adds the group itself.

use tierlog_core::{Ack, TransactionProtocol, TransactionalProducer};

use super::commits::{self, Commits, Layout};
use super::group_access::check_group;
use super::prelude::*;
use super::transaction_access;
use crate::group::Caller;

api!(
    TxnOffsetCommit,
    0..=5,
    &[
        Str,
        Str,
        I64,
        I16,
        Since(3, &I32),
        Since(3, &Str),
        Since(3, &Nullable(&Str)),
        Structs(&[Str, Structs(&[I32, I64, Since(2, &I32), Nullable(&Str)])]),
    ]
);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let version = call.version();
    let mut reader = call.reader();
    let id = reader.string()?.unwrap_or_default();
    let group = reader.string()?.unwrap_or_default();
    let producer = transaction_access::producer(session, id, reader.i64()?, reader.i16()?);
    let mut caller = Caller::new("", None, -1);
    if version >= 3 {
        caller.generation = reader.i32()?;
        caller.member_id = reader.string()?.unwrap_or_default();
        caller.instance_id = reader.string()?;
    }
    let layout = Layout { has_topic_ids: false, has_leader_epochs: version >= 2 };
    let (commits, answers) = commits::read(session, &mut reader, layout).await?;

    let protocol = TransactionProtocol::implicit_if(version >= 5);
    let stored = store(session, &producer, protocol, group, caller, commits).await;
    let stored = stored.map_err(|error| match error.code {
        Code::StaleMemberEpoch => Code::IllegalGeneration.into(),
        _ => error.of_transactional_write(version >= 4),
    });
    Ok(answers.reply(&call, true, stored))
}

async fn store(
    session: &Session,
    producer: &TransactionalProducer,
    protocol: TransactionProtocol,
    group: &str,
    caller: Caller<'_>,
    Commits { mut changes, partitions }: Commits,
) -> ApiResult<Ack> {
    let broker = &session.broker;
    let transactions = transaction_access::for_producer(session, &producer.id)?;
    session.authorize(Operation::Read, Resource::Group(group))?;
    check_group(session, group)?;
    session.fetched_epochs.correct(&*broker.storage, group, &mut changes).await;
    let _guard = broker.commit_locks.lock(group).await;
    // A producer that names no member relies on its transactional id alone to be fenced.
    if caller.generation >= 0 || !caller.member_id.is_empty() || caller.instance_id.is_some() {
        broker.groups.check_commit(group, caller, &partitions)?;
    } else {
        super::group_access::GroupAuthorizer::new(session).check(Operation::Read, group).await?;
        session.rights().note_commit(group);
    }
    broker.groups.store_before_commit(group).await?;
    if changes.is_empty() {
        return Ok(Ack::done());
    }
    Ok(transactions.commit_group_in(producer, protocol, group, changes).await?)
}
