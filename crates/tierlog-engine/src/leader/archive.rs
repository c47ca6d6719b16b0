//! Archiving a closed segment: its batches go up partition by partition, an archive for each retention class.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_bucket::Leadership;
use tierlog_bucket::archive::{ArchiveWriter, BLOCK_BYTES, SealedBlock};
use tierlog_bucket::runs::Run;
use tierlog_bucket::tree::{Editor, Extent, Node};
use tierlog_core::{ErrorKind, Offset, PartitionId, Position, Result, async_trait, is_from_the_future};
use tierlog_local::{Entry, Segment};

use super::trims::{TrimHistory, Trims};
use super::{Committer, index_run};
use crate::job::Worker;
use crate::log::Locked;
use crate::options::Options;
use crate::read::LogReader;
use crate::snapshot::{SegmentError, extent_of};

/// The batches that one thread seals at a time.
const STEP_BYTES: u64 = 4 << 20;
const STEPS_AT_ONCE: usize = 2;
/// The longest retention of each class, in days. Then come the classes for any longer, for a limit in bytes,
/// and for ever.
const CLASS_DAYS: [u64; 4] = [1, 8, 32, 366];

#[derive(Clone)]
pub(crate) struct PlannedBlock {
    pub partition: PartitionId,
    pub extent: Extent,
}

pub(super) struct Archiver {
    reader: Arc<LogReader>,
    committer: Arc<Committer>,
    options: Arc<Options>,
    /// Kept while uploads fail. Tail chunks go only once their segment is archived, so a bucket that they have filled
    /// would stay full for ever if an archive had to hold even the records whose grace is over.
    trims: TrimHistory,
}

#[async_trait]
impl Worker for Archiver {
    async fn step(&mut self) -> Result<()> {
        let committer = self.committer.clone();
        let log = committer.log();
        let (segment, archived) = log.wait_for(|locked| next_segment(locked)).await;
        let _uploads = committer.begin_uploads().await;
        let positions = archived..segment.end();
        let left_out = self.trims.past(self.options.delete_grace);
        let mut archives = Node::default();
        let run = match self.upload(&segment, &positions, left_out.clone(), &mut archives).await {
            Ok(run) => run,
            Err(error) if error.kind() == ErrorKind::Damaged => {
                return self.reader.replace_segment(SegmentError { segment, error }).await;
            }
            Err(error) => {
                self.give_up_attempt(&archives).await;
                return Err(error);
            }
        };
        drop(segment);

        let mut next = committer.begin_with_state_at(positions.end).await?;
        let mut editor = Editor::new(committer.leadership());
        editor.add(Arc::make_mut(&mut next.contents.archives), archives).await?;
        next.contents.mark_for_deletion(editor.unused, log.host().now_ms());
        next.contents.runs.extend(run);
        next.contents.archived = positions.end;
        // What the archives leave out must be dead in the manifest that lists them.
        left_out.apply_to(&mut next.state);
        next.commit().await
    }
}

impl Archiver {
    pub fn new(reader: &Arc<LogReader>, committer: &Arc<Committer>, options: &Arc<Options>) -> Self {
        Self {
            reader: reader.clone(),
            committer: committer.clone(),
            options: options.clone(),
            trims: TrimHistory::default(),
        }
    }

    /// Adds each archive to `archives` as it is finished, and gives the index run.
    async fn upload(
        &self,
        segment: &Arc<Segment>,
        positions: &Range<Position>,
        left_out: Arc<Trims>,
        archives: &mut Node,
    ) -> Result<Option<Run>> {
        let log = self.reader.log();
        let leadership = self.committer.leadership();
        // An earlier leader may have ended a segment, and archived it, in the middle of this one.
        let first_place = positions.start - segment.base();
        let is_new = move |partition, entry: &Entry| {
            u64::from(entry.place) >= first_place && entry.offsets().end > left_out.first(partition)
        };
        let planning = segment.clone();
        let mut blocks = log.host().blocking(move || plan(&planning, is_new)).await?;

        for (class, blocks) in self.sort_into_classes(&mut blocks) {
            let mut writer = ArchiveWriter::begin(leadership, positions.clone(), class).await?;
            let mut sealed = seal_all(leadership, segment, blocks, self.options.compress);
            while let Some(step) = sealed.try_next().await? {
                for block in step {
                    writer.push(block).await?;
                }
            }
            archives.append(writer.finish().await?);
        }
        index_run::upload(leadership, segment, positions.clone(), blocks).await
    }

