//! DeleteAcls. An ACL that several filters match is listed under the first.

use kafka_protocol::messages::DeleteAclsRequest;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl, DeleteAclsResponse,
};
use tierlog_core::access::{AccessRequest, Acl, AclFilter};

use super::acls::{self, Filter};
use super::prelude::*;

api!(DeleteAcls, 1..=3, &[Structs(acls::FILTER)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: DeleteAclsRequest = call.decode()?;
    let allowed =
        acls::check_enabled(session).and_then(|()| session.authorize(Operation::Alter, Resource::Cluster));
    let filters =
        Vec::from_iter(request.filters.into_iter().map(|asked| allowed.clone().and_then(|_| parse(asked))));
    let valid = Vec::from_iter(filters.iter().flatten().flatten().cloned());
    let (stored, mut removed) = match valid.is_empty() {
        true => (Ok(()), Vec::new()),
        false => match session.change_rules(AccessRequest::RemoveAcls(valid)).await {
            Ok(change) => (Ok(()), change.removed),
            Err(error) => (Err(error), Vec::new()),
        },
    };
    let results = filters.into_iter().map(|filter| {
        let answer = filter.and_then(|filter| stored.clone().map(|()| filter));
        let result = DeleteAclsFilterResult::default().with_error_code(answer.code());
        let result = result.with_error_message(answer.message());
        let Ok(Some(filter)) = answer else { return result };
        result.with_matching_acls(removed.extract_if(.., |acl| filter.matches(acl)).map(matching).collect())
    });
    call.reply(&DeleteAclsResponse::default().with_filter_results(results.collect()))
}

fn parse(asked: DeleteAclsFilter) -> ApiResult<Option<AclFilter>> {
    let filter = Filter {
        resource_type: asked.resource_type_filter,
        name: asked.resource_name_filter,
        pattern: asked.pattern_type_filter,
        principal: asked.principal_filter,
        host: asked.host_filter,
        operation: asked.operation,
        permission: asked.permission_type,
    };
    filter.parse()
}

fn matching(acl: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(acl.name.into())
        .with_pattern_type(acl.pattern as i8)
        .with_principal(acl.principal.into())
        .with_host(acl.host.into())
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
