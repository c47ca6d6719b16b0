//! Finding where a limit in age or in bytes cuts a partition, across the logs that it has been on.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_bucket::tree::{Extent, Level};
use tierlog_core::{Offset, PartitionId, Result, is_from_the_future};

use crate::earlier_logs::{EarlierLogs, Stretch};
use crate::read::LogReader;
use crate::reload::reload_manifest;
use crate::snapshot::Snapshot;

/// Where one partition's records are at one moment.
pub(super) struct Records {
    partition: PartitionId,
    /// Oldest first. The last is on the leader's log.
    sources: Vec<Source>,
}

/// Offsets that follow each other in one log.
struct Source {
    reader: Arc<LogReader>,
    snapshot: Arc<Snapshot>,
    offsets: Range<Offset>,
}

/// Where a limit in age cuts.
#[derive(Clone, Copy, Default)]
pub(super) struct AgeCut {
    /// The first of the records from the future that no expired record follows.
    pub undated: Option<Dated>,
    /// The first record that has a credible time and has not expired.
    pub young: Option<Dated>,
}

/// A block or a batch.
#[derive(Clone, Copy)]
pub(super) struct Dated {
    pub start: Offset,
    /// When its age begins.
    pub since_ms: i64,
}

/// Which time a record's age is counted from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dating {
    /// When the broker took it.
    Append,
    /// Its own, unless it has none or that is later. So no record is kept longer than by the broker's time.
    Record,
}

impl Dating {
    /// That of the youngest record. Markers and gaps have no times, and so hold nothing back.
    fn time_of(self, extent: &Extent) -> i64 {
        match self {
            Self::Record if extent.times.min_ms >= 0 => extent.times.max_ms.min(extent.broker_ms),
            _ => extent.broker_ms,
        }
    }
}

impl Records {
    /// `snapshot` is of the leader's log, and has nothing unrestored.
    pub async fn locate(
        partition: PartitionId,
        reader: &Arc<LogReader>,
        snapshot: Arc<Snapshot>,
        earlier_logs: &Arc<EarlierLogs>,
    ) -> Result<Self> {
        let log = reader.log();
        let present = log.catalog().placement().assignment(partition);
        let mut stretches = earlier_logs.stretches_before(partition, present);
        stretches.push(Stretch { log: log.id(), offsets: present.from..Offset::MAX });

        // One snapshot of each log, however often the partition has been there.
        let mut opened = BTreeMap::from([(log.id(), (reader.clone(), snapshot))]);
        let mut sources = Vec::new();
        for Stretch { log: id, offsets } in join_neighbours(stretches) {
            let (reader, snapshot) = match opened.get(&id) {
                Some(known) => known.clone(),
                None => {
                    let earlier = earlier_logs.open(id, present.entry).await?;
                    (earlier.clone(), earlier.log().snapshot())
                }
            };
            opened.insert(id, (reader.clone(), snapshot.clone()));
            sources.push(Source { reader, snapshot, offsets });
        }
        Ok(Self { partition, sources })
    }

    /// The first offset that must stay so that at least `limit` bytes do, if any must.
    pub async fn cut_by_size(&self, limit: u64) -> Result<Option<Offset>> {
        let partition = self.partition;
        let archived_in =
            |source: &Source| (source.reader.log().id(), source.snapshot.archives().bytes_of(partition));
        let archived = BTreeMap::from_iter(self.sources.iter().map(archived_in));
        let present = self.sources.last().expect("a partition is on a log");
        let snapshot = present.snapshot.clone();
        let count = move || snapshot.unarchived_bytes(partition).map_err(|failure| failure.error);
        let unarchived = present.reader.log().host().blocking(count).await?;
        let total = archived.into_values().fold(unarchived, u64::saturating_add);

        // Trimmed records that are still stored are in the total, so the search passes over them too.
        let excess = Arc::new(Mutex::new(total.saturating_sub(limit)));
        let is_kept = move |extent: &Extent, _| {
            let mut excess = excess.lock();
            let is_kept = extent.bytes > *excess;
            if !is_kept {
                *excess -= extent.bytes;
            }
            is_kept
        };
        let oldest = self.oldest_kept(Offset(0), is_kept).await?;
        Ok(oldest.map(|oldest| oldest.offsets.start))
    }

    /// Looks for the records from `from` on that are not from before `cutoff_ms`.
    ///
    /// A time in the future says nothing about a record's age, and would keep it and all after it until that time
    /// comes. But a record is no younger than those after it, so it goes when the next with a credible time does.
    pub async fn cut_by_age(
        &self,
        from: Offset,
        dating: Dating,
        cutoff_ms: i64,
        now_ms: i64,
    ) -> Result<AgeCut> {
        let dated =
            move |extent: &Extent| Dated { start: extent.offsets.start, since_ms: dating.time_of(extent) };
        let undated = Arc::new(Mutex::new(None));
        let noted = undated.clone();
        let is_young = move |extent: &Extent, level| {
            if dating.time_of(extent) < cutoff_ms {
                *noted.lock() = None;
                false
            } else if level == Level::Leaf && is_from_the_future(dating.time_of(extent), now_ms) {
                noted.lock().get_or_insert(dated(extent));
                false
            } else {
                true
            }
        };
        let young = self.oldest_kept(from, is_young).await?;
        let undated = *undated.lock();
        Ok(AgeCut { undated, young: young.as_ref().map(dated) })
    }

    /// The first block or batch from `from` on that `is_kept` accepts.
    async fn oldest_kept(
        &self,
        from: Offset,
        is_kept: impl Fn(&Extent, Level) -> bool + Clone + Send + 'static,
    ) -> Result<Option<Extent>> {
        for Source { reader, snapshot, offsets } in self.sources.iter().filter(|it| it.offsets.end > from) {
            let Range { start, end } = *offsets;
            let is_kept = is_kept.clone();
            // A partition that came back to a log has branches there that span two stretches. Those are looked into.
            let wanted = move |extent: &Extent, level| {
                extent.offsets.start < start || extent.offsets.end > end || is_kept(extent, level)
            };
            match reader.first_accepted(snapshot, self.partition, from.max(start), wanted).await {
                Ok(Some(found)) if found.offsets.start < end => return Ok(Some(found)),
                Ok(_) => {}
                Err(error) => {
                    // Another log's archives may have been replaced. The next pass has the new ones.
                    drop(reload_manifest(reader.log(), reader.remote()).await);
                    return Err(error);
                }
            }
        }
        Ok(None)
    }
}

/// Joins the stretches on one log between which nothing was written elsewhere. A merge of archives puts records of
/// both in one block, which would belong to neither stretch, and so never expire.
fn join_neighbours(stretches: Vec<Stretch>) -> Vec<Stretch> {
    let mut joined = Vec::<Stretch>::new();
    for stretch in stretches {
        match joined.last_mut() {
            Some(last) if last.log == stretch.log => last.offsets.end = stretch.offsets.end,
            _ => joined.push(stretch),
        }
    }
    joined
}
