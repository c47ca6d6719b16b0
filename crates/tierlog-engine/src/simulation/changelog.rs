//! A client for simulations that writes, deletes and erases a few keys, and has them compacted and purged. It takes
//! one step at a time, and any step may be given up half way.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::batch::{Batch, Codec, Sequence};
use tierlog_core::{
    Bytes, Decision, Durability, ErrorKind, Format, NewShards, Offset, PartitionId, ProducerId, Record,
    Result, StorageAdapter, StoredRecord, TopicChange, TopicSettings, TransactionProtocol, Want, raw,
};
use tokio::time::{Instant, sleep};

use super::model::{ChangelogModel, Known, Read};
use super::rig::patiently;
use super::traces::{Traces, marked};
use super::transactor::{Producer, append, batch_of};

/// Each topic, and whether it is compacted. They have the same keys, and the last shares archives with other topics.
pub const TOPICS: [(&str, bool); 3] = [("accounts", true), ("profiles", true), ("events", false)];
pub const TOMBSTONE_GRACE: Duration = Duration::from_secs(4);
const KEYS: usize = 7;
/// Above the ids that brokers give out.
const FIRST_PRODUCER: i64 = 1 << 40;

/// The only client of a topic with one partition.
pub struct Changelog {
    pub topic: &'static str,
    partition: PartitionId,
    /// Compaction can be turned on only in format 2.
    must_turn_on: bool,
    keys: [Bytes; KEYS],
    /// The keys of erasures that got no answer. Those may yet land, so the keys are never written again.
    unerased: Vec<Bytes>,
    /// With the numbers of its writes.
    transaction: Option<(Producer, Vec<usize>)>,
    pub model: Arc<Mutex<ChangelogModel>>,
}

impl Changelog {
    /// Creates the [`TOPICS`]. `level` must cover every crash that is to come.
    pub async fn create_all(storage: &dyn StorageAdapter, level: Durability) -> Vec<Self> {
        let mut all = Vec::new();
        for (topic, is_compacted) in TOPICS {
            let grace_ms = TOMBSTONE_GRACE.as_millis().to_string();
            let settings = [
                ("durability", level.name()),
                ("cleanup.policy", if is_compacted { "compact" } else { "delete" }),
                ("delete.retention.ms", &grace_ms),
                ("min.cleanable.dirty.ratio", "0.2"),
            ];
            let settings = TopicSettings::parse(settings).unwrap();
            let create = TopicChange::Create { topic: topic.into(), shards: NewShards::UpTo(1), settings };
            let partition = loop {
                // Its answer may be lost.
                let _ = storage.change_topic(create.clone()).await;
                if let Ok(created) = storage.topic(topic).await {
                    break created.shard(0).unwrap().id;
                }
            };
            let model = ChangelogModel::new(topic, partition, is_compacted.then_some(TOMBSTONE_GRACE));
            all.push(Self {
                topic,
                partition,
                must_turn_on: is_compacted,
                keys: std::array::from_fn(|index| format!("key {index}").into()),
                unerased: Vec::new(),
                transaction: None,
                model: Arc::new(Mutex::new(model)),
            });
        }
        all
    }

    /// Faults may make a step fail in many ways, but never by damage.
    pub async fn step(&mut self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) {
        let outcome = match random.u8(..100) {
            0..40 => self.write(storage, random).await,
            40..68 => self.transact(storage, random).await,
            68..82 => read(storage, self.partition).await.map(|read| self.model.lock().check_read(&read)),
            82..87 => self.erase(storage, random).await,
            87..89 => self.trim(storage, random).await,
            _ => self.compact(storage).await,
        };
        if let Err(error) = outcome {
            assert_ne!(error.kind(), ErrorKind::Damaged, "{}: {error}", self.topic);
        }
    }

    pub async fn write(&mut self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) -> Result<()> {
        let (numbers, records) = self.new_records(random);
        self.model.lock().commit(numbers.clone(), Known::Maybe);
        let producer = ProducerId(FIRST_PRODUCER + numbers.start as i64);
        let batch = batch_of(&records, codec(random), Sequence { producer, epoch: 0, first: 0 });
        let base_offset = append(storage, self.partition, batch).await?;
        let mut model = self.model.lock();
        model.place(numbers.clone(), base_offset);
        model.commit(numbers, Known::Yes);
        Ok(())
    }

    /// After a failure, the next producer aborts what is open.
    pub async fn transact(&mut self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) -> Result<()> {
        let (mut producer, mut written) = match self.transaction.take() {
            Some(transaction) => transaction,
            None => (Producer::start(storage, self.topic, TransactionProtocol::Explicit).await?, Vec::new()),
        };
        if written.is_empty() || random.u8(..3) == 0 {
            let (numbers, records) = self.new_records(random);
            let base_offset = producer.send(storage, self.partition, &records, codec(random)).await?;
            self.model.lock().place(numbers.clone(), base_offset);
            written.extend(numbers);
        } else if random.bool() {
            self.model.lock().commit(written.clone(), Known::Maybe);
            producer.end(storage, Decision::Commit).await?;
            self.model.lock().commit(written.drain(..), Known::Yes);
        } else {
            producer.end(storage, Decision::Abort).await?;
            written.clear();
        }
        self.transaction = Some((producer, written));
        Ok(())
    }

