//! `--last`: finding where the newest records begin. A scan then reads them like any others, so that memory does not
//! grow with their number.

use std::collections::BTreeMap;

use anyhow::Result;
use tierlog_storage::{Offset, ReadLimit};

use super::filter::place_of;
use super::source::READ_BYTES;
use super::{Filter, PartitionReader, Source};
use crate::connect::with_retries;

const PAGE_RECORDS: u64 = 1000;

/// Narrows a filter and its readers to the newest `count` of the records that they would give.
pub async fn keep_newest(
    count: u64,
    source: &dyn Source,
    filter: &mut Filter,
    readers: &mut [PartitionReader],
) -> Result<()> {
    let ranges =
        BTreeMap::from_iter(readers.iter().map(|reader| (reader.partition, reader.next..reader.end)));
    let mut firsts = BTreeMap::<u32, Offset>::new();
    let mut oldest = None;
    let mut left = count;
    let mut cursor = None;
    while left > 0 {
        let wanted = if filter.is_all_in_query() { left.min(PAGE_RECORDS) } else { PAGE_RECORDS };
        let limit = ReadLimit { max_records: wanted as usize, max_bytes: READ_BYTES };
        let (records, next) =
            with_retries(async || source.newest(&filter.query, cursor.as_deref(), limit).await).await?;
        // Those that have been written since the readers were made do not count.
        let counted = records.iter().filter(|stored| {
            ranges.get(&stored.partition).is_some_and(|range| range.contains(&stored.offset))
                && filter.accepts(place_of(stored), stored.record.value.as_deref())
        });
        for stored in counted.take(left.try_into().unwrap_or(usize::MAX)) {
            let first = firsts.entry(stored.partition).or_insert(stored.offset);
            *first = stored.offset.min(*first);
            oldest = Some(place_of(stored));
            left -= 1;
        }
        cursor = next;
        if cursor.is_none() {
            break;
        }
    }

    for reader in readers {
        reader.skip_to(firsts.get(&reader.partition).copied().unwrap_or(Offset::MAX));
    }
    if let Some(oldest) = oldest {
        filter.start_at(oldest);
    }
    Ok(())
}
