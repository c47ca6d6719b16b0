//! Dropping dead archives, rewriting those that are over half dead, and merging small ones.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tierlog_bucket::archive::ArchiveReader;
use tierlog_bucket::layout::Object;
use tierlog_bucket::tree::{Child, Editor, Node, Row, Target};
use tierlog_core::{Error, ErrorKind, Position, Result};

use super::{Deaths, rewrite, runs};
use crate::leader::Leader;

/// An archive with less than this of batches is small.
const SMALL_BYTES: u64 = 64 << 20;
/// How many small archives become one.
const FAN_IN: usize = 8;
/// One commit replaces at most this many archives, and copies about this much at most.
const STEP_ARCHIVES: usize = 256;
const STEP_BYTES: u64 = 512 << 20;

/// Archives that one new archive, or none, is to replace.
struct Task {
    old: Vec<Child>,
    has_live_records: bool,
}

/// Which tasks a step looks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    All,
    /// Only those that upload no archive.
    Drops,
}

pub(super) struct Compaction {
    leader: Arc<Leader>,
    /// The objects in which there was nothing to do, by how many of their offsets were dead at the time.
    settled: Mutex<BTreeMap<Object, u64>>,
}

impl Compaction {
    pub fn new(leader: &Arc<Leader>) -> Self {
        Self { leader: leader.clone(), settled: Mutex::default() }
    }

    pub async fn pass(self: Arc<Self>) -> Result<()> {
        tokio::time::sleep(super::interval(&self.leader.log.options)).await;
        self.forget_condemned();
        self.commit_trims().await?;
        let outcome = self.finish(Scope::All).await;
        if outcome.is_err() {
            // In a full bucket every rewrite fails until the dead archives have gone.
            self.finish(Scope::Drops).await?;
        }
        outcome
    }

    async fn finish(&self, scope: Scope) -> Result<()> {
        while self.step(scope).await? {}
        Ok(())
    }

    /// The archiver replaces pages too, each time that it folds archives into one.
    fn forget_condemned(&self) {
        let manifest = self.leader.log.manifest();
        let mut settled = self.settled.lock();
        for condemned in &manifest.contents.condemned {
            settled.remove(&condemned.object);
        }
    }

    /// Commits the state if the log has trims that the manifest does not, of records in this log's archives or an
    /// earlier log's. They wait until they are shipped, unless shipping fails.
    async fn commit_trims(&self) -> Result<()> {
        let log = &self.leader.log;
        let manifest = log.manifest();
        let trims_archives = |state: &crate::state::LogState| {
            let placement = log.catalog.placement();
            state.partitions.iter().any(|(id, partition)| {
                let archived = manifest.contents.archives.end_of(*id).max(placement.assignment(*id).from);
                manifest.state.offsets(*id).start < partition.first.min(archived.min(partition.next))
            })
        };
        let uploads_fail = self.leader.uploads_fail();
        let has_shipped = log.look(|inner| inner.ship.done > manifest.state.position);
        if !(has_shipped || uploads_fail) || !log.look(|inner| trims_archives(&inner.state)) {
            return Ok(());
        }
        let unshipped = if uploads_fail { self.leader.synced_trims().await.ok() } else { None };
        let mut change = self.leader.change(Position(0)).await?;
        if let Some(trims) = unshipped {
            trims.apply_to(&mut change.state);
        }
        if trims_archives(&change.state) { change.commit().await } else { Ok(()) }
    }

