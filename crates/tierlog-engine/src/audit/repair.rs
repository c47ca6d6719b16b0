//! Repairing a damaged log. A record that has a sound copy on the disk or in the bucket is kept. The others are
//! recorded in the manifest as given up. What that means for transactions is left to [`transactions`].

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tierlog_bucket::archive::{ArchiveReader, ArchiveWriter, BlockRef};
use tierlog_bucket::layout::Layout;
use tierlog_bucket::tree::{Child, Editor, Node, Row};
use tierlog_bucket::{Claim, Leadership, Store};
use tierlog_core::{ErrorKind, LogId, Offset, PartitionId, Result, err};
use tierlog_local::frame::{Content, Event};
use tierlog_local::{DataDir, Entry};
use tierlog_runtime::{Host, Running};

use super::objects::{Damage, Place, check_block};
use super::verify::{Progress, Survey};
use super::{Finding, Report, transactions, with_topic_names};
use crate::coverage::Coverage;
use crate::leader::Leader;
use crate::leader::segment_blocks::{self, BlockSource};
use crate::options::Options;
use crate::shared::Shared;
use crate::start::{self, Claimed, Losses};
use crate::state::{LogState, PartitionState};

/// Says what [`repair`] would give up, from the bucket and the data directory together. It changes neither.
pub async fn assess(options: Options, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Result<Report> {
    assess_on(options, Host::new()?, Arc::new(progress)).await
}

pub(crate) fn assess_on(
    options: Options,
    host: Host,
    progress: Progress,
) -> BoxFuture<'static, Result<Report>> {
    Box::pin(async move {
        let options = options.for_a_command();
        let running = Running(host.clone());
        let work = async move {
            let store = Store::connect(&options.bucket, host.clone(), false)?;
            let surveys = Survey::of_all(&options, &store, progress).await?;
            let with_disk = move |mut survey: Survey| -> Result<Report> {
                let path = DataDir::path_of(&options.data_dir, survey.log);
                add_disk(&mut survey, &path)?;
                Ok(survey.report())
            };
            host.blocking(move || surveys.into_iter().map(with_disk).sum()).await
        };
        running.0.run(work).await
    })
}

/// Counts the sound frames of a data directory as copies, and its damage as findings.
fn add_disk(survey: &mut Survey, path: &Path) -> Result<()> {
    if !path.is_dir() {
        return Ok(());
    }
    let dir = DataDir::open(path, None)?;
    let is_last_leaders_disk =
        dir.identity()?.is_some_and(|identity| identity.claims.contains(&survey.manifest.claim));
    if !is_last_leaders_disk {
        return Ok(());
    }
    // The records that were never sent to the bucket should be on this disk.
    survey.seen.damage.retain(|damage| !matches!(damage.place, Place::Disk));
    if dir.bases()?.is_empty() {
        return Ok(());
    }
    let Survey { state, seen, manifest, .. } = survey;
    // A checkpoint that is missing or cannot be read counts as an empty one.
    let checkpoint = dir.checkpoint::<LogState>().ok().flatten().unwrap_or_default();
    for (id, saved) in checkpoint.partitions {
        let partition = state.partitions.entry(id).or_default();
        partition.first = partition.first.max(saved.first);
        partition.next = partition.next.max(saved.next);
    }
    let damaged_places = tierlog_local::readable_frames(path, |frame, _| {
        match frame.content()? {
            Content::Batch(stored) => {
                let partition = state.partitions.entry(stored.partition).or_default();
                partition.next = partition.next.max(stored.batch.end_offset());
                let offsets = stored.batch.base_offset()..stored.batch.end_offset();
                if offsets.start >= manifest.contents.removed.rewritten_until(stored.partition) {
                    seen.sound.add(stored.partition, offsets);
                }
                if frame.position >= state.position {
                    seen.exposed.add_batch(&stored);
                }
            }
            Content::Event(trim @ Event::Trim(..)) => state.add_event(trim),
            Content::Event(_) => {}
        }
        Ok(())
    })?;
    for damage in damaged_places {
        seen.add_damage(err!(Damaged, "{damage}"), Place::Disk);
    }
    Ok(())
}

