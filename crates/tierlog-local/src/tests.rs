//! Recovery, and the files that are derived from a segment, on a real file system.

use std::fs;
use std::sync::Arc;

use tempfile::TempDir;
use tierlog_core::batch::{BatchBuilder, CheckedBatch, Term};
use tierlog_core::{Commit, Epoch, ErrorKind, Offset, PartitionId, Position, Record, Token};

use crate::frame::{Draft, Event, Origin};
use crate::segment::HEADER_BYTES;
use crate::{Damage, DataDir, Entry, Identity, Index, Segment, Spare, Writer, readable_frames};

const SEGMENT_BYTES: u64 = 1 << 20;
const ORIGIN: Origin = Origin { epoch: Epoch(1), broker_ms: 1000 };
const START: Position = Position(0);

fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn start(temp: &TempDir) -> (Arc<DataDir>, Writer) {
    let dir = DataDir::open(temp.path(), None).unwrap();
    dir.save_identity(&Identity { cluster: Token(1), epoch: Epoch(1), claims: vec![] }).unwrap();
    dir.reset_fsynced(START).unwrap();
    let writer = Spare::prepare(&dir, SEGMENT_BYTES).unwrap().activate(START);
    (dir, writer)
}

fn batch(key: &str) -> CheckedBatch {
    let mut builder = BatchBuilder::new(5);
    assert!(builder.push(&Record::new("value").with_key(key.to_owned()).with_tag("common"), usize::MAX));
    builder.finish().unwrap()
}

/// Writes record `n` to partition `n % 3`, and gives the end of its frame.
fn write(writer: &mut Writer, n: u64) -> Option<Position> {
    let batch = batch(&format!("key-{n}"));
    let mut draft = Draft::batch(ORIGIN, PartitionId(n % 3), &batch, (Offset(n / 3), ORIGIN.epoch), true);
    writer.append(&mut draft).unwrap().then(|| writer.segment().end())
}

fn recovered_end(dir: &Arc<DataDir>) -> Result<Position, Position> {
    let recovered = dir.recover(START, START).unwrap().map_err(|damage| damage.position)?;
    Ok(recovered.segments.last().map_or(START, |last| last.end()))
}

fn entries(segment: &Segment) -> Vec<(PartitionId, Vec<Entry>)> {
    segment
        .queue()
        .unwrap()
        .partitions()
        .map(|(partition, queue)| (partition, queue.from(Offset(0)).collect()))
        .collect()
}

