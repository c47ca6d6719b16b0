//! Checking that a disk and a bucket belong together, and claiming the log's next epoch.

use std::sync::Arc;

use tierlog_bucket::{Claim, Ownership, Store, cluster};
use tierlog_core::{Epoch, Result, Token, err};
use tierlog_local::{DataDir, Identity};

use super::patiently;
use crate::Options;
use crate::log::LAYOUT;

/// Everything that can be refused without reading the log is refused before the claim, which fences the owner.
pub(super) async fn stake(
    options: &Options,
    store: &Store,
    dir: &Arc<DataDir>,
    identity: Option<Identity>,
) -> Result<(Ownership, Identity)> {
    let cluster = patiently(options, || find_cluster(options, store, identity.is_none())).await?;
    let identity =
        identity.or(cluster.map(|cluster| Identity { cluster, epoch: Epoch(0), claims: Vec::new() }));
    let Some(identity) = identity.filter(|identity| Some(identity.cluster) == cluster) else {
        let what = if cluster.is_some() { "another cluster's" } else { "empty" };
        return Err(err!(
            Config,
            "{:?} holds a log, but {store} is {what}; set bucket.url to that log's bucket, or use a new \
             storage.data_dir",
            dir.path()
        ));
    };

    let look = || {
        futures_util::future::try_join(cluster::probe(store, identity.cluster), Claim::newest(store, LAYOUT))
    };
    let ((), newest) = patiently(options, look).await?;
    let last = newest.as_ref().map_or(Epoch(0), |claim| claim.epoch);
    if last < identity.epoch {
        return Err(behind(store, last, identity.epoch));
    }
    if let (Some(presence), Some(Claim { address, token, .. })) = (&options.presence, &newest)
        && !address.is_empty()
        && presence.answers(address, *token).await
    {
        return Err(err!(
            Config,
            "the broker at {address:?} is running on {store}; stop it first, or start this one with --read-only"
        ));
    }

    let next = last.0.checked_add(1).filter(|next| i32::try_from(*next).is_ok());
    let epoch =
        Epoch(next.ok_or_else(|| err!(Damaged, "{store} has a claim of epoch {last}, the last there is"))?);
    let address = options.presence.as_ref().map(|presence| presence.address()).unwrap_or_default();
    let claim = Claim { epoch, token: store.host().token(), address };
    Ok((patiently(options, || claim.stake(store, LAYOUT)).await?, identity))
}

/// The cluster in the bucket. Only a new disk founds one, and asks for a bucket that is missing.
async fn find_cluster(options: &Options, store: &Store, is_new: bool) -> Result<Option<Token>> {
    let found = match cluster::read(store).await {
        Err(error) if is_new && options.bucket.create && store.is_missing(&error) => {
            store.create_bucket(&options.bucket).await?;
            cluster::read(store).await?
        }
        Err(error) if !is_new && store.is_missing(&error) => {
            let fix = "set bucket.url to that log's bucket, or use a new storage.data_dir";
            return Err(err!(Config, "the data directory holds a log, but {store} does not exist; {fix}"));
        }
        read => read?,
    };
    if found.is_none() && is_new { cluster::found(store).await.map(Some) } else { Ok(found) }
}

pub(super) fn behind(store: &Store, bucket: Epoch, disk: Epoch) -> tierlog_core::Error {
    err!(
        Config,
        "{store} is at epoch {bucket}, behind the data directory's {disk}: it is an old copy, or has lost objects; \
         use the right bucket, or a new storage.data_dir to go back to this copy"
    )
}
