//! Reading the records of a directory that no broker can use.

use std::path::Path;

use tierlog_core::{PartitionId, Result, StoredRecord};
use tierlog_local::readable_frames;

/// Calls `found` with every sound record in the segments of a data directory, or of one under its `set-aside/`,
/// in the order of the log. Their partitions are left at 0: only the bucket's catalog knows a partition's. Nothing is
/// changed, and it blocks. Gives a line for each place where it stepped over damage.
pub fn salvage(
    dir: &Path,
    mut found: impl FnMut(PartitionId, StoredRecord) -> Result<()>,
) -> Result<Vec<String>> {
    let damage = readable_frames(dir, |frame, bytes| {
        let Some(stored) = frame.batch()? else { return Ok(()) };
        let records = stored.batch.records(bytes)?;
        records.iter().try_for_each(|view| {
            let view = view?;
            found(stored.partition, StoredRecord::new(0, view.offset, records.to_record(&view)))
        })
    })?;
    Ok(damage.iter().map(ToString::to_string).collect())
}
