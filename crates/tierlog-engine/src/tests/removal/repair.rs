//! Repairs among transactions: what is made again, what is reported as in doubt, and what compaction then keeps.

use std::sync::Arc;

use tierlog_bucket::Store;
use tierlog_bucket::archive::ArchiveReader;
use tierlog_bucket::layout::{Layout, Object, ObjectKind};
use tierlog_core::Decision::{Abort, Commit};
use tierlog_core::batch::{Batch, Codec};
use tierlog_core::{
    Decision, Durability, LogId, Offset, PartitionId, StorageAdapter, TransactionProtocol, Transactions,
};

use super::{create_compacted, fetch, new_rig};
use crate::audit::repair_on;
use crate::simulation::entries::{compact, erase, put, records, shown};
use crate::simulation::faulty_disk::Disk;
use crate::simulation::rig::{Broker, Rig, rest};
use crate::simulation::stored::Stored;
use crate::simulation::transactor::Producer;
use crate::state::Manifest;
use crate::{Offsets, Report};

/// A compacted topic `t` with a transactional producer. Each write has a tail chunk of its own.
struct Topic {
    rig: Rig,
    broker: Broker,
    partition: PartitionId,
    producer: Producer,
}

/// The same, once its broker is gone.
struct Stopped {
    rig: Rig,
    partition: PartitionId,
    /// A new one, on which it is repaired and started.
    disk: Arc<Disk>,
    leaders_disk: Arc<Disk>,
}

impl Topic {
    async fn start() -> Self {
        let mut rig = new_rig();
        rig.options.durability = Durability::Bucket;
        let broker = rig.start_empty().await;
        let partition = create_compacted(&broker, "t", &[("delete.retention.ms", "0")]).await;
        broker.create("other", &[]).await.unwrap();
        let producer = Producer::start(&*broker, "id", TransactionProtocol::Explicit).await.unwrap();
        Self { rig, broker, partition, producer }
    }

    async fn send(&mut self, entries: &str) {
        self.producer.send(&*self.broker, self.partition, &records(entries), Codec::None).await.unwrap();
    }

    async fn end(&mut self, decision: Decision) {
        self.producer.end(&*self.broker, decision).await.unwrap();
    }

    async fn transact(&mut self, entries: &str, decision: Decision) {
        self.send(entries).await;
        self.end(decision).await;
    }

    /// Archives the log so far, and gives the key of the archive that has the topic's part.
    async fn archive(&self) -> String {
        self.broker.offload(false).await.unwrap();
        self.rig.keys("archives/").await.pop().unwrap()
    }

    /// The chunks that have landed since there were only these.
    async fn chunks_since(&self, earlier: &[String]) -> Vec<String> {
        self.rig.chunks().await.into_iter().filter(|key| !earlier.contains(key)).collect()
    }

    /// The last chunks show that those before them had landed.
    async fn stop(self) -> Stopped {
        for _ in 0..2 {
            put(&*self.broker, "other", "a=0").await;
        }
        let leaders_disk = self.broker.kill().await;
        Stopped { rig: self.rig, partition: self.partition, disk: Disk::new(), leaders_disk }
    }
}

impl Stopped {
    async fn remove(&self, keys: &[String]) {
        assert!(!keys.is_empty());
        for key in keys {
            self.rig.remove(key).await;
        }
    }

    async fn manifest(&self) -> Vec<u8> {
        self.rig.get(self.rig.keys("meta/0/manifests/").await.last().unwrap()).await
    }

    /// Flips a bit in an archive's first block of a partition.
    async fn damage_block(&mut self, key: &str, partition: PartitionId) {
        let process = self.rig.process(&Disk::new());
        let store = Store::connect(&process.options.bucket, process.host.clone(), false).unwrap();
        let object = Object::parse(ObjectKind::Archive, key.rsplit('/').next().unwrap()).unwrap();
        let mut bytes = self.rig.get(key).await;
        let archive =
            ArchiveReader::open(&store, Layout(LogId(0)), object, bytes.len() as u64).await.unwrap();
        let block = archive.block_rows().find(|row| row.partition == partition).unwrap();
        bytes[block.range.end as usize - 1] ^= 1;
        self.rig.put(key, bytes).await;
    }

    /// Checks too that all it leaves in doubt was foretold, and is listed from then on.
    async fn repair(&mut self) -> Report {
        let foretold = self.rig.assess(&self.disk).await.unwrap();
        assert!(!foretold.is_sound());
        let report = self.rig.repair(&self.disk).await.unwrap();
        for offset in in_t(&report.in_doubt) {
            assert!(in_t(&foretold.in_doubt).contains(&offset), "{foretold:?} lacks {offset}");
        }
        let verified = self.rig.verify().await.unwrap();
        assert!(verified.is_sound() && verified.in_doubt == report.in_doubt, "{verified:?}");
        report
    }

