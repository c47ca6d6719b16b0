//! Claiming a log's next epoch, which fences its leader.
//!
//! A claim is an object that is created only if it is absent, so each epoch has one leader. Everything that can be
//! refused without reading the log is refused before it, or a broker with a wrong setting would stop a sound one.

use tierlog_bucket::{Claim, Leadership, Store};
use tierlog_core::{Epoch, Error, Result, err};
use tierlog_local::Identity;

use crate::options::Options;
use crate::remote::RemoteTier;
use crate::retry::until_reachable;
use crate::shared::Shared;

/// What to do if the log's leader still answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LiveLeader {
    /// A second standalone broker on one bucket is a mistake.
    Refuse,
    /// A cluster has decided on this failover.
    Fence,
}

/// The address of the process that made a log's newest claim, if that is another and still answers there.
pub(crate) async fn live_leader(shared: &Shared, newest: Option<&Claim>) -> Option<String> {
    let presence = shared.options.presence.as_ref()?;
    let Claim { address, process, .. } = newest?;
    let answers =
        !address.is_empty() && *process != shared.process && presence.answers(address, *process).await;
    answers.then(|| address.clone())
}

pub(super) async fn claim_next_epoch(
    shared: &Shared,
    options: &Options,
    remote: &RemoteTier,
    disk: &Identity,
    if_live: LiveLeader,
) -> Result<Leadership> {
    let store = remote.store();
    let layout = remote.layout();
    options.check_topics(&shared.catalog.read())?;
    let newest = until_reachable(options, || Claim::newest(store, layout)).await?;
    let last = newest.as_ref().map_or(Epoch(0), |claim| claim.epoch);
    if last < disk.epoch {
        return Err(bucket_is_behind(store, last, disk.epoch));
    }
    // A copy of a bucket numbers its epochs as the original does, and joining this disk to the wrong one would mix two
    // histories. So the claim of the disk's epoch must be the disk's own. A cluster cannot check that: a follower's
    // disk has made no claim.
    if !shared.catalog.placement().is_cluster() {
        let is_own =
            until_reachable(options, || Claim::has_token_in(store, layout, disk.epoch, &disk.claims)).await?;
        if is_own == Some(false) {
            return Err(err!(
                Config,
                "epoch {} of {store} is not the data directory's: one of them comes from a copy that has had a \
                 history of its own; use the right bucket, or a new storage.data_dir",
                disk.epoch
            ));
        }
    }
    if if_live == LiveLeader::Refuse
        && let Some(address) = live_leader(shared, newest.as_ref()).await
    {
        return Err(err!(
            Config,
            "the broker at {address:?} is running on {store}; stop it first, or start this one with --read-only"
        ));
    }

    // Kafka's leader epochs are 32 bits with a sign.
    let Some(next) = last.0.checked_add(1).filter(|next| i32::try_from(*next).is_ok()) else {
        return Err(err!(Damaged, "{store} has a claim of epoch {last}, the last there is"));
    };
    let address = options.presence.as_ref().map(|presence| presence.address()).unwrap_or_default();
    let claim = Claim { epoch: Epoch(next), token: store.host().token(), process: shared.process, address };
    until_reachable(options, || claim.create(store, layout)).await
}

pub(super) fn bucket_is_behind(store: &Store, bucket: Epoch, disk: Epoch) -> Error {
    err!(
        Config,
        "{store} is at epoch {bucket}, behind the data directory's {disk}: it is an old copy, or has lost objects; \
         use the right bucket, or a new storage.data_dir to go back to this copy"
    )
}
