//! A log as a mirror's target. The simulations check a copy against its source, and these the rules around that.

use tierlog_core::batch::{BatchBuilder, CheckedBatch, Codec, Sequence};
use tierlog_core::mirror::{Import, PartitionCopy, Report, SourceBatches, SourceTransaction, Stage, Tip};
use tierlog_core::{
    Append, Decision, Epoch, ErrorKind, Format, Mirrors, Offset, PartitionId, ProducerId, ProducerIdAndEpoch,
    Record, Result, StorageAdapter, TopicChange, TopicId, TransactionKey, TransactionProtocol, Transactions,
};

use super::rig::{Broker, Rig, each_seed, rest};
use crate::simulation::transactor::Producer;

const DAY_MS: i64 = 24 * 3600 * 1000;

async fn start(rig: &mut Rig) -> (Broker, PartitionId) {
    let broker = rig.start_empty().await;
    let partition = broker.create("t", &[("mirror", "true")]).await.unwrap();
    (broker, partition)
}

/// One record, with its producer's first sequence.
fn batch_of(producer: ProducerId, timestamp_ms: i64) -> CheckedBatch {
    let mut builder = BatchBuilder::new(0);
    assert!(builder.push(&Record::new("v").at(timestamp_ms), usize::MAX));
    builder.finish_with(Codec::None, Some(Sequence { producer, epoch: 0, first: 0 })).unwrap()
}

fn plain() -> CheckedBatch {
    batch_of(ProducerId(1), 0)
}

fn marker(decision: Decision) -> CheckedBatch {
    CheckedBatch::marker(ProducerIdAndEpoch { id: ProducerId(1), epoch: 0 }, decision, 0)
}

fn fetched(after: Tip, batches: &[(u64, CheckedBatch)]) -> SourceBatches {
    let place = |(offset, batch): &(u64, CheckedBatch)| {
        let (front, rest) = batch.placed(Offset(*offset), Epoch(50));
        [&front, rest].concat()
    };
    let batches = batches.iter().flat_map(place).collect();
    SourceBatches { after, topic: Some(TopicId(7)), from: after.offset, abandoned: Vec::new(), batches }
}

async fn import(broker: &Broker, partition: PartitionId, fetched: SourceBatches) -> Result<PartitionCopy> {
    broker
        .import(vec![Import { partition, fetched: Some(fetched), report: Report::default() }])
        .await
        .remove(0)
}

async fn committed(broker: &Broker) -> Vec<u64> {
    broker.records("t", Offset(0)).await.unwrap().iter().map(|stored| stored.offset.0).collect()
}

async fn open_for_writes(broker: &Broker, partition: PartitionId) -> PartitionCopy {
    let promoted = broker.promote(&[partition]).await.remove(0).unwrap();
    broker.set("t", "mirror", "false").await;
    promoted
}

#[tokio::test(start_paused = true)]
async fn a_producer_of_ours_is_not_taken_for_the_sources_with_the_same_id() {
    let (broker, partition) = start(&mut Rig::new(0)).await;
    let batch = batch_of(broker.new_producer_id().await.unwrap(), 0);
    import(&broker, partition, fetched(Tip::default(), &[(0, batch.clone())])).await.unwrap();
    open_for_writes(&broker, partition).await;
    let placed = broker.append(&[Append { shard: partition, batch }]).await.places.remove(0).unwrap();
    assert_eq!(placed.base_offset, Offset(1));
}

