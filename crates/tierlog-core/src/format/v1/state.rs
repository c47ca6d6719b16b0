//! The parts of a log's state: commits, leader epochs and idempotent producers.

use serde::{Deserialize, Serialize};

use crate::format::Frozen;
use crate::parts::{self, producers};
use crate::{Epoch, Offset, PartitionId, ProducerId};

#[derive(Serialize, Deserialize)]
pub struct Commit {
    offset: Offset,
    epoch: Option<Epoch>,
    metadata: String,
}

impl Frozen for crate::Commit {
    type V1 = Commit;

    fn freeze(&self) -> Commit {
        Commit { offset: self.offset, epoch: self.epoch, metadata: self.metadata.clone() }
    }

    fn thaw(Commit { offset, epoch, metadata }: Commit) -> Self {
        Self { offset, epoch, metadata }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Groups {
    groups: Vec<(String, Vec<(PartitionId, Commit)>)>,
    weight: u64,
}

impl Frozen for parts::GroupOffsets {
    type V1 = Groups;

    fn freeze(&self) -> Groups {
        let commits =
            |group| self.of(group).map(|(partition, commit)| (partition, commit.freeze())).collect();
        let groups = self.groups.keys().map(|group| (group.clone(), commits(group))).collect();
        Groups { groups, weight: self.weight as u64 }
    }

    fn thaw(Groups { groups, weight }: Groups) -> Self {
        let commits = |stored| Vec::<(PartitionId, crate::Commit)>::thaw(stored).into_iter().collect();
        let groups = groups.into_iter().map(|(group, stored)| (group, commits(stored))).collect();
        Self { groups, weight: weight as usize }
    }
}

/// The first offset of each leader epoch.
pub type Epochs = Vec<(Epoch, Offset)>;

impl Frozen for parts::EpochHistory {
    type V1 = Epochs;

    fn freeze(&self) -> Epochs {
        self.0.clone()
    }

    fn thaw(stored: Epochs) -> Self {
        Self(stored)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Producers {
    partitions: Vec<(PartitionId, PartitionProducers)>,
    count: u64,
    last_sweep_ms: i64,
}

pub type PartitionProducers = Vec<(ProducerId, Producer)>;

#[derive(Serialize, Deserialize)]
pub struct Producer {
    epoch: i16,
    leader_epoch: Epoch,
    last_write_ms: i64,
    recent: Vec<Sent>,
}

#[derive(Serialize, Deserialize)]
pub struct Sent {
    first: i32,
    span: u32,
    base_offset: Offset,
}

impl Frozen for parts::Producers {
    type V1 = Producers;

    fn freeze(&self) -> Producers {
        Producers {
            partitions: self
                .partitions
                .iter()
                .map(|(partition, producers)| (*partition, producers.freeze()))
                .collect(),
            count: self.count as u64,
            last_sweep_ms: self.last_sweep_ms,
        }
    }

    fn thaw(Producers { partitions, count, last_sweep_ms }: Producers) -> Self {
        let partitions =
            partitions.into_iter().map(|(partition, stored)| (partition, Frozen::thaw(stored))).collect();
        Self { partitions, count: count as usize, last_sweep_ms }
    }
}

impl Frozen for parts::PartitionProducers {
    type V1 = PartitionProducers;

    fn freeze(&self) -> PartitionProducers {
        self.0.iter().map(|(id, state)| (*id, Producer::of(state))).collect()
    }

    fn thaw(stored: PartitionProducers) -> Self {
        Self(stored.into_iter().map(|(id, producer)| (id, producer.into_live())).collect())
    }
}

impl Producer {
    fn of(state: &producers::State) -> Self {
        let sent = |&producers::Sent { first, span, base_offset }| Sent { first, span, base_offset };
        Self {
            epoch: state.epoch,
            leader_epoch: state.leader_epoch,
            last_write_ms: state.last_write_ms,
            recent: state.recent.iter().map(sent).collect(),
        }
    }

    fn into_live(self) -> producers::State {
        let sent = |Sent { first, span, base_offset }| producers::Sent { first, span, base_offset };
        producers::State {
            epoch: self.epoch,
            leader_epoch: self.leader_epoch,
            last_write_ms: self.last_write_ms,
            recent: self.recent.into_iter().map(sent).collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Handover {
    first: Offset,
    next: Offset,
    epoch: Epoch,
    epochs: Epochs,
    producers: PartitionProducers,
}

impl Frozen for parts::Handover {
    type V1 = Handover;

    fn freeze(&self) -> Handover {
        Handover {
            first: self.first,
            next: self.next,
            epoch: self.epoch,
            epochs: self.epochs.freeze(),
            producers: self.producers.freeze(),
        }
    }

    fn thaw(Handover { first, next, epoch, epochs, producers }: Handover) -> Self {
        Self {
            first,
            next,
            epoch,
            epochs: Frozen::thaw(epochs),
            producers: Frozen::thaw(producers),
            transactions_and_source: Default::default(),
        }
    }
}
