//! What a partition must hold: a plain list of records, and the table of what each acknowledgement promises.

use std::time::Duration;

use tierlog_core::batch::CheckedBatch;
use tierlog_core::{
    Durability, ErrorKind, Offset, PartitionId, Record, Result, StorageAdapter, StoredRecord,
};
use tokio::time::Instant;

use super::rig::{Broker, EVERYTHING, rest};

pub const KEPT_FOR: Duration = Duration::from_secs(60);
pub const KEPT_BYTES: usize = 30_000;

/// How a broker ended, from the least harm to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blow {
    Killed,
    PowerLost,
    DiskLost,
}

impl Blow {
    pub const ALL: [Self; 3] = [Self::Killed, Self::PowerLost, Self::DiskLost];

    /// The blows that a write at this level outlives.
    pub fn outlived_at(level: Durability) -> &'static [Self] {
        match level {
            Durability::Async => &Self::ALL[..1],
            Durability::Sync => &Self::ALL[..2],
            _ => &Self::ALL,
        }
    }
}

/// How far a partition has come. The commit is counted, in its metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub first: u64,
    pub end: u64,
    pub commit: u64,
}

impl Facts {
    fn join(self, other: Self) -> Self {
        Self {
            first: self.first.max(other.first),
            end: self.end.max(other.end),
            commit: self.commit.max(other.commit),
        }
    }
}

pub struct Written {
    pub record: Record,
    pub at: Instant,
    /// The size of its batch, if it is the first there.
    pub batch_bytes: usize,
}

pub struct Partition {
    pub topic: &'static str,
    pub partition: PartitionId,
    pub level: Durability,
    pub records: Vec<Written>,
    /// The furthest that anyone has asked for.
    pub asked: Facts,
    /// What is sure to have been written.
    pub written: Facts,
    /// What must outlive each blow.
    pub promised: [Facts; 3],
    pub last_batch: Option<(Offset, CheckedBatch)>,
    /// How far retention had rightly come at the last blow. A limit in bytes may have counted records that were lost
    /// in it, since a full bucket takes the trim but not the records.
    expired: u64,
}

/// Tries again while the bucket is in trouble or retention moves the first offset.
pub async fn eventually<T>(attempt: impl AsyncFn() -> Result<T>) -> T {
    for _ in 0..100 {
        match attempt().await {
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OffsetOutOfRange) => {
                rest(1).await
            }
            outcome => return outcome.unwrap(),
        }
    }
    attempt().await.unwrap()
}

impl Partition {
    pub fn new(topic: &'static str, partition: PartitionId, level: Durability) -> Self {
        let (records, asked, written, promised, last_batch) = Default::default();
        Self { topic, partition, level, records, asked, written, promised, last_batch, expired: 0 }
    }

    pub fn promise(&mut self, facts: Facts, blows: &[Blow]) {
        blows
            .iter()
            .for_each(|blow| self.promised[*blow as usize] = self.promised[*blow as usize].join(facts));
    }

    /// Checks a log after a blow against the promises, and goes on from what it has.
    pub async fn check_after(&mut self, broker: &Broker, blow: Blow) {
        let found = self.check_records(broker).await;
        let promised = self.promised[blow as usize];
        assert_eq!(found.join(promised), found, "{} broke a promise after {blow:?}", self.topic);
        self.records.truncate(found.end as usize);
        self.expired = found.first;
        // Retention's trims are not promised.
        let found = Facts { first: found.first.min(self.asked.first), ..found };
        self.asked = found;
        self.written = found;
        let kept = |facts: Facts| Facts {
            first: facts.first.min(found.first),
            end: facts.end.min(found.end),
            commit: facts.commit.min(found.commit),
        };
        self.promised = [found, found, kept(self.promised[2])];
        self.promise(Facts { end: found.end, ..Facts::default() }, Blow::outlived_at(self.level));
    }

    /// Checks that what can be read was written, with no gap, and that nothing went before its time.
    pub async fn check_records(&self, broker: &Broker) -> Facts {
        let (first, records) = eventually(async || {
            let first = broker.bounds(self.partition).await?.first;
            Ok((first.0 as usize, broker.records(self.topic, first).await?))
        })
        .await;
        for (offset, stored) in (first..).zip(&records) {
            let written = self.records.get(offset).map(|written| &written.record);
            assert!(
                stored.offset.0 == offset as u64 && written == Some(&stored.record),
                "{}: {offset}",
                self.topic
            );
        }
        let has_expired = match self.topic {
            "aged" => self.records[..first].iter().all(|written| written.at.elapsed() >= KEPT_FOR),
            "sized" => {
                self.records[first..].iter().map(|written| written.batch_bytes).sum::<usize>() >= KEPT_BYTES
            }
            _ => false,
        };
        assert!(
            first as u64 <= self.asked.first.max(self.expired) || has_expired,
            "{} starts too late, at {first}",
            self.topic
        );

        let commits = eventually(async || broker.group_commits(self.topic).await).await;
        let commit = commits.first().map_or(0, |(_, commit)| commit.metadata.parse().unwrap());
        assert!(commit <= self.asked.commit, "{} has a commit that was lost", self.topic);
        Facts { first: first as u64, end: (first + records.len()) as u64, commit }
    }

    /// Checks that lookups of one record's key, tag and time give what a scan does.
    pub async fn check_lookups(&self, broker: &Broker, like: &Record) {
        let topic = self.topic;
        let end = broker.bounds(self.partition).await.unwrap().end;
        let key = like.key.as_ref().unwrap();
        let tag = like.tag().unwrap();
        let time = like.timestamp_ms.unwrap();
        let (by_key, by_tag, by_time, first) = eventually(async || {
            let first = broker.bounds(self.partition).await?.first;
            let by_key = broker.read_by_key(topic, "0", key, first, EVERYTHING).await?;
            let by_tag = broker.read_by_tag(topic, "0", tag, first, EVERYTHING).await?;
            let by_time = broker.get_offset_by_timestamp(topic, "0", time).await?;
            broker.bounds(self.partition).await?.check(first)?;
            Ok((by_key, by_tag, by_time, first))
        })
        .await;
        let scan = |wanted: &dyn Fn(&Record) -> bool| {
            (first.0..end.0)
                .filter(|offset| wanted(&self.records[*offset as usize].record))
                .collect::<Vec<_>>()
        };
        let offsets = |found: Vec<StoredRecord>| {
            found.iter().map(|it| it.offset.0).filter(|it| *it < end.0).collect::<Vec<_>>()
        };
        assert_eq!(offsets(by_key), scan(&|record| record.key.as_ref() == Some(key)), "{topic} by key");
        assert_eq!(offsets(by_tag), scan(&|record| record.tag() == Some(tag)), "{topic} by tag");
        let since = scan(&|record| record.timestamp_ms >= Some(time));
        assert_eq!(
            by_time.map(|it| it.0).filter(|it| *it < end.0),
            since.first().copied(),
            "{topic} by time"
        );
    }
}
