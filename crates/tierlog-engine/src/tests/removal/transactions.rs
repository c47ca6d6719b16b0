//! Compaction and erasure among transactions.

use tierlog_core::batch::{Batch, Codec};
use tierlog_core::{Decision, PartitionId, StorageAdapter, TransactionProtocol};

use super::{UNTIL_DELETED, archive, create_compacted, fetch, new_rig};
use crate::simulation::entries::{compact, erase, put, records, shown};
use crate::simulation::rig::{Broker, rest};
use crate::simulation::transactor::Producer;

/// A topic `t` whose tombstones have no grace, with a transactional producer.
struct Topic {
    broker: Broker,
    partition: PartitionId,
    producer: Producer,
}

impl Topic {
    async fn start(settings: &[(&str, &str)]) -> Self {
        let broker = new_rig().start_empty().await;
        let partition =
            create_compacted(&broker, "t", &[settings, &[("delete.retention.ms", "0")]].concat()).await;
        let producer = Producer::start(&*broker, "id", TransactionProtocol::Explicit).await.unwrap();
        Self { broker, partition, producer }
    }

    async fn send(&mut self, entries: &str) {
        self.producer.send(&*self.broker, self.partition, &records(entries), Codec::None).await.unwrap();
    }

    async fn end(&mut self, decision: Decision) {
        self.producer.end(&*self.broker, decision).await.unwrap();
    }

    /// What a Kafka consumer gets: the aborted transactions that it is told of, and each batch that is no gap.
    async fn batches(&self) -> String {
        let mut words = Vec::new();
        let mut from = 0;
        loop {
            let fetched = fetch(&self.broker, self.partition, from, usize::MAX).await;
            let Some(end) = fetched.end_offset() else { return words.join(" ") };
            for entry in fetched.aborted.iter().map(|it| format!("aborted:{}-{}", it.first, it.last)) {
                if !words.contains(&entry) {
                    words.push(entry);
                }
            }
            for bytes in fetched.batches.into_iter().map(|slice| slice.into_bytes()) {
                for batch in Batch::each(&bytes).map(Result::unwrap) {
                    let kind = match (batch.is_control(), batch.is_commit_marker(&bytes).unwrap()) {
                        (false, _) if batch.is_gap() => continue,
                        (false, _) => "data",
                        (true, true) => "commit",
                        (true, false) => "abort",
                    };
                    assert!(batch.count() > 0, "a marker is empty");
                    words.push(format!("{}:{kind}", batch.base_offset()));
                }
            }
            from = end.0;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn markers_survive_keys_with_the_same_bytes() {
    let (abort_key, commit_key) = ("\0\0\0\0", "\0\0\0\x01");
    let mut topic = Topic::start(&[]).await;
    put(&*topic.broker, "t", &format!("{abort_key}=1 {commit_key}=2")).await;
    topic.send("a=3").await;
    topic.end(Decision::Commit).await;
    topic.send("a=4").await;
    topic.end(Decision::Abort).await;
    compact(&*topic.broker).await;
    assert_eq!(topic.batches().await.replace("aborted:4-5 ", ""), "0:data 2:data 3:commit 5:abort");
    assert_eq!(shown(&*topic.broker, "t").await, format!("0:{abort_key}=1 1:{commit_key}=2 2:a=3"));

    put(&*topic.broker, "t", &format!("{abort_key}=5 {commit_key}=6")).await;
    compact(&*topic.broker).await;
    assert_eq!(topic.batches().await, "aborted:4-5 2:data 3:commit 5:abort 6:data");
    erase(&*topic.broker, "t", &format!("{abort_key} {commit_key}")).await;
    assert_eq!(topic.batches().await, "aborted:4-5 2:data 3:commit 5:abort");
    rest(UNTIL_DELETED).await;
    assert_eq!(topic.batches().await, "aborted:4-5 2:data 3:commit 5:abort");
}

#[tokio::test(start_paused = true)]
async fn an_aborts_marker_and_entry_outlive_its_records_across_archives() {
    let mut topic = Topic::start(&[("min.compaction.lag.ms", "10000")]).await;
    topic.send("a=1").await;
    topic.broker.offload(true).await.unwrap();
    rest(12).await;
    topic.send("a=2").await;
    topic.end(Decision::Abort).await;
    // Only the first archive is old enough.
    compact(&*topic.broker).await;
    assert_eq!(topic.batches().await, "aborted:0-2 1:data 2:abort");
    assert_eq!(shown(&*topic.broker, "t").await, "");

    topic.send("b=3").await;
    topic.end(Decision::Commit).await;
    for _ in 0..2 {
        rest(UNTIL_DELETED).await;
        compact(&*topic.broker).await;
        assert_eq!(topic.batches().await, "aborted:0-2 2:abort 3:data 4:commit");
        assert_eq!(shown(&*topic.broker, "t").await, "3:b=3");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_supersedes_nothing() {
    let mut topic = Topic::start(&[]).await;
    topic.send("k=0 k=1").await;
    topic.end(Decision::Commit).await;
    topic.send("k=2").await;
    assert_eq!(compact(&*topic.broker).await.records, 1);
    topic.end(Decision::Abort).await;
    assert_eq!(shown(&*topic.broker, "t").await, "1:k=1");
    assert_eq!(compact(&*topic.broker).await.records, 1);
    assert_eq!(shown(&*topic.broker, "t").await, "1:k=1");
}

#[tokio::test(start_paused = true)]
async fn a_commits_marker_goes_only_after_its_records() {
    let mut topic = Topic::start(&[]).await;
    for entries in ["a=1", "b=2", "c=3", "d=4"] {
        topic.send(entries).await;
        topic.end(Decision::Commit).await;
    }
    archive(&topic.broker, "t", &["b=5 d=6"]).await;
    compact(&*topic.broker).await;
    assert_eq!(topic.batches().await, "0:data 1:commit 4:data 5:commit 8:data");
}
