//! A fetch as clients get it: from whichever logs have the records, past gaps, and with its aborted transactions.

use std::borrow::Cow;
use std::time::Duration;

use futures_util::future::join_all;
use tierlog_core::batch::Batch;
use tierlog_core::{FetchedSlices, Isolation, Offset, Result, Want};
use tokio::time::Instant;

use super::{Engine, Mode};

/// How long one fetch reads on through gaps. A run is long only while its records are erased and still stored.
const READ_ON_FOR: Duration = Duration::from_secs(5);

impl Engine {
    /// Some clients stall or fail on a reply of only empty batches. So where that is all that a want gets, the fetch is
    /// made again from after them, until it comes to a record or to the partition's end.
    pub(super) async fn fetch_slices(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>> {
        let mut wants = Cow::Borrowed(wants);
        let mut first_gap_at = None;
        let mut results = loop {
            let results = match &self.mode {
                Mode::Standalone { leader, .. } => leader.reader().fetch(&wants, max_bytes, isolation).await,
                _ => self.fetch_across(&wants, max_bytes, isolation).await,
            };
            let past_gaps =
                Vec::from_iter((0..wants.len()).filter_map(|index| {
                    Some((index, past_gaps(&wants[index], &results[index], isolation)?))
                }));
            if past_gaps.is_empty() || first_gap_at.get_or_insert_with(Instant::now).elapsed() > READ_ON_FOR {
                break results;
            }
            for (index, offset) in past_gaps {
                wants.to_mut()[index].offset = offset;
            }
        };
        // The batches lie before the last stable offset, so no later abort touches them.
        if isolation == Isolation::Committed {
            self.add_aborted(&wants, &mut results).await;
        }
        results
    }

    /// Lists the aborted transactions in what has been fetched.
    async fn add_aborted(&self, wants: &[Want], results: &mut [Result<FetchedSlices>]) {
        let add = async |want: &Want, result: &mut Result<FetchedSlices>| {
            let Ok(fetched) = result else { return };
            let Some(end) = fetched.end_offset() else { return };
            // The fetch may have skipped what a repair gave up. A client that is told of an abort whose marker lay there
            // would wait for that marker, and drop its producer's later batches meanwhile.
            let first = fetched.batches.first().and_then(|slice| Batch::first_of(slice).ok());
            let start = first.map_or(want.offset, |batch| batch.base_offset().max(want.offset));
            match self.aborted_across(want.shard, start..end).await {
                Ok(aborted) => fetched.aborted = aborted,
                Err(error) => *result = Err(error),
            }
        };
        let has_batches =
            |result: &Result<FetchedSlices>| result.as_ref().is_ok_and(|it| !it.batches.is_empty());
        let fetched = wants
            .iter()
            .zip(results)
            .filter(|(want, result)| has_batches(result) && self.has_aborts_from(want));
        let mut lookups = Vec::new();
        for (want, result) in fetched {
            lookups.push(add(want, result));
        }
        join_all(lookups).await;
    }

    /// If the partition has just gone, the lookup says so.
    fn has_aborts_from(&self, want: &Want) -> bool {
        let until =
            self.reader_of(want.shard).and_then(|reader| reader.log().lock().aborted_until(want.shard));
        until.ok().is_none_or(|until| until > want.offset)
    }
}

/// Where a want goes on, if it has got only gaps and there is more to read.
fn past_gaps(want: &Want, result: &Result<FetchedSlices>, isolation: Isolation) -> Option<Offset> {
    let fetched = result.as_ref().ok()?;
    fetched.end_of_gaps().filter(|end| *end < want.until.min(fetched.raw.at(isolation).end))
}
