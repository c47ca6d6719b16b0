//! The batches that only a broker makes: markers, entries of an abort index, and gaps.

use bytes::{BufMut, Bytes};

use super::{
    ATTRIBUTES_AT, Batch, BatchBuilder, CONTROL_BIT, COUNT_AT, CheckedBatch, HEADER_BYTES, LENGTH_END,
    MAX_TIMESTAMP_AT, PRODUCER_AT, Records, TRANSACTIONAL_BIT, TimeRange, write_checksum,
};
use crate::{Aborted, Decision, Offset, ProducerId, ProducerIdAndEpoch, Record, Result, err};

impl CheckedBatch {
    /// Kafka's control batch that ends a transaction. No search by time finds it.
    #[doc(hidden)]
    pub fn marker(producer: ProducerIdAndEpoch, decision: Decision, now_ms: i64) -> Self {
        // The value is a version and the coordinator's epoch, which is of no use to consumers.
        let record = Record::new(vec![0; 6]).with_key(marker_key(decision).to_vec()).at(now_ms);
        of_one_record(&record, TimeRange::EMPTY, |bytes| {
            (&mut bytes[ATTRIBUTES_AT..]).put_u16(TRANSACTIONAL_BIT | CONTROL_BIT);
            let mut out = &mut bytes[PRODUCER_AT..];
            out.put_i64(producer.id.0);
            out.put_i16(producer.epoch);
        })
    }

    /// An entry of a partition's abort index. Its two times are the transaction's first and last offsets, so whatever
    /// finds batches by time finds the transactions that overlap some offsets. Its one value is the producer's id.
    #[doc(hidden)]
    pub fn abort_entry(Aborted { first, last, producer }: Aborted) -> Self {
        let times = TimeRange::of_offsets(first, last);
        let record = Record::new(producer.0.to_be_bytes().to_vec()).at(times.min_ms);
        of_one_record(&record, times, |bytes| (&mut bytes[MAX_TIMESTAMP_AT..]).put_i64(times.max_ms))
    }

    /// The same batch as part of its producer's transaction.
    #[doc(hidden)]
    pub fn in_transaction(&self) -> Self {
        let mut bytes = self.bytes.to_vec();
        (&mut bytes[ATTRIBUTES_AT..]).put_u16(self.batch().attributes() | TRANSACTIONAL_BIT);
        write_checksum(&mut bytes);
        Self { bytes: bytes.into(), ..self.clone() }
    }
}

/// A version and the decision.
fn marker_key(decision: Decision) -> [u8; 4] {
    [0, 0, 0, u8::from(decision == Decision::Commit)]
}

/// Checks that a control batch ends a transaction, unless compaction has emptied it.
pub(super) fn check_marker(batch: Batch<'_>, records: &Records) -> Result<()> {
    let Some(record) = records.iter().next().transpose()? else { return Ok(()) };
    let has_decision =
        [Decision::Abort, Decision::Commit].iter().any(|it| record.key == Some(&marker_key(*it)));
    if has_decision && batch.is_transactional() && batch.span() == 1 {
        Ok(())
    } else {
        Err(err!(InvalidBatch, "the control batch is not a transaction's marker"))
    }
}

fn of_one_record(record: &Record, times: TimeRange, edit_header: impl FnOnce(&mut [u8])) -> CheckedBatch {
    let mut builder = BatchBuilder::new(0);
    assert!(builder.push(record, usize::MAX), "the record is tiny");
    let mut bytes = builder.finish().expect("it has a record").bytes.to_vec();
    edit_header(&mut bytes);
    write_checksum(&mut bytes);
    CheckedBatch { bytes: bytes.into(), times, terms: Vec::new(), lacks_a_key: false }
}

impl TimeRange {
    /// What stands for these offsets, both included, in an abort index.
    #[doc(hidden)]
    pub fn of_offsets(first: Offset, last: Offset) -> Self {
        let time = |offset: Offset| i64::try_from(offset.0).unwrap_or(i64::MAX);
        Self { min_ms: time(first), max_ms: time(last) }
    }
}

