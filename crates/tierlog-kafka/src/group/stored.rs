//! A group as records in its log: one for the group, and one for each member. Only those that change are written.
//!
//! Format 2 stores the types that go into them as they are, so none gains a field.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tierlog_core::parts::group_records::Records;
use tierlog_core::{Result, format};

use super::{classic, consumer};
use crate::limits;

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

/// Lowers a stored member's timeouts to what a request can carry, so that damaged ones cannot overflow a deadline.
pub fn bound_timeouts(session: &mut Duration, rebalance: &mut Duration) {
    *session = (*session).min(*limits::SESSION_TIMEOUTS.end());
    *rebalance = (*rebalance).min(Duration::from_millis(i32::MAX as u64));
}
