//! One partition of the simulation: reads it from a broker, and shows what it finds to the model.

use tierlog_core::batch::CheckedBatch;
use tierlog_core::{Append, Durability, ErrorKind, Offset, PartitionId, Record, Result, StorageAdapter};

use crate::simulation::model::{Crash, PartitionModel, Progress, RecordId, Retention};
use crate::simulation::rig::{Broker, EVERYTHING, rest};

/// The only partition of a topic. The group that commits on it has the topic's name.
pub struct Partition {
    pub topic: &'static str,
    pub id: PartitionId,
    pub model: PartitionModel,
    pub last_batch: Option<LastBatch>,
}

/// What the last producer needs in order to retry after a crash.
pub struct LastBatch {
    pub base_offset: Offset,
    pub first_id: RecordId,
    pub encoded: CheckedBatch,
}

impl Partition {
    pub async fn create(
        broker: &Broker,
        topic: &'static str,
        level: Durability,
        retention: Retention,
        is_indexed: bool,
    ) -> Self {
        let (setting, value) = match retention {
            Retention::Forever => ("index.keys", is_indexed.to_string()),
            Retention::Age(age) => ("retention.ms", age.as_millis().to_string()),
            Retention::Bytes(limit) => ("retention.bytes", limit.to_string()),
        };
        let settings = [("durability", level.name()), (setting, value.as_str())];
        let id = with_retries(async || broker.create(topic, &settings).await).await;
        Self { topic, id, model: PartitionModel::new(topic, level, retention), last_batch: None }
    }

    /// Checks that the records and the commit that a broker has were written, and says how far they go.
    pub async fn check_contents(&self, broker: &Broker) -> Progress {
        let (first, records) = with_retries(async || {
            let first = broker.bounds(self.id).await?.first;
            Ok((first, broker.records(self.topic, first).await?))
        })
        .await;
        let end = self.model.check_records(first, &records);

        let commits = with_retries(async || broker.group_commits(self.topic).await).await;
        let commit = commits.first().map_or(0, |(_, commit)| commit.metadata.parse().unwrap());
        self.model.check_commit(commit);
        Progress { first, end, commit }
    }

    /// Checks that the broker that follows a crash keeps every promise. The model goes on from what it has.
    pub async fn check_after_crash(&mut self, broker: &Broker, crash: Crash) {
        let found = self.check_contents(broker).await;
        self.model.recover(crash, found);
    }

    /// Sends the last batch again, unless the crash lost it. It must get the offset that it got before.
    pub async fn check_retry(&mut self, broker: &Broker) {
        if let Some(last) = self.last_batch.take()
            && last.base_offset < self.model.end()
        {
            let appended = broker.append(&[Append { shard: self.id, batch: last.encoded }]).await;
            let placed = appended.places[0].as_ref().unwrap();
            self.model.check_retry(last.first_id, placed.base_offset);
        }
    }

    /// Looks up the key, the tag and the time of `sample`.
    pub async fn check_lookups(&self, broker: &Broker, sample: &Record) {
        let topic = self.topic;
        let key = sample.key.as_ref().unwrap();
        let tag = sample.tag().unwrap();
        let timestamp_ms = sample.timestamp_ms.unwrap();
        let end = broker.bounds(self.id).await.unwrap().end;
        with_retries(async || {
            let first = broker.bounds(self.id).await?.first;
            let mut by_key = broker.read_by_key(topic, "0", key, first, EVERYTHING).await?;
            let mut by_tag = broker.read_by_tag(topic, "0", tag, first, EVERYTHING).await?;
            let by_time = broker.get_offset_by_timestamp(topic, "0", timestamp_ms).await?;
            // Start again if retention has moved the first offset during the lookups.
            broker.bounds(self.id).await?.check(first)?;

            // The high watermark may have moved too, so ignore what is past the old one.
            by_key.retain(|stored| stored.offset < end);
            by_tag.retain(|stored| stored.offset < end);
            let by_time = by_time.filter(|offset| *offset < end);

            let within = first..end;
            self.model.check_key_lookup(&within, key, &by_key);
            self.model.check_tag_lookup(&within, tag, &by_tag);
            self.model.check_time_lookup(&within, timestamp_ms, by_time);
            Ok(())
        })
        .await;
    }
}

/// Tries again while the bucket is unavailable or retention moves the first offset.
async fn with_retries<T>(attempt: impl AsyncFn() -> Result<T>) -> T {
    for _ in 0..100 {
        match attempt().await {
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OffsetOutOfRange) => {
                rest(1).await;
            }
            outcome => return outcome.unwrap(),
        }
    }
    attempt().await.unwrap()
}
