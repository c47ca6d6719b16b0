use super::*;
use crate::{ErrorKind, Header, Record, limits};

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
