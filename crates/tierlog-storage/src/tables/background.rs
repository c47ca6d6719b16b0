//! Background work: polling the database, retention, and deleting what is trimmed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tierlog_core::{ErrorKind, Offset, PartitionId, Result, Span, limits, now_ms};
use tokio::time::{Instant, sleep};

use super::change::move_first;
use super::database::*;
use super::store::{Store, Transaction};
use crate::retention::{Retention, probes};

const CLEAN_INTERVAL: Duration = Duration::from_secs(1);
/// With very many partitions, the pause after a round is this many times what listing them took.
const PAUSE_PER_LISTING: u32 = 50;
const PRODUCER_EXPIRY_INTERVAL: Duration = Duration::from_secs(600);
/// One transaction cleans at most this many partitions, batches and bytes, so that it does not hold up writes for
/// long.
const STEP_PARTITIONS: usize = 64;
const STEP_BATCHES: usize = 8192;
const STEP_BYTES: u64 = 8 << 20;

/// Fsyncs the database, checks whether it is up, and wakes readers for what other processes wrote.
pub(super) async fn poll_database(store: Arc<Store>) {
    let poll = async || {
        sleep(store.database_info.poll_interval).await;
        store.database.flush().await?;
        store.begin_read(Some(&[])).await.map(|read| store.note_foreign_writes(read.view.counters))
    };
    while let Some(outcome) = store.closed.run_until_cancelled(poll()).await {
        report(&store, store.info.storage_type, &outcome);
        store.is_down.store(outcome.is_err(), SeqCst);
        if store.foreign_writes.swap(false, SeqCst) || outcome.is_err() {
            store.waiters.wake_all();
        }
    }
}

pub(super) async fn clean(store: Arc<Store>) {
    let mut pause = CLEAN_INTERVAL;
    let mut expire_producers_at = Instant::now();
    while store.closed.run_until_cancelled(sleep(pause)).await.is_some() {
        let round = async {
            let start = Instant::now();
            let Some(dirty) = store.closed.run_until_cancelled(dirty_partitions(&store)).await.transpose()?
            else {
                return Ok(());
            };
            pause = (start.elapsed() * PAUSE_PER_LISTING).clamp(CLEAN_INTERVAL, Duration::from_secs(60));
            for partitions in dirty.chunks(STEP_PARTITIONS).take_while(|_| !store.closed.is_cancelled()) {
                if clean_some(&store, partitions).await? {
                    pause = Duration::ZERO;
                }
            }
            if start >= expire_producers_at {
                let mut transaction = store.begin(&[]).await?;
                transaction.changes.idle_before_ms = Some(now_ms() - limits::PRODUCER_IDLE_MS);
                transaction.commit().await?;
                expire_producers_at = start + PRODUCER_EXPIRY_INTERVAL;
            }
            Ok(())
        };
        let outcome = round.await;
        if outcome.is_err() {
            pause = CLEAN_INTERVAL;
        }
        report(&store, "retention", &outcome);
    }
}

fn report(store: &Store, job: &'static str, outcome: &Result<()>) {
    match outcome {
        Err(error) if error.kind() != ErrorKind::Closed => store.problems.report(job, error),
        _ => store.problems.clear(job),
    }
}

/// `None` for a partition that is deleted.
fn retention(store: &Store, partition: PartitionId) -> Option<Retention> {
    let cached = store.cached.read();
    Some(Retention::new(&cached.catalog.topic_of(partition).ok()?.settings, store.info.retention, now_ms()))
}

/// The partitions that may have something to trim or to delete.
async fn dirty_partitions(store: &Store) -> Result<Vec<PartitionId>> {
    let rows = store.begin_read(None).await?.view.partitions;
    let has_work = |(partition, row): &(PartitionId, PartitionRow)| {
        let bytes = row.position.saturating_sub(row.first_position);
        let expires = |retention: Retention| {
            row.first < row.end
                && (retention.expires(row.first_ms, bytes) || retention.is_undated(row.first_ms))
        };
        row.swept < row.first || retention(store, *partition).is_none_or(expires)
    };
    Ok(rows.into_iter().filter(has_work).map(|(partition, _)| partition).collect())
}

/// Trims and deletes from the front of each partition. Says whether it had to leave some for later.
async fn clean_some(store: &Store, partitions: &[PartitionId]) -> Result<bool> {
    let mut transaction = store.begin(partitions).await?;
    let mut room_bytes = STEP_BYTES;
    let mut more = false;
    let limit = STEP_BATCHES / partitions.len();
    for &partition in partitions {
        let row = transaction.row(partition);
        let retention = retention(store, partition);
        let expired_until = match retention {
            Some(retention) => expired_past_undated(&mut transaction, partition, retention).await?,
            None => None,
        };
        let dead_until = row.first.max(expired_until.unwrap_or_default());
        let is_dead = |entry: &Entry| {
            let later_bytes = row.position.saturating_sub(entry.position + entry.size);
            entry.end <= dead_until || retention.is_none_or(|it| it.expires(entry.broker_ms, later_bytes))
        };
        // Read one entry first. A partition at its size limit comes here every round, and seldom has anything to
        // delete.
        let mut entries =
            transaction.session.entries(&[Scan { partition, from: row.swept, limit: 1 }]).await?.concat();
        if entries.first().is_some_and(is_dead) {
            entries =
                transaction.session.entries(&[Scan { partition, from: row.swept, limit }]).await?.concat();
        }
        // The last entry of a full page stays, to say where the partition then starts.
        let mut deleted = 0;
        for entry in entries.iter().take(limit - 1) {
            if room_bytes == 0 || !is_dead(entry) {
                break;
            }
            room_bytes = room_bytes.saturating_sub(entry.size);
            deleted += 1;
        }
        let next = entries.get(deleted);
        if next.is_some_and(is_dead) {
            more = true;
        }
        let swept =
            next.map_or(row.end, |next| if is_dead(next) { next.base } else { next.base.max(row.first) });
        if swept > row.first {
            move_first(&mut transaction, partition, swept, next);
        }
        if swept > row.swept {
            transaction.changes.swept.push(Span { shard: partition, offsets: row.swept..swept });
            transaction.edit(partition).swept = swept;
        }
        if retention.is_none() && next.is_none() {
            transaction.changes.partitions.insert(partition, None);
        }
    }
    if !transaction.changes.partitions.is_empty() {
        transaction.commit().await?;
    }
    Ok(more)
}

/// If a partition's oldest batch is undated, the end of a later one that has expired.
async fn expired_past_undated(
    transaction: &mut Transaction<'_>,
    partition: PartitionId,
    retention: Retention,
) -> Result<Option<Offset>> {
    let row = transaction.row(partition);
    if row.first == row.end || !retention.is_undated(row.first_ms) {
        return Ok(None);
    }
    for distance in probes(row.end - row.first - 1) {
        let probe = Scan { partition, from: row.first + distance, limit: 1 };
        let found = transaction.session.entries(&[probe]).await?.concat();
        if let Some(dated) = found.first().filter(|entry| !retention.is_undated(entry.broker_ms)) {
            return Ok(retention.is_too_old(dated.broker_ms).then_some(dated.end));
        }
    }
    Ok(None)
}
