//! DescribeConfigs, for one topic.

use std::ops::RangeInclusive;

use tierlog_kafka::for_clients::{ApiKey, Code, Writer};

use super::{Read, Reply, Request};

const TOPIC_RESOURCE: i8 = 2;
const FROM_TOPIC: i8 = 1;
const FROM_DEFAULT: i8 = 5;

pub struct DescribeConfigs<'a>(pub &'a str);

/// A setting that has not been left at Kafka's default.
#[derive(Debug)]
pub struct SourceSetting {
    pub name: String,
    pub value: String,
    /// Whether the topic has it, and not its brokers.
    pub is_own: bool,
}

impl Request for DescribeConfigs<'_> {
    const KEY: ApiKey = ApiKey::DescribeConfigs;
    type Reply = Result<Vec<SourceSetting>, Code>;

    fn versions(&self) -> RangeInclusive<i16> {
        1..=1
    }

    fn encode(&self, out: &mut Writer, _: i16) {
        out.length(1);
        out.i8(TOPIC_RESOURCE);
        out.string(Some(self.0));
        out.null(); // All settings.
        out.i8(0); // No synonyms.
    }

    fn decode(reply: &mut Reply<'_>) -> Read<Self::Reply> {
        let mut outcome = Err(Code::UnknownTopicOrPartition);
        let mut settings = Vec::new();
        reply.i32()?; // Throttle time.
        reply.each(|reply| {
            outcome = reply.outcome()?;
            reply.text()?; // The error's message.
            reply.i8()?; // The resource's type.
            reply.text()?; // Its name.
            reply.each(|reply| {
                settings.extend(read_setting(reply)?);
                Ok(())
            })
        })?;
        Ok(outcome.map(|()| settings))
    }
}

fn read_setting(reply: &mut Reply<'_>) -> Read<Option<SourceSetting>> {
    let name = reply.text()?;
    let value = reply.string()?;
    reply.i8()?; // Whether it is read-only.
    let origin = reply.i8()?;
    reply.i8()?; // Whether it is sensitive.
    reply.each(|synonym| {
        synonym.text()?;
        synonym.text()?;
        synonym.i8().map(drop)
    })?;
    Ok(value.filter(|_| origin != FROM_DEFAULT).map(|value| SourceSetting {
        name: name.to_owned(),
        value: value.to_owned(),
        is_own: origin == FROM_TOPIC,
    }))
}
