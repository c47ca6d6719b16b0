//! Reads what consumers put in a group's opaque bytes. Every version of both messages starts the same way.
//!
//! ```text
//! subscription: version i16, topics [string], ...
//! assignment:   version i16, topics [name string, partitions [i32]], ...
//! ```

use std::collections::BTreeSet;

use crate::limits::REQUEST_ENTRIES;
use crate::wire::Reader;

/// The protocol type of groups whose members are consumers.
pub const CONSUMER: &str = "consumer";

pub fn subscription(bytes: &[u8]) -> Option<BTreeSet<&str>> {
    let (mut reader, count) = topics(bytes)?;
    (0..count).map(|_| reader.string().ok()?).collect()
}

pub fn assignment(bytes: &[u8]) -> Option<Vec<(String, Vec<u32>)>> {
    let (mut reader, count) = topics(bytes)?;
    let topic = |_| {
        let name = reader.string().ok()??;
        let count = reader.count().ok()?;
        let partitions = (0..count).map(|_| u32::try_from(reader.i32().ok()?).ok());
        Some((name.to_owned(), partitions.collect::<Option<_>>()?))
    };
    (0..count).map(topic).collect()
}

fn topics(bytes: &[u8]) -> Option<(Reader<'_>, usize)> {
    let mut reader = Reader::new(bytes.get(2..)?, false);
    let count = reader.count().ok().filter(|count| *count <= REQUEST_ENTRIES)?;
    Some((reader, count))
}
