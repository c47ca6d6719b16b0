//! Finding the whole batches in what a fetch gave. Only their headers are read: the target checks the rest.

use bytes::Bytes;
use tierlog_core::batch::Batch;
use tierlog_core::mirror::Tip;
use tierlog_core::{ErrorKind, Offset, Result, err, limits, text};

/// Batches that can be appended as they are.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Whole {
    pub batches: Bytes,
    /// Where a copy ends that has them.
    pub tip: Tip,
    /// Whether some offset among them has no batch, or one that compaction has emptied.
    pub has_holes: bool,
}

impl Whole {
    /// The batches from the offset `from` on, up to one that is cut short or cannot be stored. It fails only if there
    /// are none before such a one.
    pub fn of(bytes: Bytes, from: Offset) -> Result<Self> {
        let mut taken = 0..0;
        let mut tip = Tip { offset: from, epoch: None };
        let mut has_holes = false;
        for batch in Batch::each(&bytes) {
            let batch = match check(batch, tip.offset) {
                Ok(batch) => batch,
                Err(error) if taken.is_empty() && error.kind() != ErrorKind::CorruptBatch => {
                    return Err(error);
                }
                Err(_) => break,
            };
            taken.end += batch.bytes().len();
            if batch.end_offset() <= from && tip.offset == from {
                taken.start = taken.end;
                continue;
            }
            has_holes |= batch.base_offset() > tip.offset || batch.is_gap();
            tip = Tip { offset: batch.end_offset(), epoch: batch.known_leader_epoch() };
        }
        Ok(Self { batches: bytes.slice(taken), tip, has_holes })
    }
}

fn check(batch: Result<Batch<'_>>, offset: Offset) -> Result<Batch<'_>> {
    match batch {
        Ok(batch) if batch.bytes().len() > limits::BATCH_BYTES => Err(too_large(offset)),
        Err(error) if error.kind() == ErrorKind::InvalidBatch => Err(err!(
            InvalidBatch,
            "offset {offset} is in a message format before v2, which came with Kafka 0.11"
        )),
        batch => batch,
    }
}

pub(super) fn too_large(offset: Offset) -> tierlog_core::Error {
    err!(
        TooLarge,
        "the batch at offset {offset} is over the limit of {}",
        text::size(limits::BATCH_BYTES as u64)
    )
}

#[cfg(test)]
mod tests {
    use tierlog_core::batch::BatchBuilder;
    use tierlog_core::{Epoch, Record};

    use super::*;

    fn batch_at(offset: u64) -> Vec<u8> {
        let mut builder = BatchBuilder::new(0);
        assert!(builder.push(&Record::new("a"), usize::MAX));
        let batch = builder.finish().unwrap();
        let (front, rest) = batch.placed(Offset(offset), Epoch(7));
        [&front, rest].concat()
    }

    #[test]
    fn earlier_batches_and_one_that_is_cut_short_are_left_out() {
        let bytes = [batch_at(4), batch_at(5), batch_at(9), batch_at(10)[..30].to_vec()].concat();
        let expected = Whole {
            batches: [batch_at(5), batch_at(9)].concat().into(),
            tip: Tip { offset: Offset(10), epoch: Some(Epoch(7)) },
            has_holes: true,
        };
        assert_eq!(Whole::of(bytes.into(), Offset(5)), Ok(expected));
    }

    #[test]
    fn an_old_format_is_refused_once_all_before_it_is_copied() {
        let mut old = batch_at(1);
        old[16] = 1;
        let before = Whole::of([batch_at(0), old.clone()].concat().into(), Offset(0)).unwrap();
        assert_eq!((before.tip.offset, before.has_holes), (Offset(1), false));
        let refusal = Whole::of(old.into(), Offset(1)).unwrap_err();
        assert_eq!(
            refusal.to_string(),
            "offset 1 is in a message format before v2, which came with Kafka 0.11"
        );
    }
}
