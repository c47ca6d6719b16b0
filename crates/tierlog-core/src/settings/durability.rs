//! The `durability` setting.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, err};

/// What must have happened to a record before it is acknowledged and readers see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Durability {
    /// It is in the page cache.
    #[default]
    Async,
    /// It is fsynced to the disk.
    Sync,
    /// It is in the page cache of the leader and of every follower in the ISR, or else in the bucket, whichever comes
    /// first. With no follower it waits for the bucket. It waits for no fsync.
    Replica,
    /// It is in the bucket.
    Bucket,
}

impl Durability {
    /// Its name in settings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Async => "async",
            Self::Sync => "sync",
            Self::Replica => "replica",
            Self::Bucket => "bucket",
        }
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Durability {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        [Self::Async, Self::Sync, Self::Replica, Self::Bucket]
            .into_iter()
            .find(|level| level.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| err!(InvalidSetting, "{text:?} is not one of async, sync, replica and bucket"))
    }
}
