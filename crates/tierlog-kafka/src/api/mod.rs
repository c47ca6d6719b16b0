//! One file for each API. Each declares its versions and the shape of its request, and [`ALL`] is both how a
//! request finds its handler and what ApiVersions advertises.

mod acls;
mod assignments;
mod call;
mod commits;
mod config_values;
mod group_access;
mod group_configs;
mod operations;
mod quotas;
mod repeats;
mod subscriptions;
mod transaction_access;

use std::ops::RangeInclusive;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use kafka_protocol::messages::ApiKey;

use self::call::{Call, Header};
use self::repeats::{distinct, named_once};
use crate::error::Disconnect;
use crate::net::Reply;
use crate::session::Session;
use crate::wire::Reader;
use crate::wire::shape::Field;

/// What nearly every handler needs.
mod prelude {
    pub use kafka_protocol::protocol::StrBytes;
    pub use tierlog_core::access::{Operation, Resource};

    pub(super) use super::call::Call;
    pub(super) use super::{Api, Outcome};
    pub use crate::error::{ApiError, ApiResult, Code, ErrorFields};
    pub use crate::session::Session;
    pub use crate::wire::shape::Field::*;
}

type Outcome = Result<Reply, Disconnect>;

struct Api {
    key: ApiKey,
    versions: RangeInclusive<i16>,
    shape: &'static [Field],
    handle: for<'a> fn(&'a mut Session, Call) -> BoxFuture<'a, Outcome>,
}

/// Declares a file's API. Its handler is the file's `handle`.
macro_rules! api {
    ($key:ident, $versions:expr, $shape:expr) => {
        pub(super) const API: Api = Api {
            key: kafka_protocol::messages::ApiKey::$key,
            versions: $versions,
            shape: $shape,
            handle: |session, call| Box::pin(handle(session, call)),
        };
    };
}

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sasl_authenticate;
mod sasl_handshake;
mod sync_group;
mod txn_offset_commit;
mod write_txn_markers;

/// In order of key.
static ALL: &[Api] = &[
    produce::API,
    fetch::API,
    list_offsets::API,
    metadata::API,
    offset_commit::API,
    offset_fetch::API,
    find_coordinator::API,
    join_group::API,
    heartbeat::API,
    leave_group::API,
    sync_group::API,
    describe_groups::API,
    list_groups::API,
    sasl_handshake::API,
    api_versions::API,
    create_topics::API,
    delete_topics::API,
    delete_records::API,
    init_producer_id::API,
    offset_for_leader_epoch::API,
    add_partitions_to_txn::API,
    add_offsets_to_txn::API,
    end_txn::API,
    write_txn_markers::API,
    txn_offset_commit::API,
    describe_acls::API,
    create_acls::API,
    delete_acls::API,
    describe_configs::API,
    alter_configs::API,
    describe_log_dirs::API,
    sasl_authenticate::API,
    create_partitions::API,
    delete_groups::API,
    elect_leaders::API,
    incremental_alter_configs::API,
    alter_partition_reassignments::API,
    list_partition_reassignments::API,
    offset_delete::API,
    describe_client_quotas::API,
    alter_client_quotas::API,
    describe_user_scram_credentials::API,
    describe_cluster::API,
    describe_producers::API,
    describe_transactions::API,
    list_transactions::API,
    consumer_group_heartbeat::API,
    consumer_group_describe::API,
    list_config_resources::API,
    describe_topic_partitions::API,
];

/// Checks a request, which is given without its length, and starts on it.
pub fn handle(session: &mut Session, request: Bytes) -> Result<BoxFuture<'_, Outcome>, Disconnect> {
    session.access.check_revoked()?;
    if session.access.expects_bare_message() {
        return Ok(sasl_authenticate::handle_bare(session, request).boxed());
    }
    let mut reader = Reader::new(&request, false);
    let key = reader.i16()?;
    let version = reader.i16()?;
    let correlation_id = reader.i32()?;
    let api = ALL.iter().find(|api| api.key as i16 == key);
    let api = api.ok_or_else(|| Disconnect::new(format_args!("API number {key} is not supported")))?;
    let key = api.key;
    if !api.versions.contains(&version) {
        return match key {
            ApiKey::ApiVersions => {
                Ok(ready(api_versions::refuse(Header::new(key, 0, correlation_id))).boxed())
            }
            _ => Err(Disconnect::new(format_args!("version {version} of {key:?} is not supported"))),
        };
    }
    let is_login = matches!(key, ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate);
    if !is_login {
        let refreshed = session.access.refresh(&*session.broker.storage);
        refreshed.map_err(|Disconnect(why)| Disconnect::new(format_args!("it sent {key:?}, and {why}")))?;
    }
    let call = Call::check(Header::new(key, version, correlation_id), &request, reader, api.shape).map_err(
        |Disconnect(why)| Disconnect::new(format_args!("its {key:?} v{version} is malformed: {why}")),
    )?;
    Ok((api.handle)(session, call))
}
