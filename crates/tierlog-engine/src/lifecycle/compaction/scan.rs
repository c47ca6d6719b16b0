//! The first half of a pass: reading dirty records, in whichever logs they are, until the key map is full.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tierlog_bucket::layout::Layout;
use tierlog_bucket::runs::ShortTerm;
use tierlog_bucket::tree::{Child, Extent};
use tierlog_core::batch::{Batch, Term, TimeRange};
use tierlog_core::{Aborted, Bytes, Error, ErrorKind, LogId, Offset, PartitionId, Result};

use super::key_map::{KeyMap, Noted};
use super::logs::Logs;
use super::plan::Goals;
use crate::coverage::Coverage;
use crate::lifecycle::rewriter::Turn;
use crate::lifecycle::visit::{self, Visitor};

/// One pass reads about this much of each log, so that its turn ends within minutes.
const MAX_BYTES: u64 = 16 << 30;
/// With more keys than this, most blocks have one, and the index is of no help.
const MAX_TERMS: usize = 100_000;

/// What has been read.
pub(super) struct Scan {
    pub keys: KeyMap,
    /// The keys' terms, unless there are too many.
    pub terms: Option<Vec<ShortTerm>>,
    pub partitions: BTreeMap<PartitionId, Scanned>,
    pub in_doubt: Coverage,
    is_full: bool,
    blocks_read: u64,
}

/// What has been read of one partition.
#[derive(Default)]
pub(super) struct Scanned {
    /// Every record in these has been read. A block that does not follow on from them is left for later.
    pub offsets: Range<Offset>,
    limit: Offset,
    /// The aborted transactions among them, whose records supersede nothing.
    pub aborted: Vec<Aborted>,
    pub has_keys: bool,
    /// Whether they have a tombstone or a marker.
    pub has_tombstones: bool,
}

impl Scan {
    pub async fn of(turn: &Turn<'_>, logs: &Logs, goals: &Goals, max_keys: usize) -> Result<Self> {
        let mut scan = Self {
            keys: KeyMap::new(max_keys, turn.log().host().token().0 as u64),
            terms: Some(Vec::new()),
            partitions: BTreeMap::new(),
            in_doubt: logs.in_doubt(),
            is_full: false,
            blocks_read: 0,
        };
        let mut ids = BTreeSet::new();
        for (&partition, goal) in goals {
            let Range { start, end } = goal.dirty;
            scan.partitions
                .insert(partition, Scanned { offsets: start..start, limit: end, ..Scanned::default() });
            if start < end {
                ids.extend(logs.from(partition, start));
            }
        }
        let sources = Vec::from_iter(ids.into_iter().map(|log| Source { turn, logs, log }));
        for source in &sources {
            let mut aborts = Aborts(scan);
            for archive in source.archives_for(&aborts).await? {
                aborts = source.visit(&archive, aborts).await?;
            }
            Aborts(scan) = aborts;
        }
        for scanned in scan.partitions.values_mut() {
            Aborted::sort_by_producer(&mut scanned.aborted);
        }

        // A partition that came back to a log goes on there only after another log's records.
        let mut read_bytes = 0;
        loop {
            let blocks_before = scan.blocks_read;
            for source in &sources {
                scan.skip_given_up(source);
                for archive in source.archives_for(&scan).await? {
                    if scan.is_full || (read_bytes >= MAX_BYTES && scan.blocks_read > 0) {
                        return Ok(scan);
                    }
                    read_bytes += archive.totals.record_bytes;
                    scan = source.visit(&archive, scan).await?;
                }
            }
            if scan.is_full || scan.blocks_read == blocks_before {
                return Ok(scan);
            }
        }
    }

    /// Goes past the offsets that a repair has given up.
    fn skip_given_up(&mut self, source: &Source<'_>) {
        let Some(manifest) = source.logs.manifest(source.log) else { return };
        for (&partition, scanned) in &mut self.partitions {
            let next = manifest.contents.skip_lost(partition, scanned.offsets.end).min(scanned.limit);
            self.blocks_read += u64::from(next > scanned.offsets.end);
            scanned.offsets.end = next;
        }
    }
}

impl Visitor for Scan {
    fn wants(&self, partition: PartitionId, Extent { offsets, .. }: &Extent) -> bool {
        let is_unread = |it: &Scanned| offsets.start.max(it.offsets.end) < offsets.end.min(it.limit);
        !self.is_full && self.partitions.get(&partition).is_some_and(is_unread)
    }

