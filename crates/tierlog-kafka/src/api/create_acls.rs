//! CreateAcls. Those of a request that are valid take effect together, so an allow never holds without its deny.

use kafka_protocol::messages::CreateAclsRequest;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::{AclCreationResult, CreateAclsResponse};
use tierlog_core::access::{AccessRequest, Acl, Pattern, Permission, ResourceType};

use super::acls;
use super::prelude::*;

api!(CreateAcls, 1..=3, &[Structs(&[I8, Str, I8, Str, Str, I8, I8])]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: CreateAclsRequest = call.decode()?;
    let allowed =
        acls::check_enabled(session).and_then(|()| session.authorize(Operation::Alter, Resource::Cluster));
    let parsed =
        Vec::from_iter(request.creations.iter().map(|asked| allowed.clone().and_then(|_| parse(asked))));
    let valid = Vec::from_iter(parsed.iter().flatten().cloned());
    let stored = match valid.is_empty() {
        true => Ok(()),
        false => session.change_rules(AccessRequest::AddAcls(valid)).await.map(drop),
    };
    let results = parsed.into_iter().map(|parsed| {
        let answer = parsed.and(stored.clone());
        AclCreationResult::default().with_error_code(answer.code()).with_error_message(answer.message())
    });
    call.reply(&CreateAclsResponse::default().with_results(results.collect()))
}

fn parse(asked: &AclCreation) -> ApiResult<Acl> {
    let acl = Acl {
        resource_type: ResourceType::from_code(asked.resource_type)?,
        name: asked.resource_name.to_string(),
        pattern: Pattern::from_code(asked.resource_pattern_type)?,
        principal: asked.principal.to_string(),
        host: asked.host.to_string(),
        operation: Operation::from_code(asked.operation)?,
        permission: Permission::from_code(asked.permission_type)?,
    };
    acl.check()?;
    Ok(acl)
}