/// Becomes the leader of the logs, repairs what it can, and gives up the rest for good. In the report, `lost` is what
/// it gave up. If it is interrupted, run it again on the same data directory.
pub async fn repair(options: Options, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Result<Report> {
    repair_on(options, Host::new()?, Arc::new(progress)).await
}

pub(crate) fn repair_on(
    options: Options,
    host: Host,
    progress: Progress,
) -> BoxFuture<'static, Result<Report>> {
    Box::pin(async move {
        let mut options = options.for_a_command();
        // Local copies may be needed for damaged archives.
        options.local_size = u64::MAX;
        options.local_age = Duration::MAX;
        let running = Running(host.clone());
        let work = async move {
            let shared = Shared::for_writing(options, host, None, None).await?;
            let mut reports = Vec::new();
            let logs = shared.catalog.placement().logs();
            for id in logs {
                if let Some(losses) = needs_repair(&shared, id, progress.clone()).await? {
                    reports.push(repair_log(&shared, id, losses, progress.clone()).await?);
                }
            }
            Ok((shared, reports.into_iter().sum()))
        };
        let (shared, report) = running.0.run(work).await?;
        shared.close().await;
        Ok(report)
    })
}

/// Returns `None` for a cluster's log that is sound and was last led from another disk. That disk may have records
/// which the bucket lacks, and a repair from here would give them up for nothing.
async fn needs_repair(shared: &Arc<Shared>, id: LogId, progress: Progress) -> Result<Option<Losses>> {
    if !shared.catalog.placement().is_cluster() {
        return Ok(Some(Losses::Accept(Vec::new())));
    }
    let newest = Claim::newest(&shared.store, Layout(id)).await?;
    if let Some(address) = start::live_leader(shared, newest.as_ref()).await {
        return Err(err!(
            Config,
            "the broker at {address:?} is running; stop every broker of the cluster first"
        ));
    }
    let survey = Survey::of(&shared.options, &shared.store, Layout(id), progress).await?;
    let is_last_leaders_disk = shared.identity(id).await?.claims.contains(&survey.manifest.claim);
    if is_last_leaders_disk {
        return Ok(Some(Losses::Accept(Vec::new())));
    }
    if survey.report().is_sound() {
        return Ok(None);
    }
    let left_behind = format!(
        "another broker's disk last had log {id}; what it had not uploaded is left to tierlog salvage"
    );
    Ok(Some(Losses::Accept(vec![left_behind])))
}

async fn repair_log(
    shared: &Arc<Shared>,
    id: LogId,
    mut losses: Losses,
    progress: Progress,
) -> Result<Report> {
    let claimed = Claimed::unless_led(shared, id).await?;
    let earlier_doubt = claimed.in_doubt();
    let leader = claimed.open(None, &mut losses).await?;
    let mut report = repair_bucket(&leader, progress).await?;
    let in_doubt = transactions::repair(&leader, earlier_doubt).await?;
    report.in_doubt = with_topic_names(&shared.catalog.read(), &in_doubt);
    if let Losses::Accept(met) = losses {
        report.findings.splice(..0, met.into_iter().map(|problem| Finding { problem, holds: Vec::new() }));
    }
    leader.close().await?;
    Ok(report)
}

/// Rewrites damaged archives, drops damaged index runs, and commits a manifest that lists what was given up.
async fn repair_bucket(leader: &Arc<Leader>, progress: Progress) -> Result<Report> {
    let log = leader.log();
    let Leadership { store, layout, .. } = leader.leadership();
    if leader.options().offload {
        leader.offload(false).await?;
    }
    let mut survey = Survey::of(leader.options(), store, *layout, progress).await?;
    store.check_none_offline().map_err(|error| error.context("a repair would give up what is not lost"))?;
    survey.state = log.lock().state().clone();
    survey.seen.damage.retain(|damage| !matches!(damage.place, Place::Disk));
    let snapshot = log.snapshot();
    let on_disk = move || {
        let mut sound = Coverage::default();
        for segment in snapshot.unarchived_segments() {
            for block in segment_blocks::plan(segment, |_, _| true, &[])? {
                sound.add(block.partition, block.extent.offsets);
            }
        }
        Ok(sound.spans())
    };
    for (partition, offsets) in log.host().blocking(on_disk).await? {
        survey.seen.sound.add(partition, offsets);
    }

    let mut archives = BTreeMap::new();
    let mut damaged_runs = Vec::new();
    for Damage { error, place } in &survey.seen.damage {
        match place {
            Place::Tree(child, rows) if child.height == 0 => {
                let rewritten = rewrite(leader, child, rows, &mut survey.seen.sound).await?;
                archives.insert(child.object, rewritten);
            }
            Place::Run(object) => damaged_runs.push(*object),
            Place::Tree(..) | Place::Tail(_) | Place::Disk | Place::Other => {
                return Err(err!(
                    Damaged,
                    "{error}; a repair cannot make that again: put it back from a backup"
                ));
            }
        }
    }

    let report = survey.report();
    let mut next = leader.committer().begin().await?;
    let mut given_up = Coverage::from_iter(survey.missing(&survey.seen.sound));
    // Even once they are trimmed, these tell readers that their index has entries out of order.
    given_up.extend(next.contents.given_up.iter().filter(|(id, _)| id.is_abort_index()).cloned());
    let given_up = given_up.spans();
    let mut in_doubt = Coverage::from_iter(next.contents.in_doubt.clone());
    in_doubt.extend(survey.reach_of_lost_aborts(&survey.lost()));
    next.contents.in_doubt = in_doubt.spans();
    let mut editor = Editor::new(leader.leadership());
    editor.replace(Arc::make_mut(&mut next.contents.archives), archives).await?;
    let mut unused = editor.unused;
    for run in next.contents.runs.extract_if(.., |run| damaged_runs.contains(&run.object)) {
        unused.push((run.object, run.size));
    }
    next.contents.mark_for_deletion(unused, log.host().now_ms());
    if !damaged_runs.is_empty() {
        // Which records those runs indexed is not known, so lookups must scan every record written so far.
        let unindex =
            |partition: &mut PartitionState| partition.note_unindexed(partition.first..partition.next);
        next.state.partitions.values_mut().for_each(unindex);
        let mut locked = log.lock();
        for partition in Vec::from_iter(locked.state().partitions.keys().copied()) {
            locked.correct_partition(partition, unindex);
        }
    }
    let all_given_up = with_topic_names(&survey.catalog, &given_up);
    next.contents.given_up = given_up;
    next.commit().await?;
    Ok(Report { given_up: all_given_up, ..report })
}

