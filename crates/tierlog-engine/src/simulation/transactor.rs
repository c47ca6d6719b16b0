//! A transactional producer for simulations. It takes one step at a time, so that faults strike between any two.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tierlog_core::batch::{Batch, BatchBuilder, CheckedBatch, Codec, Sequence};
use tierlog_core::parts::transactions::Joining;
use tierlog_core::{
    Append, Appended, Commit, Decision, Durability, ErrorKind, Offset, PartitionId, ProducerIdAndEpoch,
    Record, Remedy, Result, StorageAdapter, TransactionProtocol, TransactionalProducer, Transactions, Want,
    raw,
};

use super::model::{Seen, TransactionModel};

/// After this, and a little more, no transaction is open.
pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(20);

/// One life of a producer, which does as Kafka's clients do.
pub struct Producer {
    pub identity: TransactionalProducer,
    protocol: TransactionProtocol,
    sequences: BTreeMap<PartitionId, i32>,
    /// The partitions that it has added to its transaction.
    added: BTreeSet<PartitionId>,
}

fn of(storage: &dyn StorageAdapter) -> &dyn Transactions {
    storage.transactions().unwrap()
}

pub fn batch_of(records: &[Record], codec: Codec, sequence: Sequence) -> CheckedBatch {
    let mut builder = BatchBuilder::new(0);
    assert!(records.iter().all(|record| builder.push(record, usize::MAX)));
    builder.finish_with(codec, Some(sequence)).unwrap()
}

/// Gives the batch's base offset once it is acknowledged.
pub async fn append(
    storage: &dyn StorageAdapter,
    partition: PartitionId,
    batch: CheckedBatch,
) -> Result<Offset> {
    let Appended { mut places, durable } = storage.append(&[Append { shard: partition, batch }]).await;
    let placed = places.remove(0)?;
    durable.await.map(|()| placed.base_offset)
}

impl Producer {
    pub async fn start(
        storage: &dyn StorageAdapter,
        id: &str,
        protocol: TransactionProtocol,
    ) -> Result<Self> {
        let producer = of(storage).init_producer(id, None, TRANSACTION_TIMEOUT, None).await?;
        let identity = TransactionalProducer { id: id.to_owned(), user: None, producer };
        Ok(Self { identity, protocol, sequences: BTreeMap::new(), added: BTreeSet::new() })
    }

    /// Writes a record whose value is `number`, and whose key is the transactional id.
    pub async fn write(
        &mut self,
        storage: &dyn StorageAdapter,
        partition: PartitionId,
        number: u64,
    ) -> Result<()> {
        let record = Record::new(number.to_string()).with_key(self.identity.id.clone());
        self.send(storage, partition, &[record], Codec::None).await.map(drop)
    }

    /// Writes one batch, and gives its base offset.
    pub async fn send(
        &mut self,
        storage: &dyn StorageAdapter,
        partition: PartitionId,
        records: &[Record],
        codec: Codec,
    ) -> Result<Offset> {
        if !self.added.contains(&partition) {
            self.add(storage, Joining { partitions: vec![partition], ..Joining::default() }).await?;
            self.added.insert(partition);
        }
        of(storage).begin_in(&self.identity, self.protocol, &[partition]).await.remove(0)?;
        let ProducerIdAndEpoch { id, epoch } = self.identity.producer;
        let next = self.sequences.entry(partition).or_default();
        let batch = batch_of(records, codec, Sequence { producer: id, epoch, first: *next });
        let base_offset = append(storage, partition, batch.in_transaction()).await?;
        *next += records.len() as i32;
        Ok(base_offset)
    }

    /// Commits `number` as the metadata of an offset, for the group that has the transactional id's name.
    pub async fn commit_offset(
        &self,
        storage: &dyn StorageAdapter,
        partition: PartitionId,
        number: u64,
    ) -> Result<()> {
        let group = &self.identity.id;
        self.add(storage, Joining { group: Some((group.clone(), None)), ..Joining::default() }).await?;
        let commit = Commit { metadata: number.to_string(), ..Commit::at(Offset(0)) };
        of(storage)
            .commit_group_in(&self.identity, self.protocol, group, vec![(partition, Some(commit))])
            .await?
            .await
    }

    pub async fn end(&mut self, storage: &dyn StorageAdapter, decision: Decision) -> Result<()> {
        let next = of(storage).end(&self.identity, self.protocol, decision).await?;
        self.added.clear();
        if self.protocol == TransactionProtocol::Implicit {
            self.identity.producer = next;
            self.sequences.clear();
        }
        Ok(())
    }

    async fn add(&self, storage: &dyn StorageAdapter, joining: Joining) -> Result<()> {
        match self.protocol {
            TransactionProtocol::Explicit => of(storage).add(&self.identity, joining).await,
            TransactionProtocol::Implicit => Ok(()),
        }
    }
}

