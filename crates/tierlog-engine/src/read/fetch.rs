//! One fetch over both tiers. What is at hand is served first, and the call waits only if that is nothing.

use std::sync::Arc;

use futures_util::FutureExt;
use tierlog_core::parts::erasures::Erasures;
use tierlog_core::{FetchedSlices, Isolation, Result, Want};
use tierlog_local::Segment;

use super::LogReader;
use crate::log::Locked;
use crate::snapshot::{Fetch, Unserved, in_neither_tier};

impl LogReader {
    pub async fn fetch(
        self: &Arc<Self>,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>> {
        let mut erasures = None;
        let results = self.fetch_stored(wants, max_bytes, isolation, &mut erasures).await;
        match erasures {
            Some(erasures) => self.hide_erased(erasures, wants, results).boxed().await,
            None => results,
        }
    }

    /// Leaves in `erasures` those that hold for the results.
    async fn fetch_stored(
        self: &Arc<Self>,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
        erasures: &mut Option<Erasures>,
    ) -> Vec<Result<FetchedSlices>> {
        let host = self.log.host();
        loop {
            let (mut fetch, active) = match self.begin_fetch(wants, max_bytes, isolation, erasures) {
                Ok(begun) => begun,
                Err(error) => return vec![Err(error); wants.len()],
            };
            if fetch.is_complete() || active.is_some_and(|active| fetch.read_recent(&active, host.now_ms())) {
                return fetch.into_results();
            }
            let read_disk = move || {
                let unserved = fetch.read_disk();
                Ok((fetch, unserved))
            };
            let (mut fetch, unserved) = match host.blocking(read_disk).await {
                Ok(read) => read,
                Err(error) => {
                    let reason = self.log.lock().health().stop_reason().unwrap_or(error);
                    return vec![Err(reason); wants.len()];
                }
            };
            let could_do_better = self.serve_the_rest(&mut fetch, unserved).await;
            if fetch.has_records() || fetch.has_errors() || !could_do_better {
                return fetch.into_results();
            }
        }
    }

    /// Takes the high watermarks, the snapshot and the erasures at one moment, and gives the active segment with them.
    fn begin_fetch(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
        erasures: &mut Option<Erasures>,
    ) -> Result<(Fetch, Option<Arc<Segment>>)> {
        let mut locked = self.log.lock_if_running()?;
        let snapshot = locked.snapshot().clone();
        *erasures = locked.erasures_to_hide();
        let fetch = Fetch::begin(snapshot, wants, max_bytes, isolation, |want| locked.raw_bounds(want.shard));
        Ok((fetch, locked.appender().active().cloned()))
    }

    /// Serves what the disk did not. Says whether a later snapshot would serve more.
    async fn serve_the_rest(self: &Arc<Self>, fetch: &mut Fetch, unserved: Unserved) -> bool {
        // For each want that had trouble, whether that has been cleared up.
        let mut recoveries = Vec::new();
        for (index, failure) in unserved.unreadable {
            recoveries.push((index, self.replace_segment(failure).await));
        }
        for (index, want) in unserved.in_neither_tier {
            let recovery = match self.has_expired(want.shard, want.offset).await {
                Ok(true) => Ok(()),
                Ok(false) => Err(in_neither_tier(want.shard, want.offset)),
                Err(error) => Err(error),
            };
            recoveries.push((index, recovery));
        }

        if let Some((index, want)) = fetch.read_cached(&self.cold).await
            && !fetch.has_records()
            && let Err(error) = fetch.read_missed(&self.cold, index, want).await
        {
            let error = self.log.explain(error);
            recoveries.push((index, self.excuse_failed_fetch(fetch.snapshot(), want, error).await));
        } else if let Some(&index) = unserved.unrestored.first() {
            if fetch.has_records() {
                self.log.update(Locked::request_restore);
            } else {
                recoveries.push((index, self.wait_for_restore(fetch.snapshot()).await));
            }
        }

        let mut could_do_better = false;
        for (index, recovery) in recoveries {
            match recovery {
                Ok(()) => could_do_better = true,
                Err(error) => fetch.fail(index, error),
            }
        }
        could_do_better
    }
}