    fn visit(&mut self, partition: PartitionId, extent: &Extent, batches: &Bytes) -> Result<()> {
        let scanned = self.partitions.get_mut(&partition).expect("it wants only these partitions");
        if extent.offsets.start > scanned.offsets.end {
            return Ok(());
        }
        self.blocks_read += 1;
        let unread = scanned.offsets.end..extent.offsets.end.min(scanned.limit);
        for batch in Batch::each(batches) {
            let batch = batch?;
            if batch.end_offset() <= unread.start
                || batch.is_aborted(&scanned.aborted)
                || is_in_doubt(&self.in_doubt, partition, batch)
            {
                continue;
            }
            if batch.is_control() {
                scanned.has_tombstones = true;
                continue;
            }
            for record in batch.records(batches)?.iter() {
                let record = record?;
                let Some(key) = record.key.filter(|_| unread.contains(&record.offset)) else { continue };
                match self.keys.note(partition, key, record.offset) {
                    Noted::KnownKey => {}
                    Noted::NewKey => {
                        self.terms.take_if(|terms| terms.len() >= MAX_TERMS);
                        if let Some(terms) = &mut self.terms {
                            terms.push(Term::key(key).into());
                        }
                    }
                    Noted::NoRoom => {
                        self.is_full = true;
                        scanned.offsets.end = record.offset;
                        return Ok(());
                    }
                }
                scanned.has_keys = true;
                scanned.has_tombstones |= record.value.is_none();
            }
        }
        scanned.offsets.end = unread.end;
        Ok(())
    }
}

/// Whether a batch is of a transaction that may have ended either way. It may have been aborted, so its records
/// supersede nothing. It may have been committed, so each of them stays until it is superseded, even a tombstone.
pub(super) fn is_in_doubt(in_doubt: &Coverage, partition: PartitionId, batch: Batch<'_>) -> bool {
    batch.is_transactional() && in_doubt.overlaps(partition, &(batch.base_offset()..batch.end_offset()))
}

/// Reads the abort indexes of a scan's partitions. Their entries' times are the offsets that they cover.
struct Aborts(Scan);

impl Visitor for Aborts {
    fn wants(&self, index: PartitionId, extent: &Extent) -> bool {
        let overlaps = |it: &Scanned| {
            it.offsets.start < it.limit
                && extent.times.overlaps(TimeRange::of_offsets(it.offsets.start, it.limit))
        };
        index.is_abort_index() && self.0.partitions.get(&index.visible()).is_some_and(overlaps)
    }

    fn visit(&mut self, index: PartitionId, _: &Extent, batches: &Bytes) -> Result<()> {
        let scanned = self.0.partitions.get_mut(&index.visible()).expect("it wants only these partitions");
        for batch in Batch::each(batches) {
            let aborted = batch?.as_abort_entry()?;
            if aborted.overlaps(scanned.offsets.start, scanned.limit) {
                scanned.aborted.push(aborted);
            }
        }
        Ok(())
    }
}

/// One log's archives.
struct Source<'a> {
    turn: &'a Turn<'a>,
    logs: &'a Logs,
    log: LogId,
}

impl Source<'_> {
    async fn archives_for(&self, visitor: &(impl Visitor + Sync)) -> Result<Vec<Child>> {
        let is_wanted = |partition, extent: &Extent| visitor.wants(partition, extent);
        if self.log == self.turn.log().id() {
            return self.turn.archives_with(&is_wanted).await;
        }
        let manifest =
            self.logs.manifest(self.log).expect("a goal is set only if its logs' manifests are at hand");
        let store = &self.turn.leadership().store;
        let listed =
            visit::archives_with(store, Layout(self.log), &manifest.contents.archives, &is_wanted).await;
        listed.map_err(|error| self.excuse(error))
    }

    async fn visit<V: Visitor>(&self, archive: &Child, visitor: V) -> Result<V> {
        let visited = visit::blocks(&self.turn.leadership().store, Layout(self.log), archive, visitor).await;
        visited.map_err(|error| self.excuse(error))
    }

    /// Another log's leader may have replaced an object since its manifest was read. It reports its own damage.
    fn excuse(&self, error: Error) -> Error {
        let may_be_replaced = error.kind() == ErrorKind::Damaged && self.log != self.turn.log().id();
        if may_be_replaced { Error::new(ErrorKind::Unavailable, error) } else { error }
    }
}
