//! Checks and readers of a bucket that changes under them, or that fails some of their requests.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use tierlog_core::{ErrorKind, Offset, Result, StorageAdapter, TopicChange, async_trait};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{Report, assess_on, verify_on};
use crate::simulation::faulty_bucket::{Link, Weather};
use crate::simulation::faulty_disk::Disk;
use crate::simulation::rig::{Broker, Process, Rig, rest};
use crate::{Engine, ReaderMode};

/// Far longer than any of these take, unless they loop.
const FOR_EVER: Duration = Duration::from_mins(10);

/// A link on which reads of the keys with a prefix are slow, or fail.
#[derive(Debug)]
struct ImpairedLink {
    link: Link,
    prefix: &'static str,
    /// How long each such read takes. If this is `None`, the reads fail.
    delay: Option<Duration>,
}

impl fmt::Display for ImpairedLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for ImpairedLink {
    async fn get_opts(&self, key: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        if key.as_ref().starts_with(self.prefix) {
            let failure = object_store::Error::Generic { store: "impaired", source: "injected".into() };
            sleep(self.delay.ok_or(failure)?).await;
        }
        self.link.get_opts(key, options).await
    }

    async fn put_opts(
        &self,
        key: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        self.link.put_opts(key, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        self.link.put_multipart_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        self.link.delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.link.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.link.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        self.link.copy_opts(from, to, options).await
    }
}

fn impaired_process(rig: &mut Rig, prefix: &'static str, delay: Option<Duration>) -> Process {
    let mut process = rig.process(&Disk::new());
    process.options.bucket.store = Some(Arc::new(ImpairedLink { link: process.link.clone(), prefix, delay }));
    process
}

/// A running leader that deletes after a second, with 70 records of `t` in seven archives: one too few to merge.
async fn leader_with_short_grace() -> (Rig, Broker) {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(1);
    let broker = rig.start_empty().await;
    add_archives(&broker, 7).await;
    (rig, broker)
}

async fn add_archives(broker: &Broker, count: usize) {
    for _ in 0..count {
        broker.fill("t", 10, 100).await;
        broker.offload(true).await.unwrap();
    }
}

async fn trim(broker: &Broker, before: u64) {
    broker.trim(broker.create("t", &[]).await.unwrap(), Offset(before)).await.unwrap();
}

async fn delete(broker: &Broker) {
    broker.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
}

/// Makes a change, and waits until the leader has deleted the oldest archive because of it.
async fn expire_oldest_archive(rig: &Rig, change: impl Future<Output = ()>) {
    let oldest = rig.keys("archives/").await.remove(0);
    change.await;
    rest(20).await;
    assert!(!rig.keys("archives/").await.contains(&oldest));
}

#[derive(Clone, Copy)]
enum Command {
    Verify,
    Assess,
}

/// A check that has read the manifest and one index run, and stands still until it is resumed.
struct PausedCheck {
    link: Link,
    check: JoinHandle<Result<Report>>,
}

impl PausedCheck {
    async fn begin(rig: &mut Rig, command: Command) -> Self {
        let Process { options, host, link, disk, .. } = rig.process(&Disk::new());
        let has_paused = AtomicBool::new(false);
        let to_freeze = link.clone();
        let progress = Arc::new(move |_, _| {
            if !has_paused.swap(true, Ordering::Relaxed) {
                to_freeze.set(Weather::Frozen);
            }
        });
        let check = tokio::spawn(async move {
            // The directory must exist until the check ends.
            let _disk = disk;
            match command {
                Command::Assess => assess_on(options, host, progress).await,
                Command::Verify => verify_on(options, host, progress).await,
            }
        });
        rest(2).await;
        assert!(!check.is_finished());
        Self { link, check }
    }

