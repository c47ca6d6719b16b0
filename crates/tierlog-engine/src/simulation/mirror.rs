//! A mirror of one partition, with a source whose history is made up in advance, and what its copy must then hold.

use tierlog_core::batch::{Batch, BatchBuilder, CheckedBatch, Codec, Sequence, Sifter};
use tierlog_core::mirror::{Import, PartitionCopy, Report, SourceBatches, Stage, Tip};
use tierlog_core::{
    Append, Bytes, Decision, Durability, Epoch, ErrorKind, Isolation, NewShards, Offset, PartitionId,
    ProducerId, ProducerIdAndEpoch, Record, StorageAdapter, TopicChange, TopicId, TopicSettings, Want, raw,
};

use super::rig::{EVERYTHING, patiently};

pub const TOPIC: &str = "mirrored";
const SOURCE_TOPIC: Option<TopicId> = Some(TopicId(77));

/// One of the source's batches.
struct SourceBatch {
    bytes: Bytes,
    /// The offsets of its records, unless it is a marker.
    records: Vec<u64>,
    /// If it is in a transaction: the offset of that one's marker, and whether it commits.
    ending: Option<(u64, Decision)>,
}

impl SourceBatch {
    fn batch(&self) -> Batch<'_> {
        Batch::first_of(&self.bytes).unwrap()
    }
}

/// A partition as Kafka leaves it after transactions, compaction and a trim.
pub struct SourceLog {
    start: Offset,
    batches: Vec<SourceBatch>,
}

impl SourceLog {
    pub fn random(random: &mut fastrand::Rng, length: usize) -> Self {
        let base = [0, 1000, 1 << 40][random.usize(..3)];
        let mut log = Self { start: Offset(base + random.u64(..2)), batches: Vec::new() };
        let mut next = base;
        // For each producer, the batches of its open transaction.
        let mut open = [Vec::<usize>::new(), Vec::new(), Vec::new()];
        while log.batches.len() < length {
            let epoch = Epoch(50 + log.batches.len() as u32 / 7);
            let producer = random.usize(..open.len());
            let batch = match random.u8(..10) {
                0 if !log.batches.is_empty() => {
                    next += [1, 5, 3 << 30][random.usize(..3)];
                    continue;
                }
                1..4 if !open[producer].is_empty() => {
                    let decision = if random.bool() { Decision::Commit } else { Decision::Abort };
                    for index in open[producer].drain(..) {
                        log.batches[index].ending = Some((next, decision));
                    }
                    CheckedBatch::marker(
                        ProducerIdAndEpoch { id: ProducerId(producer as i64), epoch: 0 },
                        decision,
                        0,
                    )
                }
                1..7 => data(random, next, producer).in_transaction(),
                _ => data(random, next, producer + open.len()),
            };
            let (front, rest) = batch.placed(Offset(next), epoch);
            next += u64::from(batch.batch().span());
            for bytes in compacted(random, [&front, rest].concat().into()) {
                let added = SourceBatch { records: offsets_in(&bytes), bytes, ending: None };
                if added.batch().is_transactional() && !added.records.is_empty() {
                    open[producer].push(log.batches.len());
                }
                log.batches.push(added);
            }
        }
        for index in open.into_iter().flatten() {
            log.batches[index].ending = Some((u64::MAX, Decision::Abort));
        }
        log
    }

    pub fn end(&self) -> Offset {
        self.batches.last().unwrap().batch().end_offset()
    }

    /// Up to `count` batches for a copy that ends at `after`.
    pub fn fetch(&self, after: Tip, count: usize) -> SourceBatches {
        let from = after.offset.max(self.start);
        let later = self.batches.iter().filter(|it| it.batch().end_offset() > from).take(count);
        let batches = Vec::from_iter(later.map(|it| &it.bytes[..])).concat().into();
        SourceBatches { after, topic: SOURCE_TOPIC, from, abandoned: Vec::new(), batches }
    }

