//! Fetch. Every partition of a request is read in one call, and records go out as the slices that storage gave.

mod delivery;
mod poll;
mod response;

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Isolation, Offset, Topic, Want};
use tokio::time::Instant;

use self::delivery::Delivery;
use self::poll::{LongPoll, Scope};
use super::prelude::*;
use crate::broker::find_partition;
use crate::error::Disconnect;
use crate::fetch_session::{FetchSession, Key, Read};
use crate::limits;
use crate::net::Reply;
use crate::wire::{Reader, TopicRef};

api!(
    Fetch,
    4..=18,
    &[
        Until(14, &I32),
        I32,
        I32,
        I32,
        I8,
        Since(7, &I32),
        Since(7, &I32),
        Structs(&[
            Until(12, &Str),
            Since(13, &Id),
            Structs(&[I32, Since(9, &I32), I64, Since(12, &I32), Since(5, &I64), I32]),
        ]),
        Since(7, &Structs(&[Until(12, &Str), Since(13, &Id), Array(&I32)])),
        Since(11, &Nullable(&Str)),
    ]
);

/// The first version that names topics by their ids.
const TOPIC_IDS: i16 = 13;
/// The session epoch of a request that asks for a new session.
const NEW_SESSION: i32 = 0;
/// That of one that wants none.
const NO_SESSION: i32 = -1;

/// What a request says of its partitions.
struct Asked {
    session_id: i32,
    session_epoch: i32,
    by_id: bool,
    reads: Vec<Read>,
    forgotten: Vec<Key>,
}

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let mut reader = call.reader();
    if call.version() <= 14 {
        reader.i32()?; // The replica id.
    }
    let wait = Duration::from_millis(size(reader.i32()?) as u64).min(limits::WAIT_TIME);
    // Its token must not be good for records that are written after it has expired.
    let wait = session.rights().session().time_left().map_or(wait, |left| wait.min(left));
    let min_bytes = size(reader.i32()?);
    let max_bytes = size(reader.i32()?);
    let isolation = isolation(reader.i8()?);
    let asked = Asked::parse(session, &mut reader, call.version()).await?;

    let header = call.header;
    let held_bytes = call.body.len() + asked.reads.len() * (size_of::<Read>() + size_of::<Want>());
    let scope = match asked.session_epoch {
        NO_SESSION | NEW_SESSION => full_fetch(session, asked),
        _ => match incremental_fetch(session, asked).await {
            Ok(scope) => scope,
            Err(code) => return Ok(Reply::Now(response::refusal(header, code))),
        },
    };
    let delivery = Delivery { rights: session.rights().clone(), client_id: call.client_id().into_owned() };
    let max_bytes = delivery.rights.max_reply_bytes(&delivery.client_id, max_bytes);
    let poll = LongPoll {
        header,
        deadline: Instant::now() + wait,
        min_bytes,
        max_bytes,
        isolation,
        scope,
        delivery,
    };
    Ok(Reply::poll(held_bytes, poll.run(session.broker.clone())))
}

pub(super) fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

/// It gets a session if it asks for one, and there is room.
fn full_fetch(session: &mut Session, asked: Asked) -> Scope {
    session.fetch_sessions.close(asked.session_id);
    let broker = &session.broker;
    let wants_session = asked.session_epoch == NEW_SESSION && !asked.reads.is_empty();
    let watcher = wants_session.then(|| broker.storage.watcher()).flatten();
    if let Some(mut new) = watcher.and_then(|it| {
        FetchSession::new(it, session.rights().rules(), &broker.fetch_session_memory, asked.by_id)
    }) && new.set(asked.reads.clone())
    {
        let (id, fetch_session) = session.fetch_sessions.open(new);
        return Scope::Session { id, epoch: NEW_SESSION, fetch_session };
    }
    Scope::Sessionless(asked.reads.into())
}

async fn incremental_fetch(session: &mut Session, asked: Asked) -> Result<Scope, Code> {
    let Asked { session_id: id, session_epoch: epoch, by_id, reads, forgotten } = asked;
    let fetch_session = session.fetch_sessions.get(id)?;
    let mut failed = {
        let mut locked = fetch_session.lock();
        locked.advance(epoch, by_id)?;
        [locked.failed(), locked.newly_forbidden(session.rights())].concat()
    };
    for read in &mut failed {
        let (name, partition) = &read.key;
        let topic = session.find(name, Operation::Read).await;
        read.partition_id = find_partition(&topic, *partition);
        read.topic_name = name_of(&topic);
    }
    let mut locked = fetch_session.lock();
    let has_room = locked.set(failed) && locked.set(reads);
    locked.forget(&forgotten);
    drop(locked);
    if !has_room {
        session.fetch_sessions.close(id);
        return Err(Code::FetchSessionIdNotFound);
    }
    Ok(Scope::Session { id, epoch, fetch_session })
}

impl Asked {
    async fn parse(session: &Session, reader: &mut Reader<'_>, version: i16) -> Result<Self, Disconnect> {
        let (session_id, session_epoch) =
            if version >= 7 { (reader.i32()?, reader.i32()?) } else { (0, NO_SESSION) };
        let by_id = version >= TOPIC_IDS;
        let mut reads = Vec::new();
        for _ in 0..reader.count()? {
            let name = Arc::new(TopicRef::read(reader, by_id)?);
            let topic = session.find(&name, Operation::Read).await;
            let topic_name = name_of(&topic);
            let count = reader.count()?;
            reads.reserve(count);
            for _ in 0..count {
                let partition = reader.i32()?;
                let current_leader_epoch = if version >= 9 { reader.i32()? } else { -1 };
                // A negative offset comes out past every end, and so out of range.
                let offset = Offset(reader.i64()? as u64);
                if version >= 12 {
                    reader.i32()?; // The last fetched epoch, which only followers send.
                }
                if version >= 5 {
                    reader.i64()?; // The log start offset, likewise.
                }
                let max_bytes = size(reader.i32()?);
                reader.tags()?;
                let key = (name.clone(), partition);
                let partition_id = find_partition(&topic, partition);
                reads.push(Read {
                    key,
                    topic_name: topic_name.clone(),
                    partition_id,
                    current_leader_epoch,
                    offset,
                    max_bytes,
                });
            }
            reader.tags()?;
        }

        let mut forgotten = Vec::new();
        let forgotten_topics = if version >= 7 { reader.count()? } else { 0 };
        for _ in 0..forgotten_topics {
            let name = Arc::new(TopicRef::read(reader, by_id)?);
            for _ in 0..reader.count()? {
                forgotten.push((name.clone(), reader.i32()?));
            }
            reader.tags()?;
        }
        Ok(Self { session_id, session_epoch, by_id, reads, forgotten })
    }
}

fn name_of(topic: &ApiResult<Arc<Topic>>) -> Arc<str> {
    topic.as_ref().map(|topic| topic.name.as_str().into()).unwrap_or_default()
}

fn size(number: i32) -> usize {
    usize::try_from(number).unwrap_or(0)
}
