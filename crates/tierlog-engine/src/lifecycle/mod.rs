//! The rest of a record's life. Retention makes it dead at once, and its space returns in the background. Compaction,
//! erasure and purging take it out of an archive that lives on, each as a [`filter`] of the one [`rewriter`].

mod abort_indexes;
mod archives;
mod candidates;
mod clock;
mod commits;
mod compaction;
mod dead;
mod delete;
mod dry_run;
mod erase;
mod expiry;
mod filter;
mod index_runs;
mod local_only;
mod moved_away;
mod purge;
mod retention;
mod rewrite;
mod rewriter;
mod small;
mod survivors;
mod sweep;
mod tasks;
mod visit;

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::ErrorKind;
use tokio::sync::Mutex;

use self::clock::Clock;
use self::rewriter::Rewriter;
use crate::earlier_logs::EarlierLogs;
use crate::job::Job;
use crate::leader::Leader;
use crate::log::Log;
use crate::options::Options;

/// Each try of a job that meets damage may download gigabytes first, so it rests for this many intervals.
const INTERVALS_AFTER_DAMAGE: u32 = 30;

/// Work that a job does at an interval, and that a command may ask for in between.
struct Periodic<T> {
    log: Arc<Log>,
    work: Arc<Mutex<T>>,
    interval: Duration,
}

/// Starts retention, and the jobs that give space back.
pub(crate) fn start(leader: &Arc<Leader>, earlier_logs: &Arc<EarlierLogs>) {
    let log = leader.log();
    let writer = leader.writer();
    let committer = leader.committer();
    let options = leader.options();
    let interval = interval(options);
    let grace = options.delete_grace;
    let clock = Arc::new(Clock::new(log));
    let rewriter = Rewriter::new(leader);
    let retention = Arc::new(Mutex::new(retention::Retention::new(leader, earlier_logs, &clock)));
    let moved_trimmer = moved_away::Trimmer {
        writer: writer.clone(),
        store: leader.leadership().store.clone(),
        interval: other_logs_interval(options),
    };
    log.repeat(Job::Retention, Periodic { log: log.clone(), work: retention.clone(), interval });
    log.repeat(Job::MergeArchives, archives::ArchiveMerger::new(&rewriter, interval));
    log.repeat(Job::MergeIndexRuns, index_runs::RunMerger(rewriter.clone()));
    log.repeat(Job::TrimMovedPartitions, moved_trimmer);
    log.repeat(Job::TrimAbortIndexes, abort_indexes::Trimmer::new(leader, interval));
    log.repeat(Job::DropCommits, commits::CommitDropper::new(writer, interval));
    log.repeat(Job::DeleteObjects, delete::Deleter::new(committer, &clock, interval, grace));
    log.repeat(Job::SweepOrphans, sweep::Sweeper::new(committer, interval, grace));
    if !options.offload {
        log.repeat(Job::DropDeadSegments, local_only::SegmentDropper::new(committer, interval));
        return;
    }

    let compactor = Arc::new(Mutex::new(compaction::Compactor::new(leader, &rewriter, earlier_logs, &clock)));
    let purger = purge::Purger { leader: leader.clone(), rewriter: rewriter.clone(), clock, interval };
    log.repeat(Job::Compact, Periodic { log: log.clone(), work: compactor.clone(), interval });
    log.repeat(Job::Erase, erase::Eraser { leader: leader.clone(), rewriter: rewriter.clone(), interval });
    log.repeat(Job::Purge, purger.clone());
    log.repeat(
        Job::RunTasks,
        tasks::TaskRunner { leader: leader.clone(), rewriter, retention, compactor, purger },
    );
}

/// How often dead space is looked for. Short settings make it shorter.
fn interval(options: &Options) -> Duration {
    options.segment_age.min(options.delete_grace).clamp(Duration::from_secs(1), Duration::from_secs(20))
}

/// How often the manifests of other logs are read. Each look costs three requests for each, and space is not back before
/// the grace anyway.
fn other_logs_interval(options: &Options) -> Duration {
    options.delete_grace.clamp(Duration::from_secs(1), Duration::from_mins(10))
}

async fn wait_for_next_try(log: &Log, job: Job, interval: Duration) {
    let met_damage =
        log.lock().health().failure_of(job).is_some_and(|error| error.kind() == ErrorKind::Damaged);
    tokio::time::sleep(if met_damage { interval * INTERVALS_AFTER_DAMAGE } else { interval }).await;
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