    /// Does one commit's worth of work, and says whether there was any.
    async fn step(&self, scope: Scope) -> Result<bool> {
        let Leader { log, leadership, uploading, .. } = &*self.leader;
        let began = tokio::time::Instant::now();
        let deaths = Deaths::committed(log);
        let manifest = log.manifest();
        let tasks = self.find_tasks(&manifest.contents.archives, &deaths, scope).await?;
        if tasks.is_empty() {
            return Ok(false);
        }

        let uploading = uploading.read().await;
        let mut changes = BTreeMap::new();
        let mut dropped = Vec::new();
        let mut outcome = Ok(true);
        for Task { old, has_live_records } in tasks {
            let new = match has_live_records {
                false => Node::default(),
                true => match rewrite::live_blocks(&self.leader, &old, &deaths).await {
                    Err(error) if error.kind() == ErrorKind::Damaged => {
                        self.pass_over(&old, error);
                        continue;
                    }
                    // The archives that are already written are committed, or each retry would leave a copy of them.
                    Err(error) => {
                        outcome = Err(error);
                        break;
                    }
                    Ok(rewritten) => rewritten,
                },
            };
            let before: u64 = old.iter().map(|child| child.totals.record_bytes).sum();
            dropped.push((rewrite::positions(&old), before.saturating_sub(new.totals().record_bytes)));
            changes.extend(old.iter().map(|child| (child.object, Node::default())));
            changes.insert(old[0].object, new);
        }
        if !changes.is_empty() {
            let mut change = self.leader.change(Position(0)).await?;
            let mut editor = Editor::new(leadership);
            editor.replace(Arc::make_mut(&mut change.contents.archives), changes).await?;
            self.settled.lock().retain(|object, _| editor.unused.iter().all(|(unused, _)| unused != object));
            change.contents.condemn(editor.unused, log.host.now_ms());
            for (positions, bytes) in dropped {
                runs::note_dropped(&mut change.contents.runs, &positions, bytes);
            }
            change.commit().await?;
        }
        drop(uploading);
        // Resting for as long as it has worked leaves half of the bucket's speed to writes and reads.
        tokio::time::sleep(began.elapsed()).await;
        outcome
    }

    /// Reports damage, and reads these objects no more, so that it does not stop the work on all others.
    fn pass_over(&self, damaged: &[Child], error: Error) {
        self.settled.lock().extend(damaged.iter().map(|child| (child.object, u64::MAX)));
        drop(self.leader.log.note("rewriting archives", Err::<(), _>(error)));
    }

    /// Looks through the root, and the pages in which something has died or archives are small.
    async fn find_tasks(&self, root: &Arc<Node>, deaths: &Deaths, scope: Scope) -> Result<Vec<Task>> {
        let store = &self.leader.log.store;
        let mut tasks = Vec::new();
        let mut pages = Vec::<(Child, u64)>::new();
        let mut node = Node::clone(root);
        let mut reading: Option<(Child, u64)> = None;
        loop {
            let found = tasks.len();
            let pending = pages.len();
            let rows = node.rows_by_object();
            let mut small = Vec::new();
            for child in &node.children {
                let rows = rows.get(&child.object).map_or(&[][..], Vec::as_slice);
                let dead_offsets =
                    rows.iter().map(|row| dead_offsets(row, deaths)).fold(0, u64::saturating_add);
                let noted = self.settled.lock().get(&child.object).copied();
                let is_news = noted.is_none_or(|noted| noted < dead_offsets);
                let is_small = child.totals.record_bytes < SMALL_BYTES.saturating_mul(child.totals.archives);
                if child.height > 0 {
                    if is_news && (dead_offsets > 0 || (is_small && scope == Scope::All)) {
                        pages.push((child.clone(), dead_offsets));
                    }
                } else if rows.iter().all(|row| row.extent.offsets.end <= deaths.before(row.partition)) {
                    tasks.push(Task { old: vec![child.clone()], has_live_records: false });
                } else if scope == Scope::Drops {
                    continue;
                } else if is_news && self.is_half_dead(child, rows, deaths, dead_offsets).await? {
                    tasks.push(Task { old: vec![child.clone()], has_live_records: true });
                } else if is_small && noted != Some(u64::MAX) {
                    small.push(child);
                }
            }
            tasks.extend(merges(&node, &small));
            if let Some((page, dead_offsets)) =
                reading.filter(|_| scope == Scope::All && (found, pending) == (tasks.len(), pages.len()))
            {
                self.settled.lock().insert(page.object, dead_offsets);
            }

            let mut copied = 0;
            let within = tasks.iter().take(STEP_ARCHIVES).take_while(|task| {
                let bytes =
                    task.old.iter().map(|child| child.size).sum::<u64>() * u64::from(task.has_live_records);
                let before = copied;
                copied += bytes;
                before < STEP_BYTES
            });
            let within = within.count();
            reading = pages.pop().filter(|_| within == tasks.len());
            let Some((page, _)) = &reading else {
                tasks.truncate(within);
                return Ok(tasks);
            };
            // A page of an earlier root may be missing only because it has been replaced.
            let is_present = || Arc::ptr_eq(root, &self.leader.log.manifest().contents.archives);
            node = match page.read_page(store, self.leader.log.layout).await {
                Err(error) if error.kind() == ErrorKind::Damaged && is_present() => {
                    self.pass_over(std::slice::from_ref(page), error);
                    reading = None;
                    Node::default()
                }
                read => read?,
            };
        }
    }

