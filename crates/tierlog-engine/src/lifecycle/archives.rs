//! Dropping dead archives, rewriting those that are over half dead, and merging small ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Leadership;
use tierlog_bucket::archive::ArchiveReader;
use tierlog_bucket::layout::Object;
use tierlog_bucket::tree::{Child, Node, Row, Target};
use tierlog_core::{Error, ErrorKind, Result, async_trait};
use tokio::time::{Instant, sleep};

use super::dead::DeadRecords;
use super::rewriter::{COMMIT_ARCHIVES, COMMIT_BYTES, Replacement, Rewriter, Turn};
use super::small;
use crate::job::{Job, Worker};
use crate::leader::{Committer, Trims};
use crate::state::LogState;

/// What a damaged object is noted with, so that it is never read again.
const DAMAGED: u64 = u64::MAX;

/// Archives that one new archive, or none, is to replace.
struct Task {
    old: Vec<Child>,
    has_live_records: bool,
}

/// Which tasks are looked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    All,
    /// Only those that upload no archive.
    Drops,
}

/// A page that may have tasks under it, and how many of its offsets are dead.
struct Page {
    child: Child,
    dead_offsets: u64,
}

/// What a search has found so far.
#[derive(Default)]
struct Found {
    tasks: Vec<Task>,
    unread: Vec<Page>,
}

pub(super) struct ArchiveMerger {
    rewriter: Arc<Rewriter>,
    committer: Arc<Committer>,
    interval: Duration,
    /// The objects in which there was nothing to do, by how many of their offsets were dead at the time.
    examined: BTreeMap<Object, u64>,
}

#[async_trait]
impl Worker for ArchiveMerger {
    async fn step(&mut self) -> Result<()> {
        sleep(self.interval).await;
        self.forget_replaced();
        self.commit_trims().await?;
        let outcome = self.do_all(Scope::All).await;
        if outcome.is_err() {
            // In a full bucket every rewrite fails until the dead archives have gone.
            self.do_all(Scope::Drops).await?;
        }
        outcome
    }
}

impl ArchiveMerger {
    pub fn new(rewriter: &Arc<Rewriter>, interval: Duration) -> Self {
        let committer = rewriter.committer().clone();
        Self { rewriter: rewriter.clone(), committer, interval, examined: BTreeMap::new() }
    }

    /// The archiver replaces pages too, each time that it folds archives into one.
    fn forget_replaced(&mut self) {
        for pending in &self.committer.log().manifest().contents.pending_deletions {
            self.examined.remove(&pending.object);
        }
    }

    /// Commits the state if the log has trims that the manifest does not, of records in this log's archives or an
    /// earlier log's. They wait until they are uploaded, unless uploads fail.
    async fn commit_trims(&self) -> Result<()> {
        let log = self.committer.log();
        let manifest = log.manifest();
        let trims_archives = |state: &LogState| {
            let placement = log.catalog().placement();
            state.partitions.iter().any(|(id, partition)| {
                let archived = manifest.contents.archives.end_of(*id).max(placement.assignment(*id).from);
                manifest.state.offsets(*id).start < partition.first.min(archived.min(partition.next))
            })
        };
        let uploads_fail = log.lock().health().first_failure_of(&[Job::UploadTail, Job::Archive]).is_some();
        let has_uploaded = log.lock().watermarks().upload().finished() > manifest.state.position;
        if !(has_uploaded || uploads_fail) || !trims_archives(log.lock().state()) {
            return Ok(());
        }
        let not_uploaded = if uploads_fail { Trims::fsynced(log).await.ok() } else { None };
        let mut next = self.committer.begin().await?;
        if let Some(trims) = not_uploaded {
            trims.apply_to(&mut next.state);
        }
        if trims_archives(&next.state) { next.commit().await } else { Ok(()) }
    }

    /// Works one commit at a time, until nothing is left.
    async fn do_all(&mut self, scope: Scope) -> Result<()> {
        let rewriter = self.rewriter.clone();
        loop {
            let mut turn = rewriter.take_turn().await;
            let began = Instant::now();
            let dead = DeadRecords::committed(self.committer.log());
            let manifest = self.committer.log().manifest();
            let tasks = self.find_tasks(&manifest.contents.archives, &dead, scope).await?;
            if tasks.is_empty() {
                return Ok(());
            }
            let committer = self.committer.clone();
            let uploads = committer.begin_uploads().await;
            // The archives that are written are committed even if a later one fails, or each retry would leave a
            // copy of them.
            let mut replacements = Vec::new();
            let written = self.write_replacements(&turn, tasks, &dead, &mut replacements).await;
            for unused in turn.commit(replacements).await? {
                self.examined.remove(&unused);
            }
            drop(uploads);
            drop(turn);
            // Resting for as long as it has worked leaves half of the bucket's speed to writes and reads.
            sleep(began.elapsed()).await;
            written?;
        }
    }