    pub async fn erase(&mut self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) -> Result<()> {
        let index = random.usize(..KEYS);
        let stand_in = [&self.keys[index][..], b"'"].concat().into();
        let key = std::mem::replace(&mut self.keys[index], stand_in);
        self.unerased.push(key.clone());
        self.erase_unerased(storage).await?;
        self.keys[index] = key;
        Ok(())
    }

    async fn erase_unerased(&mut self, storage: &dyn StorageAdapter) -> Result<()> {
        if !self.unerased.is_empty() {
            self.model.lock().erase(&self.unerased, Known::Maybe);
            storage.removals().unwrap().erase(self.topic, &self.unerased).await?;
            self.model.lock().erase(&std::mem::take(&mut self.unerased), Known::Yes);
        }
        Ok(())
    }

    pub async fn trim(&mut self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) -> Result<()> {
        let first = Offset(random.u64(..=storage.bounds(self.partition).await?.end.0 / 2));
        self.model.lock().trim(first, Known::Maybe);
        storage.trim(self.partition, first).await?;
        self.model.lock().trim(first, Known::Yes);
        Ok(())
    }

    /// The topic that is not compacted has every topic purged.
    pub async fn compact(&mut self, storage: &dyn StorageAdapter) -> Result<()> {
        if self.must_turn_on {
            let values = vec![("compaction".into(), Some("true".into()))];
            let change = TopicChange::Configure { topic: self.topic.into(), values, reset_others: false };
            storage.change_topic(change).await?;
            self.must_turn_on = false;
        }
        let topic = TOPICS.contains(&(self.topic, true)).then_some(self.topic);
        storage.removals().unwrap().compact(topic).await.map(drop)
    }

    /// Checks the whole partition, which must have all that was acknowledged. It waits out a faulty bucket.
    pub async fn check(&self, storage: &dyn StorageAdapter) {
        let end = raw::bounds(storage, self.partition).await.unwrap().bounds.end;
        let read = patiently(|| read(storage, self.partition)).await;
        let mut model = self.model.lock();
        model.check_end(end);
        model.check_read(&read);
    }

    /// Checks that no erased or trimmed value is among the traces.
    pub fn check_gone(&self, traces: &Traces) {
        for number in self.model.lock().removed() {
            traces.assert_lacks(&format!("{} {number}", self.topic));
        }
    }

    fn new_records(&self, random: &mut fastrand::Rng) -> (Range<usize>, Vec<Record>) {
        let mut model = self.model.lock();
        let first = model.next_number();
        let numbers = first..first + random.usize(1..5);
        let record = |number| {
            let value = marked(&format!("{} {number}", self.topic));
            let value = (random.u8(..4) > 0).then(|| value.into());
            model.add(Record { value, ..Record::default() }.with_key(self.keys[random.usize(..KEYS)].clone()))
        };
        (numbers.clone(), numbers.map(record).collect())
    }
}

/// Removes all that can be removed, and checks that compaction has left nothing needless. There must be no fault, and
/// no open transaction. It says whether it could, which takes format 2.
pub async fn settle(changelogs: &mut [Changelog], storage: &dyn StorageAdapter) -> bool {
    let removals = storage.removals().unwrap();
    if storage.status().await.tiers.unwrap().bucket.format < Format::V2 {
        return false;
    }
    for changelog in &mut *changelogs {
        changelog.check(storage).await;
        changelog.erase_unerased(storage).await.unwrap();
        changelog.compact(storage).await.unwrap();
    }
    for _ in 0..2 {
        sleep(2 * TOMBSTONE_GRACE).await;
        removals.compact(None).await.unwrap();
    }
    for changelog in changelogs {
        let read = read(storage, changelog.partition).await.unwrap();
        let mut model = changelog.model.lock();
        model.check_read(&read);
        model.check_compacted(&read);
    }
    true
}

/// Reads a partition's committed records, until a fetch says that there are no more.
pub async fn read(storage: &dyn StorageAdapter, partition: PartitionId) -> Result<Read> {
    let began = Instant::now();
    let first = storage.bounds(partition).await?.first;
    let mut want = Want::new(partition, first, usize::MAX);
    let mut records = Vec::new();
    loop {
        let fetched = storage.fetch(&[want], usize::MAX).await.remove(0)?;
        for slice in &fetched.batches {
            for batch in Batch::each(slice).map(Result::unwrap) {
                let all = batch.records(slice)?;
                let wanted = all.iter().map(Result::unwrap).filter(|view| view.offset >= want.offset);
                records.extend(wanted.map(|view| StoredRecord::new(0, view.offset, all.to_record(&view))));
                want.offset = batch.end_offset();
            }
        }
        if want.offset >= fetched.bounds.end {
            return Ok(Read { offsets: first..want.offset, records, took: began.elapsed() });
        }
        if fetched.batches.is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

fn codec(random: &mut fastrand::Rng) -> Codec {
    [Codec::None, Codec::Zstd][random.usize(..2)]
}