#[tokio::test(start_paused = true)]
async fn nothing_but_a_promotion_lets_another_writer_take_an_offset() {
    let (broker, partition) = start(&mut Rig::new(0)).await;
    let copy =
        import(&broker, partition, fetched(Tip::default(), &[(0, plain().in_transaction())])).await.unwrap();
    let replace_all = TopicChange::Configure { topic: "t".into(), values: Vec::new(), reset_others: true };
    assert!(broker.change_topic(replace_all).await.unwrap().settings.is_mirrored());
    broker.set("t", "mirror", "false").await;

    let mut producer = Producer::start(&*broker, "id", TransactionProtocol::Implicit).await.unwrap();
    let refusals = [
        broker.write("t", "0", Record::new("own")).await.map(drop),
        producer.write(&*broker, partition, 0).await.map(drop),
        broker.abort_in(partition, TransactionKey::mirrored(ProducerId(1))).await,
    ];
    assert_eq!(refusals.map(|it| it.unwrap_err().kind()), [ErrorKind::Unsupported; 3]);
    assert_eq!(broker.open_in(partition).await.unwrap(), [], "it would be taken to hang");

    assert_eq!(open_for_writes(&broker, partition).await.open.len(), 1);
    let late = import(&broker, partition, fetched(copy.tip, &[(1, marker(Decision::Commit))])).await.unwrap();
    assert_eq!((late.stage, late.tip.offset), (Stage::Promoted, Offset(2)));
    broker.write("t", "0", Record::new("own")).await.unwrap();
    assert_eq!(committed(&broker).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn an_import_changes_nothing_unless_it_follows_the_copy() {
    let (broker, partition) = start(&mut Rig::new(0)).await;
    let tip = import(&broker, partition, fetched(Tip::default(), &[(0, plain())])).await.unwrap().tip;
    assert_eq!(tip, Tip { offset: Offset(1), epoch: Some(Epoch(50)) });
    for stale in [
        fetched(Tip::default(), &[(0, plain()), (1, plain())]),
        fetched(Tip { offset: Offset(5), ..tip }, &[(5, plain())]),
        fetched(Tip { epoch: Some(Epoch(49)), ..tip }, &[(1, plain())]),
        SourceBatches { topic: Some(TopicId(8)), ..fetched(tip, &[(1, plain())]) },
    ] {
        assert_eq!(import(&broker, partition, stale).await.unwrap().tip, tip);
    }

    let own = broker.create("own", &[]).await.unwrap();
    let first = || fetched(Tip::default(), &[(0, plain())]);
    assert_eq!(import(&broker, own, first()).await.unwrap_err().kind(), ErrorKind::InvalidSetting);
    broker.fill("own", 1, 10).await;
    broker.set("own", "mirror", "true").await;
    assert_eq!(import(&broker, own, first()).await.unwrap().stage, Stage::Own);
}

#[tokio::test(start_paused = true)]
async fn the_batches_before_a_bad_one_are_kept() {
    let mut damaged = fetched(Tip::default(), &[(0, plain()), (1, plain())]);
    let mut bytes = damaged.batches.to_vec();
    *bytes.last_mut().unwrap() ^= 1;
    damaged.batches = bytes.into();
    for (bad, words) in [
        (damaged, "at offset 1: the batch fails its checksum"),
        (fetched(Tip::default(), &[(0, plain()), (0, plain())]), "at offset 0: the batch is out of order"),
        (fetched(Tip::default(), &[(0, plain()), (1 << 62, plain())]), "over the limit"),
    ] {
        let (broker, partition) = start(&mut Rig::new(0)).await;
        let refusal = import(&broker, partition, bad).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
        assert_eq!(committed(&broker).await, [0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_marker_is_gone_is_not_committed_by_its_producers_next() {
    let (broker, partition) = start(&mut Rig::new(0)).await;
    let copy =
        import(&broker, partition, fetched(Tip::default(), &[(0, plain().in_transaction())])).await.unwrap();
    let next = fetched(copy.tip, &[(4, plain().in_transaction()), (5, marker(Decision::Commit))]);
    let copy =
        import(&broker, partition, SourceBatches { abandoned: vec![Offset(0)], ..next }).await.unwrap();
    assert_eq!((copy.tip.offset, copy.open), (Offset(6), Vec::new()));
    assert_eq!(committed(&broker).await, [4]);
}

#[tokio::test(start_paused = true)]
async fn the_only_hole_goes_to_the_transaction_that_has_lost_its_marker() {
    let (broker, partition) = start(&mut Rig::new(0)).await;
    let other = || batch_of(ProducerId(9), 0).in_transaction();
    let other_commit =
        CheckedBatch::marker(ProducerIdAndEpoch { id: ProducerId(9), epoch: 0 }, Decision::Commit, 0);
    let both = fetched(Tip::default(), &[(0, other()), (1, plain().in_transaction())]);
    let tip = import(&broker, partition, both).await.unwrap().tip;
    let next = fetched(tip, &[(3, marker(Decision::Commit)), (4, other()), (5, other_commit)]);
    import(&broker, partition, SourceBatches { abandoned: vec![Offset(0), Offset(1)], ..next })
        .await
        .unwrap();
    assert_eq!(committed(&broker).await, [1, 4]);
}

#[tokio::test(start_paused = true)]
async fn a_transaction_that_goes_on_at_the_source_is_not_aborted_for_its_compacted_start() {
    let (broker, partition) = start(&mut Rig::new(0)).await;
    let copy =
        import(&broker, partition, fetched(Tip::default(), &[(0, plain().in_transaction())])).await.unwrap();
    let next = fetched(copy.tip, &[(1, plain().in_transaction()), (3, marker(Decision::Commit))]);
    import(&broker, partition, SourceBatches { abandoned: vec![Offset(0)], ..next }).await.unwrap();
    assert_eq!(committed(&broker).await, [0, 1]);
}

/// One offset of a source.
#[derive(Clone, Copy)]
struct Written {
    offset: u64,
    producer: ProducerId,
    is_marker: bool,
    /// How its transaction ends.
    decision: Decision,
    /// Whether compaction leaves it.
    is_kept: bool,
}

/// The interleaved transactions of some producers. A marker is kept for as long as one of its records is.
fn random_transactions(random: &mut fastrand::Rng, producers: i64) -> Vec<Written> {
    let mut queues = Vec::new();
    for producer in (0..producers).map(ProducerId) {
        let mut queue = Vec::new();
        for _ in 0..4 {
            let decision = if random.u8(..3) == 0 { Decision::Abort } else { Decision::Commit };
            let written = |is_marker, is_kept| Written { offset: 0, producer, is_marker, decision, is_kept };
            let kept = Vec::from_iter((0..random.u8(1..5)).map(|_| random.bool()));
            queue.extend(kept.iter().map(|is_kept| written(false, *is_kept)));
            queue.push(written(true, kept.contains(&true) || random.bool()));
        }
        queues.push(queue.into_iter());
    }
    let mut log = Vec::new();
    while let Some(queue) = random.choice(Vec::from_iter(queues.iter_mut().filter(|queue| queue.len() > 0))) {
        log.push(Written { offset: log.len() as u64, ..queue.next().unwrap() });
    }
    log
}

fn placed(written: &[Written]) -> Vec<(u64, CheckedBatch)> {
    let batch = |it: &Written| match it.is_marker {
        true => CheckedBatch::marker(ProducerIdAndEpoch { id: it.producer, epoch: 0 }, it.decision, 0),
        false => batch_of(it.producer, 0).in_transaction(),
    };
    written.iter().map(|it| (it.offset, batch(it))).collect()
}

#[test]
fn a_source_that_is_compacted_while_the_mirror_is_away_has_no_committed_record_that_the_copy_hides() {
    each_seed(0..100, async |seed| {
        let mut rig = Rig::new(seed);
        let (broker, partition) = start(&mut rig).await;
        let random = &mut rig.random;
        let producers = random.i64(1..4);
        let log = random_transactions(random, producers);
        let (early, late) = log.split_at(random.usize(1..log.len()));
        let mut copy = import(&broker, partition, fetched(Tip::default(), &placed(early))).await.unwrap();

        let kept = Vec::from_iter(late.iter().copied().filter(|it| it.is_kept));
        for chunk in kept.chunks(random.usize(1..10)) {
            // As the mirror finds them.
            let is_at_source = |open: &&SourceTransaction| {
                let copied = &log[open.first.0 as usize..copy.tip.offset.0 as usize];
                copied.iter().any(|it| it.producer == open.producer && it.is_kept)
            };
            let abandoned = copy.open.iter().filter(|it| !is_at_source(it)).map(|it| it.first).collect();
            let next = SourceBatches { abandoned, ..fetched(copy.tip, &placed(chunk)) };
            copy = import(&broker, partition, next).await.unwrap();
        }
        open_for_writes(&broker, partition).await;

        let shown = committed(&broker).await;
        for record in log.iter().filter(|it| !it.is_marker) {
            let is_shown = shown.contains(&record.offset);
            match record.decision {
                Decision::Commit => assert!(is_shown || !record.is_kept, "{} is hidden", record.offset),
                // With more producers, the source may not tell whose marker was at an offset that it has emptied.
                Decision::Abort => assert!(!is_shown || producers > 1, "{} is shown", record.offset),
            }
        }
    });
}

#[tokio::test(start_paused = true)]
async fn records_age_by_their_own_time_only_if_the_topic_says_so() {
    for is_archived in [false, true] {
        let (broker, partition) = start(&mut Rig::new(0)).await;
        broker.set("t", "retention.ms", "30d").await;
        let now_ms = broker.process.host.now_ms();
        let old = batch_of(ProducerId(1), now_ms - 40 * DAY_MS);
        let history = [(0, old.in_transaction()), (1, marker(Decision::Commit)), (5, old)];
        let mut tip = Tip::default();
        for batches in [&history[..], &[(6, batch_of(ProducerId(1), now_ms - DAY_MS))]] {
            tip = import(&broker, partition, fetched(tip, batches)).await.unwrap().tip;
            if is_archived {
                broker.offload(true).await.unwrap();
            }
        }
        rest(10).await;
        assert_eq!(committed(&broker).await, [0, 5, 6]);
        broker.set("t", "retention.timestamp.type", "CreateTime").await;
        rest(10).await;
        assert_eq!(broker.bounds(partition).await.unwrap().first, Offset(6));
    }
}

#[tokio::test(start_paused = true)]
async fn format_1_has_no_mirrored_topic() {
    let mut rig = Rig::new(0);
    rig.options.new_bucket_format = Format::V1;
    let refusal = rig.start_empty().await.create("t", &[("mirror", "true")]).await.unwrap_err();
    assert!(refusal.to_string().ends_with("run tierlog upgrade"), "{refusal}");
}
