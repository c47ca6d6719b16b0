//! Transactions in one log: what readers see in each tier, and what timeouts, restarts and lost tails do.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tierlog_core::Decision::{Abort, Commit};
use tierlog_core::TransactionProtocol::{self, Explicit, Implicit};
use tierlog_core::parts::transactions::Joining;
use tierlog_core::{
    Durability, ErrorKind, Format, Isolation, Offset, PartitionId, Record, StorageAdapter, Transactions,
    Upgrades, Want,
};

use super::rig::{Broker, EVERYTHING, Rig, rest};
use crate::ReaderMode;
use crate::simulation::transactor::{Producer, TRANSACTION_TIMEOUT, numbers};

async fn start(rig: &mut Rig, protocol: TransactionProtocol) -> (Broker, PartitionId, Producer) {
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    let producer = Producer::start(&*broker, "id", protocol).await.unwrap();
    (broker, partition, producer)
}

/// Transactions of one record each. Those with odd numbers are aborted.
async fn alternate(
    broker: &Broker,
    producer: &mut Producer,
    partition: PartitionId,
    numbers: std::ops::Range<u64>,
) {
    for number in numbers {
        producer.write(&**broker, partition, number).await.unwrap();
        producer.end(&**broker, if number % 2 == 0 { Commit } else { Abort }).await.unwrap();
    }
}

async fn aborted_from(broker: &Broker, partition: PartitionId, offset: u64) -> Vec<u64> {
    let want = Want::new(partition, Offset(offset), 1);
    let fetched = broker.fetch_raw(&[want], 1, Isolation::Committed).await.remove(0).unwrap();
    assert!(!fetched.batches.is_empty());
    fetched.aborted.iter().map(|aborted| aborted.first.0).collect()
}

