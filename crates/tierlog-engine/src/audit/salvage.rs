//! Reading the records of a directory that no broker can use.

use std::path::Path;

use tierlog_core::{PartitionId, Result, StoredRecord};
use tierlog_local::readable_frames;

/// Calls `found` with every sound record in the segments of a data directory, or of one under its `set-aside/`,
/// in the order of the log. Each record's partition number is left at 0, since only the bucket's catalog knows it.
///
/// Records of transactions are among them, whether or not those were committed.
///
/// It blocks, and changes nothing. Returns a line of text for each damaged place that it skipped.
pub fn salvage(
    dir: &Path,
    mut found: impl FnMut(PartitionId, StoredRecord) -> Result<()>,
) -> Result<Vec<String>> {
    let damage = readable_frames(dir, |frame, bytes| {
        let Some(stored) = frame.batch()? else { return Ok(()) };
        if stored.partition.is_abort_index() || stored.batch.is_control() {
            return Ok(());
        }
        let records = stored.batch.records(bytes)?;
        for view in records.iter() {
            let view = view?;
            found(stored.partition, StoredRecord::new(0, view.offset, records.to_record(&view)))?;
        }
        Ok(())
    })?;
    Ok(damage.iter().map(ToString::to_string).collect())
}
