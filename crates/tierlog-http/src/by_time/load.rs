//! The second step of a page: reading the records at the places that were found.

use std::collections::BTreeMap;

use tierlog_core::batch::{Batch, RecordView};
use tierlog_core::{Bytes, ErrorKind, Header, Offset, Record, Result, StoredRecord};

use super::Search;
use super::order::Place;

/// The records that are wanted, by partition and offset, each once it has been read.
type Wanted = BTreeMap<(u32, Offset), Option<Record>>;

impl Search<'_> {
    /// Reads the records at the first of `places`, as many as fit, and says how many places it passed. That is at
    /// least one, if there are any. A record that has expired since it was found is left out.
    pub(super) async fn load(
        &self,
        places: &[Place],
        max_bytes: usize,
    ) -> Result<(Vec<StoredRecord>, usize)> {
        let mut wanted: Wanted = places.iter().map(|place| ((place.partition, place.offset), None)).collect();
        let mut records = Vec::new();
        let mut page_bytes = 0;
        let mut scanned_bytes = 0;
        for (passed, &Place { partition, offset, .. }) in places.iter().enumerate() {
            if let Some(None) = wanted.get(&(partition, offset)) {
                if passed > 0 && scanned_bytes >= self.work {
                    return Ok((records, passed));
                }
                scanned_bytes += self.load_batch(partition, offset, &mut wanted).await?;
            }
            let Some(record) = wanted.remove(&(partition, offset)).flatten() else { continue };
            page_bytes += record.size();
            if page_bytes > max_bytes && !records.is_empty() {
                return Ok((records, passed));
            }
            records.push(StoredRecord::new(partition, offset, record));
        }
        Ok((records, places.len()))
    }

    /// Takes all that is wanted from the batch that holds an offset, and gives that batch's size.
    async fn load_batch(&self, partition: u32, offset: Offset, wanted: &mut Wanted) -> Result<usize> {
        let fetched = match self.fetch(self.topic.shard(partition)?, &(offset..offset + 1)).await {
            Err(expired) if expired.kind() == ErrorKind::OffsetOutOfRange => return Ok(0),
            fetched => fetched?,
        };
        let Some(slice) = fetched.batches.first() else { return Ok(0) };
        let records = Batch::first_of(slice)?.records(slice)?;
        for view in records.iter() {
            let view = view?;
            if let Some(slot) = wanted.get_mut(&(partition, view.offset)) {
                *slot = Some(copy_of(&view));
            }
        }
        Ok(records.size())
    }
}

/// A record in buffers of its own. If each shared its batch's, a page could hold a thousand whole batches.
fn copy_of(view: &RecordView<'_>) -> Record {
    let copy = Bytes::copy_from_slice;
    Record {
        key: view.key.map(copy),
        value: view.value.map(copy),
        headers: view
            .headers()
            .map(|(key, value)| Header { key: copy(key), value: value.map(copy) })
            .collect(),
        timestamp_ms: Some(view.timestamp_ms),
    }
}
