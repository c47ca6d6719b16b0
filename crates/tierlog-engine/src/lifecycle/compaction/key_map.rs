//! The last offset of each key in the dirty records of one pass.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use tierlog_core::{IdHasher, Offset, PartitionId};
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// Keys are held as 128-bit hashes, as in Kafka. Two of a billion share one with a chance of 1 in 10^21. The seed is new
/// in each pass, so nobody can choose keys that do.
pub(super) struct KeyMap {
    last: HashMap<Digest, Offset, BuildHasherDefault<IdHasher>>,
    seed: u64,
    max_keys: usize,
}

/// Two words, since a `u128` would pad each entry from 24 bytes to 32.
#[derive(PartialEq, Eq)]
struct Digest(u64, u64);

/// What noting a record did.
#[derive(PartialEq, Eq)]
pub(super) enum Noted {
    NewKey,
    KnownKey,
    /// Nothing: the map is full.
    NoRoom,
}

impl KeyMap {
    pub fn new(max_keys: usize, seed: u64) -> Self {
        Self { last: HashMap::default(), seed, max_keys }
    }

    /// A partition's records must come in order.
    pub fn note(&mut self, partition: PartitionId, key: &[u8], offset: Offset) -> Noted {
        if self.last.len() >= self.max_keys {
            return Noted::NoRoom;
        }
        match self.last.insert(self.digest(partition, key), offset) {
            Some(_) => Noted::KnownKey,
            None => Noted::NewKey,
        }
    }

    pub fn has_later(&self, partition: PartitionId, key: &[u8], offset: Offset) -> bool {
        self.last.get(&self.digest(partition, key)).is_some_and(|last| *last > offset)
    }

    fn digest(&self, partition: PartitionId, key: &[u8]) -> Digest {
        let hash = xxh3_128_with_seed(key, self.seed);
        // The same key in another partition is another key. An odd factor maps no two ids to one number.
        Digest(hash as u64 ^ partition.0.wrapping_mul(0x9e37_79b9_7f4a_7c15), (hash >> 64) as u64)
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0);
    }
}
