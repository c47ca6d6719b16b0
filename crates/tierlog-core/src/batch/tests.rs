use super::*;
use crate::{Decision, ErrorKind, Header, ProducerIdAndEpoch, Record, limits};

fn sample() -> Vec<Record> {
    let null_header = Header { key: "tag".into(), value: None };
    vec![
        Record::new("one").with_key("k").with_tag("red").with_header("tag", "second").at(500),
        Record { timestamp_ms: Some(-7), headers: vec![null_header], ..Record::default() },
        Record::new(vec![b'x'; 300]).with_key("").at(900),
    ]
}

fn build(records: &[Record], codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::new(0);
    assert!(records.iter().all(|record| builder.push(record, usize::MAX)));
    builder.finish_with(codec, None).unwrap().batch().bytes().to_vec()
}

/// A batch with its length and checksum put right, so that any damage is met further in.
fn with_valid_checksum(mut bytes: Vec<u8>) -> Bytes {
    let length = (bytes.len() - LENGTH_END) as u32;
    bytes[8..LENGTH_END].copy_from_slice(&length.to_be_bytes());
    write_checksum(&mut bytes);
    bytes.into()
}

fn check_with_valid_checksum(bytes: Vec<u8>) -> Result<CheckedBatch> {
    CheckedBatch::check(with_valid_checksum(bytes))
}

fn with_body(codec: Codec, body: &[u8]) -> Vec<u8> {
    [&build(&sample(), codec)[..HEADER_BYTES], body].concat()
}

fn read(checked: &CheckedBatch) -> Vec<Record> {
    let records = checked.batch().records(&checked.bytes).unwrap();
    records.iter().map(|view| records.to_record(&view.unwrap())).collect()
}

#[test]
fn every_codec_gives_the_same_records_times_and_terms() {
    for codec in Codec::ALL {
        let checked = CheckedBatch::check(build(&sample(), codec).into()).unwrap();
        assert_eq!(checked.batch().codec(), Ok(codec));
        assert_eq!(read(&checked), sample());
        assert_eq!(checked.times(), TimeRange { min_ms: -7, max_ms: 900 });
        assert_eq!(checked.terms(), [Term::key(b"k"), Term::tag(b"red"), Term::key(b"")]);
    }
}

#[test]
fn terms_never_change() {
    assert_eq!(Term::key(b""), Term(0x2d06_8005_38d3_94c2));
    assert_eq!(Term::tag(b""), Term(0x4dc5_b0cc_826f_6703));
}

#[test]
fn snappy_reads_in_javas_framing() {
    let plain = build(&sample(), Codec::None);
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for piece in plain[HEADER_BYTES..].chunks(100) {
        let block = Codec::Snappy.compress(piece).unwrap();
        framed.extend((block.len() as u32).to_be_bytes());
        framed.extend(block);
    }
    assert_eq!(read(&check_with_valid_checksum(with_body(Codec::Snappy, &framed)).unwrap()), sample());
}

#[test]
fn times_come_from_the_records_not_the_header() {
    let mut bytes = build(&sample(), Codec::None);
    bytes[MAX_TIMESTAMP_AT..][..8].copy_from_slice(&(-1i64).to_be_bytes());
    assert_eq!(check_with_valid_checksum(bytes).unwrap().times().max_ms, 900);
}

#[test]
fn lz4_with_linked_blocks_is_refused_since_java_cannot_read_it() {
    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
    let check = |mode| {
        let mut frame = FrameEncoder::with_frame_info(FrameInfo::new().block_mode(mode), Vec::new());
        std::io::Write::write_all(&mut frame, &build(&sample(), Codec::None)[HEADER_BYTES..]).unwrap();
        check_with_valid_checksum(with_body(Codec::Lz4, &frame.finish().unwrap()))
    };
    assert_eq!(read(&check(BlockMode::Independent).unwrap()), sample());
    assert_eq!(check(BlockMode::Linked).unwrap_err().kind(), ErrorKind::CorruptBatch);
}

#[test]
fn append_time_replaces_every_timestamp() {
    let stamped = CheckedBatch::check(build(&sample(), Codec::Lz4).into()).unwrap().with_append_time(42);
    let checked = CheckedBatch::check(stamped.bytes).unwrap();
    assert_eq!(read(&checked), sample().into_iter().map(|record| record.at(42)).collect::<Vec<_>>());
}

#[test]
fn any_flipped_bit_under_the_checksum_is_refused() {
    let bytes = build(&sample(), Codec::None);
    for at in (8..LENGTH_END).chain(MAGIC_AT..bytes.len()) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        assert!(CheckedBatch::check(damaged.into()).is_err(), "byte {at}");
    }
}

#[test]
fn a_batch_truncated_anywhere_is_refused() {
    for codec in Codec::ALL {
        let bytes = build(&sample(), codec);
        for length in HEADER_BYTES..bytes.len() {
            assert!(
                check_with_valid_checksum(bytes[..length].to_vec()).is_err(),
                "{codec:?} cut to {length}"
            );
        }
    }
}

