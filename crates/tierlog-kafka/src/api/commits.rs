//! The topics of OffsetCommit and TxnOffsetCommit, which are laid out alike in both the request and the reply.

use tierlog_core::{Ack, Commit, Epoch, Offset, PartitionId, limits};

use super::prelude::*;
use crate::broker::{durable_within, find_partition};
use crate::error::Disconnect;
use crate::group::TopicPartition;
use crate::limits::COMMIT_TIME;
use crate::net::Reply;
use crate::wire::{Reader, TopicRef};

/// A partition's new commit, or its removal.
pub type Change = (PartitionId, Option<Commit>);

/// What a version has.
pub struct Layout {
    pub has_topic_ids: bool,
    pub has_leader_epochs: bool,
}

/// The commits that can be made.
#[derive(Default)]
pub struct Commits {
    pub changes: Vec<Change>,
    /// The same partitions, as groups know them.
    pub partitions: Vec<TopicPartition>,
}

/// Each partition's number and error code so far.
#[derive(Default)]
pub struct Answers(Vec<(TopicRef, Vec<(i32, i16)>)>);

pub async fn read(
    session: &Session,
    reader: &mut Reader<'_>,
    layout: Layout,
) -> Result<(Commits, Answers), Disconnect> {
    let mut commits = Commits::default();
    let mut answers = Answers::default();
    for _ in 0..reader.count()? {
        let name = TopicRef::read(reader, layout.has_topic_ids)?;
        let topic = session.find(&name, Operation::Read).await.map_err(ApiError::of_coordinator);
        let mut codes = Vec::new();
        for _ in 0..reader.count()? {
            let number = reader.i32()?;
            let offset = reader.i64()?;
            let leader_epoch = if layout.has_leader_epochs { reader.i32()? } else { -1 };
            let metadata = reader.string()?.unwrap_or_default();
            reader.tags()?;
            let answer = find_partition(&topic, number)
                .and_then(|partition_id| Ok((partition_id, commit(offset, leader_epoch, metadata)?)));
            codes.push((number, answer.code()));
            if let (Ok(topic), Ok((Some(partition_id), commit))) = (&topic, answer) {
                commits.changes.push((partition_id, commit));
                commits.partitions.push((topic.id, number as u32));
            }
        }
        reader.tags()?;
        answers.0.push((name, codes));
    }
    Ok((commits, answers))
}

/// A negative offset removes the commit.
fn commit(offset: i64, leader_epoch: i32, metadata: &str) -> ApiResult<Option<Commit>> {
    if metadata.len() > limits::COMMIT_METADATA_BYTES {
        return Err(Code::OffsetMetadataTooLarge.into());
    }
    let epoch = u32::try_from(leader_epoch).ok().map(Epoch);
    let offset = u64::try_from(offset).ok().map(Offset);
    Ok(offset.map(|offset| Commit { offset, epoch, metadata: metadata.to_owned() }))
}

impl Answers {
    /// Replies once what was `stored` is durable.
    pub fn reply(self, call: &Call, has_throttle_time: bool, stored: ApiResult<Ack>) -> Reply {
        let header = call.header;
        let is_refused = stored.as_ref().is_err_and(ApiError::refuses_whole_request);
        let stored = stored.map(|ack| durable_within(COMMIT_TIME, ack));
        Reply::after(call.body.len() * 4, async move {
            let durable = async { stored?.await }.await.map_err(ApiError::of_coordinator);
            let mut out = header.writer(self.0.len() * 64);
            if has_throttle_time {
                out.i32(0);
            }
            out.length(self.0.len());
            for (topic, codes) in self.0 {
                topic.write(&mut out);
                out.length(codes.len());
                for (number, code) in codes {
                    out.i32(number);
                    out.i16(if code == 0 || is_refused { durable.code() } else { code });
                    out.tags();
                }
                out.tags();
            }
            out.tags();
            Ok(out.finish())
        })
    }
}
