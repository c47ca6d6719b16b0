//! ListOffsets and OffsetForLeaderEpoch: where the source's partitions begin and end.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tierlog_core::{Epoch, Offset};
use tierlog_kafka::for_clients::{ApiKey, Code, Writer};

use super::{CONSUMER, Read, Reply, Request, TopicPartition, write_by_topic, write_epoch};

/// One answer for each partition.
pub type Answers<T> = BTreeMap<TopicPartition, Result<T, Code>>;

/// A partition that the broker has left out counts as one that it does not know.
pub fn answer_for<T: Copy>(partition: &TopicPartition, answers: &Answers<T>) -> Result<T, Code> {
    answers.get(partition).copied().unwrap_or(Err(Code::UnknownTopicOrPartition))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edge {
    LogStart,
    HighWatermark,
    LastStable,
}

pub struct ListOffsets<'a> {
    pub edge: Edge,
    /// Each with its present leader epoch.
    pub partitions: &'a [(TopicPartition, Option<Epoch>)],
}

impl Request for ListOffsets<'_> {
    const KEY: ApiKey = ApiKey::ListOffsets;
    type Reply = Answers<Offset>;

    fn versions(&self) -> RangeInclusive<i16> {
        4..=5
    }

    fn encode(&self, out: &mut Writer, _: i16) {
        out.i32(CONSUMER);
        out.i8((self.edge == Edge::LastStable).into());
        write_by_topic(
            out,
            self.partitions,
            |(partition, _)| partition,
            |out, (partition, _)| out.string(Some(&partition.topic)),
            |out, (_, leader_epoch)| {
                write_epoch(out, *leader_epoch);
                out.i64(if self.edge == Edge::LogStart { -2 } else { -1 });
            },
        );
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Self::Reply> {
        let mut answers = Answers::new();
        reply.i32()?; // Throttle time.
        reply.each_partition(|reply, topic| {
            let partition = reply.partition_of(topic)?;
            let outcome = reply.outcome()?;
            reply.i64()?; // Timestamp.
            let offset = reply.offset()?;
            reply.epoch()?;
            answers.insert(partition, outcome.and(offset.ok_or(Code::OffsetNotAvailable)));
            Ok(())
        })?;
        Ok(answers)
    }
}

/// Asks where leader epochs ended.
pub struct EpochEnds(pub Vec<AskedEpoch>);

pub struct AskedEpoch {
    pub partition: TopicPartition,
    pub present: Option<Epoch>,
    pub asked: Epoch,
}

/// The source's last epoch that is not after the one that was asked for, and the offset after its last record.
#[derive(Clone, Copy, Debug)]
pub struct EpochEnd {
    pub epoch: Epoch,
    pub end: Offset,
}

impl Request for EpochEnds {
    const KEY: ApiKey = ApiKey::OffsetForLeaderEpoch;
    /// `None` if the source has not come so far.
    type Reply = Answers<Option<EpochEnd>>;

    fn versions(&self) -> RangeInclusive<i16> {
        2..=3
    }

    fn encode(&self, out: &mut Writer, version: i16) {
        if version >= 3 {
            out.i32(CONSUMER);
        }
        write_by_topic(
            out,
            &self.0,
            |it| &it.partition,
            |out, it| out.string(Some(&it.partition.topic)),
            |out, it| {
                write_epoch(out, it.present);
                write_epoch(out, Some(it.asked));
            },
        );
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Self::Reply> {
        let mut answers = Answers::new();
        reply.i32()?; // Throttle time.
        reply.each_partition(|reply, topic| {
            let outcome = reply.outcome()?;
            let partition = reply.partition_of(topic)?;
            let found = reply.epoch()?.zip(reply.offset()?).map(|(epoch, end)| EpochEnd { epoch, end });
            answers.insert(partition, outcome.map(|()| found));
            Ok(())
        })?;
        Ok(answers)
    }
}
