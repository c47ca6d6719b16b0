//! What a topic's settings mean for a batch on its way in.

use std::borrow::Cow;

use crate::batch::CheckedBatch;
use crate::{Durability, Result, TopicSettings, err};

/// The settings that every write consults, parsed once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteRules {
    /// When a write is acknowledged.
    pub durability: Durability,
    /// Whether keys and tags are indexed.
    pub indexes_keys: bool,
    /// Whether the broker's clock replaces the producer's.
    pub stamps_append_time: bool,
    /// The largest batch.
    pub max_batch_bytes: usize,
    /// Whether the topic is compacted, so that a record needs a key.
    pub is_compacted: bool,
    /// Whether only a mirror writes to the topic.
    #[doc(hidden)]
    pub is_mirrored: bool,
}

impl WriteRules {
    /// The rules of a topic on a broker with this default durability.
    pub fn new(settings: &TopicSettings, default: Durability) -> Self {
        Self {
            durability: settings.durability().unwrap_or(default),
            indexes_keys: settings.indexes_keys(),
            stamps_append_time: settings.stamps_append_time(),
            max_batch_bytes: settings.max_batch_bytes(),
            is_compacted: settings.compaction().is_some(),
            is_mirrored: settings.is_mirrored(),
        }
    }

    /// Refuses any writer but a mirror, if the topic is mirrored.
    #[doc(hidden)]
    pub fn check_not_mirrored(&self) -> Result<()> {
        if self.is_mirrored {
            return Err(err!(
                Unsupported,
                "the topic is mirrored, and takes no writes until tierlog mirror promote"
            ));
        }
        Ok(())
    }

    /// The batch as the topic stores it, or the reason that it doesn't.
    pub fn admit<'a>(&self, batch: &'a CheckedBatch, now_ms: i64) -> Result<Cow<'a, CheckedBatch>> {
        self.check_not_mirrored()?;
        let size = batch.batch().bytes().len();
        let limit = self.max_batch_bytes;
        if size > limit {
            return Err(err!(
                TooLarge,
                "a batch of {size} bytes is over the limit of {limit} (max.message.bytes)"
            ));
        }
        if self.is_compacted && batch.lacks_a_key() {
            return Err(err!(
                InvalidBatch,
                "a record has no key, which a compacted topic needs (cleanup.policy)"
            ));
        }
        Ok(if self.stamps_append_time {
            Cow::Owned(batch.with_append_time(now_ms))
        } else {
            Cow::Borrowed(batch)
        })
    }
}