    /// Starts a broker, and lets it end what its producers have left open.
    async fn start(&mut self) -> Broker {
        let broker = self.rig.start(&self.disk).await.unwrap();
        rest(2).await;
        broker
    }
}

fn in_t(runs: &[Offsets]) -> Vec<u64> {
    let of_t = runs.iter().filter(|run| run.topic == "t");
    of_t.flat_map(|run| run.offsets.start.0..run.offsets.end.0).collect()
}

/// The offsets of the aborted transactions that a Kafka consumer is told of, with the first batch from `offset` on.
async fn aborted_at(broker: &Broker, partition: PartitionId, offset: u64) -> Vec<(u64, u64)> {
    fetch(broker, partition, offset, 1).await.aborted.iter().map(|it| (it.first.0, it.last.0)).collect()
}

/// Often enough for tombstones and markers to have had their grace.
async fn compact_fully(broker: &Broker) {
    for _ in 0..3 {
        compact(&**broker).await;
        rest(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_is_not_told_of_an_abort_whose_marker_was_given_up() {
    let mut topic = Topic::start().await;
    topic.send("a=aborted").await;
    topic.archive().await;
    topic.end(Abort).await;
    let with_marker = topic.archive().await;
    topic.transact("b=1", Commit).await;
    let mut stopped = topic.stop().await;
    stopped.damage_block(&with_marker, stopped.partition).await;

    let report = stopped.repair().await;
    assert_eq!((in_t(&report.lost), in_t(&report.in_doubt)), (vec![1], vec![]));
    let broker = stopped.start().await;
    assert_eq!(aborted_at(&broker, stopped.partition, 0).await, [(0, 1)]);
    assert_eq!(aborted_at(&broker, stopped.partition, 1).await, []);
    assert_eq!(shown(&*broker, "t").await, "2:b=1");
}

#[tokio::test(start_paused = true)]
async fn lost_abort_entries_are_made_again_from_their_markers() {
    let mut topic = Topic::start().await;
    topic.transact("k=committed", Commit).await;
    topic.transact("k=aborted", Abort).await;
    let with_entry = topic.archive().await;
    topic.transact("k=aborted", Abort).await;
    topic.transact("k=aborted", Abort).await;
    topic.archive().await;
    let mut stopped = topic.stop().await;
    stopped.damage_block(&with_entry, stopped.partition.abort_index()).await;

    assert_eq!(in_t(&stopped.rig.verify().await.unwrap().in_doubt), [2, 3]);
    let report = stopped.repair().await;
    assert_eq!((report.lost, report.in_doubt), (vec![], vec![]));
    // The repair's disk has the new entry, and not the two that should come after it.
    let broker = stopped.start().await;
    for first in [2, 4, 6] {
        assert_eq!(aborted_at(&broker, stopped.partition, first).await, [(first, first + 1)]);
    }
    compact_fully(&broker).await;
    assert_eq!(shown(&*broker, "t").await, "0:k=committed");
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_made_again_does_not_abort_its_producers_open_transaction() {
    let mut topic = Topic::start().await;
    topic.transact("k=aborted", Abort).await;
    let with_entry = topic.archive().await;
    topic.send("k=open").await;
    let mut stopped = topic.stop().await;
    stopped.damage_block(&with_entry, stopped.partition.abort_index()).await;

    assert_eq!(stopped.repair().await.in_doubt, []);
    let manifest = Manifest::decode(&stopped.manifest().await).unwrap();
    let open = manifest.state.transactions.partitions.of(stopped.partition);
    assert_eq!(Vec::from_iter(open.map(|it| (it.first, it.is_aborted))), [(Offset(2), false)]);
}

#[tokio::test(start_paused = true)]
async fn records_whose_marker_and_entry_are_both_lost_are_reported_and_supersede_nothing() {
    let mut topic = Topic::start().await;
    topic.transact("a=committed b=committed c=committed", Commit).await;
    topic.send("a=aborted b c=aborted").await;
    topic.archive().await;
    topic.end(Abort).await;
    let with_both = topic.archive().await;
    topic.transact("c=later", Commit).await;
    let mut stopped = topic.stop().await;
    stopped.remove(&[with_both]).await;

    let report = stopped.repair().await;
    assert_eq!((in_t(&report.lost), in_t(&report.in_doubt)), (vec![7], vec![4, 5, 6]));
    let broker = stopped.start().await;
    compact_fully(&broker).await;
    assert_eq!(shown(&*broker, "t").await, "0:a=committed 1:b=committed 4:a=aborted 5:b 8:c=later");

    // The section's tag, flags and length, and its one span.
    let manifest = stopped.manifest().await;
    let section = b"DOUB\x01\x04\0\0\0\x01\x00\x04\x07";
    assert!(manifest.windows(section.len()).any(|bytes| bytes == section));
}

/// Stops a topic whose one transaction was committed, and loses the chunks with its decision and its marker.
async fn lose_a_commit() -> Stopped {
    let mut topic = Topic::start().await;
    topic.send("a=committed").await;
    let before = topic.rig.chunks().await;
    topic.end(Commit).await;
    let with_commit = topic.chunks_since(&before).await;
    let stopped = topic.stop().await;
    stopped.remove(&with_commit).await;
    stopped
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_lost_with_a_chunk_is_reported_and_its_records_stay_stored() {
    let mut stopped = lose_a_commit().await;
    // Nothing shows that the marker had an offset.
    let report = stopped.repair().await;
    assert_eq!((in_t(&report.lost), in_t(&report.in_doubt)), (vec![], vec![0]));
    stopped.start().await.kill().await;
    // By now it looks like any aborted transaction.
    assert_eq!(in_t(&stopped.rig.repair(&stopped.disk).await.unwrap().in_doubt), [0]);

    let broker = stopped.start().await;
    put(&*broker, "t", "b=1 b=2").await;
    compact_fully(&broker).await;
    assert_eq!(shown(&*broker, "t").await, "3:b=2");
    let fetched = fetch(&broker, stopped.partition, 0, 1).await;
    let first = Batch::first_of(&fetched.batches[0]).unwrap();
    assert_eq!((first.base_offset(), first.count()), (Offset(0), 1));
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_is_interrupted_anywhere_forgets_no_doubt() {
    let Stopped { mut rig, leaders_disk, .. } = lose_a_commit().await;
    // The leader's own disk keeps the filler of an interrupted repair, so the next one finds no gap.
    let mut without_segments = Stored::default();
    without_segments.add_tree(leaders_disk.path(), "");
    without_segments.0.retain(|path, _| path == "identity");
    for files in [Stored::default(), without_segments] {
        for steps in 0.. {
            let mut rig = rig.on(rig.objects.fork());
            let disk = files.disk("");
            let process = rig.process(&disk);
            process.life.die_after(steps);
            let repair = repair_on(process.options.clone(), process.host.clone(), Arc::new(|_, _| ()));
            let has_finished = matches!(process.life.survives(repair).await, Some(Ok(_)));
            process.kill().await;
            rest(1).await;
            assert_eq!(in_t(&rig.repair(&disk).await.unwrap().in_doubt), [0], "after {steps} steps");
            if has_finished {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_beginning_is_lost_is_not_shown_as_committed() {
    let mut topic = Topic::start().await;
    topic.transact("a=committed", Commit).await;
    put(&*topic.broker, "other", "a=0").await;
    let before = topic.rig.chunks().await;
    topic.send("b=lost").await;
    let with_beginning = topic.chunks_since(&before).await;
    topic.send("a=unfinished").await;
    let mut stopped = topic.stop().await;
    stopped.remove(&with_beginning).await;

    let report = stopped.repair().await;
    assert_eq!((in_t(&report.lost), in_t(&report.in_doubt)), (vec![2], vec![3]));
    let broker = stopped.start().await;
    put(&*broker, "t", "c=1").await;
    assert_eq!(shown(&*broker, "t").await, "0:a=committed 5:c=1");
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_coordinator_has_gone_on_holds_up_no_consumer_and_no_group() {
    let mut topic = Topic::start().await;
    topic.send("a=committed").await;
    topic.producer.commit_offset(&*topic.broker, topic.partition, 1).await.unwrap();
    let before = topic.rig.chunks().await;
    topic.end(Commit).await;
    let with_markers = topic.chunks_since(&before).await;
    let other = topic.broker.create("other", &[]).await.unwrap();
    topic.producer.write(&*topic.broker, other, 1).await.unwrap();
    topic.end(Commit).await;
    put(&*topic.broker, "t", "b=1").await;
    let mut stopped = topic.stop().await;
    stopped.remove(&with_markers).await;

    assert_eq!(in_t(&stopped.repair().await.in_doubt), [0]);
    let broker = stopped.start().await;
    assert_eq!(shown(&*broker, "t").await, "2:b=1");
    assert_eq!(broker.unstable_commits("id").await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn an_erasure_outlives_the_loss_of_its_chunk() {
    let topic = Topic::start().await;
    put(&*topic.broker, "t", "a=secret b=1").await;
    topic.broker.process.link.hold("archives/");
    let before = topic.rig.chunks().await;
    erase(&*topic.broker, "t", "a").await;
    let with_erasure = topic.chunks_since(&before).await;
    let mut stopped = topic.stop().await;
    stopped.remove(&with_erasure).await;

    stopped.repair().await;
    assert_eq!(shown(&*stopped.start().await, "t").await, "1:b=1");
}
