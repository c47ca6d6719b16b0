//! The calls that write and read records.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use tierlog_core::batch::CheckedBatch;
use tierlog_core::{
    Bounds, Bytes, Cursor, Epoch, Error, Fetched, Offset, Page, Placed, ProducerDetails, ProducerId, Query,
    ReadLimit, StoredRecord,
};

use super::{Client, Result, escaped, path};
use crate::api::*;
use crate::{Point, jsonl};

#[derive(Deserialize)]
struct JsonPage {
    records: Vec<jsonl::Line>,
    next: Option<String>,
}

impl Client {
    /// An id that no idempotent producer has had.
    pub async fn new_producer_id(&self) -> Result<ProducerId> {
        let NewProducer { id } = self.json(self.request(Method::POST, "producers")).await?;
        self.producer_id(&id)
    }

    /// The idempotent producers that a partition remembers.
    pub async fn producers(&self, topic: &str, partition: u32) -> Result<Vec<ProducerDetails>> {
        let path = path("topics", topic, format_args!("/partitions/{partition}/producers"))?;
        let details = |Producer { id, epoch, last_sequence, last_write_ms }| {
            Ok(ProducerDetails { id: self.producer_id(&id)?, epoch, last_sequence, last_write_ms })
        };
        self.get::<Vec<_>>(&path).await?.into_iter().map(details).collect()
    }

    fn producer_id(&self, text: &str) -> Result<ProducerId> {
        text.parse().map(ProducerId).map_err(|_| self.unexpected_answer())
    }

    /// Durably appends batches, each to its partition, in order and in at most [`APPEND_BYTES`]. Each gets its
    /// place or its refusal. Calls that overlap have no order, so keep one in flight for each partition.
    pub async fn append(
        &self,
        topic: &str,
        batches: &[(u32, CheckedBatch)],
    ) -> Result<Vec<Result<Placed, Error>>> {
        let mut body =
            Vec::with_capacity(batches.iter().map(|(_, batch)| 4 + batch.batch().bytes().len()).sum());
        for (partition, batch) in batches {
            body.extend_from_slice(&partition.to_be_bytes());
            body.extend_from_slice(batch.batch().bytes());
        }
        let request = self.request(Method::POST, &path("topics", topic, "/batches")?);
        let outcomes: Vec<Outcome<BatchPlace>> =
            self.json(request.header(CONTENT_TYPE, "application/octet-stream").body(body)).await?;
        if outcomes.len() != batches.len() {
            return Err(self.unexpected_answer());
        }
        let placed = |BatchPlace { offset, first, append_time_ms }| Placed {
            base_offset: Offset(offset),
            first_offset: Offset(first),
            append_time_ms,
        };
        Ok(outcomes.into_iter().map(|outcome| outcome.into_result().map(placed)).collect())
    }

    /// Reads batches as [`StorageAdapter::fetch`](tierlog_core::StorageAdapter::fetch) does, in at most
    /// [`FETCH_BYTES`]. If there are none it waits for some, for `wait` or 30 s.
    pub async fn fetch(
        &self,
        topic: &str,
        wants: &[PartitionWant],
        max_bytes: usize,
        wait: Duration,
    ) -> Result<Vec<Result<Fetched, Error>>> {
        let wait_ms = wait.as_millis().try_into().unwrap_or(u64::MAX);
        let fetch = Fetch { partitions: wants.to_vec(), max_bytes, wait_ms, uncommitted: self.uncommitted };
        let body =
            self.send(self.request_with(Method::POST, &path("topics", topic, "/fetch")?, &fetch)).await?;
        parse_fetch_answer(&body)
            .filter(|partitions| partitions.len() == wants.len())
            .ok_or_else(|| self.unexpected_answer())
    }

    /// The offset of a point in one partition or in each. For a time it is that of the first record from then
    /// on, or else the end. It is always within the partition's bounds.
    pub async fn offsets(
        &self,
        topic: &str,
        at: Point,
        partition: Option<u32>,
    ) -> Result<Vec<PartitionOffset>> {
        let only = partition.map(|partition| format!("&partition={partition}")).unwrap_or_default();
        let all = if self.uncommitted { "&uncommitted" } else { "" };
        self.get(&path("topics", topic, format_args!("/offsets?at={}{only}{all}", escaped(at.to_string())))?)
            .await
    }

