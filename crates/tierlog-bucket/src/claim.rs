//! Fencing: a log is owned by whoever created its highest epoch.
//!
//! An owner checks that the next epoch is absent *after* it writes a chunk or a manifest, and *before* it acts
//! on that write. A successor claims *before* it reads. So if the check passes, every successor sees the write.
//! Claims are never deleted, so a stalled owner cannot create a name again that was collected.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use serde::{Deserialize, Serialize};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Position, Result, Token, err};

use crate::Store;
use crate::layout::{self, Layout, Object, ObjectKind};

const KIND: Kind = Kind(*b"CLAM");

/// A claim on a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The epoch that it begins.
    pub epoch: Epoch,
    /// Tells this claim from every other.
    pub token: Token,
    /// Tells the claimant from every other process, even one at the same address.
    pub process: Token,
    /// Where the claimant answers, or nothing.
    pub address: String,
}

impl Claim {
    /// The log's highest claim.
    pub async fn newest(store: &Store, layout: Layout) -> Result<Option<Self>> {
        let listed = store.list(&layout.meta("epochs"), None).await?;
        let mut epochs =
            listed.iter().filter_map(|claim| u32::try_from(layout::numbers(&claim.name, [10])?[0]).ok());
        let Some(epoch) = epochs.next_back().map(Epoch) else { return Ok(None) };
        let key = layout.claim(epoch);
        let claim: Option<Self> = store.get_value(&key, KIND).await?;
        claim.filter(|claim| claim.epoch == epoch).map(Some).ok_or_else(|| store.missing(&key))
    }

    /// Whether the epoch after `epoch` has been claimed. It is a GET, as the 404 of a HEAD does not say whether
    /// the object or the bucket is missing. An answer that is no claim, such as a proxy's page, is an error.
    pub async fn is_superseded(store: &Store, layout: Layout, epoch: Epoch) -> Result<bool> {
        let key = layout.claim(Epoch(epoch.0.saturating_add(1)));
        Ok(store.get_value::<Self>(&key, KIND).await?.is_some())
    }

    /// Makes the claim. After an error it can be made again.
    pub async fn stake(&self, store: &Store, layout: Layout) -> Result<Ownership> {
        match store.create(&layout.claim(self.epoch), &[KIND.encode(self).into()]).await? {
            None => Ok(Ownership {
                store: store.clone(),
                layout,
                epoch: self.epoch,
                token: self.token,
                named: Arc::default(),
            }),
            Some(_) => Err(err!(
                Fenced,
                "another broker claimed epoch {} of {store} first; run one broker on a bucket, or a cluster",
                self.epoch
            )),
        }
    }
}

/// A claim that succeeded, and so the right to write a log's objects.
#[derive(Clone, Debug)]
pub struct Ownership {
    /// The bucket.
    pub store: Store,
    /// The log.
    pub layout: Layout,
    /// The epoch.
    pub epoch: Epoch,
    /// The claim's token.
    pub token: Token,
    named: Arc<AtomicU32>,
}

impl Ownership {
    /// Fails with [`Fenced`](tierlog_core::ErrorKind::Fenced) if the log has a later owner.
    pub async fn check(&self) -> Result<()> {
        if Claim::is_superseded(&self.store, self.layout, self.epoch).await? {
            return Err(err!(
                Fenced,
                "fenced: another broker has taken over the log in {} from epoch {}",
                self.store,
                self.epoch
            ));
        }
        Ok(())
    }

    /// A name that has never been tried.
    pub fn name(&self, kind: ObjectKind, position: Position) -> Object {
        Object { kind, position, epoch: self.epoch, number: self.named.fetch_add(1, Ordering::Relaxed) }
    }

    /// The number that the next name will have.
    pub fn next_number(&self) -> u32 {
        self.named.load(Ordering::Relaxed)
    }
}
