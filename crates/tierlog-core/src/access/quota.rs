//! Quotas: whom they are set for, and which of them a client falls under.
//!
//! They are stored as they are here, with each variant as its index. So a new variant goes last.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, err, limits};

/// What a quota limits, in bytes a second at each broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaKind {
    /// Writes.
    Produce,
    /// Reads.
    Fetch,
    /// The part of reads that comes from the bucket's archives.
    Bucket,
}

impl QuotaKind {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Produce, Self::Fetch, Self::Bucket];

    /// Its name in Kafka's calls.
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Bucket => "bucket_byte_rate",
        }
    }
}

impl FromStr for QuotaKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            err!(
                InvalidRequest,
                "there is no quota {:?}; there are {known}",
                &name[..name.floor_char_boundary(100)]
            )
        })
    }
}

/// A user or a client id, or all those that have no quota of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum QuotaName {
    /// Each gets the whole quota for itself.
    Default,
    /// Just this one.
    Named(String),
}

/// Whom a quota is set for. It has a user, a client id or both.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaEntity {
    /// Without one, all users share the quota.
    pub user: Option<QuotaName>,
    /// Without one, all of a user's client ids do.
    pub client_id: Option<QuotaName>,
}

/// The quota that a client falls under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// Bytes a second.
    pub rate: u64,
    /// Whether only clients of the same user share it.
    pub is_by_user: bool,
    /// Whether only those with the same client id do.
    pub is_by_client_id: bool,
}

impl QuotaEntity {
    /// Checks that it can be given this rate, or with `None` have it removed.
    pub fn check(&self, kind: QuotaKind, rate: Option<u64>) -> Result<()> {
        if *self == Self::default() {
            return Err(err!(InvalidRequest, "a quota is for a user, a client id or both"));
        }
        if self.names().any(|name| !(1..=limits::ACL_NAME_BYTES).contains(&name.len())) {
            return Err(err!(
                InvalidRequest,
                "a user or a client id has 1 to {} bytes",
                limits::ACL_NAME_BYTES
            ));
        }
        if rate == Some(0) {
            return Err(err!(InvalidRequest, "{} must be above 0; remove it for no limit", kind.name()));
        }
        Ok(())
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.names().map(str::len).sum()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        [&self.user, &self.client_id].into_iter().filter_map(|name| match name {
            Some(QuotaName::Named(name)) => Some(name.as_str()),
            _ => None,
        })
    }
}

/// The most specific quota holds, in Kafka's order: by the user first, and then by the client id.
pub(super) fn find(rates: &BTreeMap<QuotaEntity, u64>, user: &str, client_id: &str) -> Option<Quota> {
    let choices = |name: &str| [Some(QuotaName::Named(name.to_owned())), Some(QuotaName::Default), None];
    let mut client_ids = choices(client_id);
    let mut entity = QuotaEntity::default();
    for user in choices(user) {
        entity.user = user;
        for client_id in &mut client_ids {
            entity.client_id = client_id.take();
            if let Some(&rate) = rates.get(&entity) {
                return Some(Quota {
                    rate,
                    is_by_user: entity.user.is_some(),
                    is_by_client_id: entity.client_id.is_some(),
                });
            }
            *client_id = entity.client_id.take();
        }
    }
    None
}
