//! The object that makes a bucket a cluster's, and the probe that the store can fence.

use bytes::Bytes;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Result, Token, err};

use crate::Store;
use crate::layout::CLUSTER;

const KIND: Kind = Kind(*b"CLUS");

/// The cluster's id, or `None` if the bucket is empty.
pub async fn read(store: &Store) -> Result<Option<Token>> {
    let hint = |error: tierlog_core::Error| match error.kind() {
        tierlog_core::ErrorKind::Damaged => {
            err!(Damaged, "{error}; check that bucket.url and bucket.endpoint name tierlog's bucket")
        }
        _ => error,
    };
    if let Some(id) = store.get_value(CLUSTER, KIND).await.map_err(hint)? {
        return Ok(Some(id));
    }
    // Consoles and Hadoop make an empty object for each folder, and none of ours is empty.
    if store.list("meta", None).await?.iter().all(|object| object.size == 0) {
        return Ok(None);
    }
    // Another broker may have founded the cluster between the two requests.
    store.get_value(CLUSTER, KIND).await?.map(Some).ok_or_else(|| store.missing(CLUSTER))
}

/// Founds a cluster in an empty bucket. Gives its id, which is another's if that came first.
pub async fn found(store: &Store) -> Result<Token> {
    let id = store.host().token();
    match store.create(CLUSTER, &[encode(id)]).await? {
        None => Ok(id),
        Some(other) => KIND.decode(&other).map_err(|error| store.blame(CLUSTER, error)),
    }
}

/// Checks that the store enforces create-if-absent, by creating the cluster's object again with the same bytes.
pub async fn probe(store: &Store, id: Token) -> Result<()> {
    if store.refuses_to_replace(CLUSTER, encode(id)).await? {
        return Ok(());
    }
    Err(err!(
        Config,
        "{store} ignores create-if-absent (If-None-Match), so two brokers could overwrite each other; use a store, \
         or a release of it, that enforces conditional writes"
    ))
}

fn encode(id: Token) -> Bytes {
    KIND.encode(&id).into()
}
