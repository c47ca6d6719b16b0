//! One broker's groups in memory, with their deadlines and their bound. A group is read from its log when first needed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use tierlog_core::parts::group_records::Records;
use tierlog_core::{Epoch, StorageAdapter};
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::warn;

use super::Group;
use crate::error::Code;
use crate::limits;

#[derive(Debug, Default)]
pub struct Table {
    by_name: BTreeMap<String, Entry>,
    deadlines: BTreeSet<(Instant, String)>,
    weight: usize,
    /// Counts the changes to all groups.
    revision: u64,
    /// Weak, because a cluster's storage holds the coordinator.
    pub storage: Option<Weak<dyn StorageAdapter>>,
    /// Told when the earliest deadline moves up.
    pub wake: Arc<Notify>,
}

#[derive(Debug)]
struct Entry {
    group: Group,
    /// That of its log, if it can be stored there.
    log_epoch: Option<Epoch>,
    /// Its latest revision, until that is in the log.
    unstored: Option<u64>,
    deadline: Option<Instant>,
    weight: usize,
}

/// A group as it should be in its log.
pub struct Unstored {
    pub storage: Arc<dyn StorageAdapter>,
    pub log_epoch: Epoch,
    pub records: Records,
    pub revision: u64,
}

impl Table {
    /// After a change to it, call [`settle`](Self::settle) or [`account`](Self::account).
    pub fn get(&mut self, name: &str) -> Option<&mut Group> {
        self.refresh(name);
        self.by_name.get_mut(name).map(|entry| &mut entry.group)
    }

    pub fn create_if_absent(&mut self, name: &str) -> Result<(), Code> {
        if self.get(name).is_some() {
            return Ok(());
        }
        if self.by_name.len() >= limits::GROUPS || self.room_bytes() == 0 {
            return Err(Code::GroupMaxSizeReached);
        }
        self.insert(name, Group::new(Instant::now()));
        Ok(())
    }

    /// Every group, in order of name.
    pub fn all(&mut self) -> impl Iterator<Item = (&String, &Group)> {
        self.refresh_all();
        self.by_name.iter().map(|(name, entry)| (name, &entry.group))
    }

    pub fn remove(&mut self, name: &str) -> Option<Group> {
        let (name, entry) = self.by_name.remove_entry(name)?;
        self.weight -= entry.weight;
        if let Some(deadline) = entry.deadline {
            self.deadlines.remove(&(deadline, name));
        }
        Some(entry.group)
    }

    /// By how much groups may grow.
    pub fn room_bytes(&self) -> usize {
        limits::GROUPS_BYTES.saturating_sub(self.weight)
    }

    pub fn earliest(&self) -> Option<&(Instant, String)> {
        self.deadlines.first()
    }

    /// After a heartbeat, which mostly changes nothing. Counting a group again takes time for each member.
    pub fn settle(&mut self, name: &str) {
        if self.note_change(name) {
            self.recount(name);
        }
    }

    /// After anything else.
    pub fn account(&mut self, name: &str) {
        self.note_change(name);
        self.recount(name);
    }

    fn note_change(&mut self, name: &str) -> bool {
        let Some(entry) = self.by_name.get_mut(name) else { return false };
        let has_changed = entry.group.settle(Instant::now());
        if has_changed {
            self.revision += 1;
            entry.unstored = Some(self.revision);
        }
        has_changed
    }

    fn recount(&mut self, name: &str) {
        let Some(entry) = self.by_name.get_mut(name) else { return };
        let weight = entry.group.weight() + 2 * name.len();
        self.weight = self.weight - std::mem::replace(&mut entry.weight, weight) + weight;
        let deadline = entry.group.next_deadline();
        if let Some(old) = std::mem::replace(&mut entry.deadline, deadline) {
            self.deadlines.remove(&(old, name.to_owned()));
        }
        if let Some(deadline) = deadline {
            if self.deadlines.first().is_none_or(|(earliest, _)| deadline < *earliest) {
                self.wake.notify_one();
            }
            self.deadlines.insert((deadline, name.to_owned()));
        }
    }

    fn insert(&mut self, name: &str, mut group: Group) {
        group.settle(Instant::now());
        let entry =
            Entry { group, log_epoch: self.log_epoch(name), unstored: None, deadline: None, weight: 0 };
        self.by_name.insert(name.to_owned(), entry);
        self.recount(name);
    }
}

/// Its log.
impl Table {
    pub fn can_store(&self, name: &str) -> bool {
        self.log_epoch(name).is_some()
    }

    pub fn needs_storing(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|entry| entry.unstored.is_some() && entry.log_epoch.is_some())
    }

    pub fn unstored(&self, name: &str) -> Option<Unstored> {
        let entry = self.by_name.get(name)?;
        let (revision, log_epoch) = entry.unstored.zip(entry.log_epoch)?;
        Some(Unstored { storage: self.storage()?, log_epoch, records: entry.group.records(), revision })
    }

    pub fn note_stored(&mut self, name: &str, revision: u64) {
        if let Some(entry) = self.by_name.get_mut(name) {
            entry.unstored.take_if(|latest| *latest == revision);
        }
    }

    pub fn refresh_all(&mut self) {
        let stored = self.storage().and_then(|storage| Some(storage.group_store()?.stored_groups()));
        let names: BTreeSet<_> = self.by_name.keys().cloned().chain(stored.into_iter().flatten()).collect();
        for name in names {
            self.refresh(&name);
        }
    }

    /// What is in memory holds only in the epoch that it was read in, as another broker may have led the log since.
    fn refresh(&mut self, name: &str) {
        let log_epoch = self.log_epoch(name);
        let known = self.by_name.get(name).map(|entry| entry.log_epoch);
        if known.unwrap_or_default() == log_epoch {
            return;
        }
        let records =
            self.storage().and_then(|storage| Some(storage.group_store()?.members(name))).unwrap_or_default();
        if let Some(entry) =
            self.by_name.get_mut(name).filter(|entry| entry.log_epoch.is_none() && records.is_empty())
        {
            // The bucket has just been raised to a format that stores groups.
            self.revision += 1;
            entry.log_epoch = log_epoch;
            entry.unstored = Some(self.revision);
            return;
        }
        if let Some(outdated) = self.remove(name) {
            outdated.resign();
        }
        if records.is_empty() {
            return;
        }
        let group = Group::restore(&records, Instant::now()).unwrap_or_else(|error| {
            warn!(group = ?name, "a group's stored members cannot be read, so they will join again: {error}");
            Group::new(Instant::now())
        });
        self.insert(name, group);
    }

    fn storage(&self) -> Option<Arc<dyn StorageAdapter>> {
        self.storage.as_ref()?.upgrade()
    }

    fn log_epoch(&self, name: &str) -> Option<Epoch> {
        self.storage()?.group_store()?.epoch_of(name)
    }
}
