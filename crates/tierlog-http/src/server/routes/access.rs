//! ACLs and quotas. Each change is made whole or not at all.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use tierlog_core::access::{self, AccessRequest, Operation, Resource};
use tierlog_core::err;

use crate::api::{Acl, Quotas, RulesChanged};
use crate::server::Result;
use crate::server::call::Call;

/// Every ACL, in order of resource
#[utoipa::path(get, path = "/v1/acls", responses((status = 200, description = "The ACLs", body = [Acl])))]
pub(super) async fn list_acls(call: Call) -> Result<Json<Vec<Acl>>> {
    call.rights.authorize_listing_rules(Operation::Describe)?;
    Ok(Json(call.rights.rules().acls().map(Acl::from).collect()))
}

/// Add ACLs
#[utoipa::path(post, path = "/v1/acls", request_body = [Acl], responses((status = 200, description = "They hold", body = RulesChanged)))]
pub(super) async fn add_acls(call: Call, body: Body) -> Result<Json<RulesChanged>> {
    let acls = read_acls(&call, body).await?;
    if !call.app.auth.has_logins() {
        let settings = "auth.users_file, auth.oauth_jwks or tls.client_ca";
        return Err(err!(Unsupported, "ACLs need a way to log in: set {settings}").into());
    }
    change(&call, AccessRequest::AddAcls(acls)).await
}

/// Remove exactly these ACLs
#[utoipa::path(post, path = "/v1/acls/remove", request_body = [Acl], responses((status = 200, description = "They are gone", body = RulesChanged)))]
pub(super) async fn remove_acls(call: Call, body: Body) -> Result<Json<RulesChanged>> {
    let acls = read_acls(&call, body).await?;
    change(&call, AccessRequest::RemoveExactAcls(acls)).await
}

async fn read_acls(call: &Call, body: Body) -> Result<Vec<access::Acl>> {
    call.authorize(Operation::Alter, Resource::Cluster)?;
    let mut acls = Vec::new();
    for acl in call.json::<Vec<Acl>>(body).await? {
        let context = format!("nothing was changed, because of ACL {}", acls.len() + 1);
        acls.push(access::Acl::try_from(acl).map_err(|error| error.context(context))?);
    }
    Ok(acls)
}

/// Every quota
#[utoipa::path(get, path = "/v1/quotas", responses((status = 200, description = "The quotas", body = [Quotas])))]
pub(super) async fn list_quotas(call: Call) -> Result<Json<Vec<Quotas>>> {
    call.rights.authorize_listing_rules(Operation::DescribeConfigs)?;
    let mut by_entity = BTreeMap::new();
    for (entity, kind, rate) in call.rights.rules().quotas() {
        let quotas = by_entity.entry(entity).or_insert_with(|| Quotas::of(entity));
        quotas.rates.insert(kind.name().to_owned(), Some(rate));
    }
    Ok(Json(by_entity.into_values().collect()))
}

/// Set or remove quotas
#[utoipa::path(post, path = "/v1/quotas", request_body = [Quotas], responses((status = 200, description = "They hold", body = RulesChanged)))]
pub(super) async fn set_quotas(call: Call, body: Body) -> Result<Json<RulesChanged>> {
    call.authorize(Operation::AlterConfigs, Resource::Cluster)?;
    let mut changes = Vec::new();
    for quotas in call.json::<Vec<Quotas>>(body).await? {
        let entity = quotas.entity()?;
        for (name, rate) in quotas.rates {
            changes.push((entity.clone(), name.parse()?, rate));
        }
    }
    change(&call, AccessRequest::SetQuotas(changes)).await
}

async fn change(call: &Call, request: AccessRequest) -> Result<Json<RulesChanged>> {
    let change = call.rights.change_rules(&*call.storage, request).await?;
    Ok(Json(RulesChanged {
        changed: (change.added.len() + change.removed.len() + change.quotas.len()) as u64,
    }))
}
