//! Appending. The appends that wait together share one transaction, and so one fsync.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tierlog_core::format::Frozen;
use tierlog_core::parts::{Producers, Verdict, WriteRules};
use tierlog_core::{Append, Durability, Epoch, Error, PartitionId, Placed, Result, err, now_ms};
use tokio::sync::{mpsc, oneshot};

use super::database::*;
use super::store::{Store, Transaction};
use super::{UNINDEXED, ZONE_BATCHES};

pub(super) const QUEUE: usize = 1024;
/// No more appends join a transaction that has this much.
const GROUP_BYTES: usize = 8 << 20;

pub(super) struct Job {
    pub batches: Vec<Append>,
    pub reply: oneshot::Sender<Vec<Result<Placed>>>,
}

impl Job {
    fn size(&self) -> usize {
        self.batches.iter().map(|append| append.batch.batch().bytes().len()).sum()
    }

    /// The partitions that have a batch too large for the database, each with its error. A caller cannot check for
    /// that beforehand, so all batches of such a partition are refused. A write with one oversized record then
    /// stores nothing.
    fn oversized(&self, database_info: &DatabaseInfo) -> BTreeMap<PartitionId, Error> {
        let refusal = |append: &Append| {
            let size = append.batch.batch().bytes().len();
            let (limit, setting) = database_info.batch_limit.filter(|(limit, _)| size > *limit)?;
            let why = format!("is over the database's limit of {limit} ({setting})");
            Some((append.shard, err!(TooLarge, "a batch of {size} bytes {why}")))
        };
        self.batches.iter().filter_map(refusal).collect()
    }

    fn answer(self, places: impl Iterator<Item = Result<Placed>>) {
        // This fails only if the caller has stopped waiting.
        let _ = self.reply.send(places.take(self.batches.len()).collect());
    }
}

/// Writes what is queued, until the store is closed and the queue is empty.
pub(super) async fn run(store: Arc<Store>, mut queue: mpsc::Receiver<Job>) {
    loop {
        let first = match store.closed.run_until_cancelled(queue.recv()).await {
            Some(job) => job,
            None => {
                queue.close();
                queue.recv().await
            }
        };
        let Some(first) = first else { return };
        let mut size = first.size();
        let mut jobs = vec![first];
        while size < GROUP_BYTES
            && let Ok(job) = queue.try_recv()
        {
            size += job.size();
            jobs.push(job);
        }
        match write(&store, &jobs).await {
            Ok(places) => {
                let mut places = places.into_iter();
                jobs.into_iter().for_each(|job| job.answer(&mut places));
            }
            Err(error) => {
                // Fail the appends that queued meanwhile too. In an outage each would wait just as long for the
                // same error.
                jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE));
                jobs.into_iter().for_each(|job| job.answer(std::iter::repeat(Err(error.clone()))));
            }
        }
    }
}

async fn write(store: &Store, jobs: &[Job]) -> Result<Vec<Result<Placed>>> {
    let appends = || jobs.iter().flat_map(|job| &job.batches);
    let partitions = BTreeSet::from_iter(appends().map(|append| append.shard));
    let mut transaction = store.begin(&Vec::from_iter(partitions)).await?;
    let keys = BTreeSet::from_iter(appends().filter_map(producer_key));
    let mut producers = BTreeMap::new();
    if !keys.is_empty() {
        for (key, state) in transaction.session.producers(&Vec::from_iter(keys)).await? {
            producers.insert(key, Producers::thaw(decode(&state)?));
        }
    }
    let now_ms = now_ms();
    let mut places = Vec::new();
    for job in jobs {
        let oversized = job.oversized(&store.database_info);
        places.extend(job.batches.iter().map(|append| {
            if let Some(error) = oversized.get(&append.shard) {
                return Err(error.clone());
            }
            let producer = producer_key(append).map(|key| producers.entry(key).or_default());
            place(store, &mut transaction, append, producer, now_ms)
        }));
    }
    transaction.changes.producers =
        producers.iter().map(|(key, state)| (*key, now_ms, encode(&state.freeze()))).collect();
    transaction.commit().await.map(|()| places)
}

fn producer_key(append: &Append) -> Option<ProducerKey> {
    Some((append.shard, append.batch.batch().sequence()?.producer))
}

/// Gives a batch its offsets and adds it to the transaction. `producer` holds only the state of this batch's
/// producer in this partition.
fn place(
    store: &Store,
    transaction: &mut Transaction<'_>,
    append: &Append,
    producer: Option<&mut Producers>,
    now_ms: i64,
) -> Result<Placed> {
    let partition = append.shard;
    let epoch = store.info.epoch;
    let rules =
        WriteRules::new(&store.cached.read().catalog.topic_of(partition)?.settings, store.info.durability);
    let batch = rules.admit(&append.batch, now_ms)?;
    let size = batch.batch().bytes().len();
    if rules.durability > Durability::Async {
        transaction.changes.fsync = true;
    }
    let row = transaction.edit(partition);
    let append_time_ms = rules.stamps_append_time.then_some(now_ms);
    let placed = Placed { base_offset: row.end, first_offset: row.first, append_time_ms };
    if let Some(producer) = producer {
        if let Verdict::Duplicate(base_offset) =
            store.skips.judge(producer, partition, batch.batch(), epoch)?
        {
            return Ok(Placed { base_offset, ..placed });
        }
        producer.record(partition, batch.batch(), row.end, epoch, now_ms);
    }

    let base = row.end;
    let end = row.end + u64::from(batch.batch().span());
    let times = batch.times();
    let entry = Entry { base, end, position: row.position, size: size as u64, broker_ms: now_ms, times };
    if let Some(zone) = extend(row, &entry, epoch) {
        transaction.changes.zones.push((partition, end, zone));
    }
    let mut terms = if rules.indexes_keys { batch.terms().to_vec() } else { vec![UNINDEXED] };
    terms.sort_unstable();
    terms.dedup();
    let (front, rest) = batch.placed(base, epoch);
    transaction.changes.batches.push(NewBatch { partition, entry, bytes: [&front, rest].concat(), terms });
    Ok(placed)
}

/// Adds a batch to a row, and gives the zone that it completes, if any.
fn extend(row: &mut PartitionRow, entry: &Entry, epoch: Epoch) -> Option<Zone> {
    if row.first == row.end {
        row.first_ms = entry.broker_ms;
    }
    row.epochs.record(epoch, entry.base);
    row.end = entry.end;
    row.position += entry.size;
    row.batches += 1;
    let zone = row.zone.get_or_insert(Zone { base: entry.base, times: entry.times });
    zone.times = zone.times.join(entry.times);
    row.zone.take_if(|_| row.batches.is_multiple_of(ZONE_BATCHES as u64))
}
