//! A second chance: seeing the trimmed records that the bucket has not deleted yet.

use std::sync::Arc;

use tierlog_core::{ErrorKind, Result};

use crate::earlier_logs::{EarlierLogs, Stretch};
use crate::job::Job;
use crate::log::Log;
use crate::options::Options;
use crate::read::LogReader;
use crate::retry::Retries;

/// Moves each partition's first offset back to the oldest record that the bucket has.
pub(super) async fn reveal(
    reader: &Arc<LogReader>,
    earlier_logs: &Arc<EarlierLogs>,
    options: &Options,
) -> Result<()> {
    restore_whole_tail(reader, options).await?;
    reader.reveal_trimmed().await?;
    reveal_in_earlier_logs(reader.log(), earlier_logs).await
}

async fn restore_whole_tail(reader: &LogReader, options: &Options) -> Result<()> {
    let failed_requests = || reader.remote().store().requests().failed;
    let mut retries = Retries::default();
    loop {
        let snapshot = reader.log().snapshot();
        if snapshot.unrestored().is_empty() {
            return Ok(());
        }
        let failed_before = failed_requests();
        match reader.wait_for_restore(&snapshot).await {
            Ok(()) => retries = Retries::default(),
            // The wait also times out on a long download that goes well, which is no failure.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                let failure = reader.log().lock().health().failure_of(Job::RestoreTail).cloned();
                if let Some(failure) = failure
                    && failed_requests() > failed_before
                {
                    retries.pause(options, &failure).await?;
                }
            }
            Err(error) => return Err(error),
        }
    }
}

/// For the partitions that have moved to this log, goes as far back as the earlier logs lead with no gap.
async fn reveal_in_earlier_logs(log: &Log, earlier_logs: &Arc<EarlierLogs>) -> Result<()> {
    let arrived = Vec::from_iter(
        log.catalog().placement().moved().filter(|(_, assignment)| assignment.log == log.id()),
    );
    for (partition, present) in arrived {
        let mut first = log.lock().state().offsets(partition).start.max(present.from);
        for Stretch { log: id, offsets } in
            earlier_logs.stretches_before(partition, present).into_iter().rev()
        {
            if first == offsets.end {
                let earlier = earlier_logs.open(id, present.entry).await?;
                let oldest = earlier.log().lock().state().offsets(partition).start;
                first = oldest.clamp(offsets.start, offsets.end);
            }
        }
        log.lock().correct_partition(partition, |state| {
            if state.entry == present.entry {
                state.first = first;
            }
        });
    }
    Ok(())
}
