//! DescribeAcls. Roles are not listed: they are in the users file.

use kafka_protocol::messages::DescribeAclsRequest;
use kafka_protocol::messages::describe_acls_response::{
    AclDescription, DescribeAclsResource, DescribeAclsResponse,
};
use tierlog_core::access::Acl;

use super::acls::{self, Filter};
use super::prelude::*;

api!(DescribeAcls, 1..=3, acls::FILTER);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = describe(session, call.decode()?);
    let response = DescribeAclsResponse::default().with_error_code(answer.code());
    call.reply(&response.with_error_message(answer.message()).with_resources(answer.unwrap_or_default()))
}

fn describe(session: &Session, request: DescribeAclsRequest) -> ApiResult<Vec<DescribeAclsResource>> {
    acls::check_enabled(session)?;
    session.rights().authorize_listing_rules(Operation::Describe)?;
    let filter = Filter {
        resource_type: request.resource_type_filter,
        name: request.resource_name_filter,
        pattern: request.pattern_type_filter,
        principal: request.principal_filter,
        host: request.host_filter,
        operation: request.operation,
        permission: request.permission_type,
    };
    let Some(filter) = filter.parse()? else { return Ok(Vec::new()) };
    let found = Vec::from_iter(session.rights().rules().acls().filter(|acl| filter.matches(acl)));
    let is_same_resource = |one: &&Acl, other: &&Acl| {
        (one.resource_type, &one.name, one.pattern) == (other.resource_type, &other.name, other.pattern)
    };
    Ok(found.chunk_by(is_same_resource).map(resource).collect())
}

fn resource(acls: &[&Acl]) -> DescribeAclsResource {
    let describe = |acl: &&Acl| {
        AclDescription::default()
            .with_principal(acl.principal.clone().into())
            .with_host(acl.host.clone().into())
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    };
    DescribeAclsResource::default()
        .with_resource_type(acls[0].resource_type as i8)
        .with_resource_name(acls[0].name.clone().into())
        .with_pattern_type(acls[0].pattern as i8)
        .with_acls(acls.iter().map(describe).collect())
}
