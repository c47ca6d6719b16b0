//! Fetch sessions (KIP-227): a consumer names its partitions once, and after that only what has changed.
//!
//! A session reads only the partitions that are *due*: those that its client or storage has changed, and those that
//! last gave records or an error. So a fetch costs what has happened, however many partitions it covers.
//!
//! A session belongs to its connection, and so cannot outlive its client or pass to another user. Every client starts
//! afresh on a new connection in any case.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tierlog_auth::Rights;
use tierlog_core::access::{AccessRules, Operation, Resource};
use tierlog_core::parts::Watcher;
use tierlog_core::{Offset, PartitionId, PartitionMap, RawBounds, Token, Want};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::broker::MaybePartition;
use crate::error::{ApiResult, Code};
use crate::limits;
use crate::wire::TopicRef;

/// What a partition of a session costs, besides its topic's name.
const ENTRY_BYTES: usize = 400;

/// A partition, as its client names it.
pub type Key = (Arc<TopicRef>, i32);

/// What a fetch asks of one partition.
#[derive(Clone, Debug)]
pub struct Read {
    pub key: Key,
    /// Empty if the topic was not found.
    pub topic_name: Arc<str>,
    pub partition_id: ApiResult<MaybePartition>,
    pub current_leader_epoch: i32,
    pub offset: Offset,
    pub max_bytes: usize,
}

impl Read {
    pub fn want(&self, offset: Offset) -> Option<Want> {
        Some(Want::new(self.stored()?, offset, self.max_bytes))
    }

    fn stored(&self) -> Option<PartitionId> {
        *self.partition_id.as_ref().ok()?
    }

    fn weight(&self) -> usize {
        let (topic, _) = &self.key;
        ENTRY_BYTES + topic.heap_bytes() + self.topic_name.len()
    }
}

/// What became of a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Error,
    Records(RawBounds),
    /// It has records that did not come, because of a limit or because they are cold.
    Behind(RawBounds),
    AtEnd(RawBounds),
}

impl Seen {
    fn bounds(self) -> Option<RawBounds> {
        match self {
            Self::Error => None,
            Self::Records(bounds) | Self::Behind(bounds) | Self::AtEnd(bounds) => Some(bounds),
        }
    }
}

/// One connection's sessions, the newest last.
#[derive(Default)]
pub struct FetchSessions(VecDeque<(i32, Arc<Mutex<FetchSession>>)>);

impl FetchSessions {
    /// Starts a session with no partitions, and gives its id.
    pub fn open(&mut self, session: FetchSession) -> (i32, Arc<Mutex<FetchSession>>) {
        if self.0.len() >= limits::CONNECTION_FETCH_SESSIONS {
            self.0.pop_front();
        }
        let id = (Token::random().0 as i32 & i32::MAX).max(1);
        let session = Arc::new(Mutex::new(session));
        self.0.push_back((id, session.clone()));
        (id, session)
    }

    pub fn get(&self, id: i32) -> Result<Arc<Mutex<FetchSession>>, Code> {
        let found = self.0.iter().find(|(own, _)| *own == id);
        found.map(|(_, session)| session.clone()).ok_or(Code::FetchSessionIdNotFound)
    }

    pub fn close(&mut self, id: i32) {
        self.0.retain(|(own, _)| *own != id);
    }
}

pub struct FetchSession {
    /// That of its latest request.
    epoch: i32,
    names_topics_by_id: bool,
    entries: HashMap<Key, Entry>,
    keys: PartitionMap<Key>,
    /// In the order in which they are read.
    due: Vec<Key>,
    watcher: Watcher,
    /// The ACLs by which its partitions were last all checked.
    rules: Weak<AccessRules>,
    /// Its part of [`limits::FETCH_SESSIONS_BYTES`].
    memory: OwnedSemaphorePermit,
}

struct Entry {
    read: Read,
    /// What its client knows of it.
    told: Option<RawBounds>,
    is_due: bool,
    has_failed: bool,
}

impl FetchSession {
    pub fn new(
        watcher: Watcher,
        rules: &Arc<AccessRules>,
        budget: &Arc<Semaphore>,
        names_topics_by_id: bool,
    ) -> Option<Self> {
        Some(Self {
            epoch: 0,
            names_topics_by_id,
            entries: HashMap::new(),
            keys: PartitionMap::default(),
            due: Vec::new(),
            watcher,
            rules: Arc::downgrade(rules),
            memory: budget.clone().try_acquire_many_owned(0).ok()?,
        })
    }

    /// Moves on to the client's next request.
    pub fn advance(&mut self, epoch: i32, names_topics_by_id: bool) -> Result<(), Code> {
        if epoch != self.epoch.checked_add(1).unwrap_or(1) {
            return Err(Code::InvalidFetchSessionEpoch);
        }
        if names_topics_by_id != self.names_topics_by_id {
            return Err(Code::FetchSessionTopicIdError);
        }
        self.epoch = epoch;
        Ok(())
    }