    async fn resume(self) -> Report {
        self.link.set(Weather::Calm);
        self.check.await.unwrap().unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_raises_no_alarm_over_records_that_expire_meanwhile() {
    for command in [Command::Verify, Command::Assess] {
        let (mut rig, broker) = leader_with_short_grace().await;
        let check = PausedCheck::begin(&mut rig, command).await;
        expire_oldest_archive(&rig, trim(&broker, 50)).await;
        let report = check.resume().await;
        assert!(report.is_sound() && report.records == 20, "{report:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_raises_no_alarm_over_a_topic_that_is_purged_meanwhile() {
    let (mut rig, broker) = leader_with_short_grace().await;
    let check = PausedCheck::begin(&mut rig, Command::Verify).await;
    expire_oldest_archive(&rig, delete(&broker)).await;
    let report = check.resume().await;
    assert!(report.is_sound() && report.records == 0, "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn a_check_follows_records_into_the_archives_and_runs_that_they_are_merged_into() {
    for damages_the_merged in [false, true] {
        let (mut rig, broker) = leader_with_short_grace().await;
        let check = PausedCheck::begin(&mut rig, Command::Verify).await;
        let last_run = rig.keys("index/").await.pop().unwrap();
        expire_oldest_archive(&rig, add_archives(&broker, 5)).await;
        assert!(!rig.keys("index/").await.contains(&last_run));
        let merged = rig.keys("archives/").await.remove(0);
        if damages_the_merged {
            rig.remove(&merged).await;
        }
        let report = check.resume().await;
        if damages_the_merged {
            assert!(matches!(&report.findings[..], [only] if only.problem.contains(&merged)), "{report:?}");
            assert_eq!(report.lost[0].offsets, Offset(0)..Offset(70));
        } else {
            assert!(report.is_sound() && report.records >= 70, "{report:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_still_names_what_is_lost_beside_retention() {
    let (mut rig, broker) = leader_with_short_grace().await;
    let check = PausedCheck::begin(&mut rig, Command::Verify).await;
    expire_oldest_archive(&rig, trim(&broker, 50)).await;
    let lost = rig.keys("archives/").await.pop().unwrap();
    rig.remove(&lost).await;
    let report = check.resume().await;
    assert!(matches!(&report.findings[..], [only] if only.problem.contains(&lost)), "{report:?}");
    assert!(matches!(&report.lost[..], [only] if only.offsets == (Offset(60)..Offset(70))), "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn a_check_and_a_replay_end_though_every_chunk_is_archived_before_they_get_it() {
    let mut rig = Rig::new(0);
    rig.options.segment_age = Duration::from_secs(4);
    rig.options.ship_interval = Some(Duration::from_millis(50));
    let broker = rig.start_empty().await;
    // Often enough that the tail is never empty.
    let keep_writing = async {
        loop {
            broker.fill("t", 1, 100).await;
            sleep(Duration::from_millis(50)).await;
        }
    };
    let read = async {
        rest(2).await;
        let slow = Some(Duration::from_secs(8));
        let checker = impaired_process(&mut rig, "tail/", slow);
        let report = verify_on(checker.options, checker.host, Arc::new(|_, _| ())).await.unwrap();
        assert!(report.is_sound() && report.records > 20, "{report:?}");

        let process = impaired_process(&mut rig, "tail/", slow);
        let engine = Engine::read_on(process.options.clone(), ReaderMode::Snapshot, process.host.clone());
        let replay = Broker { engine: engine.await.unwrap(), process };
        assert!(replay.offsets("t").await.len() > 20);
    };
    tokio::select! {
        () = keep_writing => {}
        ended = timeout(FOR_EVER, read) => ended.unwrap(),
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_finds_records_expired_and_not_damaged() {
    for mode in [ReaderMode::Snapshot, ReaderMode::SnapshotWithTrimmed] {
        for before in [50, 70] {
            let (mut rig, broker) = leader_with_short_grace().await;
            let replay = rig.read(mode).await.unwrap();
            expire_oldest_archive(&rig, trim(&broker, before)).await;
            let error = replay.records("t", Offset(0)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OffsetOutOfRange, "{error}");
            replay.has("t", before..70).await;
            assert_eq!(replay.tiers().await.damage_found, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_finds_a_purged_topic_deleted_and_not_damaged() {
    let (mut rig, broker) = leader_with_short_grace().await;
    let replay = rig.read(ReaderMode::Snapshot).await.unwrap();
    expire_oldest_archive(&rig, delete(&broker)).await;
    let error = replay.records("t", Offset(0)).await.unwrap_err();
    assert!(error.to_string().contains("deleted"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_replay_that_cannot_read_the_newest_manifest_does_not_call_a_merged_archive_lost() {
    let (mut rig, broker) = leader_with_short_grace().await;
    // The manifests of the first leader can be read, and those of the next cannot.
    let process = impaired_process(&mut rig, "meta/0/manifests/0000000002", None);
    let engine = Engine::read_on(process.options.clone(), ReaderMode::Snapshot, process.host.clone());
    let replay = Broker { engine: engine.await.unwrap(), process };
    broker.kill().await;
    let broker = rig.start_empty().await;
    expire_oldest_archive(&rig, add_archives(&broker, 1)).await;
    let error = replay.records("t", Offset(0)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_read_only_broker_forgets_purged_topics() {
    let (mut rig, broker) = leader_with_short_grace().await;
    let partition = broker.create("t", &[]).await.unwrap();
    let read_only = rig.read(ReaderMode::Follow).await.unwrap();
    let commit = tierlog_core::Commit::at(Offset(1));
    read_only.commit_group("g", vec![(partition, Some(commit))]).await.unwrap().await.unwrap();
    expire_oldest_archive(&rig, delete(&broker)).await;
    assert_eq!(read_only.own_groups().unwrap().read(|groups| groups.of("g").count()), 0);
}

#[tokio::test(start_paused = true)]
async fn commands_give_up_on_a_request_that_always_fails_among_others_that_work() {
    #[track_caller]
    fn assert_gave_up<T>(outcome: std::result::Result<Result<T>, tokio::time::error::Elapsed>, prefix: &str) {
        let error = outcome.expect(prefix).map(drop).expect_err(prefix).to_string();
        assert!(error.contains("gave up") && error.contains(prefix), "{error}");
    }

    for prefix in ["tail/", "meta/catalog/", "meta/0/manifests/"] {
        let (mut rig, broker) = leader_with_short_grace().await;
        broker.fill("t", 1, 100).await;
        rest(2).await;
        broker.kill().await;
        let Process { options, host, .. } = impaired_process(&mut rig, prefix, None);
        assert_gave_up(timeout(FOR_EVER, verify_on(options, host, Arc::new(|_, _| ()))).await, prefix);
        let Process { options, host, .. } = impaired_process(&mut rig, prefix, None);
        assert_gave_up(timeout(FOR_EVER, Engine::read_on(options, ReaderMode::Snapshot, host)).await, prefix);
        let Process { options, host, disk: _disk, .. } = impaired_process(&mut rig, prefix, None);
        assert_gave_up(timeout(FOR_EVER, super::repair_on(options, host, Arc::new(|_, _| ()))).await, prefix);
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_waits_out_an_outage_of_the_whole_bucket() {
    let (mut rig, broker) = leader_with_short_grace().await;
    broker.kill().await;
    let check = PausedCheck::begin(&mut rig, Command::Verify).await;
    check.link.set(Weather::Down);
    sleep(FOR_EVER).await;
    assert!(check.resume().await.is_sound());
}

#[tokio::test(start_paused = true)]
async fn a_replay_of_trimmed_records_tells_a_damaged_archive_from_a_deleted_one() {
    for (is_deleted, expected) in [(false, ErrorKind::Damaged), (true, ErrorKind::OffsetOutOfRange)] {
        let mut rig = Rig::new(0);
        let broker = rig.start_empty().await;
        add_archives(&broker, 2).await;
        trim(&broker, 20).await;
        rest(60).await;
        let replay = rig.read(ReaderMode::SnapshotWithTrimmed).await.unwrap();
        let oldest = rig.keys("archives/").await.remove(0);
        if is_deleted {
            rig.remove(&oldest).await;
        } else {
            let mut bytes = rig.get(&oldest).await;
            bytes[60] ^= 1;
            rig.put(&oldest, bytes).await;
        }
        let error = replay.records("t", Offset(0)).await.unwrap_err();
        assert_eq!(error.kind(), expected, "{error}");
        assert_eq!(replay.records("t", Offset(10)).await.unwrap().len(), 10);
    }
}
