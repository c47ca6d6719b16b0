//! ACLs and quotas.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tierlog_core::access::{self, CLUSTER_NAME, Pattern, Permission, QuotaEntity, QuotaName, ResourceType};
use tierlog_core::{Error, Result, err};
use utoipa::ToSchema;

/// One of Kafka's ACLs. Its words may be in any case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Acl {
    /// `Topic`, `Group`, `TransactionalId` or `Cluster`.
    pub resource_type: String,
    /// The resource's name, its start, or `*` for all. The cluster needs none.
    pub name: Option<String>,
    /// `Literal`, which is the default, or `Prefixed`.
    pub pattern: Option<String>,
    /// `User:` and a user's name, or `User:*`.
    pub principal: String,
    /// An IP address or a network. The default is `*`.
    pub host: Option<String>,
    /// `Read`, `Write`, `Create`, `Delete`, `Alter`, `Describe`, `DescribeConfigs`, `AlterConfigs`, `IdempotentWrite`,
    /// `ClusterAction` or `All`.
    pub operation: String,
    /// `Allow` or `Deny`.
    pub permission: String,
}

impl From<&access::Acl> for Acl {
    fn from(acl: &access::Acl) -> Self {
        Self {
            resource_type: acl.resource_type.to_string(),
            name: Some(acl.name.clone()),
            pattern: Some(acl.pattern.to_string()),
            principal: acl.principal.clone(),
            host: Some(acl.host.clone()),
            operation: acl.operation.to_string(),
            permission: acl.permission.to_string(),
        }
    }
}

impl TryFrom<Acl> for access::Acl {
    type Error = Error;

    fn try_from(acl: Acl) -> Result<Self> {
        let resource_type = acl.resource_type.parse()?;
        let implied_name = if resource_type == ResourceType::Cluster { CLUSTER_NAME } else { "" };
        let acl = Self {
            resource_type,
            name: acl.name.unwrap_or_else(|| implied_name.to_owned()),
            pattern: acl.pattern.map_or(Ok(Pattern::Literal), |pattern| pattern.parse())?,
            principal: acl.principal,
            host: acl.host.unwrap_or_else(|| "*".to_owned()),
            operation: acl.operation.parse()?,
            permission: acl.permission.parse::<Permission>()?,
        };
        acl.check().map(|()| acl)
    }
}

/// The quotas of a user, a client id, or a pair of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Quotas {
    /// The user.
    pub user: Option<String>,
    /// In its place: each user that has no quota of its own.
    pub default_user: bool,
    /// The client id. That of every HTTP request is `http`.
    pub client_id: Option<String>,
    /// In its place: each client id that has no quota of its own.
    pub default_client_id: bool,
    /// Bytes a second at each broker, for `producer_byte_rate`, `consumer_byte_rate` and `bucket_byte_rate`. In a
    /// request, null removes one.
    pub rates: BTreeMap<String, Option<u64>>,
}

impl Quotas {
    /// With no rates yet.
    pub fn of(entity: &QuotaEntity) -> Self {
        let split = |name: &Option<QuotaName>| match name {
            Some(QuotaName::Named(name)) => (Some(name.clone()), false),
            other => (None, other.is_some()),
        };
        let (user, default_user) = split(&entity.user);
        let (client_id, default_client_id) = split(&entity.client_id);
        Self { user, default_user, client_id, default_client_id, rates: BTreeMap::new() }
    }

    /// Whom they are for.
    pub fn entity(&self) -> Result<QuotaEntity> {
        let join = |field, name: &Option<String>, is_default: bool| match name {
            Some(_) if is_default => Err(err!(InvalidRequest, "give {field} or default_{field}, not both")),
            Some(name) => Ok(Some(QuotaName::Named(name.clone()))),
            None => Ok(is_default.then_some(QuotaName::Default)),
        };
        Ok(QuotaEntity {
            user: join("user", &self.user, self.default_user)?,
            client_id: join("client_id", &self.client_id, self.default_client_id)?,
        })
    }
}

/// The outcome of a change to ACLs or quotas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RulesChanged {
    /// How many were not already as they were asked to be.
    pub changed: u64,
}
