//! What a log keeps of groups besides their commits. The members' records are their coordinator's, and opaque here.
//!
//! Format 2 stores these types as they are, so none gains a field.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::topic::check_name;
use crate::{Result, err, limits, text};

/// Values by their keys.
pub type Records = BTreeMap<String, Bytes>;

/// Which of a group's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GroupTable {
    /// Its generation, and its members with their assignments.
    Members,
    /// Its settings, by Kafka's names.
    Settings,
}

/// A change that a frame records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupChange {
    /// The group.
    pub group: String,
    /// Its table.
    pub table: GroupTable,
    /// New values, or with `None` removals.
    pub values: Vec<(String, Option<Bytes>)>,
}

/// Every group's records, within [`limits::GROUP_RECORDS_BYTES`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct GroupRecords {
    tables: BTreeMap<GroupTable, BTreeMap<String, Records>>,
    /// It is not stored, so that the way to weigh may change.
    #[serde(skip)]
    weight: u64,
}

#[derive(Deserialize)]
#[serde(rename = "GroupRecords")]
struct Stored {
    tables: BTreeMap<GroupTable, BTreeMap<String, Records>>,
}

impl From<Stored> for GroupRecords {
    fn from(Stored { tables }: Stored) -> Self {
        let mut total = 0;
        for (group, records) in tables.values().flatten() {
            total += records.iter().map(|(key, value)| weight(group, key, Some(value))).sum::<u64>();
        }
        Self { tables, weight: total }
    }
}

fn weight(group: &str, key: &str, value: Option<&Bytes>) -> u64 {
    value.map_or(0, |value| 128 + group.len() + key.len() + value.len()) as u64
}

impl GroupRecords {
    /// Whether no group has any.
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// One table of one group.
    pub fn of(&self, table: GroupTable, group: &str) -> Option<&Records> {
        self.tables.get(&table)?.get(group)
    }

    /// The groups that have anything in a table.
    pub fn groups(&self, table: GroupTable) -> impl Iterator<Item = &String> {
        self.tables.get(&table).into_iter().flat_map(BTreeMap::keys)
    }

    /// The change after which a group's members are these.
    pub fn change_to(&self, group: &str, wanted: &Records) -> GroupChange {
        let table = GroupTable::Members;
        let none = Records::new();
        let present = self.of(table, group).unwrap_or(&none);
        let gone = present.keys().filter(|key| !wanted.contains_key(*key)).map(|key| (key.clone(), None));
        let changed = wanted.iter().filter(|(key, value)| present.get(*key) != Some(value));
        let values = gone.chain(changed.map(|(key, value)| (key.clone(), Some(value.clone())))).collect();
        GroupChange { group: group.to_owned(), table, values }
    }

    /// Checks that a change is within the limits.
    pub fn check(&self, GroupChange { group, table, values }: &GroupChange) -> Result<()> {
        check_name("group", group, limits::GROUP_NAME_BYTES)?;
        let present = self.of(*table, group);
        let old: u64 =
            values.iter().map(|(key, _)| weight(group, key, present.and_then(|it| it.get(key)))).sum();
        let new: u64 = values.iter().map(|(key, value)| weight(group, key, value.as_ref())).sum();
        if new > old && self.weight.saturating_add(new - old) > limits::GROUP_RECORDS_BYTES as u64 {
            let limit = text::size(limits::GROUP_RECORDS_BYTES as u64);
            return Err(err!(LimitReached, "groups' members and settings fill their {limit}"));
        }
        Ok(())
    }

    /// Makes a change.
    pub fn apply(&mut self, GroupChange { group, table, values }: GroupChange) {
        let groups = self.tables.entry(table).or_default();
        let records = groups.entry(group.clone()).or_default();
        for (key, value) in values {
            let others = self.weight.saturating_sub(weight(&group, &key, records.get(&key)));
            self.weight = others.saturating_add(weight(&group, &key, value.as_ref()));
            match value {
                Some(value) => records.insert(key, value),
                None => records.remove(&key),
            };
        }
        if records.is_empty() {
            groups.remove(&group);
        }
        if groups.is_empty() {
            self.tables.remove(&table);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(pairs: &[(&str, &'static str)]) -> Records {
        pairs.iter().map(|(key, value)| ((*key).to_owned(), Bytes::from(*value))).collect()
    }

    #[test]
    fn only_what_differs_is_written_and_nothing_is_left_of_a_group_that_is_gone() {
        let mut stored = GroupRecords::default();
        stored.apply(stored.change_to("g", &records(&[("a", "1"), ("b", "2"), ("c", "3")])));
        let wanted = records(&[("a", "1"), ("b", "9")]);
        let change = stored.change_to("g", &wanted);
        assert_eq!(change.values, [("c".into(), None), ("b".into(), Some("9".into()))]);
        stored.apply(change);
        assert_eq!(stored.of(GroupTable::Members, "g"), Some(&wanted));
        stored.apply(stored.change_to("g", &Records::new()));
        assert_eq!(stored, GroupRecords::default());
    }

    #[test]
    fn the_weight_is_added_up_at_load_and_not_stored() {
        let mut stored = GroupRecords::default();
        stored.apply(stored.change_to("g", &records(&[("a", "1"), ("b", "2")])));
        let bytes = postcard::to_stdvec(&stored).unwrap();
        assert_eq!(bytes, b"\x01\x00\x01\x01g\x02\x01a\x011\x01b\x012");
        assert_eq!(postcard::from_bytes(&bytes), Ok(stored));
    }
}
