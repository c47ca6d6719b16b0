//! The background jobs. A job that fails is listed by its name in `tierlog status`, and in the log.

use tierlog_core::{Result, async_trait};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Job {
    Start,
    Read,
    WatchCatalog,

    // The local tier
    Fsync,
    Preallocate,
    Prefault,
    Seal,
    SealByAge,
    Evict,
    ClearCache,
    RestoreTail,

    // A leader
    CheckLeadership,
    CheckAfterUploads,
    CheckTail,
    UploadTail,
    Archive,
    Checkpoint,
    CommitManifest,
    CleanUp,
    MoveOut,
    MoveIn,
    EndTransactions,

    // A record's lifecycle
    Retention,
    CheckClock,
    MergeArchives,
    RewriteArchives,
    MergeIndexRuns,
    Compact,
    Erase,
    Purge,
    RunTasks,
    TrimMovedPartitions,
    TrimAbortIndexes,
    DropCommits,
    DropDeadSegments,
    DeleteObjects,
    SweepOrphans,

    // A read-only broker
    FollowBucket,
    OpenNewLogs,
    SaveGroups,
    ForgetCommits,
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Start => "starting",
            Self::Read => "reading",
            Self::WatchCatalog => "watching the catalog",
            Self::Fsync => "fsync",
            Self::Preallocate => "disk",
            Self::Prefault => "making pages",
            Self::Seal => "sealing",
            Self::SealByAge => "sealing by age",
            Self::Evict => "eviction",
            Self::ClearCache => "clearing the cache",
            Self::RestoreTail => "restoring the tail",
            Self::CheckLeadership => "checking leadership",
            Self::CheckAfterUploads => "checking leadership after uploads",
            Self::CheckTail => "checking the tail",
            Self::UploadTail => "uploading the tail",
            Self::Archive => "archiving",
            Self::Checkpoint => "checkpointing",
            Self::CommitManifest => "committing",
            Self::CleanUp => "cleaning up",
            Self::MoveOut => "moving partitions away",
            Self::MoveIn => "taking partitions in",
            Self::EndTransactions => "ending transactions",
            Self::Retention => "retention",
            Self::CheckClock => "checking the clock",
            Self::MergeArchives => "merging archives",
            Self::RewriteArchives => "rewriting archives",
            Self::MergeIndexRuns => "merging index runs",
            Self::Compact => "compacting",
            Self::Erase => "erasing",
            Self::Purge => "purging",
            Self::RunTasks => "running a command",
            Self::TrimMovedPartitions => "trimming moved partitions",
            Self::TrimAbortIndexes => "trimming abort indexes",
            Self::DropCommits => "dropping commits",
            Self::DropDeadSegments => "dropping dead segments",
            Self::DeleteObjects => "deleting",
            Self::SweepOrphans => "sweeping",
            Self::FollowBucket => "following",
            Self::OpenNewLogs => "opening logs",
            Self::SaveGroups => "saving groups",
            Self::ForgetCommits => "forgetting commits",
        }
    }
}

/// What a job does again and again.
#[async_trait]
pub(crate) trait Worker: Send + 'static {
    /// Waits until there is work, and does one piece of it.
    ///
    /// A step that fails must leave its work to be found again, unless that work can be skipped. So most wait for a
    /// condition, and not for a signal.
    async fn step(&mut self) -> Result<()>;
}