impl Batch<'_> {
    /// Whether it is part of a transaction, or the marker that ends one.
    #[doc(hidden)]
    pub fn is_transactional(self) -> bool {
        self.attributes() & TRANSACTIONAL_BIT != 0
    }

    /// Whether it is a marker.
    #[doc(hidden)]
    pub fn is_control(self) -> bool {
        self.attributes() & CONTROL_BIT != 0
    }

    /// Whether it belongs to one of these transactions, which are [sorted](Aborted::sort_by_producer).
    #[doc(hidden)]
    pub fn is_aborted(self, aborted: &[Aborted]) -> bool {
        let Some(sequence) = self.sequence().filter(|_| self.is_transactional()) else { return false };
        let offset = self.base_offset();
        let begun = aborted.partition_point(|it| (it.producer, it.first) <= (sequence.producer, offset));
        aborted[..begun].last().is_some_and(|it| it.producer == sequence.producer && offset <= it.last)
    }

    /// Whether it is the marker of a commit. `owner` is the buffer that it lies in.
    #[doc(hidden)]
    pub fn is_commit_marker(self, owner: &Bytes) -> Result<bool> {
        if !self.is_control() {
            return Ok(false);
        }
        let records = self.records(owner)?;
        let marker = records.iter().next().transpose()?;
        Ok(marker.is_some_and(|marker| marker.key == Some(&marker_key(Decision::Commit))))
    }

    /// What an [entry of an abort index](CheckedBatch::abort_entry) says.
    #[doc(hidden)]
    pub fn as_abort_entry(self) -> Result<Aborted> {
        // The value ends one byte before the batch does: the count of headers follows.
        let value = self.0[HEADER_BYTES..].split_last().and_then(|(_, rest)| rest.last_chunk());
        let value = value.ok_or_else(|| err!(Damaged, "an entry of an abort index is cut short"))?;
        Ok(Aborted {
            first: Offset(self.base_timestamp_ms().cast_unsigned()),
            last: Offset(u64::from_be_bytes(self.field(MAX_TIMESTAMP_AT))),
            producer: ProducerId(i64::from_be_bytes(*value)),
        })
    }

    /// A batch with no records that spans the same offsets, so that a reader moves past them.
    #[doc(hidden)]
    pub fn as_gap(self) -> Bytes {
        let mut bytes = self.0[..HEADER_BYTES].to_vec();
        (&mut bytes[8..]).put_u32((HEADER_BYTES - LENGTH_END) as u32);
        (&mut bytes[ATTRIBUTES_AT..]).put_u16(0);
        bytes[PRODUCER_AT..COUNT_AT].fill(0xff); // No producer, epoch or sequence.
        (&mut bytes[COUNT_AT..]).put_u32(0);
        write_checksum(&mut bytes);
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn a_marker_is_kafkas_and_no_client_can_write_one() {
        let marker =
            CheckedBatch::marker(ProducerIdAndEpoch { id: ProducerId(7), epoch: 3 }, Decision::Commit, 5);
        let records = marker.batch().records(&marker.bytes).unwrap();
        let record = records.iter().next().unwrap().unwrap();
        assert_eq!((record.key, record.value), (Some(&[0, 0, 0, 1][..]), Some(&[0; 6][..])));
        for check in [CheckedBatch::check, CheckedBatch::check_and_number] {
            assert_eq!(check(marker.bytes.clone()).unwrap_err().kind(), ErrorKind::InvalidBatch);
        }
        assert_eq!(CheckedBatch::check_stored(marker.bytes.clone()).unwrap().terms(), []);
    }

    #[test]
    fn an_entry_of_an_abort_index_reads_back_and_a_gap_keeps_its_span() {
        let aborted = Aborted { first: Offset(3), last: Offset(1 << 40), producer: ProducerId(9) };
        let entry = CheckedBatch::abort_entry(aborted);
        assert_eq!(entry.batch().as_abort_entry(), Ok(aborted));

        let bytes = entry.batch().as_gap();
        let gap = Batch::first_of(&bytes).unwrap();
        assert!(gap.has_its_checksum() && gap.sequence().is_none());
        assert_eq!((gap.span(), gap.records(&bytes).unwrap().iter().count()), (1, 0));
    }
}