    /// What a reader of committed records sees of a copy that ends at `end`. A promotion aborts what is open there.
    fn committed(&self, end: Offset, is_promoted: bool) -> Vec<u64> {
        let is_copied = |it: &&SourceBatch| (self.start + 1..=end).contains(&it.batch().end_offset());
        let copied = || self.batches.iter().filter(is_copied);
        let is_open = |it: &&SourceBatch| it.ending.is_some_and(|(marker, _)| marker >= end.0);
        let stable =
            copied().find(is_open).filter(|_| !is_promoted).map_or(end, |it| it.batch().base_offset());
        let is_committed =
            |it: &&SourceBatch| !is_open(it) && it.ending.is_none_or(|(_, it)| it == Decision::Commit);
        let offsets = copied().filter(is_committed).flat_map(|it| it.records.iter().copied());
        offsets.filter(|offset| (self.start.0..stable.0).contains(offset)).collect()
    }
}

fn data(random: &mut fastrand::Rng, base: u64, producer: usize) -> CheckedBatch {
    let mut builder = BatchBuilder::new(0);
    for offset in base..base + random.u64(2..6) {
        let value = format!("{offset:>size$}", size = [0, 3000][random.usize(..2)]);
        assert!(builder.push(&Record::new(value).with_key("copied"), usize::MAX));
    }
    // Compaction makes sequences jump.
    let sequence = Sequence { producer: ProducerId(producer as i64), epoch: 0, first: random.i32(0..1000) };
    builder.finish_with(Codec::ALL[random.usize(..Codec::ALL.len())], Some(sequence)).unwrap()
}

/// What is left of a batch: itself, or a sparse one and empty ones.
fn compacted(random: &mut fastrand::Rng, bytes: Bytes) -> Vec<Bytes> {
    let batch = Batch::first_of(&bytes).unwrap();
    let is_dirty = random.u8(..4) == 0;
    let mut sifter = Sifter::starting_at(batch.base_offset());
    sifter.retain(batch, &bytes, |_| !is_dirty || random.bool()).unwrap();
    Batch::each(&sifter.finish().batches).map(|left| Bytes::copy_from_slice(left.unwrap().bytes())).collect()
}

fn offsets_in(bytes: &Bytes) -> Vec<u64> {
    let batch = Batch::first_of(bytes).unwrap();
    let records = batch.records(bytes).unwrap();
    records.iter().filter(|_| !batch.is_control()).map(|record| record.unwrap().offset.0).collect()
}

pub struct Mirror {
    pub source: SourceLog,
    partition: Option<PartitionId>,
    level: Durability,
    /// Where the copy was last seen to end. A step may go by this, as a second mirror that is behind would.
    seen: Tip,
    /// How far an import was acknowledged.
    pub acknowledged: Offset,
    /// Where the copy ended when it was promoted.
    promoted_at: Option<Offset>,
}

impl Mirror {
    pub fn new(random: &mut fastrand::Rng, level: Durability) -> Self {
        let source = SourceLog::random(random, 120);
        Self {
            source,
            partition: None,
            level,
            seen: Tip::default(),
            acknowledged: Offset(0),
            promoted_at: None,
        }
    }

    /// Makes one import. It may be given up at any point, and does nothing while the bucket is in format 1.
    pub async fn step(&mut self, broker: &dyn StorageAdapter, random: &mut fastrand::Rng) {
        let Some(partition) = self.create(broker).await else { return };
        if random.u8(..4) > 0 {
            let Ok(copy) = describe(broker, partition).await else { return };
            self.seen = copy.tip;
        }
        let fetched = self.source.fetch(self.seen, random.usize(1..8));
        if fetched.batches.is_empty() {
            return;
        }
        let import = Import { partition, fetched: Some(fetched), report: Report::default() };
        match broker.mirrors().unwrap().import(vec![import]).await.remove(0) {
            Ok(copy) => self.acknowledged = self.acknowledged.max(copy.tip.offset),
            Err(error) => assert_ne!(error.kind(), ErrorKind::InvalidBatch, "{error}"),
        }
        let own = Append { shard: partition, batch: data(random, 0, 9) };
        assert!(broker.append(&[own]).await.places[0].is_err(), "another writer has got in");
    }

