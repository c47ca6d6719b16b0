//! The requests that the mirror sends, and their replies. No I/O happens here.
//!
//! Each has the oldest version that says enough, which Kafka 2.1 has, and later ones only where they say more.

pub mod configs;
pub mod fetch;
pub mod groups;
pub mod metadata;
pub mod offsets;
pub mod session;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::{Deref, DerefMut, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;
use tierlog_core::{Epoch, Offset};
use tierlog_kafka::for_clients::{ApiKey, Code, Disconnect, Reader, Writer};

/// The most entries in all the arrays of one reply.
const REPLY_ENTRIES: usize = 4_000_000;

pub type Read<T> = Result<T, Disconnect>;

/// A partition, by the name and the number that it has at both ends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Arc<str>,
    pub partition: u32,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {} of {:?}", self.partition, self.topic)
    }
}

pub trait Request {
    const KEY: ApiKey;
    /// The first version with varints and tagged fields, if it is among those that are sent.
    const FLEXIBLE_SINCE: i16 = i16::MAX;
    type Reply;

    fn versions(&self) -> RangeInclusive<i16>;
    fn encode(&self, out: &mut Writer, version: i16);
    fn decode(reply: &mut Reply<'_>) -> Read<Self::Reply>;
}

/// What follows a reply's correlation id.
pub fn decode<R: Request>(mut reply: Reply<'_>) -> Read<R::Reply> {
    reply.tags()?;
    R::decode(&mut reply)
}

/// Decodes the same bytes as each reply in turn, in the version that the first byte picks. It must not panic.
#[cfg(any(test, fuzzing))]
pub fn decode_as_every_reply(bytes: &[u8]) {
    fn decode_as<R: Request>(bytes: &Bytes, choice: u8) {
        let version = i16::from(choice % 16);
        drop(decode::<R>(Reply::new(bytes, version, version >= R::FLEXIBLE_SINCE, choice >= 128)));
    }

    let Some((&choice, bytes)) = bytes.split_first() else { return };
    let bytes = Bytes::copy_from_slice(bytes);
    decode_as::<configs::DescribeConfigs<'_>>(&bytes, choice);
    decode_as::<fetch::Fetch>(&bytes, choice);
    decode_as::<groups::ListGroups>(&bytes, choice);
    decode_as::<groups::OffsetFetch<'_>>(&bytes, choice);
    decode_as::<metadata::MetadataRequest>(&bytes, choice);
    decode_as::<offsets::ListOffsets<'_>>(&bytes, choice);
    decode_as::<offsets::EpochEnds>(&bytes, choice);
    decode_as::<session::ApiVersionsRequest>(&bytes, choice);
    decode_as::<session::SaslHandshake>(&bytes, choice);
    decode_as::<session::SaslAuthenticate<'_>>(&bytes, choice);
    drop(crate::copier::batches::Whole::of(bytes, Offset(choice.into())));
}

/// What is left of a reply.
pub struct Reply<'a> {
    reader: Reader<'a>,
    owner: &'a Bytes,
    pub version: i16,
    /// Whether only the start of it was read, because it is over the limit.
    pub is_cut: bool,
    entries: usize,
}

impl<'a> Reply<'a> {
    pub fn new(bytes: &'a Bytes, version: i16, is_flexible: bool, is_cut: bool) -> Self {
        Self { reader: Reader::new(bytes, is_flexible), owner: bytes, version, is_cut, entries: 0 }
    }

    /// Calls `read` for each entry of an array of structs.
    fn each(&mut self, mut read: impl FnMut(&mut Self) -> Read<()>) -> Read<()> {
        for _ in 0..self.entry_count()? {
            read(self)?;
            self.tags()?;
        }
        Ok(())
    }

    /// The same for an array of topics, each with an array of partitions.
    fn each_partition(&mut self, mut read: impl FnMut(&mut Self, &Arc<str>) -> Read<()>) -> Read<()> {
        self.each(|reply| {
            let topic = reply.text()?.into();
            reply.each(|reply| read(reply, &topic))
        })
    }

    fn entry_count(&mut self) -> Read<usize> {
        let count = self.count()?;
        self.entries += count;
        if self.entries > REPLY_ENTRIES {
            return Err(Disconnect::new(format_args!("it has over {REPLY_ENTRIES} array entries")));
        }
        Ok(count)
    }

    fn skip_i32_array(&mut self) -> Read<()> {
        let count = self.count()?;
        self.take(count * 4).map(drop)
    }

    /// A string, in which null counts as empty.
    fn text(&mut self) -> Read<&'a str> {
        self.string().map(Option::unwrap_or_default)
    }

    fn partition_of(&mut self, topic: &Arc<str>) -> Read<TopicPartition> {
        Ok(TopicPartition { topic: topic.clone(), partition: self.partition_number()? })
    }

    fn partition_number(&mut self) -> Read<u32> {
        self.i32()?.try_into().map_err(|_| Disconnect::new("a partition's number is negative"))
    }

    fn outcome(&mut self) -> Read<Result<(), Code>> {
        Ok(Code::try_from_code(self.i16()?).map_or(Ok(()), Err))
    }

    /// `None` if it is negative.
    fn offset(&mut self) -> Read<Option<Offset>> {
        Ok(self.i64()?.try_into().ok().map(Offset))
    }

    /// Likewise.
    fn epoch(&mut self) -> Read<Option<Epoch>> {
        Ok(self.i32()?.try_into().ok().map(Epoch))
    }
}

impl<'a> Deref for Reply<'a> {
    type Target = Reader<'a>;

    fn deref(&self) -> &Reader<'a> {
        &self.reader
    }
}

impl DerefMut for Reply<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.reader
    }
}

/// Writes an array of topics, each with an array of partitions. Those of one topic are next to each other.
fn write_by_topic<T>(
    out: &mut Writer,
    items: &[T],
    partition_of: impl Fn(&T) -> &TopicPartition,
    write_topic: impl Fn(&mut Writer, &T),
    write_partition: impl Fn(&mut Writer, &T),
) {
    let topics = items.chunk_by(|one, next| partition_of(one).topic == partition_of(next).topic);
    out.length(topics.clone().count());
    for items in topics {
        write_topic(out, &items[0]);
        out.length(items.len());
        for item in items {
            out.i32(partition_of(item).partition.cast_signed());
            write_partition(out, item);
            out.tags();
        }
        out.tags();
    }
}

fn write_epoch(out: &mut Writer, epoch: Option<Epoch>) {
    out.i32(epoch.map_or(-1, |epoch| epoch.0.cast_signed()));
}

/// What a consumer sends as its replica id.
const CONSUMER: i32 = -1;
