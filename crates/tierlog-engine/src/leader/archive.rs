//! Archiving a closed segment: its batches go up partition by partition, an archive for each retention class.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tierlog_bucket::archive::{ArchiveWriter, BLOCK_BYTES, SealedBlock};
use tierlog_bucket::runs::Run;
use tierlog_bucket::tree::{Editor, Extent, Node};
use tierlog_core::{ErrorKind, Offset, PartitionId, Position, Result, is_from_the_future};
use tierlog_local::{Entry, Segment};

use super::trims::{TrimHistory, Trims};
use super::{Leader, index_run};
use crate::log::{Fault, Inner, Log};
use crate::read::extent_of;

pub(super) const JOB: &str = "archiving";
/// The batches that one thread seals at a time.
const STEP_BYTES: u64 = 4 << 20;
const STEPS_AT_ONCE: usize = 2;
/// The longest retention of each class, in days. Then come the classes for any longer, for a limit in bytes,
/// and for ever.
const CLASS_DAYS: [u64; 4] = [1, 8, 32, 366];

/// A block to be.
#[derive(Clone)]
pub(crate) struct Planned {
    pub partition: PartitionId,
    pub extent: Extent,
}

pub(super) struct Archiver {
    leader: Arc<Leader>,
    /// Kept while uploads fail. Tail chunks go only once their segment is archived, so a bucket that they have filled
    /// would stay full for ever if an archive had to hold even the records whose grace is over.
    trims: Mutex<TrimHistory>,
}

impl Archiver {
    pub fn new(leader: &Arc<Leader>) -> Self {
        Self { leader: leader.clone(), trims: Mutex::default() }
    }

    /// Waits for a closed segment, and archives it.
    pub async fn next(self: Arc<Self>) -> Result<()> {
        let leader = &self.leader;
        let next = |inner: &mut Inner| {
            let archived = inner.view.archived();
            let segment = inner.view.after(archived).first()?;
            let is_next = inner.view.backlog.first().is_none_or(|range| range.start > segment.base());
            let is_closing = inner.refusal.as_ref().is_some_and(|why| why.kind() == ErrorKind::Closed);
            (is_next && !is_closing && inner.head.has_closed(segment)).then(|| (segment.clone(), archived))
        };
        let (segment, archived) = leader.log.until(next).await;
        let _uploading = leader.uploading.read().await;
        let positions = archived..segment.end();
        let left_out = self.trims.lock().past(leader.log.options.delete_grace);
        let mut archives = Node::default();
        let run = match upload(leader, &segment, &positions, left_out.clone(), &mut archives).await {
            Ok(run) => run,
            Err(error) if error.kind() == ErrorKind::Damaged => {
                return leader.log.mend(Fault { segment, error }).await;
            }
            Err(error) => {
                self.give_up_attempt(&archives).await;
                return Err(error);
            }
        };
        drop(segment);

        let mut change = leader.change(positions.end).await?;
        let mut editor = Editor::new(&leader.leadership);
        editor.add(Arc::make_mut(&mut change.contents.archives), archives).await?;
        change.contents.condemn(editor.unused, leader.log.host.now_ms());
        change.contents.runs.extend(run);
        change.contents.archived = positions.end;
        // What the archives leave out must be dead in the manifest that lists them.
        left_out.apply_to(&mut change.state);
        change.commit().await
    }

    /// Notes the trims, and deletes the archives that a failed attempt had finished, which no manifest has listed.
    /// If each attempt left its own to the sweep, they would take all the room that retention makes.
    async fn give_up_attempt(&self, finished: &Node) {
        let log = &self.leader.log;
        let wants_note = self.trims.lock().wants_note(log.options.delete_grace);
        if wants_note && let Ok(trims) = self.leader.synced_trims().await {
            self.trims.lock().note(trims);
        }
        let keys = Vec::from_iter(finished.children.iter().map(|archive| log.layout.key(archive.object)));
        let _swept_later_otherwise = log.store.delete(&keys).await;
    }
}