    /// The reads that a change of ACLs since the last request forbids. Their client must hear of it even if they are idle.
    pub fn newly_forbidden(&mut self, rights: &Rights) -> Vec<Read> {
        if self.rules.as_ptr() == Arc::as_ptr(rights.rules()) {
            return Vec::new();
        }
        self.rules = Arc::downgrade(rights.rules());
        let reads = self.entries.values().filter(|entry| !entry.has_failed).map(|entry| &entry.read);
        reads
            .filter(|read| !rights.may(Operation::Read, Resource::Topic(&read.topic_name)))
            .cloned()
            .collect()
    }

    /// A reply that a later request has overtaken must not change what the client is taken to know.
    pub fn check_epoch(&self, epoch: i32) -> Result<(), Code> {
        if epoch == self.epoch { Ok(()) } else { Err(Code::InvalidFetchSessionEpoch) }
    }

    /// Adds or changes partitions. Says whether there was room for them.
    pub fn set(&mut self, reads: Vec<Read>) -> bool {
        for read in reads {
            let key = read.key.clone();
            match self.entries.get_mut(&key) {
                Some(entry) => {
                    let was = std::mem::replace(&mut entry.read, read).stored();
                    let is = entry.read.stored();
                    self.rewatch(&key, was, is);
                }
                None => {
                    let budget = self.memory.semaphore().clone();
                    let Ok(memory) = budget.try_acquire_many_owned(read.weight() as u32) else {
                        return false;
                    };
                    self.memory.merge(memory);
                    self.rewatch(&key, None, read.stored());
                    self.entries
                        .insert(key.clone(), Entry { read, told: None, is_due: false, has_failed: false });
                }
            }
            self.make_due(key);
        }
        true
    }

    pub fn forget(&mut self, keys: &[Key]) {
        for key in keys {
            let Some(entry) = self.entries.remove(key) else { continue };
            self.rewatch(key, entry.read.stored(), None);
            drop(self.memory.split(entry.read.weight()));
        }
        if !keys.is_empty() {
            self.due.retain(|key| self.entries.contains_key(key));
        }
    }

    /// The reads that the client was last given an error for. Their topics may have been made since.
    pub fn failed(&self) -> Vec<Read> {
        let due = self.due.iter().filter_map(|key| self.entries.get(key));
        due.filter(|entry| entry.has_failed).map(|entry| entry.read.clone()).collect()
    }

    /// What is worth reading now.
    pub fn due(&mut self) -> Vec<Read> {
        for partition in self.watcher.take_changed() {
            if let Some(key) = self.keys.get(&partition) {
                self.make_due(key.clone());
            }
        }
        self.due.iter().filter_map(|key| self.entries.get(key)).map(|entry| entry.read.clone()).collect()
    }

    /// Resolves once more may be due.
    pub fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        self.watcher.changed()
    }

    /// Notes what [`due`](Self::due) gave, in a reply that is sent. Says of each whether the reply must have it.
    pub fn answer(&mut self, seen: &[Seen]) -> Vec<bool> {
        let mut has_news = Vec::with_capacity(seen.len());
        let mut served = Vec::new();
        for (key, &seen) in std::mem::take(&mut self.due).into_iter().zip(seen) {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            has_news.push(matches!(seen, Seen::Error | Seen::Records(_)) || entry.told != seen.bounds());
            entry.told = seen.bounds();
            entry.has_failed = seen == Seen::Error;
            match seen {
                Seen::AtEnd(_) => entry.is_due = false,
                Seen::Records(_) => served.push(key),
                Seen::Error | Seen::Behind(_) => self.due.push(key),
            }
        }
        // They go to the back, or a small `fetch.max.bytes` would starve the rest.
        self.due.append(&mut served);
        has_news
    }

    /// The same when no reply is sent yet. Those with nothing to tell are not read again until they change.
    pub fn rest(&mut self, seen: &[Seen]) {
        for (key, &seen) in std::mem::take(&mut self.due).into_iter().zip(seen) {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            entry.is_due = entry.told.is_none_or(|told| seen != Seen::AtEnd(told));
            if entry.is_due {
                self.due.push(key);
            }
        }
    }

    fn make_due(&mut self, key: Key) {
        if let Some(entry) = self.entries.get_mut(&key).filter(|entry| !entry.is_due) {
            entry.is_due = true;
            self.due.push(key);
        }
    }

    fn rewatch(&mut self, key: &Key, was: Option<PartitionId>, is: Option<PartitionId>) {
        if was == is {
            return;
        }
        if let Some(partition) = was {
            self.keys.remove(&partition);
            self.watcher.unwatch(partition);
        }
        if let Some(partition) = is {
            self.keys.insert(partition, key.clone());
            self.watcher.watch(partition);
        }
    }
}
