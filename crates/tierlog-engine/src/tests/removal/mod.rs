//! Compaction, erasure and purging on one broker. Records are written and read as [text](crate::simulation::entries).

mod audit;
mod compaction;
mod crashes;
mod defaults;
mod erasure;
mod fetching;
mod pages;
mod purging;
mod repair;
mod settings;
mod transactions;

use std::time::Duration;

use tierlog_core::{FetchedSlices, Isolation, Offset, PartitionId, StorageAdapter, Want, raw};

use super::rig::{Broker, Rig};
use crate::simulation::entries::put;
use crate::simulation::traces::Traces;

/// Long enough for the objects that have just been replaced to be deleted.
const UNTIL_DELETED: u64 = 30;

/// A rig whose brokers have a cache on the disk, look for work every ten seconds, and delete objects after as long.
fn new_rig() -> Rig {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(10);
    rig.options.cache_disk_size = 1 << 20;
    rig
}

/// Makes a topic that is compacted only on request, unless `settings` say otherwise.
async fn create_compacted(broker: &Broker, topic: &str, settings: &[(&str, &str)]) -> PartitionId {
    let usual = [("cleanup.policy", "compact"), ("compaction", "true"), ("min.cleanable.dirty.ratio", "1")];
    let usual = usual.into_iter().filter(|(name, _)| settings.iter().all(|(other, _)| other != name));
    broker.create(topic, &Vec::from_iter(usual.chain(settings.iter().copied()))).await.unwrap()
}

/// Writes each batch to an archive of its own.
async fn archive(broker: &Broker, topic: &str, batches: &[&str]) {
    for entries in batches {
        put(&**broker, topic, entries).await;
        broker.offload(false).await.unwrap();
    }
}

async fn traces(rig: &Rig, broker: &Broker) -> Traces {
    Traces::of(rig, &[&broker.process.disk]).await
}

/// One fetch, as a Kafka client with `read_committed` gets it.
async fn fetch(broker: &Broker, partition: PartitionId, offset: u64, max_bytes: usize) -> FetchedSlices {
    let wants = [Want::new(partition, Offset(offset), max_bytes)];
    raw::fetch(&**broker, &wants, max_bytes, Isolation::Committed).await.remove(0).unwrap()
}
