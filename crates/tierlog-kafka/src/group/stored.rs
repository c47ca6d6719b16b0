//! A group as records in its log: one for the group, and one for each member. Only those that change are written.
//!
//! Format 2 stores the types that go into them as they are, so none gains a field.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tierlog_core::parts::group_records::Records;
use tierlog_core::{Result, format};

use super::{classic, consumer};

/// No member has this id.
const GROUP_KEY: &str = "";

#[derive(Serialize, Deserialize)]
pub enum StoredGroup {
    Classic(classic::Stored),
    Consumer(consumer::Stored),
}

/// A group with no members has no records.
pub fn encode<'a, M: Serialize>(
    group: &StoredGroup,
    members: impl Iterator<Item = (&'a String, M)>,
) -> Records {
    // Plain data always encodes.
    fn bytes(value: &impl Serialize) -> bytes::Bytes {
        postcard::to_stdvec(value).unwrap_or_default().into()
    }
    let mut records: Records = members.map(|(id, member)| (id.clone(), bytes(&member))).collect();
    if !records.is_empty() {
        records.insert(GROUP_KEY.to_owned(), bytes(group));
    }
    records
}

pub fn group(records: &Records) -> Result<StoredGroup> {
    format::parse(records.get(GROUP_KEY).map_or(&[][..], |bytes| bytes))
}

pub fn members<M: DeserializeOwned>(records: &Records) -> Result<BTreeMap<String, M>> {
    let of_members = records.iter().filter(|(key, _)| *key != GROUP_KEY);
    of_members.map(|(id, bytes)| Ok((id.clone(), format::parse(bytes)?))).collect()
}
