//! The one way in which archives are replaced: to drop dead ones, to merge small ones, and to take records out.
//!
//! Jobs take turns. Two that worked from the same archive would each commit a copy of it, and the later one would bring
//! back what the earlier had removed. A turn lasts for one commit's worth, so no job holds up another for long.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tierlog_bucket::Leadership;
use tierlog_bucket::archive::ArchiveReader;
use tierlog_bucket::layout::Object;
use tierlog_bucket::runs::Run;
use tierlog_bucket::tree::{Child, Editor, Extent, Node};
use tierlog_core::{Bytes, Error, ErrorKind, Format, PartitionId, Position, Result, Rewrite};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::dead::DeadRecords;
use super::filter::Filter;
use super::rewrite::{self, Copy};
use super::visit::{self, Visitor};
use crate::leader::{COMPACTED_CLASS, Committer, Leader};
use crate::log::Log;
use crate::options::Options;

/// One commit replaces at most this many archives, and copies about this much at most.
pub(super) const COMMIT_ARCHIVES: usize = 256;
pub(super) const COMMIT_BYTES: u64 = 512 << 20;

pub(super) struct Rewriter {
    committer: Arc<Committer>,
    options: Arc<Options>,
    /// How many commits have replaced archives.
    commits: Mutex<u64>,
}

/// While a job has this, no other replaces an archive or an index run. The archiver may add some.
pub(super) struct Turn<'a> {
    rewriter: &'a Rewriter,
    commits: MutexGuard<'a, u64>,
}

/// Archives, and what takes their place.
pub(super) struct Replacement {
    pub old: Vec<Child>,
    pub new: Node,
}

/// What a filter has done.
#[derive(Default)]
pub(super) struct Applied {
    pub rewrite: Rewrite,
    /// The records that it has removed came from positions before this.
    pub until: Position,
}

/// A filter on its way through the archives.
#[derive(Default)]
struct Progress {
    applied: Applied,
    /// The archives that are left, and the number of commits after which that was true.
    left: Option<(VecDeque<Child>, u64)>,
    /// Those that it has been through, or has written.
    done: BTreeSet<Object>,
    damage: Option<Error>,
}

impl Rewriter {
    pub fn new(leader: &Leader) -> Arc<Self> {
        let committer = leader.committer().clone();
        Arc::new(Self { committer, options: leader.options().clone(), commits: Mutex::new(0) })
    }

    pub fn committer(&self) -> &Arc<Committer> {
        &self.committer
    }

    pub async fn take_turn(&self) -> Turn<'_> {
        Turn { rewriter: self, commits: self.commits.lock().await }
    }

    /// Rewrites each archive that a filter changes, and no other. A damaged one fails it, once the rest are done.
    pub async fn apply(&self, filter: Arc<dyn Filter>) -> Result<Applied> {
        let mut progress = Progress::default();
        loop {
            let mut turn = self.take_turn().await;
            let began = Instant::now();
            let is_finished = turn.apply_some(&filter, &mut progress).await?;
            drop(turn);
            if is_finished {
                return progress.damage.map_or(Ok(progress.applied), Err);
            }
            // Resting for as long as it has worked leaves half of the bucket's speed to writes and reads.
            sleep(began.elapsed()).await;
        }
    }
}

