//! The keys. Numbers are big-endian u64, so that keys sort as they do, and values are in postcard's encoding.
//!
//! ```text
//! "i"                            the identity, in tierlog's envelope, which has the format's version
//! "n"                            the counters
//! "c" number                     an entry of the catalog
//! "s" partition                  a partition's row
//! "e" partition end              a batch's entry
//! "b" partition end              the batch itself
//! "z" partition end              a zone
//! "p" partition producer         the time of its last write, and its state
//! "g" length group partition     a commit, with its group's name
//!
//! "t" partition term end         a posting, with its batch's base offset; in a column family of their own
//! ```

use tierlog_core::PartitionId;

pub(super) const IDENTITY: &[u8] = b"i";
pub(super) const COUNTERS: &[u8] = b"n";
pub(super) const CATALOG: u8 = b'c';
pub(super) const PARTITION: u8 = b's';
pub(super) const ENTRY: u8 = b'e';
pub(super) const BATCH: u8 = b'b';
pub(super) const ZONE: u8 = b'z';
pub(super) const PRODUCER: u8 = b'p';
pub(super) const COMMIT: u8 = b'g';
pub(super) const POSTING: u8 = b't';

pub(super) fn key(kind: u8, numbers: &[u64]) -> Vec<u8> {
    let mut key = Vec::with_capacity(1 + size_of_val(numbers));
    key.push(kind);
    numbers.iter().for_each(|number| key.extend(number.to_be_bytes()));
    key
}

pub(super) fn group_prefix(group: &str) -> Vec<u8> {
    [&key(COMMIT, &[group.len() as u64]), group.as_bytes()].concat()
}

pub(super) fn commit_key(group: &str, partition: PartitionId) -> Vec<u8> {
    [group_prefix(group), partition.0.to_be_bytes().into()].concat()
}

pub(super) fn first_number(key: &[u8]) -> u64 {
    key.get(1..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

pub(super) fn last_number(key: &[u8]) -> u64 {
    key.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// The least key after all those that start with `prefix`, whose first byte is a kind.
pub(super) fn after(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX).expect("no kind is 255");
    [&prefix[..last], &[prefix[last] + 1]].concat()
}