/// Adds each archive to `archives` as it is finished, and gives the index run.
async fn upload(
    leader: &Leader,
    segment: &Arc<Segment>,
    positions: &Range<Position>,
    left_out: Arc<Trims>,
    archives: &mut Node,
) -> Result<Option<Run>> {
    let log = &leader.log;
    let planning = segment.clone();
    let from = positions.start - segment.base();
    // Another disk may have ended a segment, and archived it, in the middle of this one.
    let is_new = move |partition, entry: &Entry| {
        u64::from(entry.place) >= from && entry.offsets().end > left_out.first(partition)
    };
    let mut blocks = log.host.blocking(move || plan(&planning, is_new)).await?;
    let mut classes = BTreeMap::<u8, Vec<Planned>>::new();
    {
        let catalog = log.catalog.read();
        blocks.retain(|block| !catalog.is_dead(block.partition));
        for block in &blocks {
            // A deleted topic goes soon.
            let class = catalog.topic_of(block.partition).map_or(0, |topic| {
                class_of(topic.settings.retention(log.options.retention), topic.settings.retention_bytes())
            });
            classes.entry(class).or_default().push(block.clone());
        }
    }

    for (class, blocks) in classes {
        let mut writer = ArchiveWriter::begin(&leader.leadership, positions.clone(), class).await?;
        let mut sealed = seal_all(log, segment, blocks);
        while let Some(step) = sealed.try_next().await? {
            for block in step {
                writer.push(block).await?;
            }
        }
        archives.append(writer.finish().await?);
    }
    index_run::upload(leader, segment, positions.clone(), blocks).await
}

fn class_of(age: Option<Duration>, bytes: Option<u64>) -> u8 {
    let timed = CLASS_DAYS.len() as u8;
    match (age, bytes) {
        (Some(age), _) => CLASS_DAYS.partition_point(|days| Duration::from_hours(24 * days) < age) as u8,
        (None, Some(_)) => timed + 1,
        (None, None) => timed + 2,
    }
}

/// Groups the wanted batches into blocks, in order of partition and offset.
pub(crate) fn plan(
    segment: &Segment,
    is_wanted: impl Fn(PartitionId, &Entry) -> bool,
) -> Result<Vec<Planned>> {
    let queue = segment.queue()?;
    let mut blocks = Vec::<Planned>::new();
    for (partition, entries) in queue.partitions() {
        let entries = entries.from(Offset(0)).filter(|entry| is_wanted(partition, entry));
        for extent in entries.map(extent_of) {
            match blocks.last_mut() {
                Some(last) if last.partition == partition && fits_after(&last.extent, &extent) => {
                    last.extent = last.extent.join(&extent);
                }
                _ => blocks.push(Planned { partition, extent }),
            }
        }
    }
    Ok(blocks)
}

/// Whether two runs of one partition's batches can share a block. A block has one broker time, its newest, so records
/// that follow some from the future would lose their own.
pub(crate) fn fits_after(earlier: &Extent, later: &Extent) -> bool {
    earlier.offsets.end == later.offsets.start
        && !is_from_the_future(earlier.broker_ms, later.broker_ms)
        && earlier.bytes.saturating_add(later.bytes) <= BLOCK_BYTES as u64
}

fn seal_all(
    log: &Log,
    segment: &Arc<Segment>,
    blocks: Vec<Planned>,
) -> stream::BoxStream<'static, Result<Vec<SealedBlock>>> {
    let mut steps = Vec::<Vec<Planned>>::new();
    let mut bytes = STEP_BYTES;
    for block in blocks {
        if bytes >= STEP_BYTES {
            bytes = 0;
            steps.push(Vec::new());
        }
        bytes += block.extent.bytes;
        steps.last_mut().expect("a step was begun").push(block);
    }
    let host = log.host.clone();
    let segment = segment.clone();
    let compress = log.options.compress;
    let start = move |step: Vec<Planned>| {
        let host = host.clone();
        let segment = segment.clone();
        async move { host.blocking(move || seal(&segment, step, compress)).await }
    };
    stream::iter(steps).map(start).buffered(STEPS_AT_ONCE).boxed()
}

/// Gathers each block's batches, and checks them on the way.
pub(crate) fn seal(segment: &Segment, blocks: Vec<Planned>, compress: bool) -> Result<Vec<SealedBlock>> {
    let frames = segment.frames();
    let queue = segment.queue()?;
    let mut batches = Vec::with_capacity(BLOCK_BYTES);
    let seal = |Planned { partition, extent }| {
        let entries =
            queue.partition(partition).into_iter().flat_map(|entries| entries.from(extent.offsets.start));
        batches.clear();
        for entry in entries.take_while(|entry| entry.base_offset < extent.offsets.end) {
            batches.extend_from_slice(segment.batch(&frames, partition, &entry)?.batch.bytes());
        }
        Ok(SealedBlock::new(partition, extent, &batches, compress))
    };
    blocks.into_iter().map(seal).collect()
}
