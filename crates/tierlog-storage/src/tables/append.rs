//! Appending. The appends that wait together share one transaction, and so one sync.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tierlog_core::format::Frozen;
use tierlog_core::parts::{Producers, Verdict, WriteRules};
use tierlog_core::{Append, Durability, Epoch, Error, Placed, Result, ShardId, err, now_ms};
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

    /// The shards with a batch that the database cannot take. A caller cannot check for that beforehand, so all
    /// their batches are refused: a write with one record too large then leaves nothing.
    fn oversized(&self, facts: &Facts) -> BTreeMap<ShardId, Error> {
        let refusal = |append: &Append| {
            let size = append.batch.batch().bytes().len();
            let (limit, setting) = facts.batch_limit.filter(|(limit, _)| size > *limit)?;
            let why = format!("is over the database's limit of {limit} ({setting})");
            Some((append.shard, err!(TooLarge, "a batch of {size} bytes {why}")))
        };
        self.batches.iter().filter_map(refusal).collect()
    }

    fn answer(self, places: impl Iterator<Item = Result<Placed>>) {
        let _caller_left = self.reply.send(places.take(self.batches.len()).collect());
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
                // In an outage, those who queued meanwhile would each wait as long for the same answer.
                jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(QUEUE));
                jobs.into_iter().for_each(|job| job.answer(std::iter::repeat(Err(error.clone()))));
            }
        }
    }
}

async fn write(store: &Store, jobs: &[Job]) -> Result<Vec<Result<Placed>>> {
    let appends = || jobs.iter().flat_map(|job| &job.batches);
    let shards = BTreeSet::from_iter(appends().map(|append| append.shard));
    let mut transaction = store.begin(&Vec::from_iter(shards)).await?;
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
        let oversized = job.oversized(&store.facts);
        places.extend(job.batches.iter().map(|append| {
            oversized.get(&append.shard).cloned().map_or(Ok(()), Err)?;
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

/// `producer` knows of this batch's producer in this shard, and of no other.
fn place(
    store: &Store,
    transaction: &mut Transaction<'_>,
    append: &Append,
    producer: Option<&mut Producers>,
    now_ms: i64,
) -> Result<Placed> {
    let shard = append.shard;
    let epoch = store.info.epoch;
    let rules =
        WriteRules::new(&store.replica.read().catalog.topic_of(shard)?.settings, store.info.durability);
    let batch = rules.admit(&append.batch, now_ms)?;
    let size = batch.batch().bytes().len();
    transaction.changes.sync |= rules.durability > Durability::Async;
    let row = transaction.edit(shard);
    let append_time_ms = rules.stamps_append_time.then_some(now_ms);
    let placed = Placed { base_offset: row.end, first_offset: row.first, append_time_ms };
    if let Some(producer) = producer {
        if let Verdict::Duplicate(base_offset) = store.skips.judge(producer, shard, batch.batch(), epoch)? {
            return Ok(Placed { base_offset, ..placed });
        }
        producer.record(shard, batch.batch(), row.end, epoch, now_ms);
    }

    let base = row.end;
    let end = row.end + u64::from(batch.batch().span());
    let times = batch.times();
    let entry = Entry { base, end, position: row.position, size: size as u64, broker_ms: now_ms, times };
    if let Some(zone) = extend(row, &entry, epoch) {
        transaction.changes.zones.push((shard, end, zone));
    }
    let mut terms = if rules.indexes_keys { batch.terms().to_vec() } else { vec![UNINDEXED] };
    terms.sort_unstable();
    terms.dedup();
    let (front, rest) = batch.placed(base, epoch);
    transaction.changes.batches.push(NewBatch { shard, entry, bytes: [&front, rest].concat(), terms });
    Ok(placed)
}

/// Adds a batch to a row, and gives the zone that it completes, if any.
fn extend(row: &mut ShardRow, entry: &Entry, epoch: Epoch) -> Option<Zone> {
    if row.first == row.end {
        row.first_ms = entry.broker_ms;
    }
    row.epochs.record(epoch, entry.base);
    row.end = entry.end;
    row.position = row.position + entry.size;
    row.batches = row.batches + 1;
    let zone = row.zone.get_or_insert(Zone { base: entry.base, times: entry.times });
    zone.times = zone.times.join(entry.times);
    row.zone.take_if(|_| row.batches.is_multiple_of(ZONE_BATCHES as u64))
}
