//! One read call over both tiers. What is at hand is served first, and the call waits only if that is nothing.

mod ahead;
mod apart;
mod cold;
mod local;
mod past;
mod terms;
mod walk;

use std::sync::Arc;

use tierlog_bucket::Condemned;
use tierlog_core::parts::FetchBudget;
use tierlog_core::{Error, ErrorKind, FetchedSlices, Offset, PartitionId, Result, Want, err};

pub(crate) use self::ahead::ReadAhead;
pub use self::apart::{fetch_apart, split};
pub(crate) use self::past::Pasts;
pub use self::terms::Lookup;
pub(crate) use self::walk::extent_of;
use crate::log::{Fault, Log, View};

/// A fetch in progress.
struct Fetch {
    view: Arc<View>,
    budget: FetchBudget,
    results: Vec<Result<FetchedSlices>>,
    /// The wants that have something to read and have not been given it, by their place in `results`.
    open: Vec<(usize, Want)>,
}

/// Where an offset is.
enum Place {
    /// In the segment with this index in the view.
    Disk(usize),
    Archives,
    Backlog,
    Nowhere,
}

impl Log {
    pub async fn fetch(self: &Arc<Self>, wants: &[Want], max_bytes: usize) -> Vec<Result<FetchedSlices>> {
        loop {
            let (mut fetch, active) = match self.begin_fetch(wants, max_bytes) {
                Ok(begun) => begun,
                Err(error) => return vec![Err(error); wants.len()],
            };
            if fetch.open.is_empty()
                || active.is_some_and(|active| fetch.read_recent(&active, self.host.now_ms()))
            {
                return fetch.results;
            }
            match self.host.blocking(move || Ok((fetch.read_disk(), fetch))).await {
                Ok((left, fetch)) => {
                    if let Some(results) = self.finish_fetch(fetch, left).await {
                        return results;
                    }
                }
                Err(error) => return vec![Err(self.lock().stopped.clone().unwrap_or(error)); wants.len()],
            }
        }
    }

    /// Takes the bounds and the view at one moment, and gives the active segment with them.
    fn begin_fetch(
        &self,
        wants: &[Want],
        max_bytes: usize,
    ) -> Result<(Fetch, Option<Arc<tierlog_local::Segment>>)> {
        let mut inner = self.serving()?;
        let mut open = Vec::new();
        let view = inner.view.clone();
        let begin = |(index, want): (usize, &Want)| {
            let bounds = self.bounds(&mut inner, want.shard)?;
            bounds.check(want.offset)?;
            let offset = view.manifest.contents.past_losses(want.shard, want.offset);
            if offset < bounds.end {
                open.push((
                    index,
                    Want { offset, until: want.until.max(offset + 1).min(bounds.end), ..*want },
                ));
            }
            Ok(FetchedSlices { batches: Vec::new(), bounds })
        };
        let results = wants.iter().enumerate().map(begin).collect();
        Ok((Fetch { view, budget: FetchBudget::new(max_bytes), results, open }, inner.head.active().cloned()))
    }

    /// Serves what the disk did not. Gives `None` if the fetch is to be tried again with a new view.
    async fn finish_fetch(
        self: &Arc<Self>,
        mut fetch: Fetch,
        left: local::Left,
    ) -> Option<Vec<Result<FetchedSlices>>> {
        let mut retry = false;
        for (index, fault) in left.faults {
            match self.mend(fault).await {
                Ok(()) => retry = true,
                Err(error) => fetch.results[index] = Err(error),
            }
        }
        for (index, want) in left.missing {
            match self.has_expired(want.shard, want.offset).await {
                Ok(true) => retry = true,
                Ok(false) => fetch.results[index] = Err(missing(want.shard, want.offset)),
                Err(error) => fetch.results[index] = Err(error),
            }
        }
        if let Some((index, want)) = self.read_cached(&mut fetch).await
            && fetch.budget.is_untouched()
            && let Err(error) = self.read_waiting(&mut fetch, index, want).await
        {
            match self.outgrow_or_expire(&fetch.view, want, error).await {
                Ok(()) => retry = true,
                Err(error) => fetch.results[index] = Err(error),
            }
        } else if let Some(&index) = left.backlog.first() {
            if !fetch.budget.is_untouched() {
                self.update(|inner| inner.wants_backlog = true);
            } else if let Err(error) = self.await_backlog(&fetch.view.backlog).await {
                fetch.results[index] = Err(error);
            } else {
                retry = true;
            }
        }
        let is_answered = !fetch.budget.is_untouched() || fetch.results.iter().any(Result::is_err);
        (is_answered || !retry).then_some(fetch.results)
    }

    /// Succeeds if an error in reading the bucket may come from a view whose objects have since been replaced.
    pub async fn outgrow(self: &Arc<Self>, view: &View, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Damaged {
            return Err(error);
        }
        if self.is_outdated(view).await? { Ok(()) } else { Err(self.note_damage(error)) }
    }

    /// The same, and it also succeeds if the wanted record has expired under a reader.
    async fn outgrow_or_expire(self: &Arc<Self>, view: &View, want: Want, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Damaged {
            return Err(error);
        }
        if self.is_outdated(view).await? {
            return Ok(());
        }
        // A trimmed record that is there but unreadable is damage, to a reader that has asked for trimmed records.
        let is_deleted =
            |condemned: &Condemned| error == self.store.missing(&self.layout.key(condemned.object));
        let is_absent = error == missing(want.shard, want.offset)
            || view.manifest.contents.condemned.iter().any(is_deleted);
        if is_absent && self.has_expired(want.shard, want.offset).await? {
            return Ok(());
        }
        Err(self.note_damage(error))
    }

    /// Whether the newest manifest has other archives or index runs than a view.
    async fn is_outdated(&self, view: &View) -> Result<bool> {
        let seen = &view.manifest.contents;
        let newest = self.try_reload().await?;
        Ok(!Arc::ptr_eq(&seen.archives, &newest.contents.archives) || seen.runs != newest.contents.runs)
    }

    /// Runs `work` on a thread that may wait for the disk, with a new view each time that a segment is mended.
    pub async fn on_disk<T, F>(self: &Arc<Self>, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce(&Arc<View>) -> Result<T, Fault> + Clone + Send + 'static,
    {
        loop {
            let view = self.serving()?.view.clone();
            let work = work.clone();
            match self.host.blocking(move || Ok(work(&view))).await? {
                Ok(done) => return Ok(done),
                Err(fault) => self.mend(fault).await?,
            }
        }
    }
}

fn missing(partition: PartitionId, offset: Offset) -> Error {
    err!(Damaged, "offset {offset} of partition {partition} is in neither tier; run tierlog verify")
}
