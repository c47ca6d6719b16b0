//! Any bytes as each of the replies that a mirror reads from its source, and as the batches that it then imports.

#![no_main]

use tierlog_core::mirror::{SourceBatches, Tip};
use tierlog_core::parts::mirroring::Importer;
use tierlog_core::{Bytes, Offset, PartitionId, limits};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tierlog_fuzz::within((64 << 10) + 100 * bytes.len(), || tierlog_mirror::decode_as_every_reply(bytes));

    let mut batch = bytes.to_vec();
    if batch.len() >= 21 {
        let length = batch.len() as u32 - 12;
        let checksum = crc_fast::crc32_iscsi(&batch[21..]);
        batch[8..12].copy_from_slice(&length.to_be_bytes());
        batch[17..21].copy_from_slice(&checksum.to_be_bytes());
    }
    let batches = Bytes::from(batch);
    let fetched =
        SourceBatches { after: Tip::default(), topic: None, from: Offset(0), abandoned: Vec::new(), batches };
    tierlog_fuzz::within(2 * limits::DECOMPRESSED_BYTES, || drop(Importer::new(PartitionId(1), fetched)));
});
