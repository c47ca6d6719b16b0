//! Warnings about input that `produce` can read, but that was likely meant another way.

use tierlog_http::{NumberAsTime, jsonl};
use tierlog_storage::Record;

/// For a line that is about to become a value, though it is a whole record as `consume` or kcat prints one.
pub fn whole_record_as_value(line: &[u8]) -> Option<&'static str> {
    let parsed = jsonl::parse(line).ok()?;
    let is_dump = parsed.partition.is_some() && parsed.offset.is_some();
    is_dump.then_some(
        "the input has whole records, and each line is taken as a value; \
         --format jsonl keeps their keys, headers and times",
    )
}

/// For a timestamp that is far from the present as milliseconds, and near it in another unit.
pub fn timestamp_in_another_unit(record: &Record) -> Option<String> {
    const USUAL_MS: std::ops::Range<u64> = 1_000_000_000_000..4_000_000_000_000;
    let number = u64::try_from(record.timestamp_ms?).ok()?;
    if USUAL_MS.contains(&number) {
        return None;
    }
    let NumberAsTime { reading, form } = NumberAsTime::of(number)?;
    let form = form.trim_start_matches('@');
    (reading != NumberAsTime::MILLISECONDS)
        .then(|| format!("timestamp {number} is taken as milliseconds; if it is {reading}, write {form}"))
}
