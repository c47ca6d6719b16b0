//! Copying the small objects under `meta/`.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_bucket::backup::{LogPoint, RestorePoint, STAGED_AT_ONCE};
use tierlog_bucket::layout::{self, CLUSTER};
use tierlog_bucket::{CatalogLog, Claim};
use tierlog_core::parts::envelope;
use tierlog_core::{ErrorKind, Result};

use super::Run;
use super::moment::Moment;
use crate::retry::until_reachable;

impl Run {
    /// Adds their keys to the moment's others.
    pub(super) async fn copy_metadata(
        &self,
        moment: &Moment,
        keys: &mut BTreeSet<String>,
    ) -> Result<RestorePoint> {
        let mut wanted = vec![CLUSTER.to_owned()];
        wanted.extend((1..=moment.catalog).map(layout::catalog_entry));
        let mut logs = Vec::new();
        for log in &moment.logs {
            let layout = log.remote.layout();
            let manifest = &log.manifest;
            // The source may have deleted it by now.
            let key = layout.manifest(manifest.epoch, manifest.number);
            if self.backup.size_of(&key).is_none() {
                self.backup.stage(&key, manifest.encode()).await?;
            }
            keys.insert(key);

            // A broker on the backup must claim an epoch above that of every object there.
            let claims = Claim::epochs(&self.source, layout).await?;
            wanted.extend(claims.iter().map(|epoch| layout.claim(*epoch)));
            let claimed = claims.last().copied().unwrap_or_default();
            if claimed < manifest.epoch {
                return Err(self.source.missing(&layout.claim(manifest.epoch)));
            }
            logs.push(LogPoint { manifest: (manifest.epoch, manifest.number), end: log.end, claimed });
        }
        keys.extend(wanted.iter().cloned());
        let stage = |key: String| async move { until_reachable(&self.options, || self.stage(&key)).await };
        stream::iter(wanted).map(stage).buffer_unordered(STAGED_AT_ONCE).boxed().try_collect::<()>().await?;

        // It only shortens a start, so one that is damaged or has just been deleted is left out.
        if let Some(key) = CatalogLog::snapshot_up_to(&self.source, moment.catalog).await? {
            match self.stage(&key).await {
                Ok(()) => {
                    keys.insert(key);
                }
                Err(error) if error.kind() == ErrorKind::Damaged => {}
                Err(error) => return Err(error),
            }
        }
        Ok(RestorePoint {
            cluster: self.cluster,
            at_ms: moment.at_ms,
            had_barrier: moment.had_barrier,
            catalog: moment.catalog,
            logs,
        })
    }

    async fn stage(&self, key: &str) -> Result<()> {
        if self.backup.size_of(key).is_some() {
            return Ok(());
        }
        let source = &self.source;
        let bytes = source.get(key).await?.ok_or_else(|| source.missing(key))?;
        envelope::check(&bytes).map_err(|error| source.in_object(key, error))?;
        let size = bytes.len() as u64;
        self.backup.stage(key, bytes).await?;
        self.note_copied(size);
        Ok(())
    }
}
