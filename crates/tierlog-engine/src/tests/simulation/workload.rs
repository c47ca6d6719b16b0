//! What clients and operators do to a running broker, and what each step tells the model.

use std::time::Duration;

use tierlog_core::{
    Ack, Append, Appended, Commit, Durability, Epoch, Offset, PartitionId, Record, Remedy, Result,
    StorageAdapter, TopicChange,
};
use tokio::time::{Instant, sleep, timeout};

use super::acks::Write;
use super::partition::LastBatch;
use super::records::Batch;
use super::{Simulation, expect_refusal};
use crate::ReaderMode;
use crate::simulation::faulty_bucket::Weather;
use crate::simulation::model::{Crash, Progress, SentBatch};
use crate::simulation::rig::{Broker, rest};

/// A batch that a broker has given offsets.
pub struct Accepted {
    /// Of its partition in the simulation.
    pub index: usize,
    pub batch: Batch,
    pub base_offset: Offset,
    pub sent_at: Instant,
    pub durable: Ack,
}

impl Accepted {
    pub async fn send(broker: &Broker, index: usize, partition: PartitionId, batch: Batch) -> Result<Self> {
        let sent_at = Instant::now();
        let append = Append { shard: partition, batch: batch.encoded.clone() };
        let Appended { mut places, durable } = broker.append(&[append]).await;
        Ok(Self { index, batch, base_offset: places.remove(0)?.base_offset, sent_at, durable })
    }
}

impl Simulation {
    pub(super) async fn write(&mut self, broker: &Broker, index: usize) {
        let batch = self.generator.batch(&mut self.rig.random);
        self.write_batch(broker, index, batch).await;
    }

    pub(super) async fn flood(&mut self, broker: &Broker, index: usize) {
        for _ in 0..3 {
            let batch = self.generator.large_batch(&mut self.rig.random);
            self.write_batch(broker, index, batch).await;
        }
    }

    async fn write_batch(&mut self, broker: &Broker, index: usize, batch: Batch) {
        match Accepted::send(broker, index, self.partitions[index].id, batch).await {
            Ok(accepted) => self.note_accepted(broker, accepted),
            Err(error) => expect_refusal(error),
        }
    }

    pub(super) fn note_accepted(&mut self, broker: &Broker, accepted: Accepted) {
        let Accepted { index, batch, base_offset, sent_at, durable } = accepted;
        let Batch { first_id, records, encoded } = batch;
        let partition = &mut self.partitions[index];
        self.acks.watch(broker, index, Write::batch(base_offset, &records), durable);
        let size_bytes = encoded.batch().bytes().len();
        partition.model.append(base_offset, SentBatch { first_id, records, size_bytes, sent_at });
        partition.last_batch = Some(LastBatch { base_offset, first_id, encoded });
    }

    /// Takes a few steps of one transactional id's, each for as long as a client would wait.
    pub(super) async fn transact(&mut self, broker: &Broker) {
        let random = &mut self.rig.random;
        let index = random.usize(..self.transactors.len());
        let transactor = &mut self.transactors[index];
        for _ in 0..random.u8(1..8) {
            let patience = Duration::from_millis([5, 3000][random.usize(..2)]);
            let _ = timeout(patience, transactor.step(&**broker, random)).await;
        }
        let _ = timeout(Duration::from_secs(3), transactor.check_a_read(&**broker, random)).await;
    }

    pub(super) async fn change_acls(&mut self, broker: &Broker) {
        let _ = timeout(Duration::from_secs(3), self.acl_admin.step(&**broker, &mut self.rig.random)).await;
    }

    pub(super) async fn write_to_every_partition(&mut self, broker: &Broker) {
        for index in 0..self.partitions.len() {
            self.write(broker, index).await;
        }
    }

    /// The commit's number goes in its metadata.
    pub(super) async fn commit(&mut self, broker: &Broker, index: usize) {
        let number = self.generator.next_number();
        let partition = &mut self.partitions[index];
        partition.model.request_commit(number);
        let commit = Commit { metadata: number.to_string(), ..Commit::at(Offset(0)) };
        match broker.commit_group(partition.topic, vec![(partition.id, Some(commit))]).await {
            Ok(ack) => {
                partition.model.accept_commit(number);
                self.acks.watch(broker, index, Write::Commit(number), ack);
            }
            Err(error) => expect_refusal(error),
        }
    }

    pub(super) async fn trim(&mut self, broker: &Broker, index: usize) {
        let partition = &mut self.partitions[index];
        let end = broker.bounds(partition.id).await.unwrap().end;
        let first = Offset(self.rig.random.u64(..=end.0));
        partition.model.request_trim(first);
        match broker.trim(partition.id, first).await {
            Ok(_) => partition.model.acknowledge_trim(first),
            Err(error) => expect_refusal(error),
        }
    }

    pub(super) fn collect_acks(&mut self, present_epoch: Epoch) {
        self.acks.deliver(&mut self.partitions, present_epoch);
    }

    /// Lets time pass. Without a fault, the broker must fsync and upload everything meanwhile.
    pub(super) async fn idle(&mut self, broker: &Broker) {
        let seconds = [2, 2, 10, 70][self.rig.random.usize(..4)];
        rest(seconds).await;
        if self.is_fault_free && !broker.process.life.is_over() {
            self.flush_models(self.background_level());
        }
    }

    pub(super) async fn offload(&mut self, broker: &Broker) {
        if !self.rig.options.offload {
            return;
        }
        let evict = self.rig.random.bool();
        match broker.offload(evict).await {
            Ok(()) => self.flush_models(Durability::Bucket),
            Err(error) => expect_refusal(error),
        }
    }

    pub(super) async fn read(&mut self, broker: &Broker, index: usize) {
        self.ease_faults(broker, Weather::Stormy);
        // An fsync may have just failed, and the broker be about to hear of it.
        sleep(Duration::from_millis(1)).await;
        if !broker.status().await.ready {
            return;
        }
        let sample = self.generator.record(&mut self.rig.random);
        let sample = sample.at(self.rig.random.i64(0..self.generator.present_ms()));
        let partition = &mut self.partitions[index];
        let Some(seen) = broker.process.life.survives(partition.check_contents(broker)).await else { return };
        // A record or a commit that a reader has seen has met its level. A trim may not have.
        partition.model.acknowledge(Progress { first: Offset(0), ..seen });
        partition.check_lookups(broker, &sample).await;
    }

    /// A read-only broker must find every record that would survive the loss of the disk.
    pub(super) async fn read_from_bucket(&mut self, broker: &Broker, index: usize) {
        self.collect_acks(broker.info().epoch);
        let read_only = self.rig.read(ReaderMode::Snapshot).await.unwrap();
        let partition = &self.partitions[index];
        let seen = partition.check_contents(&read_only).await;
        partition.model.check_records_survived(Crash::DiskLost, seen.end);
    }
}

pub async fn create_and_delete_a_topic(broker: &Broker) {
    let work = async {
        broker.create("passing", &[]).await?;
        broker.write("passing", "0", Record::new(vec![7; 5000]).with_key("k")).await?;
        broker.change_topic(TopicChange::Delete { topic: "passing".into() }).await
    };
    // The topic may be gone, since an earlier deletion whose answer was lost may have landed.
    if let Err(error) = work.await
        && error.remedy() == Remedy::Retry
    {
        expect_refusal(error);
    }
}
