//! Waits for acknowledgements in the background, so that faults strike while writes are in flight.

use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_core::{Ack, Epoch, Offset, Record, StorageAdapter};

use super::partition::Partition;
use crate::simulation::model::Progress;
use crate::simulation::rig::Broker;

/// What an acknowledgement is for.
pub enum Write {
    Batch { last_offset: Offset, last_record: Record },
    Commit(u64),
}

impl Write {
    pub fn batch(base_offset: Offset, records: &[Record]) -> Self {
        let last = records.len() - 1;
        Self::Batch { last_offset: base_offset + last as u64, last_record: records[last].clone() }
    }
}

struct Arrived {
    leader_epoch: Epoch,
    partition_index: usize,
    write: Write,
}

/// The acknowledgements that have arrived, and that the model has not been told of.
#[derive(Default)]
pub struct Acks {
    arrived: Arc<Mutex<Vec<Arrived>>>,
}

impl Acks {
    /// Notes `write` when `ack` succeeds, unless the broker dies first.
    pub fn watch(&self, broker: &Broker, partition_index: usize, write: Write, ack: Ack) {
        let leader_epoch = broker.info().epoch;
        let arrived = self.arrived.clone();
        let life = broker.process.life.clone();
        tokio::spawn(async move {
            if let Some(Ok(())) = life.survives(ack.into_future()).await {
                arrived.lock().push(Arrived { leader_epoch, partition_index, write });
            }
        });
    }

    /// Tells the models of what has arrived. They describe the log of the leader with `present_epoch`.
    pub fn deliver(&self, partitions: &mut [Partition], present_epoch: Epoch) {
        let arrived = std::mem::take(&mut *self.arrived.lock());
        for Arrived { leader_epoch, partition_index, write } in arrived {
            let model = &mut partitions[partition_index].model;
            let is_fenced = leader_epoch != present_epoch;
            match write {
                Write::Batch { last_offset, last_record } if is_fenced => {
                    model.check_late_acknowledgement(last_offset, &last_record);
                }
                Write::Batch { last_offset, .. } => model.acknowledge(Progress::of_records(last_offset + 1)),
                Write::Commit(_) if is_fenced => {}
                Write::Commit(commit) => model.acknowledge_commit(commit, leader_epoch),
            }
        }
    }
}
