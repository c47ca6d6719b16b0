//! The work in the background: the pulse, retention, and deleting what is trimmed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tierlog_core::{ErrorKind, Offset, Result, ShardId, Span, limits, now_ms};
use tokio::time::{Instant, sleep};

use super::change::move_first;
use super::database::*;
use super::store::{Store, Transaction};
use crate::retention::{Retention, probes};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
/// With very many shards, listing them takes one part in this many of the time at most.
const LISTING_SHARE: u32 = 50;
const FORGET_INTERVAL: Duration = Duration::from_secs(600);
/// One transaction tidies this many shards, by this many batches and bytes together, so that writes get their turn.
const STEP_SHARDS: usize = 64;
const STEP_BATCHES: usize = 8192;
const STEP_BYTES: u64 = 8 << 20;

/// Flushes the database, learns whether it is up, and wakes readers for what other processes wrote.
pub(super) async fn pulse(store: Arc<Store>) {
    let beat = async || {
        sleep(store.facts.pulse).await;
        store.database.flush().await?;
        store.look(Some(&[])).await.map(|look| store.notice(look.view.counters))
    };
    while let Some(outcome) = store.closed.run_until_cancelled(beat()).await {
        report(&store, store.info.storage_type, &outcome);
        store.down.store(outcome.is_err(), SeqCst);
        if store.foreign_writes.swap(false, SeqCst) || outcome.is_err() {
            store.waiters.wake_all();
        }
    }
}

pub(super) async fn tidy(store: Arc<Store>) {
    let mut pause = TIDY_INTERVAL;
    let mut forget_at = Instant::now();
    while store.closed.run_until_cancelled(sleep(pause)).await.is_some() {
        let round = async {
            let start = Instant::now();
            let Some(untidy) = store.closed.run_until_cancelled(untidy(&store)).await.transpose()? else {
                return Ok(());
            };
            pause = (start.elapsed() * LISTING_SHARE).clamp(TIDY_INTERVAL, Duration::from_secs(60));
            for shards in untidy.chunks(STEP_SHARDS).take_while(|_| !store.closed.is_cancelled()) {
                if step(&store, shards).await? {
                    pause = Duration::ZERO;
                }
            }
            if start >= forget_at {
                let mut transaction = store.begin(&[]).await?;
                transaction.changes.idle_before_ms = Some(now_ms() - limits::PRODUCER_IDLE_MS);
                transaction.commit().await?;
                forget_at = start + FORGET_INTERVAL;
            }
            Ok(())
        };
        let outcome = round.await;
        if outcome.is_err() {
            pause = TIDY_INTERVAL;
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

/// `None` for a shard that is deleted.
fn retention(store: &Store, shard: ShardId) -> Option<Retention> {
    let replica = store.replica.read();
    Some(Retention::new(&replica.catalog.topic_of(shard).ok()?.settings, store.info.retention, now_ms()))
}

/// The shards that may have something to trim or to delete.
async fn untidy(store: &Store) -> Result<Vec<ShardId>> {
    let rows = store.look(None).await?.view.shards;
    let has_work = |(shard, row): &(ShardId, ShardRow)| {
        let bytes = row.position.saturating_sub(row.first_position);
        let expires = |retention: Retention| {
            row.first < row.end
                && (retention.expires(row.first_ms, bytes) || retention.is_undated(row.first_ms))
        };
        row.swept < row.first || retention(store, *shard).is_none_or(expires)
    };
    Ok(rows.into_iter().filter(has_work).map(|(shard, _)| shard).collect())
}

/// Trims and deletes from the front of each shard. Says whether it had to leave some for later.
async fn step(store: &Store, shards: &[ShardId]) -> Result<bool> {
    let mut transaction = store.begin(shards).await?;
    let mut room_bytes = STEP_BYTES;
    let mut more = false;
    let limit = STEP_BATCHES / shards.len();
    for &shard in shards {
        let row = transaction.row(shard);
        let retention = retention(store, shard);
        let expired_until = match retention {
            Some(retention) => expired_past_undated(&mut transaction, shard, retention).await?,
            None => None,
        };
        let dead_until = row.first.max(expired_until.unwrap_or_default());
        let is_dead = |entry: &Entry| {
            let later_bytes = row.position.saturating_sub(entry.position + entry.size);
            entry.end <= dead_until || retention.is_none_or(|it| it.expires(entry.broker_ms, later_bytes))
        };
        // A shard at its size limit comes here every round, and seldom has anything to give up.
        let mut entries =
            transaction.session.entries(&[Scan { shard, from: row.swept, limit: 1 }]).await?.concat();
        if entries.first().is_some_and(is_dead) {
            entries = transaction.session.entries(&[Scan { shard, from: row.swept, limit }]).await?.concat();
        }
        // The last entry of a full page stays, to say where the shard then starts.
        let fits = |entry: &&Entry| {
            let fits = room_bytes > 0 && is_dead(entry);
            room_bytes = room_bytes.saturating_sub(if fits { entry.size } else { 0 });
            fits
        };
        let next = entries.get(entries.iter().take(limit - 1).take_while(fits).count());
        more |= next.is_some_and(is_dead);
        let swept =
            next.map_or(row.end, |next| if is_dead(next) { next.base } else { next.base.max(row.first) });
        if swept > row.first {
            move_first(&mut transaction, shard, swept, next);
        }
        if swept > row.swept {
            transaction.changes.swept.push(Span { shard, offsets: row.swept..swept });
            transaction.edit(shard).swept = swept;
        }
        if retention.is_none() && next.is_none() {
            transaction.changes.shards.insert(shard, None);
        }
    }
    if !transaction.changes.shards.is_empty() {
        transaction.commit().await?;
    }
    Ok(more)
}

/// If a shard's oldest batch is undated, the end of a later one that has expired.
async fn expired_past_undated(
    transaction: &mut Transaction<'_>,
    shard: ShardId,
    retention: Retention,
) -> Result<Option<Offset>> {
    let row = transaction.row(shard);
    if row.first == row.end || !retention.is_undated(row.first_ms) {
        return Ok(None);
    }
    for distance in probes(row.end - row.first - 1) {
        let probe = Scan { shard, from: row.first + distance, limit: 1 };
        let found = transaction.session.entries(&[probe]).await?.concat();
        if let Some(dated) = found.first().filter(|entry| !retention.is_undated(entry.broker_ms)) {
            return Ok(retention.is_too_old(dated.broker_ms).then_some(dated.end));
        }
    }
    Ok(None)
}
