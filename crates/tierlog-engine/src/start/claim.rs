//! Claiming a log's next epoch.

use tierlog_bucket::layout::Layout;
use tierlog_bucket::{Claim, Leadership, Store};
use tierlog_core::{Epoch, Result, err};
use tierlog_local::Identity;

use super::patiently;
use crate::Options;
use crate::site::Site;

/// The address of the process that made a log's newest claim, if that is another and still answers there.
pub(crate) async fn rival(site: &Site, newest: Option<&Claim>) -> Option<String> {
    let presence = site.options.presence.as_ref()?;
    let Claim { address, process, .. } = newest?;
    let answers =
        !address.is_empty() && *process != site.process && presence.answers(address, *process).await;
    answers.then(|| address.clone())
}

/// Everything that can be refused without reading the log is refused before the claim, which fences the leader.
pub(super) async fn stake(
    site: &Site,
    options: &Options,
    (store, layout): (&Store, Layout),
    disk: &Identity,
    spares_rival: bool,
) -> Result<Leadership> {
    let newest = patiently(options, || Claim::newest(store, layout)).await?;
    let last = newest.as_ref().map_or(Epoch(0), |claim| claim.epoch);
    if last < disk.epoch {
        return Err(behind(store, last, disk.epoch));
    }
    // A copy of a bucket numbers its epochs as the original does. A follower's disk has no token to tell them by.
    if !site.catalog.placement().is_cluster()
        && patiently(options, || Claim::is_one_of(store, layout, disk.epoch, &disk.claims)).await?
            == Some(false)
    {
        return Err(err!(
            Config,
            "epoch {} of {store} is not the data directory's: one of them comes from a copy that has had a history \
             of its own; use the right bucket, or a new storage.data_dir",
            disk.epoch
        ));
    }
    if let Some(address) = rival(site, newest.as_ref().filter(|_| spares_rival)).await {
        return Err(err!(
            Config,
            "the broker at {address:?} is running on {store}; stop it first, or start this one with --read-only"
        ));
    }

    let next = last.0.checked_add(1).filter(|next| i32::try_from(*next).is_ok());
    let epoch =
        Epoch(next.ok_or_else(|| err!(Damaged, "{store} has a claim of epoch {last}, the last there is"))?);
    let address = options.presence.as_ref().map(|presence| presence.address()).unwrap_or_default();
    let claim = Claim { epoch, token: store.host().token(), process: site.process, address };
    patiently(options, || claim.stake(store, layout)).await
}

pub(super) fn behind(store: &Store, bucket: Epoch, disk: Epoch) -> tierlog_core::Error {
    err!(
        Config,
        "{store} is at epoch {bucket}, behind the data directory's {disk}: it is an old copy, or has lost objects; \
         use the right bucket, or a new storage.data_dir to go back to this copy"
    )
}
