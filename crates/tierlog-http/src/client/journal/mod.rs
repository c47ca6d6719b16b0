//! [`Remote`], the `journal` back end: each call of the storage is the same call at a broker.

mod link;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{
    Ack, Append, Appended, Bounds, Commit, Cursor, Error, Fetched, Info, Moment, Offset, Page, PartitionId,
    ProducerId, Query, ReadLimit, Record, Result, ShardDetails, Status, StorageAdapter, StoredRecord, Topic,
    TopicChange, TopicId, Want, async_trait, closed, err,
};

use self::link::{Link, Retry};
use self::writer::Writer;
use super::Client;
use crate::api::journal::{BrokerInfo, Request, Revision, Search};
use crate::api::{Outcome, REQUEST_PARTS};
use crate::jsonl;

const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const KNOWN_TOPICS: usize = 4096;

/// A broker's storage as a [`StorageAdapter`]. Closing it leaves the broker running.
///
/// While the broker is unreachable, a call that is safe to repeat is retried for a moment, and then fails with
/// [`ErrorKind::Unavailable`](tierlog_core::ErrorKind::Unavailable). A write of plain records is such a call, and
/// if its caller then repeats it with the same records they are still stored once.
pub struct Remote {
    info: Info,
    link: Arc<Link>,
    writer: Arc<Writer>,
    /// The broker is asked every time, but sends a topic only if it differs from the one here.
    known: Mutex<HashMap<String, Arc<Topic>>>,
}

impl Remote {
    /// Logs in at the broker. `timeout` is how long one request may take.
    pub async fn connect(client: Client, timeout: Duration) -> Result<Self> {
        let link = Arc::new(Link::new(client, timeout));
        let broker: BrokerInfo = link.ask(Request::Info).await?;
        let mut info = Info::default();
        info.storage_type = "journal";
        info.cluster_id = broker.cluster_id;
        info.epoch = broker.epoch;
        info.durability = broker.durability.parse()?;
        info.read_only = broker.read_only;
        info.retention = broker.retention_ms.map(Duration::from_millis);
        Ok(Self { info, link, writer: Arc::default(), known: Mutex::default() })
    }

    async fn fetch_some(&self, wants: &[Want], max_bytes: usize) -> Result<Vec<Result<Fetched>>> {
        let request = Request::Fetch { wants: wants.to_vec(), max_bytes };
        let (outcomes, mut tail): (Vec<Outcome<(Bounds, usize)>>, _) =
            self.link.call(request, &[], Retry::Safe).await?;
        if outcomes.len() != wants.len() {
            return Err(self.link.unexpected_answer());
        }
        let mut fetched = |(bounds, size)| match size {
            0 => Ok(Fetched { batches: Vec::new(), bounds }),
            _ if size <= tail.len() => Ok(Fetched { batches: vec![tail.split_to(size)], bounds }),
            _ => Err(self.link.unexpected_answer()),
        };
        Ok(outcomes
            .into_iter()
            .map(|outcome| outcome.into_result().map_err(link::for_caller).and_then(&mut fetched))
            .collect())
    }

    async fn wait_for_some(&self, wants: &[Want]) {
        let wait_ms = self.link.timeout.as_millis().try_into().unwrap_or(u64::MAX) / 2;
        while self.link.ask(Request::Wait { wants: wants.to_vec(), wait_ms }).await == Ok(false) {}
    }
}

#[async_trait]
impl StorageAdapter for Remote {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn status(&self) -> Status {
        let asked = self.link.while_open(async {
            let late = |_| err!(Unavailable, "the broker did not answer in time");
            Ok(tokio::time::timeout(STATUS_TIMEOUT, self.link.client.status()).await.map_err(late)??)
        });
        let mut status = asked.await.unwrap_or_else(|error| {
            let mut status = Status::default();
            status.problems.push(format!("journal: {error}"));
            status
        });
        status.storage_type = self.info.storage_type.to_owned();
        status
    }

    async fn topics(&self) -> Result<Vec<Arc<Topic>>> {
        self.link.ask(Request::Topics).await
    }

    async fn topic(&self, name: &str) -> Result<Arc<Topic>> {
        let known = self.known.lock().get(name).cloned();
        let request = Request::Topic { name: name.to_owned(), known: known.as_deref().map(Revision::of) };
        let Some(topic) = self.link.ask::<Option<Arc<Topic>>>(request).await? else {
            return known.ok_or_else(|| self.link.unexpected_answer());
        };
        let mut known = self.known.lock();
        if known.len() >= KNOWN_TOPICS {
            known.clear();
        }
        known.insert(name.to_owned(), topic.clone());
        Ok(topic)
    }

    async fn topic_by_id(&self, id: TopicId) -> Result<Arc<Topic>> {
        self.link.ask(Request::TopicById(id)).await
    }

    async fn change_topic(&self, change: TopicChange) -> Result<Arc<Topic>> {
        let (topic, _) = self.link.call(Request::ChangeTopic(change), &[], Retry::Never).await?;
        Ok(topic)
    }

    async fn check_change(&self, change: &TopicChange) -> Result<()> {
        self.link.ask(Request::CheckChange(change.clone())).await
    }

