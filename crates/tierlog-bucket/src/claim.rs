//! Fencing: a log is owned by whoever created its highest epoch.
//!
//! A leader checks that the next epoch is absent *after* it writes a chunk or a manifest, and *before* it acts
//! on that write. A successor claims *before* it reads. So if the check passes, every successor sees the write.
//! The leader's own claim must still be there, or the absence could be that of a wrong or an empty bucket.
//! Claims are never deleted, so a stalled leader cannot create a name again that was collected.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::join;
use serde::{Deserialize, Serialize};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Error, ErrorKind, Position, Result, Token, err};

use crate::Store;
use crate::layout::{self, Layout, Object, ObjectKind};

const KIND: Kind = Kind::new(*b"CLAM");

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
        match store.get_value::<Self>(&key, KIND).await {
            // A later release has made it.
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(true),
            found => Ok(found?.is_some()),
        }
    }

    /// Whether an epoch was claimed with one of these tokens, if at all. A claim that is there but damaged is given the benefit
    /// of the doubt: only its name fences.
    pub async fn is_one_of(
        store: &Store,
        layout: Layout,
        epoch: Epoch,
        tokens: &[Token],
    ) -> Result<Option<bool>> {
        match store.get_value::<Self>(&layout.claim(epoch), KIND).await {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(Some(true)),
            found => Ok(found?.map(|claim| tokens.contains(&claim.token))),
        }
    }

    /// Makes the claim. After an error it can be made again.
    pub async fn stake(&self, store: &Store, layout: Layout) -> Result<Leadership> {
        match store.create(&layout.claim(self.epoch), &[KIND.encode(self).into()]).await? {
            None => Ok(Leadership {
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
pub struct Leadership {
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

impl Leadership {
    /// Fails with [`Fenced`](ErrorKind::Fenced) if the log has a later leader. If the bucket is not the one that was
    /// claimed, the write is to be made again.
    pub async fn check(&self) -> Result<()> {
        self.check_or(ErrorKind::Unavailable).await
    }

    /// The same for a manifest or a catalog entry, which cannot simply be made again: only a new start is safe.
    pub async fn check_strictly(&self) -> Result<()> {
        self.check_or(ErrorKind::Fenced).await
    }

    async fn check_or(&self, if_astray: ErrorKind) -> Result<()> {
        let Self { store, layout, epoch, .. } = self;
        let tokens = &[self.token];
        let (is_superseded, own) = join(
            Claim::is_superseded(store, *layout, *epoch),
            Claim::is_one_of(store, *layout, *epoch, tokens),
        )
        .await;
        if is_superseded? {
            return Err(err!(
                Fenced,
                "fenced: another broker has taken over the log in {store} from epoch {epoch}"
            ));
        }
        if own? != Some(true) {
            let cause = "is it another bucket, or a volume that is no longer mounted?";
            return Err(Error::new(
                if_astray,
                format_args!("{store} lacks this broker's claim of epoch {epoch}: {cause}"),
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
