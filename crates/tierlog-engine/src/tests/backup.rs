//! Backups of a standalone broker. The cluster's tests have those of several logs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{
    Barrier, Barriers, Error, ErrorKind, Format, Offset, Record, Result, StorageAdapter, Token, async_trait,
};

use super::faulty_bucket::Weather;
use super::faulty_disk::Disk;
use super::rig::{Broker, Rig, each_seed, rest};
use super::short_timers_rig;
use crate::ReaderMode;
use crate::simulation::traces::{Traces, marked};

#[async_trait]
impl Barriers for Broker {
    async fn barrier(&self, cluster: Token) -> Result<Barrier> {
        self.engine.barrier(cluster).await
    }
}

fn asking(broker: &Arc<Broker>) -> Option<Arc<dyn Barriers>> {
    Some(broker.clone())
}

async fn kill(broker: Arc<Broker>) {
    Arc::into_inner(broker).unwrap().kill().await;
}

/// A source, its broker with ten archived records and five in the tail, and an empty bucket.
async fn source_and_backup() -> (Rig, Arc<Broker>, Rig) {
    let mut source = Rig::new(0);
    let broker = Arc::new(source.start_empty().await);
    broker.fill("t", 10, 100).await;
    broker.offload(false).await.unwrap();
    broker.fill("t", 5, 100).await;
    let backup = source.on_empty_bucket();
    (source, broker, backup)
}

/// The offsets that a broker on a copy of the backup has. It must also be able to go on from them.
async fn restored(backup: &mut Rig) -> Range<u64> {
    let report = backup.verify().await.unwrap();
    assert!(report.is_sound(), "{report:?}");
    let broker = backup.fork().start_empty().await;
    let offsets = broker.offsets("t").await;
    broker.fill("t", 1, 100).await;
    broker.offload(true).await.unwrap();
    broker.kill().await;
    offsets[0]..offsets[0] + offsets.len() as u64
}

async fn flip_a_bit(rig: &Rig, key: &str) {
    let mut bytes = rig.get(key).await;
    let at = bytes.len() * 2 / 3;
    bytes[at] ^= 1;
    rig.put(key, bytes).await;
}

