//! The keys that are being erased from a log, and the filter that hides their records until the bytes are gone.
//!
//! No key is kept. A salted SHA-256 decides whether a record is erased. Beside it stand the 48 bits that the index
//! runs have for the key anyway: they find its archives, and they go when its postings have.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::batch::{RecordView, Term};
use crate::{Bytes, Offset, PartitionId, PartitionMap, Position, Result, Token, TopicId, err, limits, text};

const KEY_BYTES: usize = 24;
const PARTITION_BYTES: usize = 16;

/// What stands for a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HashedKey {
    /// Its [short term](Term::short).
    pub term: u64,
    digest: [u8; 16],
}

impl HashedKey {
    fn new(salt: Token, key: &[u8]) -> Self {
        let mut hash = Context::new(&SHA256);
        hash.update(&salt.0.to_le_bytes());
        hash.update(key);
        let digest = *hash.finish().as_ref().first_chunk().expect("it has 32 bytes");
        Self { term: Term::key(key).short(), digest }
    }
}

/// Some keys of a topic. A large erasure is stored as several of these, with one id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erasure {
    /// Its id, which is also the salt.
    pub id: Token,
    /// Its topic.
    pub topic: TopicId,
    /// When it was asked for.
    pub at_ms: i64,
    /// In order, and each once.
    pub keys: Vec<HashedKey>,
    /// For each of the topic's partitions that the log has records of, the offset that it holds up to.
    pub until: BTreeMap<PartitionId, Offset>,
}

impl Erasure {
    /// One that holds in no partition yet.
    pub fn new(id: Token, topic: TopicId, at_ms: i64, keys: &[Bytes]) -> Result<Self> {
        if keys.is_empty() || keys.len() > limits::ERASURE_KEYS {
            let most = limits::ERASURE_KEYS;
            return Err(err!(InvalidRequest, "an erasure takes 1 to {most} keys, not {}", keys.len()));
        }
        let mut keys = Vec::from_iter(keys.iter().map(|key| HashedKey::new(id, key)));
        keys.sort_unstable();
        keys.dedup();
        Ok(Self { id, topic, at_ms, keys, until: BTreeMap::new() })
    }

    /// What it counts as against [`limits::ERASURES_BYTES`].
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.keys.len() * KEY_BYTES + self.until.len() * PARTITION_BYTES
    }

    fn holds_at(&self, partition: PartitionId, offset: Offset) -> bool {
        self.until.get(&partition).is_some_and(|until| offset < *until)
    }
}

/// A log's erasures, by the position after each one's frame. A clone is cheap, and stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Erasures(Arc<Table>);

#[derive(Clone, Debug, Default)]
struct Table {
    by_position: BTreeMap<Position, Arc<Erasure>>,
    /// The furthest that any holds in each partition.
    until: PartitionMap<Offset>,
    weight: usize,
    /// Every key's term, with its erasure, in order. It is made by the first reader, outside the log's lock.
    terms: OnceLock<Arc<[(u64, Position)]>>,
}

impl Erasures {
    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.by_position.is_empty()
    }

    /// Oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Position, &Arc<Erasure>)> {
        self.0.by_position.iter().map(|(position, erasure)| (*position, erasure))
    }

    /// The position of the newest.
    pub fn last_position(&self) -> Position {
        self.iter().next_back().map_or(Position(0), |(position, _)| position)
    }

    /// Each partition in which any holds, with the offset from which none does.
    pub fn partitions(&self) -> &PartitionMap<Offset> {
        &self.0.until
    }

    /// Checks that this many more bytes fit.
    pub fn check_room(&self, weight: usize) -> Result<()> {
        if self.0.weight + weight <= limits::ERASURES_BYTES {
            return Ok(());
        }
        Err(err!(
            LimitReached,
            "pending erasures may take {}; wait until earlier ones are done, which takes bucket.delete_grace",
            text::size(limits::ERASURES_BYTES as u64)
        ))
    }

    /// Adds one, unless it has it.
    pub fn add(&mut self, position: Position, erasure: Arc<Erasure>) {
        if self.0.by_position.contains_key(&position) {
            return;
        }
        let table = Arc::make_mut(&mut self.0);
        for (partition, until) in &erasure.until {
            let furthest = table.until.entry(*partition).or_default();
            *furthest = (*furthest).max(*until);
        }
        table.weight += erasure.weight();
        table.terms = OnceLock::new();
        table.by_position.insert(position, erasure);
    }

    /// Those that are later than `position`.
    #[must_use]
    pub fn after(&self, position: Position) -> Self {
        if self.iter().next().is_none_or(|(oldest, _)| oldest > position) {
            return self.clone();
        }
        self.iter().filter(|(at, _)| *at > position).map(|(at, erasure)| (at, erasure.clone())).collect()
    }

    /// Whether any of them may hold for a partition's records from `offset` on.
    pub fn reach(&self, partition: PartitionId, offset: Offset) -> bool {
        self.0.until.get(&partition).is_some_and(|until| offset < *until)
    }

    /// Whether a record is erased.
    pub fn erases(&self, partition: PartitionId, record: &RecordView<'_>) -> bool {
        let Some(key) = record.key else { return false };
        let term = Term::key(key).short();
        let terms = self.terms();
        let from_term = &terms[terms.partition_point(|(other, _)| *other < term)..];
        from_term.iter().take_while(|(other, _)| *other == term).any(|(_, position)| {
            let erasure = &self.0.by_position[position];
            erasure.holds_at(partition, record.offset)
                && erasure.keys.binary_search(&HashedKey::new(erasure.id, key)).is_ok()
        })
    }

    fn terms(&self) -> &[(u64, Position)] {
        self.0.terms.get_or_init(|| {
            let mut terms = Vec::new();
            for (position, erasure) in self.iter() {
                terms.extend(erasure.keys.iter().map(|key| (key.term, position)));
            }
            terms.sort_unstable();
            terms.into()
        })
    }
}

impl FromIterator<(Position, Arc<Erasure>)> for Erasures {
    fn from_iter<I: IntoIterator<Item = (Position, Arc<Erasure>)>>(all: I) -> Self {
        let mut erasures = Self::default();
        for (position, erasure) in all {
            erasures.add(position, erasure);
        }
        erasures
    }
}