/// The numbers that a transactional id has written to a partition, as far as storage shows them.
pub async fn numbers(storage: &dyn StorageAdapter, partition: PartitionId, id: &str) -> Result<Vec<u64>> {
    let bounds = storage.bounds(partition).await?;
    let mut want = Want::new(partition, bounds.first, usize::MAX);
    let mut numbers = Vec::new();
    while want.offset < bounds.end {
        let fetched = storage.fetch(&[want], usize::MAX).await.remove(0)?;
        for slice in &fetched.batches {
            for batch in Batch::each(slice).map(Result::unwrap) {
                for record in batch.records(slice)?.iter().map(Result::unwrap) {
                    if record.key == Some(id.as_bytes()) {
                        numbers.push(str::from_utf8(record.value.unwrap()).unwrap().parse().unwrap());
                    }
                }
                want.offset = batch.end_offset();
            }
        }
        if fetched.batches.is_empty() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(numbers)
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Write(PartitionId, Durability),
    CommitOffset,
    End(Decision),
    /// The producer dies, and another takes its id.
    Abandon,
}

/// One transactional id, with its producers one after another.
pub struct Transactor {
    pub id: String,
    protocol: TransactionProtocol,
    /// With their topics' levels. The group commits in the first.
    partitions: Vec<(PartitionId, Durability)>,
    producer: Option<Producer>,
    /// The present transaction's number, and its steps with the next one last.
    number: u64,
    steps: Vec<Step>,
    pub model: TransactionModel,
}

impl Transactor {
    pub fn new(id: &str, protocol: TransactionProtocol, partitions: Vec<(PartitionId, Durability)>) -> Self {
        let model = TransactionModel::default();
        Self { id: id.to_owned(), protocol, partitions, producer: None, number: 0, steps: Vec::new(), model }
    }

    /// A step that is given up half way, or fails for a time, is taken again.
    pub async fn step(&mut self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) {
        let Err(error) = self.try_step(storage, random).await else { return };
        match error.kind() {
            _ if matches!(error.remedy(), Remedy::Retry | Remedy::Reopen) => {}
            // The bucket is in format 1.
            ErrorKind::Unsupported => {}
            ErrorKind::ProducerFenced
            | ErrorKind::StaleProducerEpoch
            | ErrorKind::UnknownTransactionalId
            | ErrorKind::InvalidTransactionState => self.producer = None,
            _ => panic!("{}: {error:?}", self.id),
        }
    }

    async fn try_step(&mut self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) -> Result<()> {
        let Some(producer) = &mut self.producer else {
            self.steps.clear();
            self.producer = Some(Producer::start(storage, &self.id, self.protocol).await?);
            return Ok(());
        };
        let number = self.number;
        match self.steps.last().copied() {
            None => {
                self.plan(random);
                return Ok(());
            }
            Some(Step::Write(partition, level)) => {
                self.model.write(number, partition, level);
                producer.write(storage, partition, number).await?;
            }
            Some(Step::CommitOffset) => producer.commit_offset(storage, self.partitions[0].0, number).await?,
            Some(Step::End(Decision::Abort)) => producer.end(storage, Decision::Abort).await?,
            Some(Step::End(Decision::Commit)) => {
                self.model.request_commit(number);
                producer.end(storage, Decision::Commit).await?;
                self.model.acknowledge_commit(number);
            }
            Some(Step::Abandon) => self.producer = None,
        }
        self.steps.pop();
        Ok(())
    }

    fn plan(&mut self, random: &mut fastrand::Rng) {
        self.number = self.model.begin();
        let mut partitions = self.partitions.clone();
        random.shuffle(&mut partitions);
        partitions.truncate(random.usize(1..=partitions.len()));
        self.steps = partitions.into_iter().map(|(partition, level)| Step::Write(partition, level)).collect();
        self.steps.push(Step::CommitOffset);
        random.shuffle(&mut self.steps);
        let ending = match random.u8(..10) {
            0..7 => Step::End(Decision::Commit),
            7..9 => Step::End(Decision::Abort),
            _ => Step::Abandon,
        };
        self.steps.insert(0, ending);
    }

    /// Reads one partition while transactions are running. The read may fail.
    pub async fn check_a_read(&self, storage: &dyn StorageAdapter, random: &mut fastrand::Rng) {
        let (partition, _) = self.partitions[random.usize(..self.partitions.len())];
        if let Ok(numbers) = numbers(storage, partition, &self.id).await {
            self.model.check_read(&numbers);
        }
    }

    /// Checks everything, once every transaction has had its time.
    pub async fn check(&self, storage: &dyn StorageAdapter) {
        self.check_with_commits_of(storage, storage).await;
    }

    /// For a read-only broker, whose groups are its own.
    pub async fn check_with_commits_of(
        &self,
        storage: &dyn StorageAdapter,
        coordinator: &dyn StorageAdapter,
    ) {
        let mut seen = Seen::default();
        for &(partition, _) in &self.partitions {
            let numbers = numbers(storage, partition, &self.id).await.unwrap();
            seen.partitions.insert(partition, (numbers, raw::bounds(storage, partition).await.unwrap()));
        }
        let commits = coordinator.group_commits(&self.id).await.unwrap();
        seen.commit = commits.first().map_or(0, |(_, commit)| commit.metadata.parse().unwrap());
        self.model.check(&seen);
    }
}
