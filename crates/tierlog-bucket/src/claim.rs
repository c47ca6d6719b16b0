//! Fencing: a log's leader is the broker that created the claim with the highest epoch.
//!
//! This module makes claims and checks them. The engine decides when to do each.
//!
//! A leader can stall, or lose its network, while another broker becomes the leader. Nothing tells the old leader so,
//! and the bucket still accepts its writes. It could then acknowledge records that the new leader never reads. Three
//! rules prevent that:
//!
//! 1. A leader checks that the next epoch is unclaimed *after* it writes a chunk or a manifest, and *before* it
//!    acknowledges or deletes anything because of that write. A new leader claims *before* it reads. So if the check
//!    passes, the write came before any later claim, and every later leader sees it.
//! 2. The check also reads the leader's own claim. The next epoch is unclaimed in the wrong bucket too, and in the
//!    empty directory that an unmounted volume leaves, and no later leader would find a write that went there.
//! 3. Claims are never deleted. If one were, the leader before it would pass the check again, and a broker that
//!    stalled while it was claiming could create that epoch a second time.
//!
//! A numbered chunk is the one write that needs no check, since a new leader [stops](crate::tail::stop_and_list) those.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::join;
use serde::{Deserialize, Serialize};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Error, ErrorKind, Position, Result, Token, err};

use crate::Store;
use crate::layout::{self, Layout, Object, ObjectKind};

const KIND: Kind = Kind::new(*b"CLAM");

/// A broker's claim to lead a log for one epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The epoch that it begins.
    pub epoch: Epoch,
    /// Tells this claim from every other.
    pub token: Token,
    /// Tells the broker's process from every other, even one at the same address.
    pub process: Token,
    /// Where the broker answers HTTP. It is empty if it does not.
    pub address: String,
}

impl Claim {
    /// The epochs of a log's claims, in order.
    pub async fn epochs(store: &Store, layout: Layout) -> Result<Vec<Epoch>> {
        let listed = store.list(&layout.meta("epochs"), None).await?;
        Ok(listed.iter().filter_map(|claim| layout::epoch(&claim.name)).collect())
    }

    /// The log's claim with the highest epoch.
    pub async fn newest(store: &Store, layout: Layout) -> Result<Option<Self>> {
        let Some(epoch) = Self::epochs(store, layout).await?.pop() else { return Ok(None) };
        let key = layout.claim(epoch);
        match store.get_value::<Self>(&key, KIND).await? {
            Some(claim) if claim.epoch == epoch => Ok(Some(claim)),
            _ => Err(store.missing(&key)),
        }
    }

    /// Whether the epoch after `epoch` has been claimed.
    ///
    /// It sends a GET, since the 404 of a HEAD does not say whether the object or the whole bucket is missing. An
    /// answer that is not a claim, such as a proxy's page, is an error, since it proves nothing either way.
    pub async fn is_superseded(store: &Store, layout: Layout, epoch: Epoch) -> Result<bool> {
        let key = layout.claim(Epoch(epoch.0.saturating_add(1)));
        match store.get_value::<Self>(&key, KIND).await {
            // A later release wrote the claim. It fences this broker, although this one cannot read it.
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(true),
            found => Ok(found?.is_some()),
        }
    }

    /// Whether an epoch was claimed with one of these tokens, or `None` if it is unclaimed.
    ///
    /// A damaged claim counts as a match. Otherwise one flipped bit would stop a healthy leader, and for nothing:
    /// a claim fences other brokers by its name, whatever it holds.
    pub async fn has_token_in(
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

    /// Creates the claim in the bucket. It fails with [`Fenced`](ErrorKind::Fenced) if another broker has the epoch.
    ///
    /// After any other error the claim may exist all the same. Call this again with the same claim: its token shows
    /// whether the one in the bucket is this broker's.
    pub async fn create(&self, store: &Store, layout: Layout) -> Result<Leadership> {
        match store.create(&layout.claim(self.epoch), &[KIND.encode(self).into()]).await? {
            None => Ok(Leadership {
                store: store.clone(),
                layout,
                epoch: self.epoch,
                token: self.token,
                next_number: Arc::default(),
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
    /// The number in the next object's name. Clones share it.
    next_number: Arc<AtomicU32>,
}

impl Leadership {
    /// The fencing check, after a write that can be repeated: a chunk, an archive, or an epoch's first manifest, which
    /// follows no other of this leader's.
    ///
    /// It fails with [`Fenced`](ErrorKind::Fenced) if the log has a later leader. If the bucket lacks this leader's
    /// claim, the write may have gone to the wrong place, so it fails with [`Unavailable`](ErrorKind::Unavailable)
    /// and the caller writes again.
    pub async fn check(&self) -> Result<()> {
        self.check_with(ErrorKind::Unavailable).await
    }

    /// The fencing check, after any later manifest, or a catalog entry. A missing claim is
    /// [`Fenced`](ErrorKind::Fenced) too.
    ///
    /// The broker cannot tell which bucket such a write went to, and so cannot tell what its next one must follow.
    /// It has to start again, and read what the real bucket holds.
    pub async fn check_strictly(&self) -> Result<()> {
        self.check_with(ErrorKind::Fenced).await
    }

    async fn check_with(&self, if_claim_is_missing: ErrorKind) -> Result<()> {
        let Self { store, layout, epoch, .. } = self;
        let tokens = &[self.token];
        let (is_superseded, has_own_claim) = join(
            Claim::is_superseded(store, *layout, *epoch),
            Claim::has_token_in(store, *layout, *epoch, tokens),
        )
        .await;
        if is_superseded? {
            return Err(self.fenced());
        }
        if has_own_claim? != Some(true) {
            let cause = "is it another bucket, or a volume that is no longer mounted?";
            return Err(Error::new(
                if_claim_is_missing,
                format_args!("{store} lacks this broker's claim of epoch {epoch}: {cause}"),
            ));
        }
        Ok(())
    }

    pub(crate) fn fenced(&self) -> Error {
        err!(
            Fenced,
            "fenced: another broker has taken over the log in {} from epoch {}",
            self.store,
            self.epoch
        )
    }

    /// A name that has never been used.
    ///
    /// An upload that was given up can still land later. So each attempt at an object takes a new name, and no name
    /// is ever tried with two contents.
    pub fn new_object(&self, kind: ObjectKind, position: Position) -> Object {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        Object { kind, position, epoch: self.epoch, number }
    }

    /// The number that the next name will have.
    pub fn next_number(&self) -> u32 {
        self.next_number.load(Ordering::Relaxed)
    }
}