#[track_caller]
fn assert_refused(error: Error, cause: &str) {
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains(cause), "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn it_has_all_that_was_acknowledged_before_it_began() {
    for (format, ship_interval) in [
        (Format::V2, Some(Duration::from_hours(1))),
        (Format::V2, None),
        (Format::V1, Some(Duration::from_hours(1))),
    ] {
        let mut source = Rig::new(0);
        source.options.new_bucket_format = format;
        source.options.ship_interval = ship_interval;
        let broker = Arc::new(source.start_empty().await);
        broker.fill("t", 15, 100).await;
        broker.commit_offset("g", "t", "0", Offset(12)).await.unwrap();
        let mut backup = source.on_empty_bucket();
        source.back_up(&backup, asking(&broker)).await.unwrap();

        assert_eq!(restored(&mut backup).await, 0..15);
        let restored = backup.start_empty().await;
        assert_eq!(restored.get_offset_by_group("g").await.unwrap()[0].offset, Offset(12));
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_run_copies_only_what_is_new_and_deletes_what_is_gone() {
    let (mut source, broker, mut backup) = source_and_backup().await;
    let first = source.back_up(&backup, asking(&broker)).await.unwrap();
    let keys = backup.keys("").await;
    assert_eq!(first.objects + 1, keys.len() as u64, "only its last step is besides: {keys:?}");
    let idle = source.back_up(&backup, asking(&broker)).await.unwrap();
    assert_eq!((idle.copied_objects, idle.deleted_objects), (0, 0));

    broker.fill("t", 1, 100).await;
    assert_eq!(source.back_up(&backup, asking(&broker)).await.unwrap().copied_objects, 1);
    assert_eq!(restored(&mut backup).await, 0..16);

    let first_archive = backup.keys("archives").await;
    broker.trim(broker.create("t", &[]).await.unwrap(), Offset(10)).await.unwrap();
    broker.offload(false).await.unwrap();
    broker.removals().unwrap().compact(None).await.unwrap();
    source.back_up(&backup, asking(&broker)).await.unwrap();
    assert_eq!(restored(&mut backup).await, 10..16);
    assert!(!backup.keys("").await.contains(&first_archive[0]));
    assert_eq!(backup.keys("tail").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_long_history_is_copied_with_its_pages_and_its_catalog() {
    let (mut source, broker, mut backup) = source_and_backup().await;
    for round in 0..70 {
        broker.fill("t", 1, 100).await;
        broker.set("t", "max.message.bytes", &(100_000 + round).to_string()).await;
        broker.offload(true).await.unwrap();
        if round % 30 == 0 {
            source.back_up(&backup, asking(&broker)).await.unwrap();
        }
    }
    source.back_up(&backup, asking(&broker)).await.unwrap();
    for folder in ["meta/0/pages", "meta/catalog-snapshots", "index"] {
        assert!(!backup.keys(folder).await.is_empty(), "{folder}");
    }
    assert_eq!(restored(&mut backup).await, 0..85);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_dies_at_any_step_leaves_a_restore_point_without_the_source() {
    let (mut source, broker, mut first) = source_and_backup().await;
    source.back_up(&first, asking(&broker)).await.unwrap();
    broker.fill("t", 5, 100).await;
    broker.offload(false).await.unwrap();
    kill(broker).await;
    let broker = Arc::new(source.start_empty().await);
    broker.fill("u", 1, 100).await;
    broker.fill("t", 5, 100).await;
    rest(2).await;

    let mut lost_source = source.on_empty_bucket();
    let mut outcomes = Vec::new();
    for steps in 0.. {
        let mut backup = first.fork();
        let run = source.backup_process(&backup, None);
        run.process.life.die_after(steps);
        let has_ended = run.run().await.is_some();
        rest(1).await;
        let is_between = match backup.verify().await {
            Ok(_) => false,
            Err(refusal) => {
                assert_refused(refusal, "between two restore points");
                assert_refused(backup.start(&Disk::new()).await.err().unwrap(), "between two restore points");
                assert_refused(lost_source.back_up(&backup, None).await.unwrap_err(), "holds no log");
                true
            }
        };
        outcomes.push((is_between, restored(&mut backup).await));

        source.back_up(&backup, None).await.unwrap();
        assert_eq!(restored(&mut backup).await, 0..25);
        assert_eq!(backup.keys("meta/backup").await.len(), 1);
        if has_ended {
            break;
        }
    }
    outcomes.dedup();
    assert_eq!(outcomes, [(false, 0..15), (true, 0..25), (false, 0..25)]);
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_first_run_is_not_taken_for_an_empty_bucket() {
    let (mut source, broker, mut backup) = source_and_backup().await;
    let run = source.backup_process(&backup, asking(&broker));
    run.to_backup.hold("archives");
    assert!(tokio::time::timeout(Duration::from_secs(5), run.run()).await.is_err());
    assert_refused(backup.start(&Disk::new()).await.err().unwrap(), "first run has not ended");
    assert_refused(backup.read(ReaderMode::Snapshot).await.err().unwrap(), "first run has not ended");
}

#[test]
fn runs_that_overlap_in_a_storm_leave_it_whole() {
    each_seed(0..12, async |seed| {
        let mut source = short_timers_rig();
        source.random.seed(seed);
        source.options.segment_age = Duration::from_secs(3);
        source.options.delete_grace = Duration::from_mins(1);
        let broker = Arc::new(source.start_empty().await);
        broker.fill("t", 1, 100).await;
        let mut backup = source.on_empty_bucket();
        let mut runs = tokio::task::JoinSet::new();
        for _ in 0..6 {
            let run = source.backup_process(&backup, asking(&broker));
            run.process.link.set(Weather::Stormy);
            run.to_backup.set(Weather::Stormy);
            runs.spawn(async move { run.run().await });
            for _ in 0..source.random.u8(..30) {
                broker.fill("t", 1, 100).await;
                rest(1).await;
            }
        }
        for outcome in runs.join_all().await.into_iter().flatten() {
            let kind = outcome.as_ref().err().map(Error::kind);
            assert!(matches!(kind, None | Some(ErrorKind::Fenced | ErrorKind::Unavailable)), "{outcome:?}");
        }
        // Requests that were given up may still land.
        rest(40).await;
        source.back_up(&backup, asking(&broker)).await.unwrap();
        assert_eq!(restored(&mut backup).await, 0..broker.offsets("t").await.len() as u64);
    });
}

#[tokio::test(start_paused = true)]
async fn an_erasure_is_hidden_after_the_next_run_and_gone_after_the_rewrite() {
    let mut source = Rig::new(0);
    let broker = Arc::new(source.start_empty().await);
    broker.create("t", &[]).await.unwrap();
    for is_archived in [true, false] {
        for key in ["erased", "kept"] {
            broker.write("t", "0", Record::new(marked(key)).with_key(key)).await.unwrap();
        }
        if is_archived {
            broker.offload(false).await.unwrap();
        }
    }
    let mut backup = source.on_empty_bucket();
    source.back_up(&backup, asking(&broker)).await.unwrap();
    let traces = Traces::of(&backup, &[]).await;
    assert!(traces.has("erased", "archives") && traces.has("erased", "tail"));

    broker.process.link.hold("archives");
    broker.removals().unwrap().erase("t", &["erased".into()]).await.unwrap();
    source.back_up(&backup, asking(&broker)).await.unwrap();
    let reader = backup.read(ReaderMode::Snapshot).await.unwrap();
    let offsets = reader.records("t", Offset(0)).await.unwrap().into_iter().map(|stored| stored.offset.0);
    assert_eq!(Vec::from_iter(offsets), [1, 3]);

    broker.process.link.release();
    rest(600).await;
    source.back_up(&backup, asking(&broker)).await.unwrap();
    assert!(Traces::of(&source, &[]).await.has("erased", "archives"), "the source's grace is not over");
    let traces = Traces::of(&backup, &[]).await;
    traces.assert_lacks("erased");
    assert!(traces.has("kept", "archives"));
}

#[tokio::test(start_paused = true)]
async fn it_writes_to_no_bucket_that_has_a_history_of_its_own() {
    let (mut source, broker, mut backup) = source_and_backup().await;
    source.back_up(&backup, asking(&broker)).await.unwrap();
    let mut older = backup.fork();
    broker.fill("t", 1, 100).await;
    source.back_up(&backup, asking(&broker)).await.unwrap();
    let mut other = Rig::new(1);
    other.start_empty().await.kill().await;
    let mut diverged = older.fork();
    diverged.start_empty().await.kill().await;
    kill(broker).await;
    source.start_empty().await.kill().await;
    let live = source.keys("").await;

    assert_refused(backup.back_up(&source, None).await.unwrap_err(), "did not write");
    assert_refused(other.back_up(&backup, None).await.unwrap_err(), "holds another log");
    assert_refused(older.back_up(&backup, None).await.unwrap_err(), "is ahead of");
    assert_refused(source.back_up(&diverged, None).await.unwrap_err(), "a broker has run on");
    source.back_up(&backup, None).await.unwrap();
    assert_refused(diverged.back_up(&backup, None).await.unwrap_err(), "not where the backup came from");
    assert_eq!(source.keys("").await, live);
    assert_eq!(restored(&mut backup).await, 0..16);
}

#[tokio::test(start_paused = true)]
async fn damage_in_the_source_does_not_replace_a_sound_backup() {
    for folder in ["archives", "index", "tail", "meta/catalog/"] {
        let (mut source, broker, mut backup) = source_and_backup().await;
        source.back_up(&backup, asking(&broker)).await.unwrap();
        broker.offload(false).await.unwrap();
        broker.fill("u", 5, 100).await;
        rest(2).await;
        kill(broker).await;
        let key = source.keys(folder).await.pop().unwrap();
        flip_a_bit(&source, &key).await;

        let error = source.back_up(&backup, None).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains(&key), "{error:?}");
        assert_eq!(restored(&mut backup).await, 0..15);
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_backup_has_lost_is_copied_again() {
    let (mut source, broker, mut whole) = source_and_backup().await;
    source.back_up(&whole, asking(&broker)).await.unwrap();
    for key in whole.keys("").await.iter().filter(|key| !key.starts_with("meta/backup")) {
        for is_empty in [false, true].into_iter().filter(|is_empty| !is_empty || key != "meta/cluster") {
            let mut backup = whole.fork();
            if is_empty {
                backup.put(key, Vec::new()).await
            } else {
                backup.remove(key).await
            }
            source.back_up(&backup, asking(&broker)).await.unwrap();
            assert_eq!(restored(&mut backup).await, 0..15, "{key}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn damage_that_a_run_meets_in_the_backup_is_mended() {
    let (mut source, broker, mut whole) = source_and_backup().await;
    source.back_up(&whole, asking(&broker)).await.unwrap();
    for folder in ["meta/0/manifests", "meta/0/epochs", "meta/catalog/"] {
        let mut backup = whole.fork();
        flip_a_bit(&backup, &whole.keys(folder).await.pop().unwrap()).await;
        source.back_up(&backup, asking(&broker)).await.unwrap();
        assert_eq!(restored(&mut backup).await, 0..15, "{folder}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_switch_whose_staged_object_is_damaged_is_made_again_from_the_source() {
    let (mut source, broker, mut backup) = source_and_backup().await;
    source.back_up(&backup, asking(&broker)).await.unwrap();
    broker.fill("t", 5, 100).await;
    let run = source.backup_process(&backup, asking(&broker));
    run.to_backup.hold("tail");
    assert!(tokio::time::timeout(Duration::from_secs(5), run.run()).await.is_err());
    flip_a_bit(&backup, &backup.keys("meta/backup/staged").await.pop().unwrap()).await;

    assert_refused(source.on_empty_bucket().back_up(&backup, None).await.unwrap_err(), "holds no log");
    assert_refused(backup.verify().await.unwrap_err(), "between two restore points");
    source.back_up(&backup, asking(&broker)).await.unwrap();
    assert_eq!(restored(&mut backup).await, 0..20);
}

#[tokio::test(start_paused = true)]
async fn a_live_bucket_that_was_mended_from_its_backup_is_not_taken_for_one() {
    let (mut source, broker, mut backup) = source_and_backup().await;
    source.back_up(&backup, asking(&broker)).await.unwrap();
    broker.fill("t", 5, 100).await;
    rest(2).await;
    for key in backup.keys("").await {
        source.put(&key, backup.get(&key).await).await;
    }
    assert_refused(backup.back_up(&source, None).await.unwrap_err(), "a broker has run on");
    broker.fill("t", 5, 100).await;
    assert!(source.back_up(&backup, asking(&broker)).await.unwrap().had_barrier);
    assert_eq!(restored(&mut backup).await, 0..25);
}

#[tokio::test(start_paused = true)]
async fn a_restored_bucket_takes_over_a_backup_only_if_that_has_come_no_further() {
    let (mut source, broker, mut backup) = source_and_backup().await;
    let first = source.back_up(&backup, asking(&broker)).await.unwrap();
    let mut drill = source.on_empty_bucket();
    rest(100).await;
    assert_eq!(backup.back_up(&drill, None).await.unwrap().at_ms, first.at_ms);
    let mut as_restored = backup.fork();
    broker.fill("t", 5, 100).await;
    source.back_up(&backup, asking(&broker)).await.unwrap();

    let in_drill = Arc::new(drill.start_empty().await);
    in_drill.fill("t", 1, 100).await;
    assert_refused(drill.back_up(&backup, asking(&in_drill)).await.unwrap_err(), "from an earlier moment");
    drill.back_up(&as_restored, asking(&in_drill)).await.unwrap();
    assert_eq!(restored(&mut as_restored).await, 0..16);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_never_answers_fails_the_run() {
    struct Frozen;
    #[async_trait]
    impl Barriers for Frozen {
        async fn barrier(&self, _: Token) -> Result<Barrier> {
            std::future::pending().await
        }
    }
    let (mut source, _broker, backup) = source_and_backup().await;
    let run = tokio::time::timeout(Duration::from_mins(2), source.back_up(&backup, Some(Arc::new(Frozen))));
    assert!(run.await.unwrap().unwrap_err().to_string().contains("no answer"));
}