impl Turn<'_> {
    pub fn committer(&self) -> &Committer {
        &self.rewriter.committer
    }

    pub fn log(&self) -> &Arc<Log> {
        self.committer().log()
    }

    pub fn leadership(&self) -> &Leadership {
        self.committer().leadership()
    }

    /// Runs a search of the tree. The archiver replaces pages too, so one may be missing for no other reason than that.
    pub async fn search<T, F: Future<Output = Result<T>>>(
        &self,
        search: impl Fn(Arc<Node>) -> F,
    ) -> Result<T> {
        loop {
            let root = self.log().manifest().contents.archives.clone();
            let found = search(root.clone()).await;
            let is_damaged = found.as_ref().is_err_and(|error| error.kind() == ErrorKind::Damaged);
            if !is_damaged || Arc::ptr_eq(&root, &self.log().manifest().contents.archives) {
                return found;
            }
        }
    }

    /// The archives that have a row which `is_wanted` accepts, oldest first.
    pub async fn archives_with(
        &self,
        is_wanted: &(dyn Fn(PartitionId, &Extent) -> bool + Sync),
    ) -> Result<Vec<Child>> {
        let Leadership { store, layout, .. } = self.leadership();
        self.search(|root| async move { visit::archives_with(store, *layout, &root, is_wanted).await }).await
    }

    /// Shows a visitor the blocks that it wants of an archive.
    pub async fn visit<V: Visitor>(&self, archive: &Child, visitor: V) -> Result<V> {
        let Leadership { store, layout, .. } = self.leadership();
        visit::blocks(store, *layout, archive, visitor).await
    }

    /// Copies the live blocks of some archives into one. The caller must have [begun uploads](Committer::begin_uploads).
    pub async fn merge(&self, old: &[Child], dead: &DeadRecords) -> Result<Node> {
        let mut opening = Vec::new();
        for archive in old {
            opening.push(self.open(archive));
        }
        let sources = try_join_all(opening).await?;
        let copy = self.copy(old, &sources, dead);
        Ok(copy.write(&copy.partitions(), old[0].class).await?.0)
    }

    /// Gives the objects that are no longer used.
    pub async fn commit(&mut self, replacements: Vec<Replacement>) -> Result<Vec<Object>> {
        if replacements.is_empty() {
            return Ok(Vec::new());
        }
        *self.commits += 1;
        let mut next = self.committer().begin().await?;
        // Caches may have the dead blocks that go here. Only a purge empties those, and it would find nothing to start it.
        if self.log().catalog().format() >= Format::V2
            && DeadRecords::committed(self.log()).are_under(&next.contents.archives)
        {
            next.removed().dead_since_ms.get_or_insert(self.log().host().now_ms());
        }
        let mut changes = BTreeMap::new();
        for Replacement { old, new } in replacements {
            let old_bytes: u64 = old.iter().map(|child| child.totals.record_bytes).sum();
            let dropped_bytes = old_bytes.saturating_sub(new.totals().record_bytes);
            note_dropped(&mut next.contents.runs, &rewrite::positions(&old), dropped_bytes);
            changes.extend(old.iter().map(|child| (child.object, Node::default())));
            changes.insert(old[0].object, new);
        }
        let mut editor = Editor::new(self.leadership());
        editor.replace(Arc::make_mut(&mut next.contents.archives), changes).await?;
        let unused = editor.unused.iter().map(|(object, _)| *object).collect();
        next.contents.mark_for_deletion(editor.unused, self.log().host().now_ms());
        next.commit().await?;
        Ok(unused)
    }

    async fn open(&self, archive: &Child) -> Result<ArchiveReader> {
        let Leadership { store, layout, .. } = self.leadership();
        ArchiveReader::open(store, *layout, archive.object, archive.size).await
    }

    fn copy<'a>(&'a self, old: &[Child], sources: &'a [ArchiveReader], dead: &'a DeadRecords) -> Copy<'a> {
        let options = &self.rewriter.options;
        Copy {
            leadership: self.leadership(),
            options,
            dead,
            sources,
            positions: rewrite::positions(old),
            filter: None,
        }
    }

    /// Does one commit's worth, and says whether that was all.
    async fn apply_some(&mut self, filter: &Arc<dyn Filter>, progress: &mut Progress) -> Result<bool> {
        let mut left = match progress.left.take() {
            Some((left, commits)) if commits == *self.commits => left,
            _ => {
                let all = self
                    .archives_with(&|partition, extent| filter.may_change(partition, &extent.offsets))
                    .await?;
                all.into_iter().filter(|archive| !progress.done.contains(&archive.object)).collect()
            }
        };
        let committer = self.rewriter.committer.clone();
        let _uploads = committer.begin_uploads().await;
        // What is written is committed even if a later archive fails, or each retry would leave a copy of it.
        let mut replacements = Vec::new();
        let written = self.write_some(filter, &mut left, progress, &mut replacements).await;
        if !replacements.is_empty() {
            filter.confirm().await?;
        }
        self.commit(replacements).await?;
        let is_finished = left.is_empty();
        progress.left = Some((left, *self.commits));
        written.map(|()| is_finished)
    }

    async fn write_some(
        &self,
        filter: &Arc<dyn Filter>,
        left: &mut VecDeque<Child>,
        progress: &mut Progress,
        replacements: &mut Vec<Replacement>,
    ) -> Result<()> {
        let dead = DeadRecords::committed(self.log());
        let mut read_bytes = 0;
        while read_bytes < COMMIT_BYTES
            && replacements.len() < COMMIT_ARCHIVES
            && let Some(old) = left.pop_front()
        {
            read_bytes += old.size;
            progress.done.insert(old.object);
            match self.write_filtered(&old, filter, &dead).await {
                Ok(None) => {}
                Ok(Some((new, records))) => {
                    progress.done.extend(new.children.iter().map(|child| child.object));
                    progress.applied.add(&old, &new, records);
                    replacements.push(Replacement { old: vec![old], new });
                }
                Err(error) if error.kind() == ErrorKind::Damaged => progress.damage = Some(error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// What takes an archive's place, and how many records that lacks, unless the filter leaves it as it is.
    async fn write_filtered(
        &self,
        old: &Child,
        filter: &Arc<dyn Filter>,
        dead: &DeadRecords,
    ) -> Result<Option<(Node, u64)>> {
        let sources = [self.open(old).await?];
        if !self.would_change(&sources[0], filter).await? {
            return Ok(None);
        }
        let copy = Copy { filter: Some(filter), ..self.copy(std::slice::from_ref(old), &sources, dead) };
        // A topic that has become compacted leaves the archives that it shares, or each pass would copy the others.
        let must_leave = |partition: &PartitionId| {
            let topic = dead.catalog().topic_of(partition.visible());
            old.class != COMPACTED_CLASS && topic.is_ok_and(|topic| topic.settings.compaction().is_some())
        };
        let (leaving, staying) = copy.partitions().into_iter().partition(must_leave);
        let (mut new, removed) = copy.write(&staying, old.class).await?;
        let (compacted, removed_there) = copy.write(&leaving, COMPACTED_CLASS).await?;
        new.append(compacted);
        Ok(Some((new, removed + removed_there)))
    }

    async fn would_change(&self, archive: &ArchiveReader, filter: &Arc<dyn Filter>) -> Result<bool> {
        if archive.rows.iter().any(|row| row.extent.offsets.start < filter.rules(row.partition).first) {
            return Ok(true);
        }
        let probe = Probe { filter: filter.clone(), changes: false };
        Ok(visit::blocks_of(&self.leadership().store, archive, probe).await?.changes)
    }
}

impl Applied {
    fn add(&mut self, old: &Child, new: &Node, records: u64) {
        self.until = self.until.max(old.positions.end);
        self.rewrite.records += records;
        self.rewrite.archives += 1;
        self.rewrite.rewritten_bytes += old.size;
        self.rewrite.freed_bytes += old.size.saturating_sub(new.totals().stored_bytes);
    }
}

/// Reads blocks until a filter changes one.
struct Probe {
    filter: Arc<dyn Filter>,
    changes: bool,
}

impl Visitor for Probe {
    fn wants(&self, partition: PartitionId, Extent { offsets, .. }: &Extent) -> bool {
        !self.changes && self.filter.may_change(partition, offsets)
    }

    fn visit(&mut self, partition: PartitionId, extent: &Extent, batches: &Bytes) -> Result<()> {
        self.changes = self.filter.rules(partition).apply(extent, batches)?.is_some();
        Ok(())
    }
}

/// Notes that this many bytes of the batches from `positions` have gone, taken to be spread evenly.
fn note_dropped(runs: &mut [Run], positions: &Range<Position>, bytes: u64) {
    for run in runs {
        let shared =
            run.scope.positions.end.min(positions.end) - run.scope.positions.start.max(positions.start);
        let share = (u128::from(bytes) * u128::from(shared))
            .div_ceil((positions.end - positions.start).max(1).into());
        run.dropped_bytes = run.dropped_bytes.saturating_add(share as u64);
    }
}
