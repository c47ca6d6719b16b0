//! ListGroups and OffsetFetch. A broker lists the groups that it coordinates, so it is the one to ask for their commits.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tierlog_core::Commit;
use tierlog_kafka::for_clients::{ApiKey, Code, Writer};

use super::{Read, Reply, Request, TopicPartition};

pub struct ListGroups;

#[derive(Debug)]
pub struct ListedGroup {
    pub name: String,
    /// Kafka has said so since 2.6.
    pub has_members: bool,
}

impl Request for ListGroups {
    const KEY: ApiKey = ApiKey::ListGroups;
    const FLEXIBLE_SINCE: i16 = 3;
    type Reply = Result<Vec<ListedGroup>, Code>;

    fn versions(&self) -> RangeInclusive<i16> {
        1..=4
    }

    fn encode(&self, out: &mut Writer, version: i16) {
        if version >= 4 {
            out.length(0); // In any state.
        }
        out.tags();
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Self::Reply> {
        let mut groups = Vec::new();
        reply.i32()?; // Throttle time.
        let outcome = reply.outcome()?;
        reply.each(|reply| {
            let name = reply.text()?.to_owned();
            reply.text()?; // Protocol type.
            let has_members = reply.version >= 4 && !matches!(reply.text()?, "Empty" | "Dead");
            groups.push(ListedGroup { name, has_members });
            Ok(())
        })?;
        Ok(outcome.map(|()| groups))
    }
}

/// All of a group's commits.
pub struct OffsetFetch<'a>(pub &'a str);

impl Request for OffsetFetch<'_> {
    const KEY: ApiKey = ApiKey::OffsetFetch;
    /// They are without their leader epochs, which mean nothing here.
    type Reply = Result<BTreeMap<TopicPartition, Commit>, Code>;

    fn versions(&self) -> RangeInclusive<i16> {
        3..=3
    }

    fn encode(&self, out: &mut Writer, _: i16) {
        out.string(Some(self.0));
        out.null(); // All topics.
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Self::Reply> {
        let mut commits = BTreeMap::new();
        let mut outcome = Ok(());
        reply.i32()?; // Throttle time.
        reply.each_partition(|reply, topic| {
            let partition = reply.partition_of(topic)?;
            let offset = reply.offset()?;
            let metadata = reply.text()?.to_owned();
            outcome = outcome.and(reply.outcome()?);
            commits.extend(offset.map(|offset| (partition, Commit { offset, epoch: None, metadata })));
            Ok(())
        })?;
        Ok(reply.outcome()?.and(outcome).map(|()| commits))
    }
}