    /// Whether whole blocks that are dead make up over half of an archive. Its directory is read only if its
    /// rows suggest so.
    async fn is_half_dead(&self, child: &Child, rows: &[&Row], deaths: &Deaths, dead: u64) -> Result<bool> {
        let guess = |row: &&Row| {
            let dead = dead_offsets(row, deaths);
            let all = row.extent.offsets.end - row.extent.offsets.start;
            let has_dead_blocks = row.target != Target::Block || dead == all;
            u128::from(row.extent.bytes) * u128::from(dead) * u128::from(has_dead_blocks)
                / u128::from(all.max(1))
        };
        let half = child.totals.record_bytes / 2;
        if rows.iter().map(guess).sum::<u128>() <= half.into() {
            return Ok(false);
        }
        let log = &self.leader.log;
        let archive = match ArchiveReader::open(&log.store, log.layout, child.object, child.size).await {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                self.pass_over(std::slice::from_ref(child), error);
                return Ok(false);
            }
            opened => opened?,
        };
        let blocks =
            archive.block_rows().filter(|block| block.extent.offsets.end <= deaths.before(block.partition));
        let is_half_dead = blocks.map(|block| block.extent.bytes).fold(0, u64::saturating_add) > half;
        if !is_half_dead {
            self.settled.lock().insert(child.object, dead);
        }
        Ok(is_half_dead)
    }
}

fn dead_offsets(row: &Row, deaths: &Deaths) -> u64 {
    deaths.before(row.partition).min(row.extent.offsets.end) - row.extent.offsets.start
}

/// Groups of small archives of one class and of like size, so that a byte is copied only a few times.
fn merges(node: &Node, small: &[&Child]) -> Vec<Task> {
    let mut tasks = Vec::new();
    for class in small.iter().map(|child| child.class).collect::<BTreeSet<_>>() {
        let alike: Vec<_> = small.iter().copied().filter(|child| child.class == class).collect();
        let mut rest = &alike[..];
        while let Some(group) = rest.get(..FAN_IN) {
            let sizes = || group.iter().map(|child| child.totals.record_bytes);
            let merges =
                sizes().max().unwrap_or_default() <= sizes().sum::<u64>() / 4 && are_neighbours(node, group);
            if merges {
                tasks.push(Task { old: group.iter().copied().cloned().collect(), has_live_records: true });
            }
            rest = &rest[if merges { FAN_IN } else { 1 }..];
        }
    }
    tasks
}

/// Whether no other archive has records of a partition between those that these have.
fn are_neighbours(node: &Node, group: &[&Child]) -> bool {
    let is_in = |row: &Row| group.iter().any(|child| child.object == row.object);
    node.rows.chunk_by(|one, next| one.partition == next.partition).all(|rows| {
        rows.chunk_by(|one, next| is_in(one) == is_in(next)).filter(|run| is_in(&run[0])).count() <= 1
    })
}
