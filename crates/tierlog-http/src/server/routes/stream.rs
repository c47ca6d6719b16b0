//! Following a topic: an endless answer with a record on each line.
//!
//! The next lines are read only when the client has taken the last, so a slow client holds at most one chunk in
//! memory.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{Bytes, Cursor, ErrorKind, Offset, Query, ReadLimit, Topic, Want};
use tokio::time::{Instant, sleep, timeout};

use super::openapi::{Filters, JsonRecord};
use super::read;
use crate::Point;
use crate::error::Failure;
use crate::jsonl::Style;
use crate::server::call::{Call, not_ready, select_partitions};
use crate::server::params::{Name, Params, Route};
use crate::server::{Result, gate, quotas};

const CHUNK: ReadLimit = ReadLimit { max_records: 4096, max_bytes: 1 << 20 };
/// How often a quiet stream gets a blank line, so that proxies keep it and a dead client is noticed.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// How often a waiting stream looks for new partitions, and how long it backs off after a transient error.
const RECHECK: Duration = Duration::from_secs(1);

/// Follow a topic, a record on each line
///
/// Blank lines keep a quiet stream alive. If it fails, its last line is an error.
#[utoipa::path(
    get, path = "/v1/topics/{topic}/stream",
    params(Filters, ("limit" = Option<u64>, Query, description = "End after this many records")),
    responses((status = 200, description = "The records", body = JsonRecord, content_type = "application/x-ndjson")),
)]
pub(super) async fn follow(
    call: Call,
    Route(Name(name)): Route<Name>,
    uri: Uri,
) -> Result<impl IntoResponse> {
    let topic = call.topic(Operation::Read, &name).await?;
    let params = Params::parse(&uri, &[read::FILTERS, &["from", "limit"]].concat())?;
    let call = call.seeing(params.flag("uncommitted")?);
    let query = read::query(&params)?;
    let style = read::style(&call, &params)?;
    let start = if params.points("from")?.contains(&Point::Latest) { Point::Latest } else { Point::Earliest };
    let starts = call.offsets_at(&select_partitions(&topic, query.partition)?, start).await?;
    let next_offsets = starts.iter().map(|start| (start.partition, start.offset)).collect();
    let left = read::limit(&params)?.unwrap_or(usize::MAX);
    let stream = RecordStream { call, topic, query, style, next_offsets, behind: VecDeque::new(), left };
    let chunks = futures_util::stream::unfold(stream, |mut stream| async {
        Some((Ok::<_, Infallible>(stream.next_chunk().await?), stream))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], [("x-accel-buffering", "no")], Body::from_stream(chunks)))
}

struct RecordStream {
    call: Call,
    topic: Arc<Topic>,
    query: Query,
    style: Style,
    /// The next offset in each partition. One that is not here is new, and is read from its start.
    next_offsets: BTreeMap<u32, Offset>,
    /// The partitions that have records to look at, each with its end. They take turns.
    behind: VecDeque<(u32, Offset)>,
    /// How many more records to send.
    left: usize,
}

impl RecordStream {
    async fn next_chunk(&mut self) -> Option<Bytes> {
        if self.left == 0 {
            return None;
        }
        let session = self.call.rights.session().clone();
        let stop = self.call.app.stop.clone();
        let chunk = tokio::select! {
            biased;
            () = session.ended() => gate::check_login(&session).and(Err(gate::lapsed())),
            () = stop.cancelled() => Err(not_ready("is stopping", &[])),
            chunk = self.lines() => chunk,
        };
        Some(chunk.unwrap_or_else(|error| {
            self.left = 0;
            format!("{}\n", serde_json::json!(Failure { error })).into()
        }))
    }

    async fn lines(&mut self) -> Result<Bytes> {
        let started = Instant::now();
        while started.elapsed() < HEARTBEAT {
            match self.advance().await {
                Ok(lines) if lines.is_empty() => tokio::task::yield_now().await,
                Err(error) if error.kind() == ErrorKind::Unavailable => sleep(RECHECK).await,
                lines => return lines,
            }
        }
        Ok("\n".into())
    }

    /// Reads from the partition whose turn it is, or else looks for more. After an error nothing has moved.
    async fn advance(&mut self) -> Result<Bytes> {
        let Some((partition, end)) = self.behind.pop_front() else {
            return self.find_behind().await.map(|()| Bytes::new());
        };
        let mut query = self.query.clone();
        query.partition = Some(partition);
        query.until_offset = end;
        let from = Cursor { partition, offset: self.next_offset(partition) };
        let limit = ReadLimit { max_records: CHUNK.max_records.min(self.left), ..CHUNK };
        let (page, lines) = self
            .call
            .app
            .cpu
            .scan(async {
                let page = self.call.search(&self.topic, &query, from, limit).await?;
                let mut lines = Vec::new();
                for record in &page.records {
                    read::write_record(&mut lines, &self.style, record).await?;
                    lines.push(b'\n');
                }
                self.call.app.budget.hold(lines).map(|lines| (page, lines))
            })
            .await?;
        // A stream has no client to send it back, so it waits however long its turn takes.
        self.call
            .deliver(&[(Some(&self.topic.name), quotas::record_bytes(&page.records))], Duration::MAX)
            .await?;
        self.left -= page.records.len();
        self.next_offsets.insert(partition, page.next.map_or(end, |next| next.offset));
        self.behind.extend(page.next.map(|_| (partition, end)));
        Ok(lines)
    }

    async fn find_behind(&mut self) -> Result<()> {
        self.call.refresh()?;
        self.call.authorize(Operation::Read, Resource::Topic(&self.topic.name))?;
        let storage = &self.call.storage;
        self.topic = storage
            .topic_by_id(self.topic.id)
            .await
            .map_err(|error| error.context(format!("following {:?}", self.topic.name)))?;
        let mut ends = Vec::new();
        for partition in select_partitions(&self.topic, self.query.partition)? {
            let end = storage.bounds(partition.id).await?.end;
            if self.next_offset(partition.partition) < end {
                self.behind.push_back((partition.partition, end));
            }
            ends.push(Want::new(partition.id, end, 0));
        }
        if self.behind.is_empty() {
            let _ = timeout(RECHECK, storage.wait_for_records(&ends)).await;
        }
        Ok(())
    }

    fn next_offset(&self, partition: u32) -> Offset {
        self.next_offsets.get(&partition).copied().unwrap_or_default()
    }
}