#[test]
fn bytes_after_the_records_are_refused() {
    for codec in Codec::ALL {
        assert!(
            check_with_valid_checksum([build(&sample(), codec), vec![1; 9]].concat()).is_err(),
            "{codec:?}"
        );
    }
}

#[test]
fn broken_rules_have_their_own_errors() {
    let kind = |at: usize, value: &[u8]| {
        let mut bytes = build(&sample(), Codec::None);
        bytes[at..][..value.len()].copy_from_slice(value);
        check_with_valid_checksum(bytes).unwrap_err().kind()
    };
    assert_eq!(kind(MAGIC_AT, &[1]), ErrorKind::InvalidBatch);
    assert_eq!(kind(ATTRIBUTES_AT, &TRANSACTIONAL_BIT.to_be_bytes()), ErrorKind::InvalidBatch);
    assert_eq!(kind(ATTRIBUTES_AT, &[0, 7]), ErrorKind::CorruptBatch);
    assert_eq!(kind(57, &i32::MAX.to_be_bytes()), ErrorKind::InvalidBatch);
    assert_eq!(kind(43, &5i64.to_be_bytes()), ErrorKind::InvalidBatch);
}

#[test]
fn a_bomb_stops_at_the_limit() {
    let bomb = Codec::Zstd.compress(&vec![0; limits::DECOMPRESSED_BYTES + 1]).unwrap();
    assert_eq!(
        check_with_valid_checksum(with_body(Codec::Zstd, &bomb)).unwrap_err().kind(),
        ErrorKind::TooLarge
    );
    let overstated_length = [0xff, 0xff, 0xff, 0x1f, 0];
    assert_eq!(
        check_with_valid_checksum(with_body(Codec::Snappy, &overstated_length)).unwrap_err().kind(),
        ErrorKind::CorruptBatch
    );
}

#[test]
fn whatever_passes_the_check_can_be_read() {
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..5000 {
        let mut bytes = build(&sample(), Codec::ALL[round % 5]);
        for _ in 0..random.usize(1..4) {
            let at = random.usize(ATTRIBUTES_AT..bytes.len());
            bytes[at] = random.u8(..);
        }
        if let Ok(checked) = CheckedBatch::check_and_number(with_valid_checksum(bytes)) {
            assert_eq!(read(&checked).len(), checked.batch().span() as usize, "round {round}");
        }
    }
}

#[test]
fn the_builder_stops_exactly_at_its_limit() {
    let size = build(&sample()[..1], Codec::None).len();
    assert!(BatchBuilder::new(0).push(&sample()[0], size));
    assert!(!BatchBuilder::new(0).push(&sample()[0], size - 1));
}

#[test]
fn a_producers_batch_whose_deltas_are_all_zero_is_numbered() {
    // More than 64 records, so that a delta needs a second byte and its record grows.
    let records = Vec::from_iter(sample().into_iter().cycle().take(200).map(|record| record.at(500)));
    let first_of_a_batch =
        |record: &Record| build(std::slice::from_ref(record), Codec::None).split_off(HEADER_BYTES);
    let unnumbered = Vec::from_iter(records.iter().flat_map(first_of_a_batch));
    for codec in Codec::ALL {
        let numbered = build(&records, codec);
        let sent =
            with_valid_checksum([&numbered[..HEADER_BYTES], &codec.compress(&unnumbered).unwrap()].concat());
        assert_eq!(CheckedBatch::check(sent.clone()).unwrap_err().kind(), ErrorKind::InvalidBatch);
        assert_eq!(CheckedBatch::check_and_number(sent).unwrap().batch().bytes(), numbered, "{codec:?}");
    }
}

/// Batches of every codec from offset 100 on, some from a producer and some with the broker's time, among markers.
fn random_batches(random: &mut fastrand::Rng) -> Bytes {
    let producer = ProducerIdAndEpoch { id: ProducerId(7), epoch: 3 };
    let mut bytes = Vec::new();
    let mut next = Offset(100);
    for epoch in 0..random.u32(1..6) {
        let mut builder = BatchBuilder::new(0);
        for record in sample().into_iter().cycle().skip(random.usize(..3)).take(random.usize(1..80)) {
            assert!(builder.push(&record.at(random.i64(0..1 << 40)), usize::MAX));
        }
        let sequence = Sequence { producer: producer.id, epoch: 3, first: i32::MAX - random.i32(0..100) };
        let plain = builder.finish_with(random.choice(Codec::ALL).unwrap(), Some(sequence)).unwrap();
        let checked = match random.u8(..5) {
            0 => CheckedBatch::marker(producer, Decision::Commit, 5),
            1 => plain.in_transaction(),
            2 => plain.with_append_time(random.i64(0..1000)),
            _ => plain,
        };
        let (place, rest) = checked.placed(next, Epoch(epoch));
        bytes.extend([&place, rest].concat());
        next = next + u64::from(checked.batch().span());
    }
    bytes.into()
}

