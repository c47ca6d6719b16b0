//! A session's calls as queries.

use std::fmt::Display;
use std::ops::Range;

use mysql_async::Row;
use mysql_async::prelude::FromRow;
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::{
    Bytes, Commit, Epoch, Error, Offset, PartitionId, ProducerId, Result, Span, async_trait, err, limits,
    parts,
};

use super::failure::Failure;
use super::pool::MysqlSession;
use super::{EPOCH, write};
use crate::tables::database::*;

const COUNTERS: &str =
    "SELECT turns, catalog_entries, producers, commit_bytes FROM tierlog_meta WHERE id = 1";
const PARTITIONS: &str = "SELECT shard, swept_offset, first_offset, end_offset, batches, end_position, first_position, \
                      first_ms, zone_base, zone_min_ms, zone_max_ms FROM tierlog_shards";
const COMMITS: &str = "SELECT group_name, shard, next_offset, epoch, metadata FROM tierlog_commits";
/// The most queries in one round trip.
const QUERIES: usize = 1024;
/// With more partitions than this, all are read.
const LISTED_PARTITIONS: usize = 16_384;

pub(super) fn malformed() -> Error {
    err!(Damaged, "a row of tierlog's tables is missing or malformed")
}

pub(super) fn typed<T: FromRow>(row: Row) -> Result<T> {
    T::from_row_opt(row).map_err(|_| malformed())
}

fn each<T: FromRow, U>(rows: impl IntoIterator<Item = Row>, make: impl Fn(T) -> U) -> Result<Vec<U>> {
    rows.into_iter().map(|row| typed(row).map(&make)).collect()
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
}

fn partitions_query(partitions: &[PartitionId]) -> String {
    match partitions.len() {
        0 => "DO 0".to_owned(),
        1..=LISTED_PARTITIONS => format!("{PARTITIONS} WHERE shard IN ({})", list(partitions)),
        _ => PARTITIONS.to_owned(),
    }
}

fn view_from_rows(counters: Vec<Row>, partitions: Vec<Row>) -> Result<View> {
    let (transactions, catalog, producers, commit_bytes) =
        typed(counters.into_iter().next().ok_or_else(malformed)?)?;
    let partitions = each(partitions, |row: (_, _, _, _, _, _, _, _, i64, _, _)| {
        let (partition, swept, first, end, batches, position, first_position, first_ms, base, min_ms, max_ms) =
            row;
        let swept = Offset(swept);
        let first = Offset(first);
        let end = Offset(end);
        let zone = u64::try_from(base)
            .ok()
            .map(|base| Zone { base: Offset(base), times: TimeRange { min_ms, max_ms } });
        let mut epochs = parts::EpochHistory::default();
        epochs.record(EPOCH, Offset(0));
        (
            PartitionId(partition),
            PartitionRow { swept, first, end, batches, position, first_position, first_ms, zone, epochs },
        )
    })?;
    Ok(View {
        counters: Counters { transactions, catalog, producers, commit_bytes },
        partitions: partitions.into_iter().collect(),
    })
}

impl MysqlSession {
    fn explained<T>(&self, outcome: Result<T, Failure>) -> Result<T> {
        outcome.map_err(|failure| self.pool.explain(failure))
    }

    async fn start<const N: usize>(&mut self, statements: [&str; N]) -> Result<[Vec<Row>; N]> {
        let sets = self.first(statements.join(";")).await;
        self.explained(sets)?.try_into().map_err(|_| malformed())
    }

    /// The rows of each query.
    async fn queries(&mut self, queries: Vec<String>) -> Result<Vec<Vec<Row>>> {
        let mut sets = Vec::with_capacity(queries.len());
        for some in queries.chunks(QUERIES) {
            let more = self.script(&some.join(";")).await;
            sets.extend(self.explained(more)?);
        }
        if sets.len() == queries.len() { Ok(sets) } else { Err(malformed()) }
    }

    async fn query(&mut self, query: String) -> Result<Vec<Row>> {
        Ok(self.queries(vec![query]).await?.remove(0))
    }
}

#[async_trait]
impl Session for MysqlSession {
    async fn view(&mut self, partitions: &[PartitionId]) -> Result<View> {
        if partitions.is_empty() {
            return self.start([COUNTERS]).await.and_then(|[counters]| view_from_rows(counters, Vec::new()));
        }
        let [partitions, counters] = self.start([&partitions_query(partitions), COUNTERS]).await?;
        view_from_rows(counters, partitions)
    }

    async fn view_all(&mut self) -> Result<View> {
        let [partitions, counters] = self.start([PARTITIONS, COUNTERS]).await?;
        view_from_rows(counters, partitions)
    }