    /// Gives the blocks of each retention class. Those of purged partitions are dropped from `blocks`.
    fn sort_into_classes(&self, blocks: &mut Vec<PlannedBlock>) -> BTreeMap<u8, Vec<PlannedBlock>> {
        let catalog = self.reader.log().catalog().read();
        blocks.retain(|block| !catalog.is_dead(block.partition));
        let mut classes = BTreeMap::<u8, Vec<PlannedBlock>>::new();
        for block in blocks {
            let class = match catalog.topic_of(block.partition).map(|topic| &topic.settings) {
                Ok(settings) => {
                    class_of(settings.retention(self.options.retention), settings.retention_bytes())
                }
                // A deleted topic goes soon.
                Err(_) => 0,
            };
            classes.entry(class).or_default().push(block.clone());
        }
        classes
    }

    /// Notes the trims, and deletes the archives that a failed attempt had finished, which no manifest has listed.
    /// If each attempt left its own to the sweep, they would take all the room that retention makes.
    async fn give_up_attempt(&mut self, finished: &Node) {
        if self.trims.wants_note(self.options.delete_grace)
            && let Ok(trims) = Trims::fsynced(self.reader.log()).await
        {
            self.trims.note(trims);
        }
        let Leadership { store, layout, .. } = self.committer.leadership();
        let keys = Vec::from_iter(finished.children.iter().map(|archive| layout.key(archive.object)));
        // The sweep finds any that are left.
        let _ = store.delete(&keys).await;
    }
}

/// The closed segment that follows the archives, and where they end.
fn next_segment(locked: &Locked) -> Option<(Arc<Segment>, Position)> {
    let snapshot = locked.snapshot();
    let segment = snapshot.unarchived_segments().first()?;
    let is_next = snapshot.unrestored().first().is_none_or(|range| range.start > segment.base());
    let is_ready = is_next && !locked.health().is_closing() && locked.appender().has_closed(segment);
    is_ready.then(|| (segment.clone(), snapshot.archived()))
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
) -> Result<Vec<PlannedBlock>> {
    let queue = segment.queue()?;
    let mut blocks = Vec::<PlannedBlock>::new();
    for (partition, entries) in queue.partitions() {
        let entries = entries.from(Offset(0)).filter(|entry| is_wanted(partition, entry));
        for extent in entries.map(extent_of) {
            match blocks.last_mut() {
                Some(last) if last.partition == partition && fits_after(&last.extent, &extent) => {
                    last.extent = last.extent.join(&extent);
                }
                _ => blocks.push(PlannedBlock { partition, extent }),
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
    leadership: &Leadership,
    segment: &Arc<Segment>,
    blocks: Vec<PlannedBlock>,
    compress: bool,
) -> stream::BoxStream<'static, Result<Vec<SealedBlock>>> {
    let mut steps = Vec::<Vec<PlannedBlock>>::new();
    let mut bytes = STEP_BYTES;
    for block in blocks {
        if bytes >= STEP_BYTES {
            bytes = 0;
            steps.push(Vec::new());
        }
        bytes += block.extent.bytes;
        steps.last_mut().expect("a step was begun").push(block);
    }
    let host = leadership.store.host().clone();
    let segment = segment.clone();
    let start = move |step: Vec<PlannedBlock>| {
        let host = host.clone();
        let segment = segment.clone();
        async move { host.blocking(move || seal(&segment, step, compress)).await }
    };
    stream::iter(steps).map(start).buffered(STEPS_AT_ONCE).boxed()
}

/// Gathers each block's batches, and checks them on the way.
pub(crate) fn seal(segment: &Segment, blocks: Vec<PlannedBlock>, compress: bool) -> Result<Vec<SealedBlock>> {
    let frames = segment.frames();
    let queue = segment.queue()?;
    let mut batches = Vec::with_capacity(BLOCK_BYTES);
    let seal = |PlannedBlock { partition, extent }| {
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
