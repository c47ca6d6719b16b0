//! Archiving a closed segment: its batches go up partition by partition, an archive for each retention class.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tierlog_bucket::Leadership;
use tierlog_bucket::archive::ArchiveWriter;
use tierlog_bucket::runs::Run;
use tierlog_bucket::tree::{Editor, Node};
use tierlog_core::{ErrorKind, Position, Result, async_trait};
use tierlog_local::{Entry, Segment};

use super::kept_blocks::KeptBlocks;
use super::segment_blocks::{self, BlockSource, PlannedBlock};
use super::trims::{TrimHistory, Trims};
use super::{Committer, index_run};
use crate::job::{Job, Worker};
use crate::log::{Locked, Progress};
use crate::options::Options;
use crate::read::LogReader;
use crate::snapshot::SegmentError;

/// Compressing this much a second time is quicker than waiting for its chunk.
const NOT_WORTH_WAITING_BYTES: u64 = 1 << 20;
/// The longest retention of each class, in days. Then come the classes for any longer, for a limit in bytes,
/// and for ever.
const CLASS_DAYS: [u64; 4] = [1, 8, 32, 366];
/// Compacted topics have the class after those. Their archives are rewritten often, and should hold nothing else.
pub(crate) const COMPACTED_CLASS: u8 = CLASS_DAYS.len() as u8 + 3;

pub(super) struct Archiver {
    reader: Arc<LogReader>,
    committer: Arc<Committer>,
    options: Arc<Options>,
    kept_blocks: Arc<KeptBlocks>,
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
        self.wait_for_chunks(segment.end()).await;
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
    pub fn new(
        reader: &Arc<LogReader>,
        committer: &Arc<Committer>,
        options: &Arc<Options>,
        kept_blocks: Arc<KeptBlocks>,
    ) -> Self {
        Self {
            reader: reader.clone(),
            committer: committer.clone(),
            options: options.clone(),
            kept_blocks,
            trims: TrimHistory::default(),
        }
    }

    /// Lets the tail's upload compress a segment's blocks first, so that they are compressed only once. If that upload
    /// fails, the archive goes ahead, and stands in for the chunks.
    async fn wait_for_chunks(&self, end: Position) {
        let log = self.reader.log();
        let leaves_blocks = self.options.compress && log.lock().ledger().is_some();
        if !leaves_blocks || end - log.progress().uploaded <= NOT_WORTH_WAITING_BYTES {
            return;
        }
        let is_failing =
            |locked: &Locked| locked.health().first_failure_of(&[Job::CheckTail, Job::UploadTail]).is_some();
        tokio::select! {
            biased;
            // This fails after a failed fsync, which need not keep a closed segment from its archive.
            _ = log.make_durable(Progress::uploaded(end)) => {}
            () = log.wait_until(is_failing) => {}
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
        let kept = self.kept_blocks.take(segment.base());
        let boundaries = kept.as_ref().map(|kept| kept.boundaries()).unwrap_or_default();
        let planning = segment.clone();
        let plan = move || segment_blocks::plan(&planning, is_new, &boundaries);
        let mut blocks = log.host().blocking(plan).await?;
        let source = BlockSource::new(segment.clone(), self.options.compress).with_kept(kept);

        for (class, blocks) in self.sort_into_classes(&mut blocks) {
            let mut writer = ArchiveWriter::begin(leadership, positions.clone(), class).await?;
            let mut sealed = source.seal_all(log.host(), blocks);
            while let Some(step) = sealed.try_next().await? {
                for block in step {
                    writer.push(block).await?;
                }
            }
            archives.append(writer.finish().await?);
        }
        blocks.retain(|block| !block.partition.is_abort_index());
        index_run::upload(leadership, segment, positions.clone(), blocks).await
    }

    /// Gives the blocks of each retention class. Those of purged partitions are dropped from `blocks`.
    fn sort_into_classes(&self, blocks: &mut Vec<PlannedBlock>) -> BTreeMap<u8, Vec<PlannedBlock>> {
        let catalog = self.reader.log().catalog().read();
        blocks.retain(|block| !catalog.is_dead(block.partition));
        let mut classes = BTreeMap::<u8, Vec<PlannedBlock>>::new();
        for block in blocks {
            let class = match catalog.topic_of(block.partition.visible()).map(|topic| &topic.settings) {
                Ok(settings) if settings.compaction().is_some() => COMPACTED_CLASS,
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
        self.kept_blocks.clear();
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