/// Writes an archive again, from its sound blocks and from what the disk has of the others.
async fn rewrite(leader: &Leader, old: &Child, rows: &[Row], sound: &mut Coverage) -> Result<Node> {
    let Leadership { store, layout, .. } = leader.leadership();
    let archive = match ArchiveReader::open(store, *layout, old.object, old.size).await {
        Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
        opened => opened.ok().filter(|archive| archive.rows == rows),
    };
    let mut writer = ArchiveWriter::begin(leader.leadership(), old.positions.clone(), old.class).await?;
    match &archive {
        None => {
            for row in rows {
                copy_from_disk(leader, &mut writer, row.partition, row.extent.offsets.clone(), sound).await?;
            }
        }
        Some(archive) => {
            let mut blocks = archive.blocks();
            for Row { partition, extent, range, .. } in archive.block_rows().collect::<Vec<_>>() {
                let block = &BlockRef { extent, range };
                let read = blocks.read(partition, block).await;
                match read.and_then(|sealed| check_block(&sealed).map(|_| sealed)) {
                    Ok(sealed) => writer.push(sealed).await?,
                    Err(error) if error.kind() != ErrorKind::Damaged => return Err(error),
                    Err(_) => {
                        let offsets = block.extent.offsets.clone();
                        copy_from_disk(leader, &mut writer, partition, offsets, sound).await?;
                    }
                }
            }
        }
    }
    let written = writer.finish().await?;
    Ok(if written.rows.is_empty() { Node::default() } else { written })
}

/// Writes what the local segments have of `offsets` to an archive, and adds that to `sound`.
async fn copy_from_disk(
    leader: &Leader,
    writer: &mut ArchiveWriter,
    partition: PartitionId,
    offsets: Range<Offset>,
    sound: &mut Coverage,
) -> Result<()> {
    let log = leader.log();
    let compress = leader.options().compress;
    let segments = log.snapshot().segments().to_vec();
    // The disk's form of rewritten offsets would bring back erased records, and keys whose tombstones have gone.
    let offsets = offsets.start.max(log.snapshot().removed().rewritten_until(partition))..offsets.end;
    for segment in segments {
        let planning = segment.clone();
        let offsets = offsets.clone();
        let is_wanted = move |of, entry: &Entry| of == partition && offsets.contains(&entry.base_offset);
        let plan = move || segment_blocks::plan(&planning, is_wanted, &[]);
        for block in empty_if_damaged(log.host().blocking(plan).await)? {
            let source = BlockSource::new(segment.clone(), compress);
            let seal = move || source.seal(vec![block]);
            for sealed in empty_if_damaged(log.host().blocking(seal).await)? {
                sound.add(partition, sealed.extent().offsets.clone());
                writer.push(sealed).await?;
            }
        }
    }
    Ok(())
}

fn empty_if_damaged<T>(copies: Result<Vec<T>>) -> Result<Vec<T>> {
    match copies {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(Vec::new()),
        copies => copies,
    }
}
