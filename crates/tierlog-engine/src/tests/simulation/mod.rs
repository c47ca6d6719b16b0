//! Random runs of a standalone broker, checked against the model. `TIERLOG_SEEDS=from..until` picks the seeds.
//!
//! This file has the course of a run. `workload` has what clients do, `faults` what goes wrong while a broker runs,
//! `crashes` how one broker ends and the next starts, and `zombie` what a replaced broker is still asked to do.
//! `removals` compacts, erases and purges meanwhile. What counts as lost or doubled is left to
//! [`crate::simulation::model`].

mod acks;
mod crashes;
mod faults;
mod partition;
mod records;
mod removals;
mod workload;
mod zombie;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::layout::ObjectKind;
use tierlog_core::{
    Bounds, Durability, Error, ErrorKind, Format, LogId, StorageAdapter, TransactionProtocol, Upgrades,
};
use tokio::time::sleep;

use self::acks::Acks;
use self::partition::Partition;
use self::records::Generator;
use crate::ReaderMode;
use crate::simulation::acls::AclAdmin;
use crate::simulation::changelog::{self, Changelog};
use crate::simulation::copies::Restore;
use crate::simulation::faulty_disk::Disk;
use crate::simulation::mirror::Mirror;
use crate::simulation::model::{Crash, Retention};
use crate::simulation::rig::{Broker, Rig, each_seed, rest};
use crate::simulation::transactor::Transactor;

/// The topic whose records expire by age.
const AGED: &str = "aged";
/// The topic with the highest durability.
const SAFEST: &str = "safest";

#[test]
fn nothing_that_was_promised_is_lost() {
    each_seed(0..170, Simulation::run);
}

struct Simulation {
    rig: Rig,
    partitions: Vec<Partition>,
    transactors: Vec<Transactor>,
    changelogs: Vec<Changelog>,
    acl_admin: AclAdmin,
    mirror: Mirror,
    generator: Generator,
    acks: Acks,
    /// Whether each start may turn tail uploads and offloading on or off. If so, the disk is never lost.
    toggles_uploads: bool,
    /// Whether the present broker has met no fault.
    is_fault_free: bool,
    /// The disks of earlier brokers, on which a later one may start.
    old_disks: Vec<Arc<Disk>>,
}

impl Simulation {
    async fn run(seed: u64) {
        let mut simulation = Self::new(seed);
        let mut broker = simulation.start_broker(Disk::new()).await;
        simulation.create_topics(&broker).await;
        let read_only =
            if seed.is_multiple_of(4) { simulation.rig.read(ReaderMode::Follow).await.ok() } else { None };
        for _ in 0..simulation.rig.random.u8(2..6) {
            simulation.use_broker(&broker).await;
            broker = simulation.replace_broker(broker).await;
        }
        simulation.finish(broker, read_only).await;
    }

    fn new(seed: u64) -> Self {
        let mut rig = Rig::new(seed);
        let random = &mut rig.random;
        let options = &mut rig.options;
        options.segment_age = Duration::from_secs([1, 10, 3600][random.usize(..3)]);
        options.delete_grace = Duration::from_secs([120, 3600][random.usize(..2)]);
        options.local_size = [0, 100_000, u64::MAX][random.usize(..3)];
        options.cache_memory_size = [1 << 20, 64 << 20][random.usize(..2)];
        if seed % 3 == 1 {
            options.new_bucket_format = Format::V1;
        }
        options.bucket.store_is_remote = seed % 7 != 6;
        options.commit_budget = NonZeroU32::new(10).filter(|_| random.bool());
        options.compaction_keys = [2, 1000][random.usize(..2)];
        options.purge_after = Duration::from_secs([20, 100_000][random.usize(..2)]);
        options.cache_disk_size = [0, 1 << 20][random.usize(..2)];
        let toggles_uploads = random.u8(..5) == 0;
        let safest_level = if toggles_uploads { Durability::Sync } else { Durability::Bucket };
        let mirror =
            Mirror::new(random, [Durability::Async, safest_level][usize::from(seed.is_multiple_of(2))]);
        Self {
            rig,
            partitions: Vec::new(),
            transactors: Vec::new(),
            changelogs: Vec::new(),
            acl_admin: AclAdmin::default(),
            mirror,
            generator: Generator::default(),
            acks: Acks::default(),
            toggles_uploads,
            is_fault_free: true,
            old_disks: Vec::new(),
        }
    }

    async fn create_topics(&mut self, broker: &Broker) {
        let plain_is_indexed = self.rig.random.u8(..8) > 0;
        let safest_level = if self.rig.random.u8(..4) == 0 {
            Durability::Async
        } else if self.toggles_uploads {
            Durability::Sync
        } else {
            Durability::Bucket
        };
        let topics = [
            ("plain", Durability::Async, Retention::Forever),
            ("synced", Durability::Sync, Retention::Forever),
            (SAFEST, safest_level, Retention::Forever),
            (AGED, Durability::Async, Retention::Age(Duration::from_secs(60))),
            ("sized", Durability::Sync, Retention::Bytes(30_000)),
        ];
        for (topic, level, retention) in topics {
            let is_indexed = topic != "plain" || plain_is_indexed;
            self.partitions.push(Partition::create(broker, topic, level, retention, is_indexed).await);
        }
        let mut shared = Vec::new();
        for (topic, level) in
            [("ledger", Durability::Async), ("audit", Durability::Sync), ("vault", safest_level)]
        {
            shared.push((Partition::create(broker, topic, level, Retention::Forever, true).await.id, level));
        }
        for (id, protocol) in [("old", TransactionProtocol::Explicit), ("new", TransactionProtocol::Implicit)]
        {
            self.transactors.push(Transactor::new(id, protocol, shared.clone()));
        }
        self.create_changelogs(broker).await;
    }