fn flip(path: &std::path::Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 0x40;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_log_truncated_at_any_byte_keeps_exactly_its_whole_frames() {
    let temp = scratch();
    let (dir, mut writer) = start(&temp);
    let mut ends = vec![START];
    let commits = Event::Commits("group".into(), vec![(PartitionId(1), Some(Commit::at(Offset(1))))]);
    for event in [Event::EpochStart, Event::Trim(PartitionId(0), Offset(0)), commits] {
        assert!(writer.append(&mut Draft::event(ORIGIN, &event)).unwrap());
        ends.push(writer.segment().end());
        ends.extend(write(&mut writer, ends.len() as u64));
    }
    writer.segment().close().unwrap();
    let path = writer.segment().path().to_owned();
    let whole = fs::read(writer.segment().path()).unwrap();
    drop(writer);

    for kept_bytes in HEADER_BYTES..=whole.len() {
        // A torn file is either short, or has garbage where pages were not written.
        for padding in [0, 4096] {
            fs::write(&path, [&whole[..kept_bytes], &vec![0xa5; padding]].concat()).unwrap();
            let expected = ends.iter().rfind(|end| end.0 as usize + HEADER_BYTES <= kept_bytes).unwrap();
            assert_eq!(recovered_end(&dir), Ok(*expected), "truncated to {kept_bytes}");
        }
    }
}

#[test]
fn damage_is_truncated_only_beyond_the_fsynced_position() {
    for (synced_frames, expected_ok) in [(2, true), (3, false)] {
        let temp = scratch();
        let (dir, mut writer) = start(&temp);
        let ends: Vec<_> = (0..5).filter_map(|n| write(&mut writer, n)).collect();
        writer.segment().fsync().unwrap();
        dir.raise_fsynced(ends[synced_frames - 1]).unwrap();
        let path = writer.segment().path().to_owned();
        drop(writer);
        flip(&path, HEADER_BYTES + ends[1].0 as usize + 50);
        assert_eq!(recovered_end(&dir), if expected_ok { Ok(ends[1]) } else { Err(ends[1]) });
        // The good frames after a truncation are gone from the file, so they can never be taken for part of the log.
        let length = if expected_ok { HEADER_BYTES as u64 + ends[1].0 } else { SEGMENT_BYTES };
        assert_eq!(fs::metadata(&path).unwrap().len(), length);
    }
}

#[test]
fn with_no_record_of_the_fsynced_position_nothing_is_truncated() {
    let temp = scratch();
    let (dir, mut writer) = start(&temp);
    let ends: Vec<_> = (0..3).filter_map(|n| write(&mut writer, n)).collect();
    writer.segment().fsync().unwrap();
    let path = writer.segment().path().to_owned();
    drop(writer);
    fs::write(temp.path().join("synced"), b"").unwrap();
    flip(&path, HEADER_BYTES + ends[0].0 as usize + 50);
    assert_eq!(recovered_end(&dir), Err(ends[0]));

    let mut found = Vec::new();
    let damage = readable_frames(temp.path(), |frame, _| {
        found.push(frame.end());
        Ok(())
    });
    assert_eq!(damage.unwrap(), [Damage { path, base: START, position: ends[0] }]);
    assert_eq!(found, [ends[0], ends[2]]);
}

#[test]
fn a_segment_that_never_got_its_name_is_found() {
    let temp = scratch();
    let (dir, mut first) = start(&temp);
    let boundary = write(&mut first, 0).unwrap();
    first.segment().fsync().unwrap();
    let mut second = Spare::prepare(&dir, SEGMENT_BYTES).unwrap().activate(boundary);
    let end = write(&mut second, 1).unwrap();
    drop((first, second));
    assert_eq!(recovered_end(&dir), Ok(end));
}

#[test]
fn a_queue_and_an_index_come_back_the_same_whether_kept_damaged_or_missing() {
    let temp = scratch();
    let (dir, mut writer) = start(&temp);
    let count = (0..).take_while(|n| write(&mut writer, *n).is_some()).count() as u64;
    let segment = writer.segment().clone();
    drop(writer);
    let queue = entries(&segment);
    let postings = segment.index().unwrap().postings().collect::<Vec<_>>();
    assert_eq!(queue.iter().map(|(_, entries)| entries.len() as u64).sum::<u64>(), count);
    segment.close().unwrap();
    segment.finish().unwrap();
    let end = segment.end();
    drop(segment);

    let harms: [fn(&std::path::Path); 3] =
        [|_| {}, |path| flip(path, 200), |path| fs::remove_file(path).unwrap()];
    for harm in harms {
        for kind in ["consumequeue", "index"] {
            harm(&dir.file(kind, START));
        }
        let segment = dir.recover(end, START).unwrap().unwrap().segments.remove(0);
        assert_eq!(entries(&segment), queue);
        let index = segment.index().unwrap();
        assert_eq!(index.postings().collect::<Vec<_>>(), postings);
        let (_, of_partition_1) = &queue[1];
        assert_eq!(index.find(Term::key(b"key-4")), Some(vec![of_partition_1[1].place]));
        assert_eq!(index.find(Term::key(b"absent")), Some(vec![]));
        assert_eq!(index.find(Term::tag(b"common")).unwrap().len() as u64, count);
    }
}

#[test]
fn a_nearly_empty_segment_gives_its_room_back() {
    let temp = scratch();
    let (dir, mut writer) = start(&temp);
    write(&mut writer, 0);
    writer.segment().close().unwrap();
    writer.segment().finish().unwrap();
    for kind in ["commitlog", "consumequeue", "index"] {
        assert!(fs::metadata(dir.file(kind, START)).unwrap().len() < 512, "{kind}");
    }
    assert_eq!(writer.segment().index().unwrap().find(Term::key(b"key-0")), Some(vec![0]));
}

#[test]
fn a_full_index_of_20_million_fits_in_400_mb() {
    let temp = tempfile::tempdir().unwrap();
    let path = temp.path().join("index");
    let index = Index::create(&Default::default(), &path, Index::capacity_for(1 << 30)).unwrap();
    assert_eq!(index.room(), 20_000_000);
    assert!(fs::metadata(path).unwrap().len() <= 400_000_000);
}

#[test]
fn a_locked_or_foreign_directory_is_refused() {
    let temp = scratch();
    let (dir, writer) = start(&temp);
    assert!(DataDir::open(temp.path(), None).unwrap_err().to_string().contains("locked by another tierlog"));
    drop((dir, writer));
    fs::remove_file(temp.path().join("identity")).unwrap();
    assert_eq!(DataDir::open(temp.path(), None).unwrap_err().kind(), ErrorKind::Config);
}