#[tokio::test(start_paused = true)]
async fn every_reader_sees_only_committed_records_in_every_tier() {
    for protocol in [Explicit, Implicit] {
        let mut rig = Rig::new(0);
        let (broker, partition, mut producer) = start(&mut rig, protocol).await;
        alternate(&broker, &mut producer, partition, 0..5).await;
        producer.write(&*broker, partition, 5).await.unwrap();
        broker.write("t", "0", Record::new("6").with_key("id")).await.unwrap();
        let check = async |storage: &dyn StorageAdapter| {
            assert_eq!(numbers(storage, partition, "id").await.unwrap(), [0, 2, 4]);
            let found = storage.read_by_key("t", "0", b"id", Offset(0), EVERYTHING).await.unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(|stored| stored.offset.0)), [0, 4, 8]);
            assert_eq!(
                storage.read_by_offset("t", "0", Offset(1), EVERYTHING).await.unwrap()[0].offset,
                Offset(4)
            );
            assert_eq!(storage.bounds(partition).await.unwrap().end, Offset(10));
        };
        check(&*broker).await;
        broker.offload(true).await.unwrap();
        check(&*broker).await;
        check(&*rig.read(ReaderMode::Snapshot).await.unwrap()).await;
        assert!(rig.verify().await.unwrap().is_sound());

        broker.close().await.unwrap();
        broker.kill().await;
        let restored = rig.start_empty().await;
        rest(TRANSACTION_TIMEOUT.as_secs() + 2).await;
        assert_eq!(numbers(&*restored, partition, "id").await.unwrap(), [0, 2, 4, 6]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_has_expired_cannot_go_on_and_neither_half_is_seen() {
    for protocol in [Explicit, Implicit] {
        let (broker, partition, mut producer) = start(&mut Rig::new(0), protocol).await;
        producer.write(&*broker, partition, 1).await.unwrap();
        rest(10).await;
        assert!(broker.tiers().await.open_transaction_age_ms >= 10_000);
        rest(TRANSACTION_TIMEOUT.as_secs()).await;
        assert_eq!(broker.tiers().await.open_transaction_age_ms, 0);
        assert_eq!(
            producer.write(&*broker, partition, 2).await.unwrap_err().kind(),
            ErrorKind::ProducerFenced
        );
        assert_eq!(producer.end(&*broker, Commit).await.unwrap_err().kind(), ErrorKind::ProducerFenced);
        assert_eq!(broker.bounds(partition).await.unwrap().end, Offset(2));
        assert_eq!(numbers(&*broker, partition, "id").await.unwrap(), [0; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_abort_many_archives_later_is_listed_at_no_cost_for_each_archive() {
    let mut requests = Vec::new();
    for archives in [3, 12] {
        let mut rig = Rig::new(0);
        let (broker, partition, mut producer) = start(&mut rig, Implicit).await;
        for number in 0..archives {
            producer.write(&*broker, partition, number).await.unwrap();
            broker.offload(true).await.unwrap();
        }
        producer.end(&*broker, Abort).await.unwrap();
        // The records are in the bucket, and their abort is not.
        assert_eq!(aborted_from(&broker, partition, 1).await, [0]);
        broker.offload(true).await.unwrap();
        broker.kill().await;

        let restored = rig.start_empty().await;
        let before = restored.tiers().await.bucket.requests.get;
        let want = Want { until: Offset(2), ..Want::new(partition, Offset(1), 1) };
        let fetched = restored.fetch_raw(&[want], 1, Isolation::Committed).await.remove(0).unwrap();
        assert_eq!(Vec::from_iter(fetched.aborted.iter().map(|it| (it.first.0, it.last.0))), [(0, archives)]);
        requests.push(restored.tiers().await.bucket.requests.get - before);
    }
    assert_eq!(requests[0], requests[1]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_and_its_offsets_go_on_after_a_kill() {
    let mut rig = Rig::new(0);
    rig.options.durability = Durability::Sync;
    let (broker, partition, mut producer) = start(&mut rig, Implicit).await;
    producer.write(&*broker, partition, 1).await.unwrap();
    producer.commit_offset(&*broker, partition, 1).await.unwrap();
    let broker = rig.start(&broker.kill().await).await.unwrap();
    assert_eq!(broker.unstable_commits("id").await.unwrap(), [partition]);
    assert_eq!(broker.group_commits("id").await.unwrap(), []);
    producer.end(&*broker, Commit).await.unwrap();
    assert_eq!(broker.unstable_commits("id").await.unwrap(), []);
    assert_eq!(broker.group_commits("id").await.unwrap()[0].1.metadata, "1");
    assert_eq!(numbers(&*broker, partition, "id").await.unwrap(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_first_half_was_lost_cannot_commit_the_second() {
    for (protocol, next_level) in
        [(Explicit, Durability::Async), (Implicit, Durability::Async), (Implicit, Durability::Bucket)]
    {
        let mut rig = Rig::new(0);
        rig.options.ship_interval = None;
        let (broker, partition, mut producer) = start(&mut rig, protocol).await;
        let other = broker.create("u", &[]).await.unwrap();
        broker.offload(false).await.unwrap();
        producer.write(&*broker, partition, 1).await.unwrap();
        broker.kill().await;

        // The loss is still known after a further start, which has lost nothing itself.
        rig.options.ship_interval = Some(Duration::from_secs(1));
        rig.options.durability = next_level;
        let restored = rig.start_empty().await;
        restored.close().await.unwrap();
        let again = rig.start(&restored.kill().await).await.unwrap();
        assert_eq!(producer.write(&*again, other, 1).await.unwrap_err().kind(), ErrorKind::ProducerFenced);
        assert_eq!(producer.end(&*again, Commit).await.unwrap_err().kind(), ErrorKind::ProducerFenced);
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscription_moves_past_a_marker_and_so_outlives_its_trim() {
    let (broker, partition, mut producer) = start(&mut Rig::new(0), Implicit).await;
    alternate(&broker, &mut producer, partition, 0..2).await;
    let storage = Arc::new(broker.engine);
    let mut records = storage.clone().subscribe("t", "0", Offset(0)).await.unwrap();
    assert_eq!(records.next().await.unwrap().unwrap().offset, Offset(0));
    storage.trim(partition, Offset(4)).await.unwrap();
    storage.write("t", "0", Record::new("next")).await.unwrap();
    assert_eq!(records.next().await.unwrap().unwrap().offset, Offset(4));
}

#[tokio::test(start_paused = true)]
async fn at_bucket_a_partition_that_was_added_is_still_added_on_a_new_disk() {
    let mut rig = Rig::new(0);
    rig.options.durability = Durability::Bucket;
    let (broker, partition, producer) = start(&mut rig, Explicit).await;
    broker
        .add(&producer.identity, Joining { partitions: vec![partition], ..Joining::default() })
        .await
        .unwrap();
    broker.kill().await;
    assert_eq!(rig.start_empty().await.begin_in(&producer.identity, Explicit, &[partition]).await, [Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn aborts_do_not_grow_the_manifest() {
    let mut sizes = Vec::new();
    for transactions in [200, 2000] {
        let mut rig = Rig::new(0);
        // One archive holds them all.
        rig.options.segment_size = 32 << 20;
        let (broker, partition, mut producer) = start(&mut rig, Explicit).await;
        alternate(&broker, &mut producer, partition, 0..transactions).await;
        broker.offload(true).await.unwrap();
        assert_eq!(aborted_from(&broker, partition, 102).await, [102]);
        sizes.push(rig.get(rig.keys("meta/0/manifests/").await.last().unwrap()).await.len());
    }
    assert!(sizes[1] <= sizes[0] + 16, "{sizes:?}");
}

#[tokio::test(start_paused = true)]
async fn a_trim_into_an_aborted_transaction_does_not_show_the_rest_of_it() {
    let (broker, partition, mut producer) = start(&mut Rig::new(0), Implicit).await;
    alternate(&broker, &mut producer, partition, 0..2).await;
    producer.write(&*broker, partition, 7).await.unwrap();
    alternate(&broker, &mut producer, partition, 9..11).await;
    broker.offload(true).await.unwrap();
    broker.trim(partition, Offset(5)).await.unwrap();
    rest(7200).await;
    assert_eq!(numbers(&*broker, partition, "id").await.unwrap(), [10]);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_does_not_show_trimmed_records_whose_abort_has_been_deleted() {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_mins(1);
    let (broker, partition, mut producer) = start(&mut rig, Implicit).await;
    // Another topic keeps the record's archive, and nothing that of its abort.
    broker.create("other", &[]).await.unwrap();
    broker.fill("other", 100, 1000).await;
    producer.write(&*broker, partition, 1).await.unwrap();
    broker.offload(true).await.unwrap();
    producer.end(&*broker, Abort).await.unwrap();
    broker.offload(true).await.unwrap();
    let archives = rig.keys("archives/").await;

    let snapshot = rig.read(ReaderMode::Snapshot).await.unwrap();
    broker.trim(partition, Offset(2)).await.unwrap();
    rest(1800).await;
    let left = rig.keys("archives/").await;
    assert_eq!(Vec::from_iter(archives.iter().map(|key| left.contains(key))), [true, false]);
    let record = Want { until: Offset(1), ..Want::new(partition, Offset(0), usize::MAX) };
    let fetched = snapshot.fetch_raw(&[record], usize::MAX, Isolation::Committed).await.remove(0);
    assert_eq!(fetched.map(|it| it.aborted).map_err(|error| error.kind()), Err(ErrorKind::OffsetOutOfRange));
    assert_eq!(snapshot.bounds(partition).await.unwrap().first, Offset(2));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_in_format_1_has_transactions_once_it_is_raised() {
    let mut rig = Rig::new(0);
    rig.options.new_bucket_format = Format::V1;
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[]).await.unwrap();
    let refusal = Producer::start(&*broker, "id", Implicit).await.err().unwrap();
    assert!(refusal.to_string().contains("tierlog upgrade"));
    broker.upgrade().await.unwrap();
    let mut producer = Producer::start(&*broker, "id", Implicit).await.unwrap();
    alternate(&broker, &mut producer, partition, 0..3).await;
    let broker = rig.start(&broker.kill().await).await.unwrap();
    assert_eq!(numbers(&*broker, partition, "id").await.unwrap(), [0, 2]);
}
