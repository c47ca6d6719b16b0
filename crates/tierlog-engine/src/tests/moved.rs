//! Retention and sizes of a partition that has moved between logs, and of a log that has moved between disks.

use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Slot;
use tierlog_core::{
    Decision, Epoch, LogId, Offset, PartitionId, Problems, StorageAdapter, TransactionProtocol,
};

use super::faulty_disk::Disk;
use super::rig::{Broker, Rig, rest};
use crate::cluster::{LeaderLog, PriorEpochs};
use crate::simulation::stored::Stored;
use crate::simulation::transactor::Producer;
use crate::transactions::Call;

/// One broker of a cluster that leads logs 0 and 1, with a topic `t` that begins in log 0.
struct TwoLogs {
    broker: Broker,
    logs: Vec<LeaderLog>,
    partition: PartitionId,
}

impl TwoLogs {
    async fn start(rig: &mut Rig) -> Self {
        let process = rig.process(&Disk::new());
        let engine = process.join(None).await.unwrap();
        let broker = Broker { engine, process };
        let first = lead(&broker, LogId(0)).await;
        let partition = broker.create("t", &[]).await.unwrap();
        broker.add_log(LogId(1)).await.unwrap();
        let second = lead(&broker, LogId(1)).await;
        Self { broker, logs: vec![first, second], partition }
    }

    /// Moves the partition to log 0 or log 1, from the other one.
    async fn move_to(&self, log: u16) {
        let source = &self.logs[usize::from(1 - log)];
        source.move_out(vec![(self.partition, LogId(log))]).await.unwrap();
        rest(1).await;
    }
}

async fn lead(broker: &Broker, log: LogId) -> LeaderLog {
    let claimed = broker.claim(log, &broker.host().child(), &Problems::default()).await.unwrap();
    let leader_log = claimed.open(PriorEpochs { served: Epoch(0), lossy: None }).await.unwrap();
    leader_log.serve();
    leader_log
}

#[tokio::test(start_paused = true)]
async fn records_expire_from_a_block_that_spans_a_move_away_and_back() {
    for (setting, value, first) in [("retention.ms", "60000", 120), ("retention.bytes", "30000", 90)] {
        let mut rig = Rig::new(0);
        let cluster = TwoLogs::start(&mut rig).await;
        let broker = &cluster.broker;
        broker.fill("t", 10, 1000).await;
        cluster.move_to(1).await;
        cluster.move_to(0).await;
        for _ in 1..12 {
            broker.fill("t", 10, 1000).await;
            broker.offload(true).await.unwrap();
        }
        rest(100).await;
        assert_eq!(broker.tiers().await.bucket.archives, 5, "the first eight are merged");

        broker.set("t", setting, value).await;
        rest(10).await;
        broker.has("t", first..120).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_in_bytes_is_kept_across_merged_archives_with_gaps() {
    let mut rig = Rig::new(0);
    let cluster = TwoLogs::start(&mut rig).await;
    let broker = &cluster.broker;
    for _ in 0..9 {
        for log in [1, 0] {
            broker.fill("t", 5, 1000).await;
            cluster.move_to(log).await;
        }
    }
    rest(100).await;
    for (limit, first) in [("60000", 30), ("25000", 65), ("1", 85)] {
        broker.set("t", "retention.bytes", limit).await;
        rest(100).await;
        broker.has("t", first..90).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_size_of_what_was_left_in_an_earlier_log_falls_with_a_trim() {
    let mut rig = Rig::new(0);
    rig.options.compress = false;
    rig.options.delete_grace = Duration::from_secs(30);
    let cluster = TwoLogs::start(&mut rig).await;
    let broker = &cluster.broker;
    broker.fill("t", 50, 100_000).await;
    cluster.move_to(1).await;
    let megabytes = async || {
        let details = broker.describe_shard(cluster.partition).await.unwrap();
        [details.bytes, details.archived_bytes, details.stored_bytes].map(|bytes| bytes / 1_000_000)
    };
    assert_eq!(megabytes().await, [5, 5, 5]);

    broker.trim(cluster.partition, Offset(45)).await.unwrap();
    assert_eq!(megabytes().await, [1, 1, 1]);
    rest(200).await;
    assert_eq!(rig.keys("archives/").await.len(), 1);
    assert_eq!(megabytes().await, [1, 1, 1]);
}

/// Starts a broker that cannot upload the archives whose keys start with this.
async fn start_refusing(rig: &mut Rig, disk: &Arc<Disk>, keys: String) -> Broker {
    let process = rig.process(disk);
    *process.link.refused.lock() = Some(keys.leak());
    let engine = process.open().await.unwrap();
    Broker { engine, process }
}

#[tokio::test(start_paused = true)]
async fn a_segment_that_is_partly_archived_counts_once_towards_a_limit_in_bytes() {
    let mut rig = Rig::new(0);
    let leader = rig.start_empty().await;
    leader.fill("t", 10, 10_000).await;
    rest(2).await;
    let middle = leader.tiers().await.written_bytes;
    let mut copy = Stored::default();
    copy.add_tree(leader.process.disk.path(), "");
    leader.fill("t", 5, 10_000).await;
    rest(2).await;
    let disk = leader.kill().await;

    // A follower that was behind becomes the leader, and archives the part of the segment that it had.
    let rest_of_segment = format!("archives/0/{middle:020}");
    let follower = start_refusing(&mut rig, &copy.disk(""), rest_of_segment.clone()).await;
    rest(5).await;
    follower.kill().await;
    let leader = start_refusing(&mut rig, &disk, rest_of_segment).await;
    let snapshot = leader.reader(LogId(0)).unwrap().log().snapshot();
    assert_eq!(snapshot.archived().0, middle);
    assert_eq!(snapshot.segments()[0].base().0, 0);
    assert!(snapshot.segments()[0].end().0 > middle);

    for (limit, first) in [("120000", 0), ("25000", 12)] {
        leader.set("t", "retention.bytes", limit).await;
        rest(20).await;
        leader.has("t", first..15).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_abort_puts_in_doubt_only_what_was_open_in_the_last_move() {
    let mut rig = Rig::new(0);
    let cluster = TwoLogs::start(&mut rig).await;
    let broker = &cluster.broker;
    broker.set("t", "durability", "bucket").await;
    broker.catalog_log().assign(Slot::of("id")).await.unwrap();
    let mut producer = Producer::start(&**broker, "id", TransactionProtocol::Implicit).await.unwrap();
    producer.write(&**broker, cluster.partition, 0).await.unwrap();
    producer.end(&**broker, Decision::Commit).await.unwrap();
    producer.write(&**broker, cluster.partition, 1).await.unwrap();
    cluster.move_to(1).await;
    cluster.move_to(0).await;
    let before = rig.chunks().await;
    producer.end(&**broker, Decision::Abort).await.unwrap();
    let with_abort = Vec::from_iter(rig.chunks().await.into_iter().filter(|key| !before.contains(key)));
    // This commits a manifest, whose state lies past those chunks.
    broker.answer(LogId(0), Call::Promote(Vec::new())).await.unwrap();
    cluster.broker.kill().await;
    for key in &with_abort {
        rig.remove(key).await;
    }

    for report in [rig.verify().await.unwrap(), rig.repair(&Disk::new()).await.unwrap()] {
        assert_eq!(Vec::from_iter(report.in_doubt.iter().map(|run| run.offsets.start)), [Offset(2)]);
    }
}