    async fn new_producer_id(&self) -> Result<ProducerId> {
        self.link.ask(Request::NewProducerId).await
    }

    async fn append(&self, batches: &[Append]) -> Appended {
        let mut places = Vec::with_capacity(batches.len());
        while places.len() < batches.len() {
            match self.link.append_some(&batches[places.len()..], REQUEST_PARTS, Retry::Never).await {
                Ok(more) => places.extend(more),
                Err(error) => places.resize(batches.len(), Err(error)),
            }
        }
        Appended { places, durable: Ack::done() }
    }

    async fn fetch(&self, wants: &[Want], max_bytes: usize) -> Vec<Result<Fetched>> {
        let mut results = Vec::with_capacity(wants.len());
        let mut taken = 0;
        for some in wants.chunks(REQUEST_PARTS) {
            let room = max_bytes.saturating_sub(taken);
            let mut more = match self.fetch_some(some, room).await {
                Ok(more) => more,
                Err(error) => vec![Err(error); some.len()],
            };
            // Only the first batch of the whole answer may go over a limit.
            let mut may_exceed = taken == 0;
            for (want, fetched) in some.iter().zip(&mut more) {
                let Ok(fetched) = fetched else { continue };
                if !may_exceed && fetched.size() > want.max_bytes.min(room) {
                    fetched.batches.clear();
                }
                taken += fetched.size();
                if taken > 0 {
                    may_exceed = false;
                }
            }
            results.extend(more);
        }
        results
    }

    async fn wait_for_records(&self, wants: &[Want]) {
        if wants.is_empty() {
            return self.link.closed.cancelled().await;
        }
        let waits = wants.chunks(REQUEST_PARTS).map(|some| Box::pin(self.wait_for_some(some)));
        futures_util::future::select_all(Vec::from_iter(waits)).await;
    }

    async fn bounds(&self, partition: PartitionId) -> Result<Bounds> {
        self.link.ask(Request::Bounds(partition)).await
    }

    async fn describe_shard(&self, partition: PartitionId) -> Result<ShardDetails> {
        self.link.ask(Request::DescribeShard(partition)).await
    }

    async fn trim(&self, partition: PartitionId, before: Offset) -> Result<Offset> {
        self.link.ask(Request::Trim { shard: partition, before }).await
    }

    async fn groups(&self) -> Result<Vec<String>> {
        self.link.ask(Request::Groups).await
    }

    async fn group_commits(&self, group: &str) -> Result<Vec<(PartitionId, Commit)>> {
        self.link.ask(Request::GroupCommits(group.to_owned())).await
    }

    async fn commit_group(&self, group: &str, commits: Vec<(PartitionId, Option<Commit>)>) -> Result<Ack> {
        self.link.ask(Request::CommitGroup { group: group.to_owned(), commits }).await.map(|()| Ack::done())
    }

    async fn close(&self) -> Result<()> {
        self.writer.finish().await;
        self.link.closed.cancel();
        Ok(())
    }

    async fn stopped(&self) -> Error {
        self.link.closed.cancelled().await;
        closed()
    }

    async fn offload(&self, evict: bool) -> Result<()> {
        self.link.while_open(async { Ok(self.link.client.offload(evict).await?) }).await
    }

    async fn first_at_time(&self, partition: PartitionId, timestamp_ms: i64) -> Result<Option<Moment>> {
        self.link.ask(Request::FirstAtTime { shard: partition, timestamp_ms }).await
    }

    async fn latest_in_time(&self, partition: PartitionId) -> Result<Option<Moment>> {
        self.link.ask(Request::LatestInTime(partition)).await
    }

    async fn search(&self, topic: &Topic, query: &Query, from: Cursor, limit: ReadLimit) -> Result<Page> {
        let search = Search {
            topic: topic.id,
            key: query.key.as_deref().map(Vec::from),
            tag: query.tag.as_deref().map(Vec::from),
            partition: query.partition,
            offsets: query.from_offset..query.until_offset,
            times: query.times,
            from,
            max_records: limit.max_records,
            max_bytes: limit.max_bytes,
        };
        let (next, lines) = self.link.call(Request::Search(search), &[], Retry::Safe).await?;
        let records = serde_json::Deserializer::from_slice(&lines).into_iter().map(|line| {
            let line: jsonl::Line = line.ok()?;
            Some(StoredRecord::new(line.partition?, line.offset?, line.record))
        });
        let records =
            records.collect::<Option<Vec<_>>>().filter(|records| records.len() <= limit.max_records);
        let mut records = records.ok_or_else(|| self.link.unexpected_answer())?;
        // The journal's search is frozen without these two.
        records.retain(|found| query.keys_and_headers_match(&found.record));
        Ok(Page::new(records, next))
    }

    async fn write(&self, namespace: &str, name: &str, record: Record) -> Result<Offset> {
        Ok(self.batch_write(namespace, name, &[record]).await?[0])
    }

    async fn batch_write(&self, namespace: &str, name: &str, records: &[Record]) -> Result<Vec<Offset>> {
        let topic = self.topic(namespace).await?;
        self.writer.write(&self.link, &topic, topic.shard_named(name)?.id, records).await
    }
}
