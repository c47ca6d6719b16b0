//! Numbers that must not be mixed up, each as a type of its own.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// Distances saturate, so that numbers read from a damaged file cannot panic.
macro_rules! with_distances {
    ($name:ident) => {
        impl $name {
            /// Past every real one.
            pub const MAX: Self = Self(u64::MAX);
        }

        impl Add<u64> for $name {
            type Output = Self;
            fn add(self, distance: u64) -> Self {
                Self(self.0.saturating_add(distance))
            }
        }

        impl Sub for $name {
            type Output = u64;
            fn sub(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }
    };
}

number! {
    /// A record's number in its partition. Offsets start at 0 and are dense.
    Offset(u64)
}
number! {
    /// A byte address in a log.
    Position(u64)
}
number! {
    /// A leader epoch. It rises at every start of a log's leader, and at every failover.
    Epoch(u32)
}
number! {
    /// One partition of one topic. Ids are never used twice, and rise with a topic's partition numbers.
    ShardId(u64)
}
number! {
    /// One CommitLog. Many partitions share it, and so have one leader and fail over together. A standalone broker runs
    /// log 0.
    LogId(u16)
}
number! {
    /// An idempotent producer.
    ProducerId(i64)
}
number! {
    /// A broker, as Kafka's metadata numbers it.
    NodeId(i32)
}
with_distances!(Offset);
with_distances!(Position);

/// Real ids count up from 0, and never reach it.
const ABORT_INDEX_BIT: u64 = 1 << 62;

/// A partition's aborted transactions are the records of a hidden partition, its *abort index*. So they are stored,
/// archived, cached and restored as any records are, and no state grows with them.
impl ShardId {
    /// The id of its abort index.
    #[doc(hidden)]
    pub fn abort_index(self) -> Self {
        Self(self.0 | ABORT_INDEX_BIT)
    }

    /// Whether it is the id of an abort index.
    #[doc(hidden)]
    pub fn is_abort_index(self) -> bool {
        self.0 & ABORT_INDEX_BIT != 0
    }

    /// The partition that it is, or whose abort index it is.
    #[doc(hidden)]
    pub fn visible(self) -> Self {
        Self(self.0 & !ABORT_INDEX_BIT)
    }
}

/// A map for what every write looks up. Clients do not choose partitions' ids, so one multiplication hashes them.
pub type PartitionMap<V> = HashMap<ShardId, V, BuildHasherDefault<IdHasher>>;

/// A quick hasher for a key that is one number, and that no client chooses.
#[derive(Debug, Default)]
pub struct IdHasher(u64);

impl Hasher for IdHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("the key is one number");
    }

    fn write_u64(&mut self, id: u64) {
        self.0 = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// In JSON, 128 bits are hexadecimal text, since many readers round so large a number.
mod wide {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bits: &u128, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(&super::Token(*bits)) } else { to.serialize_u128(*bits) }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u128, D::Error> {
        if from.is_human_readable() {
            u128::from_str_radix(&String::deserialize(from)?, 16).map_err(D::Error::custom)
        } else {
            u128::deserialize(from)
        }
    }
}

/// 128 random bits: a name that nobody else will choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Token(#[serde(with = "wide")] pub u128);

impl Token {
    /// A new token from the operating system's randomness.
    pub fn random() -> Self {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system provides randomness");
        Self(u128::from_le_bytes(bytes))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// A topic's identity, and its Kafka topic id. A topic that is deleted and created again gets a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(#[serde(with = "wide")] pub u128);

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Token(self.0).fmt(f)
    }
}
