//! Reading what the bucket has of a log that has just been claimed.

use std::sync::Arc;

use tierlog_bucket::layout::ObjectKind;
use tierlog_bucket::tail;
use tierlog_core::parts::Catalog;
use tierlog_core::{Epoch, LogId, Result, err};
use tierlog_local::Identity;

use super::claim::bucket_is_behind;
use super::has_had_topics;
use crate::remote::{RemoteLog, RemoteTier};
use crate::state::Manifest;

/// The newest manifest, and the tail after it, to which no earlier leader can add any more. `epoch` is the one that has
/// been claimed.
pub(super) async fn read(remote: &RemoteTier, epoch: Epoch) -> Result<RemoteLog> {
    let store = remote.store();
    let layout = remote.layout();
    let Some(manifest) = Manifest::newest(store, layout).await? else {
        // Taking a log that has lost its manifest for a new one would give its offsets out again.
        let is_new = layout.0 == LogId(0)
            && tail::is_unused(store, layout).await?
            && store.list(&layout.folder(ObjectKind::Archive), None).await?.is_empty();
        if !is_new {
            return Err(remote.lost_manifest());
        }
        return RemoteLog::replay(remote, Arc::new(Manifest::empty()), Vec::new()).await;
    };
    // This comes before the stop, which would otherwise fence a later leader.
    if manifest.epoch >= epoch {
        return Err(err!(Fenced, "another broker took over {store} while this one was starting"));
    }
    let chunks = tail::stop_and_list(store, layout, &manifest).await?;
    RemoteLog::replay(remote, Arc::new(manifest), chunks).await
}

/// Checks that neither the disk nor the catalog shows that there once was a later manifest.
pub(super) fn check_is_newest(
    remote: &RemoteTier,
    manifest: &Manifest,
    disk: &Identity,
    catalog: &Catalog,
) -> Result<()> {
    let was_in_use = disk.epoch > Epoch(0) || (remote.layout().0 == LogId(0) && has_had_topics(catalog));
    if manifest.epoch == Epoch(0) && was_in_use {
        return Err(remote.lost_manifest());
    }
    if manifest.epoch < disk.epoch {
        return Err(bucket_is_behind(remote.store(), manifest.epoch, disk.epoch));
    }
    Ok(())
}