/// A record, with all that its batch says about it.
#[derive(Clone, Debug, PartialEq)]
struct Described {
    offset: Offset,
    record: Record,
    is_marker: bool,
    attributes: u16,
    epoch: Epoch,
    sequence: Sequence,
}

/// Also checks that the batches are sound, and that they span from offset 100 to the one that it gives.
fn describe(bytes: &Bytes) -> (Vec<Described>, Offset) {
    let mut all = Vec::new();
    let mut end = Offset(100);
    for batch in Batch::each(bytes).map(Result::unwrap) {
        assert!(batch.has_its_checksum());
        assert_eq!(batch.base_offset(), end);
        end = batch.end_offset();
        let records = batch.records(bytes).unwrap();
        let views = Vec::from_iter(records.iter().map(Result::unwrap));
        assert_eq!(views.len(), batch.count() as usize);
        let Some(last) = views.last() else { continue };
        assert_eq!(views[0].offset..last.offset + 1, batch.base_offset()..end);
        let max_ms = views.iter().map(|view| view.timestamp_ms).max();
        assert_eq!(max_ms, Some(i64::from_be_bytes(batch.field(MAX_TIMESTAMP_AT))));
        for view in &views {
            let mut sequence = batch.sequence().unwrap();
            sequence.first =
                sequence.first.wrapping_add((view.offset - batch.base_offset()) as i32) & i32::MAX;
            all.push(Described {
                offset: view.offset,
                record: records.to_record(view),
                is_marker: batch.is_control(),
                attributes: batch.attributes(),
                epoch: batch.leader_epoch(),
                sequence,
            });
        }
    }
    (all, end)
}

#[test]
fn sifting_again_and_again_changes_nothing_but_the_records_that_it_takes() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut bytes = random_batches(&mut random);
        let (mut expected, end) = describe(&bytes);
        let last_epoch = expected.last().unwrap().epoch;
        for _ in 0..3 {
            let percent = [0, 10, 50, 95, 100][random.usize(..5)];
            let taken = Vec::from_iter((100..end.0).map(Offset).filter(|_| random.u8(..100) < percent));
            let mut sifter = Sifter::starting_at(Offset(100));
            for batch in Batch::each(&bytes).map(Result::unwrap) {
                sifter.retain(batch, &bytes, |record| !taken.contains(&record.offset)).unwrap();
            }
            let sifted = sifter.finish();

            let count_before = expected.len();
            expected.retain(|it| it.is_marker || !taken.contains(&it.offset));
            assert_eq!(sifted.removed as usize, count_before - expected.len(), "seed {seed}");
            assert!(sifted.removed > 0 || sifted.batches == bytes, "seed {seed}");
            let times = expected.iter().filter(|it| !it.is_marker).map(|it| it.record.timestamp_ms.unwrap());
            assert_eq!(sifted.times, times.map(TimeRange::at).fold(TimeRange::EMPTY, TimeRange::join));
            bytes = sifted.batches.into();
            assert!(describe(&bytes) == (expected.clone(), end), "seed {seed}");
            let batches = Vec::from_iter(Batch::each(&bytes).map(Result::unwrap));
            assert!(!batches.windows(2).any(|pair| pair[0].is_gap() && pair[1].is_gap()), "seed {seed}");
            assert_eq!(batches.last().unwrap().leader_epoch(), last_epoch, "seed {seed}");
        }
    }
}

#[test]
fn no_gap_spans_more_than_clients_take() {
    let mut sifter = Sifter::starting_at(Offset(0));
    for index in 0..3_u64 {
        let mut bytes = build(&sample(), Codec::None);
        bytes[..8].copy_from_slice(&(index * 1_000_000_000).to_be_bytes());
        bytes[23..27].copy_from_slice(&999_999_999_u32.to_be_bytes());
        sifter.omit(Batch::first_of(&bytes).unwrap());
    }
    let gaps = sifter.finish().batches;
    assert_eq!(
        Vec::from_iter(Batch::each(&gaps).map(|gap| gap.unwrap().span())),
        [2_000_000_000, 1_000_000_000]
    );
}

#[test]
fn a_mirrored_batch_is_cut_at_the_start_even_if_it_loses_no_record() {
    // One record with the offset delta 5, in a batch that spans ten offsets.
    let mut bytes = build(&[Record::new("v")], Codec::None);
    bytes[HEADER_BYTES + 3] = 5 << 1;
    bytes[23..27].copy_from_slice(&9_u32.to_be_bytes());
    write_checksum(&mut bytes);
    let bytes = Bytes::from(bytes);
    assert!(CheckedBatch::check(bytes.clone()).is_err());
    let sparse = CheckedBatch::check_stored(bytes.clone()).unwrap();

    let mut sifter = Sifter::starting_at(Offset(3));
    sifter.retain(sparse.batch(), &bytes, |_| true).unwrap();
    let sifted = sifter.finish().batches;
    let spans =
        Batch::each(&sifted).map(Result::unwrap).map(|it| (it.base_offset().0, it.span(), it.count()));
    assert_eq!(Vec::from_iter(spans), [(3, 2, 0), (5, 1, 1), (6, 4, 0)]);
}
