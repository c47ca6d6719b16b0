//! A transaction's changes as statements, of many rows each.

use std::fmt::Write;

use mysql_async::Value;
use tierlog_core::batch::TimeRange;
use tierlog_core::{Commit, PartitionId, Result, Span};

use super::STATEMENT_BYTES;
use super::failure::Failure;
use super::pool::MysqlSession;
use super::read::list;
use crate::tables::database::*;

/// The most rows in a prepared statement. Their number is a power of two, so that few statements are prepared.
const PREPARED_ROWS: usize = 256;
/// The most rows in a statement of text.
const TEXT_ROWS: usize = 1024;

/// Every commit is as durable as the server makes it, so `fsync` asks for nothing more.
pub(super) async fn commit(session: &mut MysqlSession, changes: Changes) -> Result<(), Failure> {
    let Changes {
        counters,
        catalog,
        partitions,
        batches,
        zones,
        producers,
        idle_before_ms,
        commits,
        swept,
        fsync: _,
    } = changes;
    let mut statements = Vec::new();
    if let Some(CatalogEntry { bytes, is_snapshot }) = catalog {
        insert(session, "INSERT INTO tierlog_catalog", vec![[counters.catalog.into(), bytes.into()]]).await?;
        if is_snapshot {
            statements.push(format!("DELETE FROM tierlog_catalog WHERE number < {}", counters.catalog));
        }
    }

    let postings = batches.iter().flat_map(|NewBatch { partition, entry, terms, .. }| {
        terms.iter().map(|term| [partition.0, entry.end.0, term.0, entry.base.0].map(|number| number as i64))
    });
    statements.extend(numbers("INSERT INTO tierlog_terms", postings));
    let zones = zones.iter().map(|(partition, end, Zone { base, times })| {
        [partition.0 as i64, end.0 as i64, base.0 as i64, times.min_ms, times.max_ms]
    });
    statements.extend(numbers("INSERT INTO tierlog_zones", zones));
    insert(session, "INSERT INTO tierlog_batches", batches.into_iter().map(batch_row).collect()).await?;

    let states = producers
        .into_iter()
        .map(|((partition, id), ms, state)| [partition.0.into(), id.0.into(), ms.into(), state.into()]);
    insert(session, "REPLACE INTO tierlog_producers", states.collect()).await?;
    statements
        .extend(idle_before_ms.map(|ms| format!("DELETE FROM tierlog_producers WHERE last_write_ms < {ms}")));
    set_commits(session, commits).await?;

    for Span { shard: partition, offsets } in swept {
        let range = format!(
            "shard = {partition} AND end_offset > {} AND end_offset <= {}",
            offsets.start, offsets.end
        );
        statements.extend(
            ["batches", "terms", "zones"].map(|table| format!("DELETE FROM tierlog_{table} WHERE {range}")),
        );
    }
    let rows =
        partitions.iter().filter_map(|(partition, row)| Some(partition_row(*partition, row.as_ref()?)));
    statements.extend(numbers("REPLACE INTO tierlog_shards", rows));
    for (partition, _) in partitions.iter().filter(|(_, row)| row.is_none()) {
        statements.extend(
            ["shards", "producers"]
                .map(|table| format!("DELETE FROM tierlog_{table} WHERE shard = {partition}")),
        );
    }
    let Counters { transactions, catalog, producers, commit_bytes } = counters;
    statements.push(format!(
        "UPDATE tierlog_meta SET turns = {transactions}, catalog_entries = {catalog}, producers = {producers}, \
         commit_bytes = {commit_bytes} WHERE id = 1; COMMIT"
    ));

    let mut script = String::new();
    for statement in statements {
        if script.len() + statement.len() > STATEMENT_BYTES {
            session.script(&std::mem::take(&mut script)).await?;
        }
        if !script.is_empty() {
            script.push(';');
        }
        script += &statement;
    }
    session.script(&script).await.map(drop)
}

fn batch_row(NewBatch { partition, entry, bytes, .. }: NewBatch) -> [Value; 9] {
    let Entry { base, end, position, size, broker_ms, times } = entry;
    [
        partition.0.into(),
        end.0.into(),
        base.0.into(),
        position.into(),
        size.into(),
        broker_ms.into(),
        times.min_ms.into(),
        times.max_ms.into(),
        bytes.into(),
    ]
}

fn partition_row(partition: PartitionId, row: &PartitionRow) -> [i64; 11] {
    let (base, times) = row.zone.map_or((-1, TimeRange::at(0)), |zone| (zone.base.0 as i64, zone.times));
    [
        partition.0 as i64,
        row.swept.0 as i64,
        row.first.0 as i64,
        row.end.0 as i64,
        row.batches as i64,
        row.position as i64,
        row.first_position as i64,
        row.first_ms,
        base,
        times.min_ms,
        times.max_ms,
    ]
}

async fn set_commits(
    session: &mut MysqlSession,
    commits: impl IntoIterator<Item = ((String, PartitionId), Option<Commit>)>,
) -> Result<(), Failure> {
    let mut rows = Vec::new();
    let mut removed = Vec::new();
    for ((group, partition), commit) in commits {
        match commit {
            Some(Commit { offset, epoch, metadata }) => {
                rows.push([
                    group.into(),
                    partition.0.into(),
                    offset.0.into(),
                    epoch.map(|it| it.0).into(),
                    metadata.into(),
                ]);
            }
            None => removed.push((group, partition)),
        }
    }
    insert(session, "REPLACE INTO tierlog_commits", rows).await?;
    let by_group = removed.chunk_by(|(a, _), (b, _)| a == b);
    let chunks = Vec::from_iter(by_group.flat_map(|of_group| of_group.chunks(TEXT_ROWS)));
    for some in chunks {
        let (group, _) = &some[0];
        let partitions = list(some.iter().map(|(_, partition)| partition));
        let delete = format!("DELETE FROM tierlog_commits WHERE group_name = ? AND shard IN ({partitions})");
        session.prepared(&delete, vec![group.as_str().into()]).await?;
    }
    Ok(())
}

/// Sends rows as the parameters of prepared statements.
async fn insert<const N: usize>(
    session: &mut MysqlSession,
    into: &str,
    rows: Vec<[Value; N]>,
) -> Result<(), Failure> {
    let mut rows = rows.into_iter();
    let marks = format!("({})", list(["?"; N]));
    while rows.len() > 0 {
        let mut size = 0;
        let fitting = rows.as_slice().iter().take(PREPARED_ROWS).take_while(|row| {
            size += row.iter().map(Value::bin_len).sum::<u64>();
            size <= STATEMENT_BYTES as u64
        });
        let count = 1 << fitting.count().max(1).ilog2();
        let statement = format!("{into} VALUES {}", list(std::iter::repeat_n(&marks, count)));
        let values = rows.by_ref().take(count).flatten().collect();
        session.prepared(&statement, values).await?;
    }
    Ok(())
}

/// Statements for rows that hold only numbers.
fn numbers<const N: usize>(into: &str, rows: impl Iterator<Item = [i64; N]>) -> Vec<String> {
    let mut statements = Vec::new();
    for (index, row) in rows.enumerate() {
        let is_first = index % TEXT_ROWS == 0;
        if is_first {
            statements.push(format!("{into} VALUES "));
        }
        let Some(text): Option<&mut String> = statements.last_mut() else { continue };
        text.push_str(if is_first { "(" } else { ",(" });
        row.iter().try_for_each(|number| write!(text, "{number},")).expect("a string takes any text");
        text.pop();
        text.push(')');
    }
    statements
}