    /// Takes random steps with a broker, until it dies or the steps run out.
    async fn use_broker(&mut self, broker: &Broker) {
        let life = broker.process.life.clone();
        let steps = self.rig.random.u8(10..80);
        let fatal_step = self.rig.random.u8(..100);
        for step in 0..steps {
            if step == fatal_step {
                life.die_after(self.rig.random.u64(..60));
            }
            if life.survives(self.step(broker)).await.is_none() {
                break;
            }
            self.collect_acks(broker.info().epoch);
        }
    }

    async fn step(&mut self, broker: &Broker) {
        let index = self.rig.random.usize(..self.partitions.len());
        match self.rig.random.u8(..170) {
            0..44 => self.write(broker, index).await,
            44 => self.flood(broker, index).await,
            45..52 => self.commit(broker, index).await,
            52..55 => self.trim(broker, index).await,
            55..70 => sleep(Duration::from_millis(self.rig.random.u64(..300))).await,
            70..80 => self.idle(broker).await,
            80..85 => self.offload(broker).await,
            85..91 => self.read(broker, index).await,
            91..93 => workload::create_and_delete_a_topic(broker).await,
            93..95 => self.read_from_bucket(broker, index).await,
            95 => self.write_under_a_wrong_clock(broker).await,
            96 => self.fill_bucket(broker).await,
            97..99 => {
                if let Err(error) = broker.upgrade().await {
                    expect_refusal(error);
                }
            }
            99..104 => self.inject_fault(broker),
            104..130 => self.transact(broker).await,
            130..150 => self.use_a_changelog(broker).await,
            150..166 => self.mirror.step(&**broker, &mut self.rig.random).await,
            _ => self.change_acls(broker).await,
        }
    }

    /// Tells the model that all that the broker has accepted has met `level`.
    fn flush_models(&mut self, level: Durability) {
        for partition in &mut self.partitions {
            partition.model.flush(level);
        }
    }

    /// The level that every write meets in the background, whatever its topic's level is.
    fn background_level(&self) -> Durability {
        if self.rig.options.upload_interval().is_some() { Durability::Bucket } else { Durability::Sync }
    }

    /// Checks that everything is in the bucket in the end, and that nothing else is.
    async fn finish(mut self, broker: Broker, read_only: Option<Broker>) {
        self.rig.options.offload = true;
        self.rig.options.delete_grace = Duration::from_secs(30);
        let disk = broker.kill().await;
        rest(30).await;
        let last = self.rig.start(&disk).await.unwrap();
        // The transactions that were left open have timed out.
        rest(1).await;
        let has_removed = changelog::settle(&mut self.changelogs, &*last).await;
        self.mirror.check(&*last).await;
        self.mirror.promote(&*last).await;
        last.offload(true).await.unwrap();
        rest(200).await;
        if has_removed {
            self.check_removed_bytes_are_gone(&last).await;
        }
        self.flush_models(Durability::Bucket);

        let aged = self.partitions.iter().find(|partition| partition.topic == AGED).unwrap();
        let Bounds { first, end, .. } = last.bounds(aged.id).await.unwrap();
        assert_eq!(first, end, "retention has stopped");
        let report = self.rig.verify().await.unwrap();
        assert!(report.is_sound(), "{report:?}");
        self.check_no_orphans(&last).await;

        last.kill().await;
        let restored = self.rig.start_empty().await;
        let sample = self.generator.record(&mut self.rig.random);
        let sample = sample.at(self.generator.present_ms() / 2);
        for partition in &mut self.partitions {
            partition.check_after_crash(&restored, Crash::DiskLost).await;
            partition.check_lookups(&restored, &sample).await;
            if let Some(read_only) = &read_only {
                assert_eq!(partition.check_contents(read_only).await.end, partition.model.end());
                partition.check_lookups(read_only, &sample).await;
            }
        }
        for transactor in &self.transactors {
            transactor.check(&*restored).await;
            if let Some(read_only) = &read_only {
                transactor.check_with_commits_of(&**read_only, &*restored).await;
            }
        }
        for changelog in &self.changelogs {
            for broker in [&restored].into_iter().chain(&read_only) {
                changelog.check(&**broker).await;
            }
        }
        for broker in [&restored].into_iter().chain(&read_only) {
            assert!(self.acl_admin.check(&**broker));
            self.mirror.check(&**broker).await;
        }
        self.rig.check_copies(Restore::AsLeader).await;
    }

    /// Checks that the bucket has no more archives and index runs than the manifest accounts for.
    async fn check_no_orphans(&self, broker: &Broker) {
        let contents = broker.reader(LogId(0)).unwrap().log().manifest().contents.clone();
        let condemned =
            contents.pending_deletions.iter().filter(|it| it.object.kind != ObjectKind::Page).count();
        let listed = contents.archives.totals().archives as usize + contents.runs.len() + condemned;
        let stored = self.rig.keys("archives/").await.len() + self.rig.keys("index/").await.len();
        assert!(stored <= listed, "the bucket has {stored} objects, and the manifest lists {listed}");
    }
}

/// Faults may make a call fail, but only in these ways.
fn expect_refusal(error: Error) {
    let is_expected =
        matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Full | ErrorKind::SyncFailed);
    assert!(is_expected, "{error:?}");
}
