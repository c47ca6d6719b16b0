//! Fetch, of uncommitted records too. Batches stay slices of the reply.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tierlog_core::{Epoch, Offset, TopicId};
use tierlog_kafka::for_clients::{ApiKey, Code, Disconnect, Writer};

use super::{CONSUMER, Read, Reply, Request, TopicPartition, write_by_topic, write_epoch};

/// From this version on, topics go by their ids.
const BY_ID: i16 = 13;

#[derive(Debug)]
pub struct Fetch {
    pub max_wait: Duration,
    pub max_bytes: usize,
    pub partition_max_bytes: usize,
    /// The id and the epoch of its fetch session.
    pub session: (i32, i32),
    /// Whether every topic in the session has an id. A topic that is made again then cannot be taken for the old one.
    pub has_ids: bool,
    pub wants: Vec<Want>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Want {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub leader_epoch: Option<Epoch>,
    pub offset: Offset,
}

#[derive(Debug, Default)]
pub struct Fetched {
    pub session_id: i32,
    pub partitions: Vec<FetchedPartition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(Arc<str>),
    Id(TopicId),
}

#[derive(Debug)]
pub struct FetchedPartition {
    pub topic: TopicRef,
    pub partition: u32,
    pub outcome: Result<(), Code>,
    pub high_watermark: Option<Offset>,
    /// The last batch may be cut short. `None` if they make the reply too large to read.
    pub batches: Option<Bytes>,
}

impl Request for Fetch {
    const KEY: ApiKey = ApiKey::Fetch;
    const FLEXIBLE_SINCE: i16 = 12;
    type Reply = Result<Fetched, Code>;

    /// Version 10 is the first that zstd is served to.
    fn versions(&self) -> RangeInclusive<i16> {
        10..=if self.has_ids { BY_ID } else { BY_ID - 1 }
    }

    fn encode(&self, out: &mut Writer, version: i16) {
        out.i32(CONSUMER);
        out.millis(self.max_wait);
        out.i32(1); // The least bytes.
        out.i32(self.max_bytes as i32);
        out.i8(0); // Uncommitted records too.
        out.i32(self.session.0);
        out.i32(self.session.1);
        let write_topic = |out: &mut Writer, want: &Want| match want.topic_id.filter(|_| version >= BY_ID) {
            Some(id) => out.uuid(id.0),
            None => out.string(Some(&want.partition.topic)),
        };
        let write_partition = |out: &mut Writer, want: &Want| {
            write_epoch(out, want.leader_epoch);
            out.i64(want.offset.0.cast_signed());
            if version >= 12 {
                write_epoch(out, None); // The last fetched epoch.
            }
            out.i64(-1); // A follower's log start.
            out.i32(self.partition_max_bytes as i32);
        };
        write_by_topic(out, &self.wants, |want| &want.partition, write_topic, write_partition);
        out.length(0); // No topics to forget.
        if version >= 11 {
            out.string(Some("")); // No rack, so that the leader serves it.
        }
        out.tags();
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Self::Reply> {
        reply.i32()?; // Throttle time.
        let outcome = reply.outcome()?;
        let mut fetched = Fetched { session_id: reply.i32()?, partitions: Vec::new() };
        let read = reply.each(|reply| {
            let topic = match reply.version {
                BY_ID.. => TopicRef::Id(TopicId(reply.uuid()?)),
                _ => TopicRef::Name(reply.text()?.into()),
            };
            reply.each(|reply| read_partition(reply, &topic, &mut fetched.partitions))
        });
        // Only the first batch of a reply can be over the limits that were asked for, so the cut lies in that.
        let has_culprit = fetched.partitions.last().is_some_and(|last| last.batches.is_none());
        if !(reply.is_cut && has_culprit) {
            read?;
        }
        Ok(outcome.map(|()| fetched))
    }
}

fn read_partition(reply: &mut Reply<'_>, topic: &TopicRef, all: &mut Vec<FetchedPartition>) -> Read<()> {
    let partition = reply.partition_number()?;
    let outcome = reply.outcome()?;
    let high_watermark = reply.offset()?;
    reply.i64()?; // Last stable offset.
    reply.i64()?; // Log start.
    reply.each(|aborted| aborted.take(16).map(drop))?;
    if reply.version >= 11 {
        reply.i32()?; // Preferred replica.
    }
    let batches = reply.bytes().ok().map(|batches| reply.owner.slice_ref(batches.unwrap_or_default()));
    let is_whole = batches.is_some();
    all.push(FetchedPartition { topic: topic.clone(), partition, outcome, high_watermark, batches });
    if is_whole { Ok(()) } else { Err(Disconnect::new("a partition's records are cut short")) }
}
