//! [`Call`]: what a route is handed, and the checks that routes share.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use tierlog_auth::{Role, Session};
use tierlog_core::{
    Append, Appended, Bounds, Cursor, Error, ErrorKind, Fetched, NewShards, Offset, Page, PartitionId,
    Placed, Query, ReadLimit, Shard, StorageAdapter, Topic, TopicChange, TopicSettings, Uncommitted, Want,
    as_a_clients, check_kafka_topic_name, raw,
};

use super::{App, Result, body};
use crate::api::PartitionOffset;
use crate::error::{hint, quoted};
use crate::{ClientError, Point};

/// A lookup by time may wait for the bucket.
const LOOKUPS_AT_ONCE: usize = 16;

/// A logged-in client's request to a broker whose storage is open.
pub(super) struct Call {
    pub app: Arc<App>,
    pub storage: Arc<dyn StorageAdapter>,
    pub session: Session,
}

impl FromRequestParts<Arc<App>> for Call {
    type Rejection = ClientError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let session =
            parts.extensions.remove().ok_or_else(|| ClientError::new("internal", "a route has no login"))?;
        let storage = app
            .storage
            .get()
            .cloned()
            .ok_or_else(|| not_ready("is starting", &app.options.problems.list()))?;
        Ok(Self { app: app.clone(), storage, session })
    }
}

pub(super) fn not_ready(state: &str, problems: &[String]) -> ClientError {
    let causes = if problems.is_empty() { String::new() } else { format!(": {}", problems.join("; ")) };
    ClientError::new("unavailable", format!("the broker {state}{causes}"))
}

impl Call {
    /// If `uncommitted`, its reads show the records of open and aborted transactions too.
    pub(super) fn seeing(self, uncommitted: bool) -> Self {
        if uncommitted { Self { storage: Arc::new(Uncommitted(self.storage)), ..self } } else { self }
    }

    pub(super) fn require(&self, role: Role, topic: &str) -> Result<()> {
        self.forbid_unless(self.session.may(role, topic), || {
            format!("the {role} role for the topic {}", quoted(topic))
        })
    }

    /// Refuses the request unless `allowed`, saying what the user lacks.
    pub(super) fn forbid_unless(&self, allowed: bool, lacks: impl FnOnce() -> String) -> Result<()> {
        if allowed {
            return Ok(());
        }
        let name = self.session.user().map_or("", |user| &user.name);
        Err(ClientError::new("forbidden", format!("the user {name:?} lacks {}", lacks())))
    }

