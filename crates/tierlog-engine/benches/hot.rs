//! The functions that every record passes through: `cargo bench -p tierlog-engine --bench hot`.
#![allow(clippy::unwrap_used, reason = "it is a benchmark")]

use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};
use tierlog_bucket::archive::SealedBlock;
use tierlog_bucket::tree::Extent;
use tierlog_core::batch::{BatchBuilder, CheckedBatch, Codec, Sequence, TimeRange};
use tierlog_core::parts::Producers;
use tierlog_core::{Bytes, Epoch, Offset, PartitionId, Position, ProducerId, Record};
use tierlog_local::frame::{Draft, Frames, Origin};
use tierlog_local::{DataDir, Spare, Writer};

const ORIGIN: Origin = Origin { epoch: Epoch(1), broker_ms: 0 };
/// The number of records in a batch, and the bytes in each record.
const SHAPES: [(usize, usize); 4] = [(1, 100), (1, 1024), (1000, 100), (1000, 1024)];
const PARTITIONS: u64 = 5000;

fn main() {
    divan::main();
}

/// Keyed events that compress about as real ones do.
fn batch((count, size): (usize, usize), sequence: Option<Sequence>) -> CheckedBatch {
    let mut builder = BatchBuilder::new(0);
    let mut random = fastrand::Rng::with_seed(0);
    for number in 0..count {
        let mut event = || {
            format!(
                r#"{{"event":"view","user":{},"status":200,"region":"eu-west-1"}}"#,
                random.u32(..1_000_000)
            )
        };
        let value = Vec::from_iter(std::iter::repeat_with(|| event().into_bytes()).flatten().take(size));
        assert!(builder.push(&Record::new(value).with_key(format!("key-{number}")), usize::MAX));
    }
    builder.finish_with(Codec::None, sequence).unwrap()
}

fn counted<'a, 'b>(bencher: Bencher<'a, 'b>, (count, size): (usize, usize)) -> Bencher<'a, 'b> {
    bencher.counter(ItemsCount::new(count)).counter(BytesCount::new(count * size))
}

/// A writer of an empty segment, and the directory that must outlive it.
fn writer() -> (Writer, tempfile::TempDir) {
    let scratch = tempfile::tempdir().unwrap();
    let dir = DataDir::open(scratch.path(), None).unwrap();
    let writer = Spare::prepare(&dir, 1 << 30).unwrap().activate(Position(0));
    (writer, scratch)
}

/// Appends the batch with this number. The partitions take turns.
fn append(writer: &mut Writer, number: u64, batch: &CheckedBatch) {
    let partition = PartitionId(number % PARTITIONS);
    let base_offset = Offset(number / PARTITIONS * u64::from(batch.batch().span()));
    let mut draft = Draft::batch(ORIGIN, partition, batch, (base_offset, ORIGIN.epoch), true);
    assert!(writer.append(&mut draft).unwrap());
}

/// Checks a batch's checksum and records, and hashes their keys.
#[divan::bench(args = SHAPES)]
fn check_a_batch(bencher: Bencher<'_, '_>, shape: (usize, usize)) {
    let bytes = Bytes::copy_from_slice(batch(shape, None).batch().bytes());
    counted(bencher, shape).bench(|| CheckedBatch::check(bytes.clone()).unwrap());
}

/// Writes the frame, its queue entry and its postings, to one of many partitions.
#[divan::bench(args = SHAPES, sample_count = 50, sample_size = 10)]
fn append_a_frame(bencher: Bencher<'_, '_>, shape: (usize, usize)) {
    let (mut writer, _scratch) = writer();
    let batch = batch(shape, None);
    let mut numbers = 0..;
    // A segment's first frames are written by system call, so get past those before timing.
    let small = self::batch(SHAPES[0], None);
    for number in numbers.by_ref().take(PARTITIONS as usize) {
        append(&mut writer, number, &small);
    }
    counted(bencher, shape).bench_local(|| append(&mut writer, numbers.next().unwrap(), &batch));
}

/// Checks a run of frames, as recovery, tail uploads and followers do.
#[divan::bench(args = SHAPES)]
fn check_frames(bencher: Bencher<'_, '_>, (count, size): (usize, usize)) {
    let (mut writer, _scratch) = writer();
    let batch = batch((count, size), None);
    let batches = 8000 / count;
    for number in 0..batches as u64 {
        append(&mut writer, number, &batch);
    }
    let frames = writer.segment().frames();
    counted(bencher, (count * batches, size))
        .bench(|| Frames::checked(&frames, Position(0)).finish().unwrap());
}

#[divan::bench]
fn judge_a_producer(bencher: Bencher<'_, '_>) {
    let sent = batch(SHAPES[0], Some(Sequence { producer: ProducerId(7), epoch: 0, first: 0 }));
    let mut producers = Producers::default();
    let mut random = fastrand::Rng::with_seed(0);
    for partition in 0..PARTITIONS {
        producers.record(PartitionId(partition), sent.batch(), Offset(0), ORIGIN.epoch, 0);
    }
    bencher.bench_local(|| {
        producers.judge(PartitionId(random.u64(..PARTITIONS)), sent.batch(), ORIGIN.epoch).unwrap()
    });
}

fn sealed(batch: &CheckedBatch) -> SealedBlock {
    let bytes = batch.batch().bytes();
    let extent = Extent {
        offsets: Offset(0)..Offset(1000),
        times: TimeRange::ALL,
        broker_ms: 0,
        bytes: bytes.len() as u64,
    };
    SealedBlock::new(PartitionId(0), extent, bytes, true)
}

#[divan::bench]
fn seal_a_block(bencher: Bencher<'_, '_>) {
    let batch = batch(SHAPES[3], None);
    counted(bencher, SHAPES[3]).bench(|| sealed(&batch));
}

#[divan::bench]
fn open_a_block(bencher: Bencher<'_, '_>) {
    let block = sealed(&batch(SHAPES[3], None));
    counted(bencher, SHAPES[3]).bench(|| block.open().unwrap());
}
