//! Keyed records as text: `a=1` gives the key `a` the value `1`, and `a` alone is its tombstone. A read puts each
//! one's offset in front, as in `0:a=1 3:b`. The values are [`marked`].

use tierlog_core::{Bytes, Record, Rewrite, StorageAdapter, StoredRecord};

use super::changelog::read;
use super::traces::marked;

pub fn records(entries: &str) -> Vec<Record> {
    let record = |entry: &str| match entry.split_once('=') {
        Some((key, value)) => Record::new(marked(value)).with_key(key.to_owned()),
        None => Record::default().with_key(entry.to_owned()),
    };
    entries.split(' ').map(record).collect()
}

pub fn text(records: &[StoredRecord]) -> String {
    let entry = |StoredRecord { offset, record, .. }: &StoredRecord| {
        let key = String::from_utf8_lossy(record.key.as_deref().unwrap_or_default());
        match record.value.as_deref().map(String::from_utf8_lossy) {
            Some(value) => format!("{offset}:{key}={}", value.trim_matches(['<', '>'])),
            None => format!("{offset}:{key}"),
        }
    };
    Vec::from_iter(records.iter().map(entry)).join(" ")
}

/// Writes one batch to a topic's first partition.
pub async fn put(storage: &dyn StorageAdapter, topic: &str, entries: &str) {
    storage.batch_write(topic, "0", &records(entries)).await.unwrap();
}

/// The committed records of a topic's first partition.
pub async fn shown(storage: &dyn StorageAdapter, topic: &str) -> String {
    let partition = storage.topic(topic).await.unwrap().shard(0).unwrap().id;
    text(&read(storage, partition).await.unwrap().records)
}

pub fn keys(keys: &str) -> Vec<Bytes> {
    keys.split(' ').map(|key| key.to_owned().into()).collect()
}

pub async fn erase(storage: &dyn StorageAdapter, topic: &str, erased: &str) {
    storage.removals().unwrap().erase(topic, &keys(erased)).await.unwrap();
}

pub async fn compact(storage: &dyn StorageAdapter) -> Rewrite {
    storage.removals().unwrap().compact(None).await.unwrap()
}

/// Waits until no erasure is pending, and so as long as `tierlog erase --wait` does.
pub async fn wait_for_erasures(storage: &dyn StorageAdapter) {
    for _ in 0..600 {
        if storage.removals().unwrap().erasures().await.is_ok_and(|pending| pending.is_empty()) {
            return;
        }
        super::rig::rest(1).await;
    }
    panic!("an erasure has been pending for ten minutes: {:?}", storage.status().await.problems);
}