    /// Adds each task's old archives to `replacements`, with what takes their place.
    async fn write_replacements(
        &mut self,
        turn: &Turn<'_>,
        tasks: Vec<Task>,
        dead: &DeadRecords,
        replacements: &mut Vec<Replacement>,
    ) -> Result<()> {
        for Task { old, has_live_records } in tasks {
            if !has_live_records {
                replacements.push(Replacement { old, new: Node::default() });
                continue;
            }
            match turn.merge(&old, dead).await {
                Ok(new) => replacements.push(Replacement { old, new }),
                Err(error) if error.kind() == ErrorKind::Damaged => self.pass_over(&old, &error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Reports damage, and reads these objects no more, so that it does not stop the work on all others.
    fn pass_over(&mut self, damaged: &[Child], error: &Error) {
        self.examined.extend(damaged.iter().map(|child| (child.object, DAMAGED)));
        self.committer.log().report_failure(Job::RewriteArchives, error);
    }

    /// Finds one commit's worth, in the root and in the pages where something has died or archives are small.
    async fn find_tasks(&mut self, root: &Arc<Node>, dead: &DeadRecords, scope: Scope) -> Result<Vec<Task>> {
        let mut found = Found::default();
        self.examine(root, dead, scope, &mut found).await?;
        while fitting_one_commit(&found.tasks) == found.tasks.len()
            && let Some(page) = found.unread.pop()
        {
            let Some(node) = self.read_page(&page.child, root).await? else { continue };
            let before = (found.tasks.len(), found.unread.len());
            self.examine(&node, dead, scope, &mut found).await?;
            if scope == Scope::All && before == (found.tasks.len(), found.unread.len()) {
                self.examined.insert(page.child.object, page.dead_offsets);
            }
        }
        found.tasks.truncate(fitting_one_commit(&found.tasks));
        Ok(found.tasks)
    }

    /// Gives `None` if it is damaged.
    async fn read_page(&mut self, page: &Child, root: &Arc<Node>) -> Result<Option<Node>> {
        let Leadership { store, layout, .. } = self.committer.leadership();
        let read = page.read_page(store, *layout).await;
        // A page of an earlier root may be missing only because it has been replaced.
        let is_present_root = Arc::ptr_eq(root, &self.committer.log().manifest().contents.archives);
        match read {
            Err(error) if error.kind() == ErrorKind::Damaged && is_present_root => {
                self.pass_over(std::slice::from_ref(page), &error);
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    /// Adds the tasks among a node's own archives, and the pages under it that are worth reading.
    async fn examine(
        &mut self,
        node: &Node,
        dead: &DeadRecords,
        scope: Scope,
        found: &mut Found,
    ) -> Result<()> {
        let rows = node.rows_by_object();
        let mut small = Vec::new();
        for child in &node.children {
            let rows = rows.get(&child.object).map_or(&[][..], Vec::as_slice);
            let dead_offsets = rows.iter().map(|row| dead_offsets(row, dead)).fold(0, u64::saturating_add);
            let noted = self.examined.get(&child.object).copied();
            let has_changed = noted.is_none_or(|noted| noted < dead_offsets);
            let is_small = small::is_small(child);
            if child.height > 0 {
                if has_changed && (dead_offsets > 0 || (is_small && scope == Scope::All)) {
                    found.unread.push(Page { child: child.clone(), dead_offsets });
                }
            } else if rows.iter().all(|row| row.extent.offsets.end <= dead.before(row.partition)) {
                found.tasks.push(Task { old: vec![child.clone()], has_live_records: false });
            } else if scope == Scope::Drops {
                continue;
            } else if has_changed && self.is_half_dead(child, rows, dead, dead_offsets).await? {
                found.tasks.push(Task { old: vec![child.clone()], has_live_records: true });
            } else if is_small && noted != Some(DAMAGED) {
                small.push(child);
            }
        }
        let groups = small::groups(&small, |group| small::are_neighbours(node, group));
        found.tasks.extend(groups.into_iter().map(|old| Task { old, has_live_records: true }));
        Ok(())
    }

    /// Whether whole blocks that are dead make up over half of an archive. Its directory is read only if its
    /// rows suggest so.
    async fn is_half_dead(
        &mut self,
        child: &Child,
        rows: &[&Row],
        dead: &DeadRecords,
        dead_offsets: u64,
    ) -> Result<bool> {
        let half = child.totals.record_bytes / 2;
        if rows.iter().map(|row| estimate_dead_bytes(row, dead)).sum::<u128>() <= half.into() {
            return Ok(false);
        }
        let Leadership { store, layout, .. } = self.committer.leadership();
        let archive = match ArchiveReader::open(store, *layout, child.object, child.size).await {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.pass_over(std::slice::from_ref(child), &error);
                return Ok(false);
            }
            opened => opened?,
        };
        let blocks =
            archive.block_rows().filter(|block| block.extent.offsets.end <= dead.before(block.partition));
        let is_half_dead = blocks.map(|block| block.extent.bytes).fold(0, u64::saturating_add) > half;
        if !is_half_dead {
            self.examined.insert(child.object, dead_offsets);
        }
        Ok(is_half_dead)
    }
}

/// How many of the first tasks one commit takes.
fn fitting_one_commit(tasks: &[Task]) -> usize {
    let mut count = 0;
    let mut copied_bytes = 0;
    for task in tasks.iter().take(COMMIT_ARCHIVES) {
        if copied_bytes >= COMMIT_BYTES {
            break;
        }
        if task.has_live_records {
            copied_bytes += task.old.iter().map(|child| child.size).sum::<u64>();
        }
        count += 1;
    }
    count
}

/// A row's bytes are taken to be spread evenly over its offsets. A single block can only go whole.
fn estimate_dead_bytes(row: &Row, dead: &DeadRecords) -> u128 {
    let dead_offsets = dead_offsets(row, dead);
    let all_offsets = row.extent.offsets.end - row.extent.offsets.start;
    if row.target == Target::Block && dead_offsets != all_offsets {
        return 0;
    }
    u128::from(row.extent.bytes) * u128::from(dead_offsets) / u128::from(all_offsets.max(1))
}

fn dead_offsets(row: &Row, dead: &DeadRecords) -> u64 {
    dead.before(row.partition).min(row.extent.offsets.end) - row.extent.offsets.start
}
