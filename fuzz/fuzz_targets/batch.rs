//! A valid batch in any codec, with bytes overwritten, removed and added, and its length and checksum corrected.

#![no_main]

use tierlog_core::batch::{Batch, BatchBuilder, CheckedBatch, Codec, HEADER_BYTES};
use tierlog_core::{Bytes, Record, limits};

libfuzzer_sys::fuzz_target!(|input: (u8, u8, Vec<(u8, u8)>, &[u8])| {
    let (codec, kept, patches, tail) = input;
    let mut builder = BatchBuilder::new(0);
    for value in ["", "again and again and again and again"] {
        assert!(builder.push(&Record::new(value).with_key("key").with_tag("tag"), usize::MAX));
    }
    let valid =
        builder.finish_with(Codec::ALL[usize::from(codec) % Codec::ALL.len()], None).expect("a batch");
    let mut bytes = valid.batch().bytes().to_vec();
    bytes.truncate(HEADER_BYTES + usize::from(kept));
    bytes.extend(tail);
    for (at, byte) in patches {
        let at = usize::from(at) % bytes.len();
        bytes[at] = byte;
    }
    let length = bytes.len() as u32 - 12;
    let checksum = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());

    // A vector that grows to just past the limit may double.
    tierlog_fuzz::within(2 * limits::DECOMPRESSED_BYTES, || {
        let Ok(checked) = CheckedBatch::check_and_number(bytes.into()) else { return };
        let stored = Bytes::copy_from_slice(checked.batch().bytes());
        let batch = Batch::first_of(&stored).expect("an accepted batch is whole");
        let records = batch.records(&stored).expect("an accepted batch decompresses");
        let read = records.iter().map(|record| record.expect("an accepted batch is readable"));
        assert_eq!(read.count(), batch.span() as usize);
    });
});
