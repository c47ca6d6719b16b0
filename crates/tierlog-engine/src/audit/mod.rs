//! The commands for a log that may be damaged. [`verify()`] checks the bucket, [`assess`] says what a repair would
//! give up, [`repair()`] carries it out, and [`salvage()`] reads what a data directory still has.
//!
//! This module decides what counts as damaged or lost, and reports it. Decoding files and objects is left to the two
//! tiers, and recovering a log to `start`.

mod doubt;
pub(crate) mod objects;
mod outcomes;
mod repair;
mod salvage;
#[cfg(test)]
mod tests;
mod transactions;
mod verify;
mod walk;

use std::ops::Range;

use serde::Serialize;
use tierlog_core::parts::Catalog;
use tierlog_core::{Offset, PartitionId};

pub use self::repair::{assess, repair};
pub use self::salvage::salvage;
pub use self::verify::verify;
#[cfg(any(test, feature = "simulation"))]
pub(crate) use self::{
    repair::{assess_on, repair_on},
    verify::verify_on,
};
use crate::coverage::Spans;

/// What a check found.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The archives, pages, index runs and tail chunks that were read.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// The records in them that are sound.
    pub records: u64,
    /// What is damaged or missing.
    pub findings: Vec<Finding>,
    /// The records that should be there, and of which no sound copy was found.
    pub lost: Vec<Offsets>,
    /// The records that an earlier repair gave up.
    pub given_up: Vec<Offsets>,
    /// The records among which it is not known how transactions ended, so that aborted ones may be shown or committed
    /// ones hidden. Before a repair, it is the most that the damage can put in doubt. It includes what earlier repairs
    /// have left.
    pub in_doubt: Vec<Offsets>,
}

impl Report {
    /// Whether nothing is wrong.
    pub fn is_sound(&self) -> bool {
        self.findings.is_empty() && self.lost.is_empty()
    }
}

impl std::iter::Sum for Report {
    fn sum<I: Iterator<Item = Self>>(reports: I) -> Self {
        reports.fold(Self::default(), |mut all, one| {
            all.objects += one.objects;
            all.bytes += one.bytes;
            all.records += one.records;
            all.findings.extend(one.findings);
            all.lost.extend(one.lost);
            all.given_up.extend(one.given_up);
            all.in_doubt.extend(one.in_doubt);
            all
        })
    }
}

/// An object or a file that is damaged or missing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its name, and what is wrong with it.
    pub problem: String,
    /// The records that it holds, where that is known.
    pub holds: Vec<Offsets>,
}

/// A run of one partition's records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Offsets {
    /// The topic, which may be a deleted one.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// From the first offset up to the one after the last.
    pub offsets: Range<Offset>,
}

/// Gives each span its topic's name and its partition's number. Abort indexes, and partitions that are
/// gone for good, are left out.
fn with_topic_names(catalog: &Catalog, spans: &Spans) -> Vec<Offsets> {
    let name = |(id, offsets): &(PartitionId, Range<Offset>)| {
        let deleted = catalog.deleted().iter().map(|deleted| &deleted.topic);
        catalog.topic_of(*id).into_iter().chain(deleted).find_map(|topic| {
            let partition = topic.shards().find(|partition| partition.id == *id)?.partition;
            Some(Offsets { topic: topic.name.clone(), partition, offsets: offsets.clone() })
        })
    };
    spans.iter().filter_map(name).collect()
}