    /// The topics that the user may read.
    pub(super) async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        let mut topics = self.storage.topics().await?;
        topics.retain(|topic| self.session.may(Role::Read, &topic.name));
        Ok(topics)
    }

    /// A topic for which the user has this role.
    pub(super) async fn topic(&self, role: Role, name: &str) -> Result<Arc<Topic>> {
        self.require(role, name)?;
        match self.storage.topic(name).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                let topics = self.topics().await?;
                let name = name.to_owned();
                let hint = self
                    .app
                    .cpu
                    .work(move || hint(&name, topics.iter().map(|topic| topic.name.as_str())))
                    .await?;
                Err(ClientError::new("unknown_topic", format!("{error}{hint}")))
            }
            found => Ok(found?),
        }
    }

    /// A topic to write to, which is created if it is missing and the broker allows that.
    pub(super) async fn topic_for_writing(&self, name: &str) -> Result<Arc<Topic>> {
        self.require(Role::Write, name)?;
        let missing =
            self.storage.topic(name).await.is_err_and(|error| error.kind() == ErrorKind::UnknownTopic);
        if missing && self.app.options.auto_create {
            match self.create_topic(name, None, TopicSettings::default()).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created,
            }
        }
        self.topic(Role::Write, name).await
    }

    pub(super) async fn create_topic(
        &self,
        name: &str,
        partitions: Option<u32>,
        settings: TopicSettings,
    ) -> Result<Arc<Topic>> {
        check_kafka_topic_name(name)?;
        let count = partitions.unwrap_or(self.app.options.partitions);
        let create = TopicChange::Create { topic: name.to_owned(), shards: NewShards::UpTo(count), settings };
        Ok(self.storage.change_topic(as_a_clients(&*self.storage, create)).await?)
    }

    /// Where a point lies in each partition, within its bounds.
    pub(super) async fn offsets_at(
        &self,
        partitions: &[&Shard],
        point: Point,
    ) -> Result<Vec<PartitionOffset>> {
        let mut offsets = Vec::with_capacity(partitions.len());
        for some in partitions.chunks(LOOKUPS_AT_ONCE) {
            let found =
                try_join_all(some.iter().map(|partition| self.offset_at(partition.id, point))).await?;
            offsets.extend(
                some.iter()
                    .zip(found)
                    .map(|(partition, offset)| PartitionOffset { partition: partition.partition, offset }),
            );
        }
        Ok(offsets)
    }

    async fn offset_at(&self, partition: PartitionId, point: Point) -> Result<Offset> {
        // The end is read first, so that a record which arrives during the lookup is not skipped.
        let Bounds { first, end, .. } = self.storage.bounds(partition).await?;
        Ok(match point {
            Point::Earliest => first,
            Point::Latest => end,
            Point::Offset(offset) if offset <= end => offset.max(first),
            // A group that reads uncommitted records may be put past the last stable offset.
            Point::Offset(offset) => offset.min(raw::bounds(&*self.storage, partition).await?.bounds.end),
            Point::Time(ms) => self
                .app
                .cpu
                .scan(self.storage.first_at_time(partition, ms))
                .await?
                .map_or(end, |found| found.offset),
        })
    }

    /// Appends, waits until that is durable, and counts it.
    pub(super) async fn append(&self, appends: Vec<Append>) -> Result<Vec<Result<Placed, Error>>, Error> {
        let started = Instant::now();
        let Appended { places, durable } = self.storage.append(&appends).await;
        self.app.traffic.note_placed(&appends, &places);
        drop(appends);
        let durable = durable.await;
        self.app.traffic.note_write(started, durable.is_err() || places.iter().any(Result::is_err));
        durable.map(|()| places)
    }

    /// Fetches, and counts it.
    pub(super) async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched, Error>> {
        let started = Instant::now();
        let results = self.storage.fetch(wants, max_bytes).await;
        let bytes = results.iter().flatten().map(Fetched::size).sum();
        self.app.traffic.note_read(started, bytes, results.iter().any(Result::is_err));
        results
    }

    /// Searches, and counts it.
    pub(super) async fn search(
        &self,
        topic: &Topic,
        query: &Query,
        from: Cursor,
        limit: ReadLimit,
    ) -> Result<Page, Error> {
        let started = Instant::now();
        let page = self.storage.search(topic, query, from, limit).await;
        let bytes = page.iter().flat_map(|page| &page.records).map(|found| found.record.size()).sum();
        self.app.traffic.note_read(started, bytes, page.is_err());
        page
    }

    pub(super) async fn json<T: DeserializeOwned>(&self, body: Body) -> Result<T> {
        body::json(&body::read(&self.app, body, body::JSON_BYTES).await?)
    }

    /// Refuses a body that has any field, for a route that takes none.
    pub(super) async fn no_fields(&self, body: Body) -> Result<()> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Nothing {}

        let body = body::read(&self.app, body, body::JSON_BYTES).await?;
        if body.trim_ascii().is_empty() { Ok(()) } else { body::json::<Option<Nothing>>(&body).map(|_| ()) }
    }
}

/// One partition of a topic, or with `None` all.
pub(super) fn select_partitions(topic: &Topic, partition: Option<u32>) -> Result<Vec<&Shard>> {
    Ok(match partition {
        Some(partition) => vec![topic.shard(partition)?],
        None => topic.shards().collect(),
    })
}

/// `None` for what was deleted while a listing was being made.
pub(super) fn unless_deleted<T>(result: tierlog_core::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if [ErrorKind::UnknownShard, ErrorKind::UnknownTopic].contains(&error.kind()) => Ok(None),
        other => Ok(Some(other?)),
    }
}
