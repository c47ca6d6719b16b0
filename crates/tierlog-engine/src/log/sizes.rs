//! Keeping up with what each partition takes in the bucket. Nothing is read until somebody asks about a partition.

use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::tree::{Node, Size, Sizes};
use tierlog_core::{Offset, PartitionId};
use tokio::time::{Instant, timeout_at};

use super::{Inner, Log};

/// How long after a round of reading began callers still wait for it. Later ones get estimates at once, so that a
/// list of 10,000 partitions does not wait 10,000 times for a bucket that is down.
const WAIT: Duration = Duration::from_secs(1);

/// What is known of the sizes under a log's manifest.
#[derive(Default)]
pub(crate) struct Measuring {
    pub sizes: Arc<Sizes>,
    /// The size of the newest manifest, once that is known.
    pub manifest_bytes: Option<u64>,
    /// The root that `sizes` were read for.
    root: Arc<Node>,
    /// When the round that is under way began.
    began: Option<Instant>,
}

impl Log {
    /// The size of a partition's archived blocks that end after `first`.
    pub async fn archived_size(self: &Arc<Self>, partition: PartitionId, first: Offset) -> Size {
        if let Some(began) = self.begin_measuring() {
            let ended = self.until(|inner| (inner.measuring.began != Some(began)).then_some(()));
            let _estimated_otherwise = timeout_at(began + WAIT, ended).await;
        }
        let (sizes, view) = self.look(|inner| (inner.measuring.sizes.clone(), inner.view.clone()));
        sizes.of(view.archives(), partition, first)
    }

    /// Starts a round if the archives have changed since the last, and says when the present one began.
    fn begin_measuring(self: &Arc<Self>) -> Option<Instant> {
        let Inner { measuring, view, .. } = &mut *self.lock();
        if measuring.began.is_none() && !Arc::ptr_eq(&measuring.root, &view.manifest.contents.archives) {
            measuring.began = Some(Instant::now());
            self.host.spawn(self.clone().measure());
        }
        measuring.began
    }

    async fn measure(self: Arc<Self>) {
        let mut root = self.manifest().contents.archives.clone();
        let known = self.lock().measuring.sizes.clone();
        let Ok(mut sizes) = known.updated(&self.store, self.layout, &root).await else { return };
        if self.reads.is_some() && sizes.are_estimates(&root) {
            // The log's leader may have replaced what could not be read.
            root = self.reload().await.contents.archives.clone();
            let Ok(later) = sizes.updated(&self.store, self.layout, &root).await else { return };
            sizes = later;
        }
        self.update(|inner| {
            inner.measuring.sizes = Arc::new(sizes);
            inner.measuring.root = root;
            inner.measuring.began = None;
        });
    }
}
