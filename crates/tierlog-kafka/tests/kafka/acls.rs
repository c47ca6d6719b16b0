//! Each version of the APIs of ACLs and quotas. `tests/clients` has what they then allow.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, ApiKey, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};

use crate::prelude::*;
use crate::security::SecureServer;

const ANY: i8 = 1;
const TOPIC: i8 = 2;
const LITERAL: i8 = 3;
const READ: i8 = 3;
const DENY: i8 = 2;

/// Says whether the API is one of these.
pub async fn exercise(key: ApiKey, version: i16) -> bool {
    match key {
        ApiKey::DescribeAcls | ApiKey::CreateAcls | ApiKey::DeleteAcls => {
            add_list_and_remove_an_acl(version).await
        }
        ApiKey::DescribeClientQuotas | ApiKey::AlterClientQuotas => set_and_list_a_quota(version).await,
        ApiKey::DescribeUserScramCredentials => list_users(version).await,
        _ => return false,
    }
    true
}

fn list_acls() -> DescribeAclsRequest {
    DescribeAclsRequest::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY)
}

async fn add_list_and_remove_an_acl(version: i16) {
    let secure = SecureServer::whole().await;
    let mut root = secure.login("root").await;
    let deny = AclCreation::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text("t"))
        .with_resource_pattern_type(LITERAL)
        .with_principal(text("User:reader"))
        .with_host(text("*"))
        .with_operation(READ)
        .with_permission_type(DENY);
    let of_no_user = deny.clone().with_principal(text("reader"));
    let created =
        root.call(version, CreateAclsRequest::default().with_creations(vec![of_no_user, deny])).await;
    let codes = Vec::from_iter(created.results.iter().map(|result| code(result.error_code)));
    assert_eq!(codes, [Err(Code::InvalidRequest), Ok(())]);
    assert_eq!(root.call(version, list_acls()).await.resources[0].acls[0].principal, *"User:reader");

    let all = DeleteAclsFilter::default()
        .with_resource_type_filter(ANY)
        .with_resource_name_filter(None)
        .with_pattern_type_filter(ANY)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let deleted = root.call(version, DeleteAclsRequest::default().with_filters(vec![all])).await;
    assert_eq!(deleted.filter_results[0].matching_acls[0].resource_name, *"t");
    assert_eq!(root.call(version, list_acls()).await.resources, []);
}

async fn set_and_list_a_quota(version: i16) {
    let secure = SecureServer::whole().await;
    let mut root = secure.login("root").await;
    let set = |rate| {
        let user =
            EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text("reader")));
        let set = OpData::default().with_key(text("consumer_byte_rate")).with_value(rate);
        EntryData::default().with_entity(vec![user]).with_ops(vec![set])
    };
    let request =
        AlterClientQuotasRequest::default().with_entries([f64::NAN, -1.0, 0.0, 1024.0].map(set).into());
    let codes =
        Vec::from_iter(root.call(version, request).await.entries.iter().map(|it| code(it.error_code)));
    assert_eq!(
        codes,
        [Err(Code::InvalidRequest), Err(Code::InvalidRequest), Err(Code::InvalidRequest), Ok(())]
    );
    let listed = root.call(version, DescribeClientQuotasRequest::default()).await.entries.unwrap();
    assert_eq!(listed[0].values[0].value, 1024.0);
}

async fn list_users(version: i16) {
    let secure = SecureServer::whole().await;
    let listed =
        secure.login("root").await.call(version, DescribeUserScramCredentialsRequest::default()).await;
    let reader = listed.results.iter().find(|it| it.user == *"reader").unwrap();
    assert_eq!(reader.credential_infos.len(), 2);
}

#[tokio::test]
async fn a_broker_with_no_logins_has_no_acls() {
    let listed = Server::start().await.client().await.call(3, list_acls()).await;
    assert_eq!(code(listed.error_code), Err(Code::SecurityDisabled));
}