    /// The transaction's snapshot is taken by its first plain read, and so after the lock.
    async fn lock(&mut self, partitions: &[PartitionId]) -> Result<View> {
        self.in_transaction = true;
        let [_, counters, partitions] = self
            .start(["START TRANSACTION", &format!("{COUNTERS} FOR UPDATE"), &partitions_query(partitions)])
            .await?;
        view_from_rows(counters, partitions)
    }

    async fn commit(&mut self, changes: Changes) -> Result<()> {
        let outcome = write::commit(self, changes).await;
        if outcome.is_ok() {
            self.in_transaction = false;
        }
        self.explained(outcome)
    }

    async fn catalog_after(&mut self, number: u64) -> Result<Vec<(u64, Vec<u8>)>> {
        let query =
            format!("SELECT number, entry FROM tierlog_catalog WHERE number > {number} ORDER BY number");
        each(self.query(query).await?, |row| row)
    }

    async fn entries(&mut self, scans: &[Scan]) -> Result<Vec<Vec<Entry>>> {
        let queries = scans.iter().map(|Scan { partition, from, limit }| {
            format!(
                "SELECT base_offset, end_offset, base_position, size, broker_ms, min_ms, max_ms FROM tierlog_batches \
                 WHERE shard = {partition} AND end_offset > {from} ORDER BY end_offset LIMIT {limit}"
            )
        });
        let entry = |(base, end, position, size, broker_ms, min_ms, max_ms)| {
            let times = TimeRange { min_ms, max_ms };
            Entry { base: Offset(base), end: Offset(end), position, size, broker_ms, times }
        };
        self.queries(queries.collect()).await?.into_iter().map(|rows| each(rows, entry)).collect()
    }

    async fn batches(&mut self, spans: &[Span]) -> Result<Vec<Vec<Bytes>>> {
        let queries = spans.iter().map(|Span { shard: partition, offsets: Range { start, end } }| {
            format!(
                "SELECT batch FROM tierlog_batches \
                 WHERE shard = {partition} AND end_offset > {start} AND end_offset <= {end} ORDER BY end_offset"
            )
        });
        self.queries(queries.collect())
            .await?
            .into_iter()
            .map(|rows| each::<Vec<u8>, _>(rows, Bytes::from))
            .collect()
    }

    async fn postings(
        &mut self,
        term: Term,
        partitions: &[PartitionId],
        from: Offset,
        limit: usize,
    ) -> Result<Vec<Span>> {
        let term = term.0 as i64;
        let first = partitions[0];
        let partitions = list(partitions);
        let query = format!(
            "SELECT shard, base_offset, end_offset FROM tierlog_terms FORCE INDEX (by_term) \
             WHERE shard IN ({partitions}) AND term = {term} AND (shard > {first} OR end_offset > {from}) \
             ORDER BY shard, term, end_offset LIMIT {limit}"
        );
        each(self.query(query).await?, |(partition, base, end)| Span {
            shard: PartitionId(partition),
            offsets: Offset(base)..Offset(end),
        })
    }

    async fn zone(
        &mut self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>> {
        let TimeRange { min_ms, max_ms } = times;
        let query = format!(
            "SELECT base_offset, end_offset FROM tierlog_zones WHERE shard = {partition} AND end_offset > {from} \
             AND max_ms >= {min_ms} AND min_ms <= {max_ms} ORDER BY end_offset LIMIT 1"
        );
        Ok(each(self.query(query).await?, |(base, end)| Offset(base)..Offset(end))?.pop())
    }

    async fn producers(&mut self, keys: &[ProducerKey]) -> Result<Vec<(ProducerKey, Vec<u8>)>> {
        let queries = keys.iter().map(|(partition, id)| {
            format!("SELECT shard, producer, state FROM tierlog_producers WHERE shard = {partition} AND producer = {id}")
        });
        let rows = self.queries(queries.collect()).await?.into_iter().flatten();
        each(rows, |(partition, id, state)| ((PartitionId(partition), ProducerId(id)), state))
    }

    async fn producers_of(&mut self, partition: PartitionId) -> Result<Vec<Vec<u8>>> {
        let limit = limits::PRODUCERS;
        let query = format!(
            "SELECT state FROM tierlog_producers WHERE shard = {partition} ORDER BY producer LIMIT {limit}"
        );
        each(self.query(query).await?, |state| state)
    }

    async fn commits(&mut self, group: Option<&str>) -> Result<Vec<(String, PartitionId, Commit)>> {
        let rows = match group {
            Some(group) => {
                let rows = self
                    .prepared(&format!("{COMMITS} WHERE group_name = ? ORDER BY shard"), vec![group.into()])
                    .await;
                self.explained(rows)?
            }
            None => self.query(format!("{COMMITS} ORDER BY group_name, shard")).await?,
        };
        each(rows, |(group, partition, offset, epoch, metadata): (_, _, _, Option<u32>, _)| {
            (
                group,
                PartitionId(partition),
                Commit { offset: Offset(offset), epoch: epoch.map(Epoch), metadata },
            )
        })
    }
}
