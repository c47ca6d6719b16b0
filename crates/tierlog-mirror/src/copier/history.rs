//! Deciding where a partition goes on, from what the target has and what the source's leader says of its history.
//!
//! Offsets alone can look right after the source has lost records and taken others in their place. So the leader is
//! asked where the epoch of the copy's last batch ended, as Kafka's own followers ask (KIP-101 and KIP-279).

use tierlog_core::mirror::{SourceTransaction, Stage, Tip};
use tierlog_core::{Epoch, Offset, TopicId};
use tierlog_http::api::MirroredPartition;

use crate::source::messages::offsets::EpochEnd;

/// A partition at its leader.
#[derive(Clone, Copy, Debug)]
pub(super) struct AtSource {
    pub topic_id: Option<TopicId>,
    pub leader_epoch: Option<Epoch>,
    pub first: Offset,
    pub high_watermark: Offset,
    /// For the epoch of the copy's last batch.
    pub epoch_end: Option<EpochEnd>,
}

/// Where a partition goes on.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Place {
    /// The copy's end.
    pub after: Tip,
    /// The offset to fetch.
    pub from: Offset,
    /// Whether the copy must be moved to that offset even if there is no batch.
    pub is_jump: bool,
    /// The transactions that are open in the copy.
    pub open: Vec<SourceTransaction>,
}

/// An error is the reason to stop.
pub(super) fn place(
    copy: &MirroredPartition,
    source: AtSource,
    skips_expired: bool,
) -> Result<Place, String> {
    let after = copy.tip();
    let from = after.offset.max(source.first);
    let open = copy.open_transactions.iter().map(Into::into).collect();
    if copy.stage == Some(Stage::Empty) {
        return Ok(Place { after, from, is_jump: true, open });
    }
    if copy.source_id.zip(source.topic_id).is_some_and(|(copied, present)| copied != present) {
        return Err("the source's topic was deleted and made again".to_owned());
    }
    if has_diverged(after, source) {
        return Err(format!(
            "the source was truncated, and no longer has all the records that were copied before offset {}",
            after.offset
        ));
    }
    if from > after.offset && !skips_expired {
        return Err(format!(
            "offsets {} to {} expired or were deleted at the source before they were copied; --skip-expired goes on \
             without them",
            after.offset,
            from.0 - 1
        ));
    }
    Ok(Place { after, from, is_jump: from > after.offset, open })
}

fn has_diverged(copy: Tip, source: AtSource) -> bool {
    match (copy.epoch, source.epoch_end) {
        // A new leader's high watermark may be behind for a moment, so it says nothing here.
        (Some(epoch), Some(found)) => found.epoch < epoch || found.end < copy.offset,
        (Some(epoch), None) if source.leader_epoch.is_some_and(|present| present < epoch) => true,
        _ => source.high_watermark < copy.offset,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a copy of topic 1 that ends at 100, in epoch 5.
    fn verdict(source: AtSource, skips_expired: bool) -> Result<u64, String> {
        let mut copy = MirroredPartition::default();
        copy.stage = Some(Stage::Mirrored);
        copy.source_id = Some(TopicId(1));
        copy.end = Offset(100);
        copy.source_epoch = Some(Epoch(5));
        place(&copy, source, skips_expired).map(|place| place.from.0)
    }

    fn ending(epoch: u32, end: u64) -> AtSource {
        AtSource {
            topic_id: Some(TopicId(1)),
            leader_epoch: Some(Epoch(9)),
            first: Offset(0),
            high_watermark: Offset(500),
            epoch_end: Some(EpochEnd { epoch: Epoch(epoch), end: Offset(end) }),
        }
    }

    #[test]
    fn a_source_that_has_grown_again_is_still_found_out() {
        assert_eq!(verdict(ending(5, 100), false), Ok(100));
        assert_eq!(verdict(AtSource { high_watermark: Offset(90), ..ending(5, 120) }, false), Ok(100));
        for truncated in [
            ending(5, 99),
            ending(4, 300),
            AtSource { leader_epoch: Some(Epoch(0)), epoch_end: None, topic_id: None, ..ending(5, 100) },
        ] {
            assert!(verdict(truncated, true).unwrap_err().contains("truncated"), "{truncated:?}");
        }
        let made_again = AtSource { topic_id: Some(TopicId(2)), ..ending(5, 100) };
        assert!(verdict(made_again, true).unwrap_err().contains("made again"));
    }

    #[test]
    fn expired_records_are_skipped_only_if_that_is_asked_for() {
        let overtaken = AtSource { first: Offset(130), ..ending(5, 130) };
        assert!(verdict(overtaken, false).unwrap_err().starts_with("offsets 100 to 129 expired"));
        assert_eq!(verdict(overtaken, true), Ok(130));
    }
}
