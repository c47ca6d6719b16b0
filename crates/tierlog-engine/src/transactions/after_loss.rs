//! What a repair writes for the transactions that have lost some of their frames.
//!
//! The manifest must have their offsets as in doubt first. An abort that is written here is a guess, and nothing
//! else would keep compaction from removing those records.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_core::batch::CheckedBatch;
use tierlog_core::parts::transactions::{Transaction, TransactionEvent};
use tierlog_core::{
    Aborted, Decision, Durability, Offset, OpenTransaction, PartitionId, ProducerIdAndEpoch, Result,
    TransactionKey, TransactionState,
};
use tierlog_local::frame::Event;

use super::calls::Markers;
use super::{RouterSlot, Site};
use crate::coverage::Coverage;
use crate::leader::Leader;
use crate::log::{Locked, Outcome, SegmentKind};

impl Site {
    /// With no way to any other log.
    pub fn for_a_repair(leader: &Arc<Leader>) -> Self {
        Self { leader: leader.clone(), router: RouterSlot::default() }
    }

    /// Writes the entry of an abort whose marker is in the partition already.
    pub async fn restore_abort_entry(&self, partition: PartitionId, aborted: Aborted) -> Result<()> {
        let entry = CheckedBatch::abort_entry(aborted);
        let origin = self.leader.writer().origin();
        while self.log().lock().append_own_batch(origin, partition.abort_index(), &entry)?
            == Outcome::MustWait
        {
            self.log().wait_to_append(SegmentKind::Regular).await?;
        }
        Ok(())
    }

    /// Aborts a producer's last batches, from `first` on, if their transaction's beginning was lost. The partition would
    /// take no marker for them, and they would be read as committed.
    pub async fn abort_if_never_begun(
        &self,
        partition: PartitionId,
        producer: ProducerIdAndEpoch,
        first: Offset,
    ) -> Result<()> {
        let began_ms = self.log().host().now_ms();
        // A coordinator counts its transactions from 1.
        let key = TransactionKey { producer: producer.id, serial: 0 };
        let begin = |locked: &mut Locked| {
            let known = &locked.state().transactions.partitions;
            let is_unknown = known.get(partition, producer.id).is_none() && !known.is_mirrored(partition);
            let open =
                OpenTransaction { key, producer_epoch: producer.epoch, first, began_ms, is_aborted: false };
            Ok(is_unknown.then_some(Event::Transaction(TransactionEvent::Begin(partition, open))))
        };
        self.leader.writer().append_event(begin).await?;
        if self.open_in(partition)?.iter().any(|open| open.key == key) {
            self.abort_alone(partition, key).await?;
        }
        Ok(())
    }

    /// Ends the transactions that no coordinator will. They would hold up consumers and groups for ever.
    ///
    /// One with offsets that are not `in_doubt` hangs for another reason than this loss, and is left to the operator.
    pub async fn end_stranded(&self, in_doubt: &Coverage) -> Result<()> {
        let stranded = self.stranded(&self.log().lock(), in_doubt);
        for markers in stranded {
            self.write_markers(&markers).await?;
        }
        Ok(())
    }

    fn stranded(&self, locked: &Locked, in_doubt: &Coverage) -> Vec<Markers> {
        let tables = &locked.state().transactions;
        let by_producer = BTreeMap::from_iter(tables.ids.iter().map(|(_, it)| (it.key.producer, it)));
        let is_cluster = self.log().catalog().placement().is_cluster();
        let markers = |key: TransactionKey, has_joined: &dyn Fn(&Transaction) -> bool| {
            let decision = match by_producer.get(&key.producer) {
                Some(coordinated) => decision_if_stranded(key, coordinated, has_joined(coordinated))?,
                // Its coordinator may be another log, which has lost nothing.
                None if is_cluster => return None,
                None => Decision::Abort,
            };
            Some(Markers {
                key,
                decision,
                level: Durability::Async,
                partitions: Vec::new(),
                groups: Vec::new(),
            })
        };

        let mut stranded = Vec::new();
        for (partition, open) in tables.partitions.iter() {
            let live = locked.state().offsets(partition);
            let offsets = open.first.max(live.start)..live.end;
            let is_ours =
                locked.check_carries(partition).is_ok() && !tables.partitions.is_mirrored(partition);
            if is_ours && (offsets.is_empty() || in_doubt.contains(partition, &offsets)) {
                let markers = markers(open.key, &|it| it.partitions.contains(&partition));
                stranded.extend(markers.map(|it| Markers { partitions: vec![partition], ..it }));
            }
        }
        for (group, key) in tables.offsets.iter() {
            let markers = markers(key, &|it| it.groups.get(group).is_some_and(Option::is_some));
            stranded.extend(markers.map(|it| Markers { groups: vec![group.clone()], ..it }));
        }
        stranded
    }
}

/// How a transaction ends in one partition or group, unless its coordinator is going to send a marker there.
fn decision_if_stranded(
    key: TransactionKey,
    coordinated: &Transaction,
    has_joined: bool,
) -> Option<Decision> {
    match coordinated.state {
        _ if coordinated.key != key => Some(Decision::Abort),
        state if state.is_open() && has_joined => None,
        TransactionState::Prepare(decision) | TransactionState::Complete(decision) => Some(decision),
        TransactionState::Empty | TransactionState::Ongoing => Some(Decision::Abort),
    }
}
