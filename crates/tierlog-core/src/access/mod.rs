//! The rules of access that the catalog holds: Kafka's ACLs and quotas. Who a client is, and what its role adds to them,
//! is left to `tierlog-auth`.

mod acl;
mod index;
mod quota;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

pub use self::acl::{
    Acl, AclFilter, CLUSTER_NAME, NameFilter, Operation, Pattern, Permission, Resource, ResourceType,
};
use self::index::Index;
pub use self::quota::{Quota, QuotaEntity, QuotaKind, QuotaName};
use crate::{Result, err, limits, text};

/// What an ACL or a quota counts as, besides its text.
const ENTRY_BYTES: usize = 64;

/// All of a cluster's ACLs and quotas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AccessRules {
    acls: BTreeSet<Acl>,
    /// In bytes a second.
    quotas: BTreeMap<QuotaKind, BTreeMap<QuotaEntity, u64>>,
    /// It is made at the first question after a change.
    #[serde(skip)]
    index: OnceLock<Index>,
}

/// A change as it is asked for. Each is made whole or not at all.
#[derive(Clone, Debug)]
pub enum AccessRequest {
    /// Adds those that are new.
    AddAcls(Vec<Acl>),
    /// Removes those that any of these filters matches.
    RemoveAcls(Vec<AclFilter>),
    /// Removes these, if they exist.
    RemoveExactAcls(Vec<Acl>),
    /// Sets quotas, or with `None` removes them.
    SetQuotas(Vec<(QuotaEntity, QuotaKind, Option<u64>)>),
}

/// What a request changed, which is what the catalog stores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessChange {
    /// The new ACLs.
    pub added: Vec<Acl>,
    /// Those that have gone.
    pub removed: Vec<Acl>,
    /// The quotas that have changed.
    pub quotas: Vec<(QuotaEntity, QuotaKind, Option<u64>)>,
}

impl AccessChange {
    /// Whether everything was as it was asked to be.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl AccessRules {
    /// Whether there is no ACL and no quota.
    pub fn is_empty(&self) -> bool {
        self.acls.is_empty() && self.quotas.is_empty()
    }

    /// In order of resource.
    pub fn acls(&self) -> impl ExactSizeIterator<Item = &Acl> {
        self.acls.iter()
    }

    /// In order of kind.
    pub fn quotas(&self) -> impl Iterator<Item = (&QuotaEntity, QuotaKind, u64)> {
        self.quotas.iter().flat_map(|(kind, rates)| rates.iter().map(|(entity, rate)| (entity, *kind, *rate)))
    }

    /// What the ACLs say, if any applies. A deny wins over every allow.
    pub fn permission(
        &self,
        user: &str,
        host: IpAddr,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Option<Permission> {
        self.index().permission(user, host, operation, resource)
    }

    /// Whether they allow an operation on at least one resource of a type.
    pub fn allow_some(
        &self,
        user: &str,
        host: IpAddr,
        operation: Operation,
        resource_type: ResourceType,
    ) -> bool {
        self.index().allows_some(user, host, operation, resource_type)
    }

    /// The quota of this kind that a client falls under, if any.
    pub fn quota(&self, kind: QuotaKind, user: &str, client_id: &str) -> Option<Quota> {
        quota::find(self.quotas.get(&kind)?, user, client_id)
    }

    /// Checks a request, and works out what it would change.
    pub fn plan(&self, request: &AccessRequest) -> Result<AccessChange> {
        let mut change = AccessChange::default();
        match request {
            AccessRequest::AddAcls(acls) => {
                acls.iter().try_for_each(Acl::check)?;
                let new = BTreeSet::from_iter(acls.iter().filter(|acl| !self.acls.contains(acl)));
                change.added = new.into_iter().cloned().collect();
            }
            AccessRequest::RemoveAcls(filters) => {
                if filters.len() > limits::ACL_FILTERS {
                    return Err(err!(InvalidRequest, "one request may have {} filters", limits::ACL_FILTERS));
                }
                let is_matched = |acl: &&Acl| filters.iter().any(|filter| filter.matches(acl));
                change.removed = self.acls.iter().filter(is_matched).cloned().collect();
            }
            AccessRequest::RemoveExactAcls(acls) => {
                let present = BTreeSet::from_iter(acls.iter().filter(|acl| self.acls.contains(acl)));
                change.removed = present.into_iter().cloned().collect();
            }
            AccessRequest::SetQuotas(quotas) => {
                let mut last = BTreeMap::new();
                for (entity, kind, rate) in quotas {
                    entity.check(*kind, *rate)?;
                    last.insert((entity, *kind), *rate);
                }
                last.retain(|(entity, kind), rate| self.rate(entity, *kind) != *rate);
                change.quotas =
                    last.into_iter().map(|((entity, kind), rate)| (entity.clone(), kind, rate)).collect();
            }
        }
        self.check_room(&change)?;
        Ok(change)
    }

    /// Applies a stored change, with no check.
    pub fn apply(&mut self, change: AccessChange) {
        self.index.take();
        self.acls.extend(change.added);
        for acl in &change.removed {
            self.acls.remove(acl);
        }
        for (entity, kind, rate) in change.quotas {
            let rates = self.quotas.entry(kind).or_default();
            match rate {
                Some(rate) => rates.insert(entity, rate),
                None => rates.remove(&entity),
            };
        }
        self.quotas.retain(|_, rates| !rates.is_empty());
    }

    fn rate(&self, entity: &QuotaEntity, kind: QuotaKind) -> Option<u64> {
        self.quotas.get(&kind)?.get(entity).copied()
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(&self.acls))
    }

    fn check_room(&self, change: &AccessChange) -> Result<()> {
        let is_new = |(entity, kind, _): &&(QuotaEntity, QuotaKind, _)| self.rate(entity, *kind).is_none();
        let new_quotas = change.quotas.iter().filter(is_new).map(|(entity, ..)| entity);
        if change.added.is_empty() && new_quotas.clone().next().is_none() {
            return Ok(());
        }
        let acls = self.acls.iter().chain(&change.added);
        let quotas = Vec::from_iter(self.quotas().map(|(entity, ..)| entity).chain(new_quotas));
        let text_bytes =
            acls.clone().map(Acl::text_bytes).chain(quotas.iter().map(|entity| entity.text_bytes()));
        let bytes: usize = text_bytes.map(|bytes| bytes + ENTRY_BYTES).sum();
        if acls.count() > limits::ACLS || quotas.len() > limits::QUOTAS || bytes > limits::ACCESS_RULES_BYTES
        {
            return Err(err!(
                LimitReached,
                "a cluster may have {} ACLs and {} quotas, in {} together",
                limits::ACLS,
                limits::QUOTAS,
                text::size(limits::ACCESS_RULES_BYTES as u64)
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
