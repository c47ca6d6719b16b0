//! What a Kafka client gets where records have been removed.

use tierlog_core::batch::Batch;
use tierlog_core::{Offset, PartitionId};

use super::{UNTIL_DELETED, archive, create_compacted, fetch, new_rig};
use crate::simulation::entries::{compact, erase, put, text};
use crate::simulation::rig::{Broker, rest};

/// Fetches from each offset up to `end`. Every reply must lead to the next of the offsets that are `left`.
async fn assert_each_fetch_has_a_record(broker: &Broker, partition: PartitionId, left: &[u64], end: u64) {
    for max_bytes in [1, usize::MAX] {
        for from in 0..end {
            let fetched = fetch(broker, partition, from, max_bytes).await;
            let mut offsets = Vec::new();
            for bytes in fetched.batches.iter().map(|slice| slice.clone().into_bytes()) {
                for batch in Batch::each(&bytes).map(Result::unwrap) {
                    assert!(batch.has_its_checksum());
                    offsets.extend(batch.records(&bytes).unwrap().iter().map(|it| it.unwrap().offset.0));
                }
            }
            let next = left.iter().find(|offset| **offset >= from);
            assert_eq!(
                offsets.iter().find(|offset| **offset >= from),
                next,
                "from {from}, in {max_bytes} bytes"
            );
            if next.is_none() {
                assert_eq!(fetched.end_offset(), Some(Offset(end)), "from {from}, in {max_bytes} bytes");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_at_an_offset_removed_from_an_archives_end_gives_the_next_archives_records() {
    let broker = new_rig().start_empty().await;
    let partition = create_compacted(&broker, "t", &[]).await;
    archive(&broker, "t", &["a=1 b=2 b=3", "b=4 c=5"]).await;
    compact(&*broker).await;
    assert_eq!(text(&broker.records("t", Offset(2)).await.unwrap()), "3:b=4 4:c=5");
    assert_each_fetch_has_a_record(&broker, partition, &[0, 3, 4], 5).await;
}

#[tokio::test(start_paused = true)]
async fn no_reply_is_only_empty_batches_after_compaction_unless_the_partition_ends() {
    let broker = new_rig().start_empty().await;
    let partition = create_compacted(&broker, "t", &[("delete.retention.ms", "0")]).await;
    archive(&broker, "t", &["a=1 a=2", "a=3", "a=4", "a=5", "a=6 b=7 a=8", "a=9", "a"]).await;
    compact(&*broker).await;
    assert_each_fetch_has_a_record(&broker, partition, &[6], 10).await;
    put(&*broker, "t", "c=10").await;
    assert_each_fetch_has_a_record(&broker, partition, &[6, 10], 11).await;
}

#[tokio::test(start_paused = true)]
async fn no_reply_is_only_empty_batches_during_an_erasure_or_after_it() {
    let broker = new_rig().start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    archive(&broker, "t", &["a=1", "b=2 a=3 a=4", "a=5"]).await;
    for entries in ["a=6", "a=7 c=8 a=9", "d=10", "a=11"] {
        put(&*broker, "t", entries).await;
    }
    broker.process.link.hold("archives/");
    erase(&*broker, "t", "a").await;
    assert_each_fetch_has_a_record(&broker, partition, &[1, 7, 9], 11).await;
    broker.process.link.release();
    rest(UNTIL_DELETED).await;
    assert_each_fetch_has_a_record(&broker, partition, &[1, 7, 9], 11).await;
}
