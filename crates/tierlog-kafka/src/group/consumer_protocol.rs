//! What classic consumers put in a group's opaque bytes. Every version of both messages starts the same way.
//!
//! ```text
//! subscription: version i16, topics [string], user data, from version 1 owned [name string, partitions [i32]], ...
//! assignment:   version i16, topics [name string, partitions [i32]], user data
//! ```

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes};

use crate::limits::REQUEST_ENTRIES;
use crate::wire::Reader;

/// The protocol type of groups whose members are consumers.
pub const CONSUMER: &str = "consumer";

/// Topics' names, each with partitions' numbers.
pub type NamedPartitions = Vec<(String, Vec<u32>)>;

pub fn subscription(bytes: &[u8]) -> Option<BTreeSet<&str>> {
    names(&mut past_version(bytes)?)
}

/// The partitions that a subscriber keeps through a rebalance.
pub fn owned(subscription: &[u8]) -> Option<NamedPartitions> {
    let mut reader = past_version(subscription)?;
    names(&mut reader)?;
    reader.bytes().ok()?;
    partitions(&mut reader)
}

pub fn assignment(bytes: &[u8]) -> Option<NamedPartitions> {
    partitions(&mut past_version(bytes)?)
}

pub fn has_user_data(assignment: &[u8]) -> bool {
    let user_data = || {
        let mut reader = past_version(assignment)?;
        partitions(&mut reader)?;
        reader.bytes().ok()?
    };
    user_data().is_some_and(|bytes| !bytes.is_empty())
}

pub fn encode_assignment(topics: &NamedPartitions) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(0);
    out.put_i32(topics.len() as i32);
    for (name, numbers) in topics {
        out.put_i16(name.len() as i16);
        out.put_slice(name.as_bytes());
        out.put_i32(numbers.len() as i32);
        for number in numbers {
            out.put_u32(*number);
        }
    }
    out.put_i32(0); // No user data.
    out.into()
}

fn past_version(bytes: &[u8]) -> Option<Reader<'_>> {
    Some(Reader::new(bytes.get(2..)?, false))
}

fn count(reader: &mut Reader<'_>) -> Option<usize> {
    reader.count().ok().filter(|count| *count <= REQUEST_ENTRIES)
}

fn names<'a>(reader: &mut Reader<'a>) -> Option<BTreeSet<&'a str>> {
    (0..count(reader)?).map(|_| reader.string().ok()?).collect()
}

fn partitions(reader: &mut Reader<'_>) -> Option<NamedPartitions> {
    let topics = count(reader)?;
    let topic = |_| {
        let name = reader.string().ok()??;
        let count = reader.count().ok()?;
        let partitions = (0..count).map(|_| u32::try_from(reader.i32().ok()?).ok());
        Some((name.to_owned(), partitions.collect::<Option<_>>()?))
    };
    (0..topics).map(topic).collect()
}
