//! The stored forms of a log's state. A feature that needs more adds a section, which only format 2 can hold.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tierlog_core::format::{Frozen, Need, Sectioned, Sections, SectionsBuilder, Tag, v1};
use tierlog_core::{Epoch, Format, LogId, Offset, PartitionId, Position, Result};

use super::{LogState, PartitionState};

const LOG: Tag = *b"LOGP";
const SHARDS: Tag = *b"SHRD";
const PRODUCERS: Tag = *b"PROD";
const COMMITS: Tag = *b"CMTS";
// These are left out while they are empty.
const TRANSACTIONS: Tag = *b"TXNS";
const GROUP_RECORDS: Tag = *b"MEMB";
const ERASURES: Tag = *b"ERAS";

#[derive(Serialize, Deserialize)]
pub(crate) struct StateV1 {
    position: Position,
    epochs: Vec<(Epoch, Position)>,
    partitions: Vec<(PartitionId, PartitionV1)>,
    producers: v1::Producers,
    groups: v1::Groups,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PartitionV1 {
    first: Offset,
    next: Offset,
    epochs: v1::Epochs,
    unindexed: Option<Range<Offset>>,
    entry: u64,
    epoch_base: Epoch,
    leaving: Option<LogId>,
}

impl Frozen for PartitionState {
    type V1 = PartitionV1;

    fn freeze(&self) -> PartitionV1 {
        PartitionV1 {
            first: self.first,
            next: self.next,
            epochs: self.epochs.freeze(),
            unindexed: self.unindexed.clone(),
            entry: self.entry,
            epoch_base: self.epoch_base,
            leaving: self.leaving,
        }
    }

    fn thaw(PartitionV1 { first, next, epochs, unindexed, entry, epoch_base, leaving }: PartitionV1) -> Self {
        Self { first, next, epochs: Frozen::thaw(epochs), unindexed, entry, epoch_base, leaving }
    }
}

impl Frozen for LogState {
    type V1 = StateV1;

    fn freeze(&self) -> StateV1 {
        StateV1 {
            position: self.position,
            epochs: self.epochs.clone(),
            partitions: self.partitions.iter().map(|(id, partition)| (*id, partition.freeze())).collect(),
            producers: self.producers.freeze(),
            groups: self.groups.freeze(),
        }
    }

    fn thaw(StateV1 { position, epochs, partitions, producers, groups }: StateV1) -> Self {
        Self {
            position,
            epochs,
            partitions: partitions
                .into_iter()
                .map(|(id, partition)| (id, PartitionState::thaw(partition)))
                .collect(),
            producers: Frozen::thaw(producers),
            groups: Frozen::thaw(groups),
            ..Self::default()
        }
    }
}

impl Sectioned for LogState {
    /// A follower may get such frames before it has read of the upgrade.
    fn least_format(&self) -> Format {
        let fits_v1 =
            self.transactions.is_empty() && self.group_records.is_empty() && self.erasures.is_empty();
        if fits_v1 { Format::V1 } else { Format::V2 }
    }

    fn write_sections(&self, sections: &mut SectionsBuilder) {
        let StateV1 { position, epochs, partitions, producers, groups } = self.freeze();
        sections.add(LOG, Need::MustUnderstand, &(position, epochs));
        sections.add(SHARDS, Need::MustUnderstand, &partitions);
        sections.add(PRODUCERS, Need::MustUnderstand, &producers);
        sections.add(COMMITS, Need::MustUnderstand, &groups);
        if !self.transactions.is_empty() {
            sections.add(TRANSACTIONS, Need::MustUnderstand, &self.transactions);
        }
        if !self.group_records.is_empty() {
            sections.add(GROUP_RECORDS, Need::MustUnderstand, &self.group_records);
        }
        if !self.erasures.is_empty() {
            sections.add(ERASURES, Need::MustUnderstand, &Vec::from_iter(self.erasures.iter()));
        }
    }

    fn read_sections(sections: &mut Sections<'_>) -> Result<Self> {
        let (position, epochs) = sections.required(LOG)?;
        let as_in_v1 = Self::thaw(StateV1 {
            position,
            epochs,
            partitions: sections.required(SHARDS)?,
            producers: sections.required(PRODUCERS)?,
            groups: sections.required(COMMITS)?,
        });
        Ok(Self {
            transactions: sections.optional(TRANSACTIONS)?.unwrap_or_default(),
            group_records: sections.optional(GROUP_RECORDS)?.unwrap_or_default(),
            erasures: sections.optional::<Vec<_>>(ERASURES)?.into_iter().flatten().collect(),
            ..as_in_v1
        })
    }
}