    async fn create(&mut self, broker: &dyn StorageAdapter) -> Option<PartitionId> {
        if self.partition.is_none() {
            let level = self.level.to_string();
            let settings = TopicSettings::parse([("mirror", "true"), ("durability", &level)]).unwrap();
            let create =
                TopicChange::Create { topic: TOPIC.to_owned(), shards: NewShards::UpTo(1), settings };
            let _ = broker.change_topic(create).await;
            self.partition = Some(broker.topic(TOPIC).await.ok()?.shard(0).unwrap().id);
        }
        self.partition
    }

    /// Promotes the copy as it is.
    pub async fn promote(&mut self, broker: &dyn StorageAdapter) {
        let Some(partition) = self.partition else { return };
        let copy = broker.mirrors().unwrap().promote(&[partition]).await.remove(0).unwrap();
        assert_eq!(copy.stage, Stage::Promoted);
        self.acknowledged = copy.tip.offset;
        self.promoted_at = Some(copy.tip.offset);
        self.level = Durability::Bucket;
    }

    /// Checks that the copy is a prefix of the source, batch for batch, and shows what the source would.
    pub async fn check(&self, broker: &dyn StorageAdapter) {
        let Some(partition) = self.partition else { return };
        let bounds = raw::bounds(broker, partition).await.unwrap().bounds;
        let end = self.promoted_at.unwrap_or(bounds.end);
        if self.level >= Durability::Replica {
            assert!(bounds.end >= self.acknowledged, "an acknowledged import is lost");
        }
        if end <= self.source.start {
            return;
        }

        // A purge rewrites a batch that begins before the first offset.
        let begun =
            self.source.batches.iter().map(SourceBatch::batch).rfind(|it| it.base_offset() < bounds.first);
        let from = begun.map_or(bounds.first, |batch| batch.end_offset().max(bounds.first));
        let has_records = |it: &&SourceBatch| !it.batch().is_gap() && it.batch().base_offset() >= from;
        let expected =
            self.source.batches.iter().filter(has_records).filter(|it| it.batch().end_offset() <= end);
        let expected = Vec::from_iter(expected.map(|it| without_epoch(it.batch())));
        let stored = stored_batches(broker, partition, from..end).await;
        let offsets =
            |batches: &[(Offset, Vec<u8>)]| Vec::from_iter(batches.iter().map(|(offset, _)| offset.0));
        assert_eq!(offsets(&stored), offsets(&expected));
        assert!(stored == expected, "a batch's bytes have changed");

        let committed = self.source.committed(end, self.promoted_at.is_some());
        let found =
            patiently(|| broker.read_by_key(TOPIC, "0", b"copied", self.source.start, EVERYTHING)).await;
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.offset.0)), committed);
    }
}

async fn describe(
    broker: &dyn StorageAdapter,
    partition: PartitionId,
) -> tierlog_core::Result<PartitionCopy> {
    broker.mirrors().unwrap().describe_copies(&[partition]).await.remove(0)
}

fn without_epoch(batch: Batch<'_>) -> (Offset, Vec<u8>) {
    (batch.base_offset(), batch.bytes()[tierlog_core::batch::PLACE_BYTES..].to_vec())
}

/// Those that are not gaps.
async fn stored_batches(
    broker: &dyn StorageAdapter,
    partition: PartitionId,
    mut offsets: std::ops::Range<Offset>,
) -> Vec<(Offset, Vec<u8>)> {
    let mut found = Vec::new();
    while !offsets.is_empty() {
        let wants = &[Want::new(partition, offsets.start, usize::MAX)];
        let fetch =
            || async { raw::fetch(broker, wants, usize::MAX, Isolation::Uncommitted).await.remove(0) };
        let fetched = patiently(fetch).await;
        let batches = fetched.batches.iter().flat_map(|slice| Batch::each(slice)).map(Result::unwrap);
        found.extend(
            batches.filter(|it| !it.is_gap() && offsets.contains(&it.base_offset())).map(without_epoch),
        );
        offsets.start = fetched.end_offset().expect("offsets before the end have batches");
    }
    found
}
