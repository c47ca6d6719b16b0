//! `meta/cluster`, the first object in a bucket, which holds the cluster's id. Also the probe that shows whether the
//! store enforces create-if-absent, on which fencing depends.

use bytes::Bytes;
use tierlog_core::format::{Frozen, Need, Sectioned, Sections, SectionsBuilder, Tag};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Error, ErrorKind, Format, Result, Token, err};

use crate::Store;
use crate::layout::CLUSTER;

const KIND: Kind = Kind::new(*b"CLUS").up_to(Format::V2);
const HEAD: Tag = *b"HEAD";

/// What a bucket was initialised with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Founded {
    /// The cluster's id.
    pub id: Token,
    /// The format that it began in. The catalog may have upgraded it since.
    pub format: Format,
}

impl Frozen for Founded {
    type V1 = Token;

    fn freeze(&self) -> Token {
        self.id
    }

    fn thaw(id: Token) -> Self {
        Self { id, format: Format::V1 }
    }
}

impl Sectioned for Founded {
    fn write_sections(&self, sections: &mut SectionsBuilder) {
        sections.add(HEAD, Need::MustUnderstand, &self.id);
    }

    /// Every format gives this object a version of its own, so that earlier releases refuse a new bucket at once.
    fn read_sections(sections: &mut Sections<'_>) -> Result<Self> {
        Ok(Self { id: sections.required(HEAD)?, format: Format::V2 })
    }
}

impl Founded {
    fn encode(&self) -> Bytes {
        KIND.encode_in(self.format, self).into()
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        KIND.decode_any(bytes).map(|(_, founded)| founded)
    }
}

/// What the bucket was initialised with, or `None` if it is empty.
///
/// A bucket that has lost only this object must not be taken for an empty one and be given a new id. So if `meta`
/// holds anything else, it is an error.
pub async fn read(store: &Store) -> Result<Option<Founded>> {
    let hint = |error: Error| match error.kind() {
        ErrorKind::Damaged => {
            err!(Damaged, "{error}; check that bucket.url and bucket.endpoint name tierlog's bucket")
        }
        _ => error,
    };
    if let Some(founded) = store.get_decoded(CLUSTER, Founded::decode).await.map_err(hint)? {
        return Ok(Some(founded));
    }
    // Consoles and Hadoop make an empty object for each folder, and none of ours is empty.
    if store.list("meta", None).await?.iter().all(|object| object.size == 0) {
        return Ok(None);
    }
    // Another broker may have initialised the bucket between the two requests.
    store.get_decoded(CLUSTER, Founded::decode).await?.map(Some).ok_or_else(|| store.missing(CLUSTER))
}

/// Initialises an empty bucket with a new cluster id. If another broker does so first, it gives that broker's id.
pub async fn initialize(store: &Store, format: Format) -> Result<Founded> {
    let founded = Founded { id: store.host().token(), format };
    match store.create(CLUSTER, &[founded.encode()]).await? {
        None => Ok(founded),
        Some(other) => Founded::decode(&other).map_err(|error| store.in_object(CLUSTER, error)),
    }
}

/// Checks that the store enforces create-if-absent.
///
/// Some stores ignore the condition, and there two brokers could both claim one epoch. So it creates `meta/cluster`
/// again and expects a refusal. It sends the same bytes, so that a store that overwrites the object does no harm.
pub async fn probe(store: &Store, founded: Founded) -> Result<()> {
    if store.refuses_to_replace(CLUSTER, founded.encode()).await? {
        return Ok(());
    }
    Err(err!(
        Config,
        "{store} ignores create-if-absent (If-None-Match), so two brokers could overwrite each other; use a store, \
         or a release of it, that enforces conditional writes"
    ))
}