    /// A page of the records that match. It may be short, or empty, and still have a next.
    pub async fn search(&self, topic: &str, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page> {
        let (records, next) =
            self.page(topic, query, limit, &format!("cursor={}", write_cursor(from))).await?;
        let next = next.map(|next| read_cursor(&next).ok_or_else(|| self.unexpected_answer())).transpose()?;
        Ok(Page::new(records, next))
    }

    /// The same, newest first, with the cursor of the next page.
    #[doc(hidden)]
    pub async fn search_newest(
        &self,
        topic: &str,
        query: &Query,
        cursor: Option<&str>,
        limit: ReadLimit,
    ) -> Result<(Vec<StoredRecord>, Option<String>)> {
        self.page(
            topic,
            query,
            limit,
            &format!("order=newest&cursor={}", escaped(cursor.unwrap_or_default())),
        )
        .await
    }

    async fn page(
        &self,
        topic: &str,
        query: &Query,
        limit: ReadLimit,
        place: &str,
    ) -> Result<(Vec<StoredRecord>, Option<String>)> {
        let mut parameters = filters(query);
        parameters.push(("limit", limit.max_records.max(1).to_string()));
        parameters.push(("max_bytes", limit.max_bytes.to_string()));
        parameters.extend(self.uncommitted.then(|| ("uncommitted", true.to_string())));
        let parameters: String = parameters.iter().map(|(name, value)| format!("{name}={value}&")).collect();
        let page: JsonPage =
            self.get(&path("topics", topic, format!("/records?{parameters}{place}"))?).await?;
        let stored = |line: jsonl::Line| Some(StoredRecord::new(line.partition?, line.offset?, line.record));
        let mut records: Vec<_> = page
            .records
            .into_iter()
            .map(stored)
            .collect::<Option<_>>()
            .ok_or_else(|| self.unexpected_answer())?;
        records.retain(|found| query.keys_and_headers_match(&found.record));
        Ok((records, page.next))
    }

    /// The URL of the schema registry that the broker has, if any.
    #[doc(hidden)]
    pub async fn schema_registry(&self) -> Result<Option<String>> {
        let identity: serde_json::Value = self.get("session").await?;
        Ok(identity["schema_registry"].as_str().map(str::to_owned))
    }
}

/// A query's conditions, as far as parameters can give them.
fn filters(query: &Query) -> Vec<(&'static str, String)> {
    let term = |name, empty_name, bytes: &Bytes| match bytes.is_empty() {
        true => (empty_name, true.to_string()),
        false => (name, escaped(bytes)),
    };
    // Repeated parameters mean any of the keys, where `key` and `keys` must both hold.
    let keys = if query.key.is_some() { query.key.as_slice() } else { &query.keys };
    let mut filters = Vec::from_iter(keys.iter().map(|key| term("key", "empty_key", key)));
    filters.extend(query.tag.as_ref().map(|tag| term("tag", "empty_tag", tag)));
    for (name, value) in query.headers.iter().filter(|(name, _)| !name.contains(&b'=')) {
        let value = value.as_ref().map(|value| format!("%3D{}", escaped(value)));
        filters.push(("header", escaped(name) + &value.unwrap_or_default()));
    }
    filters.extend(query.partition.map(|partition| ("partition", partition.to_string())));
    filters.push(("from", query.from_offset.to_string()));
    filters.push(("from", format!("@{}", query.times.min_ms)));
    filters.push(("until", query.until_offset.to_string()));
    filters.extend(query.times.max_ms.checked_add(1).map(|ms| ("until", format!("@{ms}"))));
    filters
}

fn parse_fetch_answer(body: &Bytes) -> Option<Vec<Result<Fetched, Error>>> {
    let (length, mut rest) = body.split_first_chunk()?;
    let head = rest.split_off(..u32::from_be_bytes(*length) as usize)?;
    let fetched = |outcome: Outcome<FetchedPartition>| match outcome.into_result() {
        Ok(FetchedPartition { bytes, first, end, epoch }) => {
            let slice = rest.split_off(..bytes)?;
            let batches = if slice.is_empty() { Vec::new() } else { vec![body.slice_ref(slice)] };
            let bounds = Bounds { first: Offset(first), end: Offset(end), epoch: Epoch(epoch) };
            Some(Ok(Fetched { batches, bounds }))
        }
        Err(error) => Some(Err(error)),
    };
    serde_json::from_slice::<Vec<_>>(head).ok()?.into_iter().map(fetched).collect()
}
