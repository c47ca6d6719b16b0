//! The rest of a record's life: retention makes it dead at once, and its space returns in the background.

mod abort_indexes;
mod archives;
mod clock;
mod commits;
mod dead;
mod delete;
mod expiry;
mod index_runs;
mod local_only;
mod moved_away;
mod retention;
mod rewrite;
mod sweep;

use std::sync::Arc;
use std::time::Duration;

use crate::earlier_logs::EarlierLogs;
use crate::job::Job;
use crate::leader::Leader;
use crate::options::Options;

/// Starts retention, and the jobs that give space back.
pub(crate) fn start(leader: &Leader, earlier_logs: &Arc<EarlierLogs>) {
    let log = leader.log();
    let writer = leader.writer();
    let committer = leader.committer();
    let options = leader.options();
    let interval = interval(options);
    let grace = options.delete_grace;
    let clock = Arc::new(clock::Clock::new(log));

    log.repeat(Job::Retention, retention::Retention::new(leader, earlier_logs, &clock, interval));
    log.repeat(Job::MergeArchives, archives::ArchiveMerger::new(committer, interval, options.compress));
    log.repeat(Job::MergeIndexRuns, index_runs::RunMerger::new(committer));
    log.repeat(Job::TrimMovedPartitions, moved_away::Trimmer::new(writer, &leader.leadership().store, grace));
    log.repeat(Job::TrimAbortIndexes, abort_indexes::Trimmer::new(leader, interval));
    log.repeat(Job::DropCommits, commits::CommitDropper::new(writer, interval));
    log.repeat(Job::DeleteObjects, delete::Deleter::new(committer, &clock, interval, grace));
    log.repeat(Job::SweepOrphans, sweep::Sweeper::new(committer, interval, grace));
    if !options.offload {
        log.repeat(Job::DropDeadSegments, local_only::SegmentDropper::new(committer, interval));
    }
}

/// How often dead space is looked for. Short settings make it shorter.
fn interval(options: &Options) -> Duration {
    options.segment_age.min(options.delete_grace).clamp(Duration::from_secs(1), Duration::from_secs(20))
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}
