//! Compacting, purging, and erasing keys.

use serde::{Deserialize, Serialize};
use tierlog_core::{Rewrite, Token};
use utoipa::ToSchema;

/// The keys to erase. They go in the body, since URLs end up in logs.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ErasedKeys {
    /// Keys that are text.
    pub keys: Vec<String>,
    /// Keys in base64.
    pub keys_base64: Vec<String>,
    /// Only count what would be erased and rewritten.
    pub dry_run: bool,
}

/// An erasure whose records no read shows, and whose bytes are still stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Erasure {
    /// Its id.
    #[schema(value_type = String)]
    pub id: Token,
    /// Its topic, unless that has been deleted since.
    pub topic: Option<String>,
    /// How many keys it has.
    pub keys: u64,
    /// How long ago it was asked for.
    pub age_ms: u64,
    /// Whether the archives are rewritten, so that it only waits out `bucket.delete_grace`.
    pub rewritten: bool,
}

/// What to compact and purge.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Compaction {
    /// One topic. Without it, all.
    pub topic: Option<String>,
}

/// What a removal did, or would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Removal {
    /// The records that are compacted away or erased. Purged ones do not count: they were unreadable already.
    pub records: u64,
    /// The archives that are rewritten or dropped.
    pub archives: u64,
    /// Their size in the bucket. In a dry run, a segment that is not archived yet counts with its size on the disk.
    pub rewritten_bytes: u64,
    /// How much smaller their replacements are. A dry run gives 0.
    pub freed_bytes: u64,
}

impl From<Rewrite> for Removal {
    fn from(Rewrite { records, archives, rewritten_bytes, freed_bytes, .. }: Rewrite) -> Self {
        Self { records, archives, rewritten_bytes, freed_bytes }
    }
}
