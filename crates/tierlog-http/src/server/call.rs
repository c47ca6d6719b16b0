//! [`Call`]: what a route is handed, and the checks that routes share.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use futures_util::future::try_join_all;
use serde::de::DeserializeOwned;
use tierlog_auth::{Grant, Rights};
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{
    Append, Appended, Bounds, Cursor, Error, ErrorKind, Fetched, Isolation, NewShards, Offset, Page,
    PartitionId, Placed, Query, ReadLimit, Shard, StorageAdapter, Topic, TopicChange, TopicSettings, View,
    Want, as_a_clients, check_kafka_topic_name, raw,
};

use super::{App, Result, body, gate, quotas};
use crate::api::PartitionOffset;
use crate::error::hint;
use crate::{ClientError, Point};

/// A lookup by time may wait for the bucket.
const LOOKUPS_AT_ONCE: usize = 16;

/// A logged-in client's request to a broker whose storage is open.
pub(super) struct Call {
    pub app: Arc<App>,
    pub storage: Arc<dyn StorageAdapter>,
    /// What records are read through, so that those from the bucket are counted.
    pub view: Arc<View>,
    pub rights: Rights,
}

impl FromRequestParts<Arc<App>> for Call {
    type Rejection = ClientError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        Self::new(app.clone(), rights_in(parts)?)
    }
}

/// A request of a user that may describe the cluster, whether or not storage is open.
///
/// While the ACLs cannot be read it goes by the role alone, since these routes are what tells an operator why.
pub(super) struct Monitor {
    pub app: Arc<App>,
    pub rights: Rights,
}

impl FromRequestParts<Arc<App>> for Monitor {
    type Rejection = ClientError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let rights = rights_in(parts)?;
        let rights = match Call::new(app.clone(), rights.clone()) {
            Ok(call) => call.rights,
            Err(_) if rights.may(Operation::Describe, Resource::Cluster) => rights,
            Err(unavailable) => return Err(unavailable),
        };
        rights.authorize(Operation::Describe, Resource::Cluster)?;
        Ok(Self { app: app.clone(), rights })
    }
}

fn rights_in(parts: &mut Parts) -> Result<Rights> {
    parts.extensions.remove().ok_or_else(|| ClientError::new("internal", "a route has no login"))
}

pub(super) fn not_ready(state: &str, problems: &[String]) -> ClientError {
    let causes = if problems.is_empty() { String::new() } else { format!(": {}", problems.join("; ")) };
    ClientError::new("unavailable", format!("the broker {state}{causes}"))
}

impl Call {
    pub(super) fn new(app: Arc<App>, rights: Rights) -> Result<Self> {
        let starting = || not_ready("is starting", &app.options.problems.list());
        let storage = app.storage.get().cloned().ok_or_else(starting)?;
        let view = Arc::new(View::new(storage.clone(), Isolation::Committed));
        let mut call = Self { app, storage, view, rights };
        call.refresh()?;
        Ok(call)
    }

    /// Brings its rights up to date. A request that has waited does so again.
    pub(super) fn refresh(&mut self) -> Result<()> {
        gate::check_login(self.rights.session())?;
        let refreshed = self.rights.refresh(&*self.storage);
        refreshed
            .map_err(|error| ClientError::new("unavailable", format!("the ACLs cannot be read: {error}")))
    }

    /// If `uncommitted`, its reads show the records of open and aborted transactions too.
    pub(super) fn seeing(self, uncommitted: bool) -> Self {
        if !uncommitted {
            return self;
        }
        let view = Arc::new(View::new(self.storage, Isolation::Uncommitted));
        Self { storage: view.clone(), view, ..self }
    }

    pub(super) fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<Grant> {
        Ok(self.rights.authorize(operation, resource)?)
    }

    /// The topics that the user may describe.
    pub(super) async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        let mut topics = self.storage.topics().await?;
        topics.retain(|topic| self.rights.may(Operation::Describe, Resource::Topic(&topic.name)));
        Ok(topics)
    }

    /// A topic to which the user may do this.
    pub(super) async fn topic(&self, operation: Operation, name: &str) -> Result<Arc<Topic>> {
        self.authorize(operation, Resource::Topic(name))?;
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
        self.authorize(Operation::Write, Resource::Topic(name))?;
        let missing =
            self.storage.topic(name).await.is_err_and(|error| error.kind() == ErrorKind::UnknownTopic);
        if missing && self.app.options.auto_create {
            if !self.rights.may_auto_create(name) {
                return Err(self.rights.refuse(Operation::Create, Resource::Topic(name)).into());
            }
            match self.create_topic(name, None, TopicSettings::default()).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created,
            }
        }
        self.topic(Operation::Write, name).await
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
        self.change_topic(as_a_clients(&*self.storage, create)).await
    }

    /// Makes a change that has been authorized, and notes it in the audit log.
    pub(super) async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        Ok(self.rights.change_topic(&*self.storage, change).await?)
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
        let results = self.view.fetch(wants, self.within_quota(max_bytes)).await;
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
        let limit = ReadLimit { max_bytes: self.within_quota(limit.max_bytes), ..limit };
        let page = self.view.search(topic, query, from, limit).await;
        let bytes = page.as_ref().map_or(0, |page| quotas::record_bytes(&page.records));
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
