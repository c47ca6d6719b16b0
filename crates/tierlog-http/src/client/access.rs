//! The calls about ACLs and quotas.

use reqwest::Method;
use tierlog_core::access;

use super::{Client, Result};
use crate::api::*;

impl Client {
    /// Every ACL, in order of resource.
    pub async fn acls(&self) -> Result<Vec<access::Acl>> {
        let acls: Vec<Acl> = self.get("acls").await?;
        acls.into_iter().map(|acl| Ok(acl.try_into()?)).collect()
    }

    /// Adds all of these, or none.
    pub async fn add_acls(&self, acls: &[access::Acl]) -> Result<RulesChanged> {
        self.post_acls("acls", acls).await
    }

    /// Removes all of these, or none.
    pub async fn remove_acls(&self, acls: &[access::Acl]) -> Result<RulesChanged> {
        self.post_acls("acls/remove", acls).await
    }

    /// Every quota.
    pub async fn quotas(&self) -> Result<Vec<Quotas>> {
        self.get("quotas").await
    }

    /// Sets or removes quotas.
    pub async fn set_quotas(&self, quotas: &[Quotas]) -> Result<RulesChanged> {
        self.json(self.request_with(Method::POST, "quotas", &quotas)).await
    }

    async fn post_acls(&self, path: &str, acls: &[access::Acl]) -> Result<RulesChanged> {
        self.json(self.request_with(Method::POST, path, &Vec::from_iter(acls.iter().map(Acl::from)))).await
    }
}
