//! `/openapi.json`: each route describes itself, and what they all share is added here.

use axum::Json;
use serde_json::{Value, json};
use utoipa::{IntoParams, OpenApi, ToSchema};

use super::{
    access, barrier, batches, broker, cluster, cost, groups, journal, metrics, mirror, read, removals,
    session, stream, topics, transactions, upgrade, write,
};
use crate::error::Failure;

#[derive(OpenApi)]
#[openapi(
    info(title = "tierlog", description = "Topics, records and consumer groups of a tierlog broker."),
    components(schemas(Failure)),
    paths(
        broker::health,
        broker::readiness,
        broker::status,
        broker::offload,
        broker::list_brokers,
        broker::throughput,
        cluster::cluster_status,
        cluster::move_partition,
        cluster::drain,
        cluster::rebalance,
        cluster::take_over,
        barrier::barrier,
        upgrade::check_upgrade,
        upgrade::upgrade,
        cost::cost,
        metrics::metrics,
        session::identity,
        session::log_in,
        session::log_out,
        access::list_acls,
        access::add_acls,
        access::remove_acls,
        access::list_quotas,
        access::set_quotas,
        topics::list_topics,
        topics::create_topic,
        topics::describe_topic,
        topics::alter_topic,
        topics::delete_topic,
        topics::restore_topic,
        topics::ensure_topic,
        topics::trim,
        removals::erase,
        removals::list_erasures,
        removals::compact,
        mirror::list_mirrored,
        mirror::describe_mirrored,
        mirror::promote,
        mirror::import,
        read::read_records,
        read::find_offsets,
        write::write_records,
        stream::follow,
        read::tail::poll,
        batches::append,
        batches::fetch,
        batches::new_producer,
        batches::list_producers,
        journal::call,
        groups::list_groups,
        groups::describe_group,
        groups::delete_group,
        groups::list_commits,
        groups::commit,
        groups::reset_group,
        transactions::list_transactions,
        transactions::describe_transaction,
        transactions::abort_transaction,
        transactions::list_open,
        transactions::abort_hanging,
    )
)]
struct Routes;

pub(super) async fn document() -> Json<Value> {
    let mut document = json!(Routes::openapi());
    document["components"]["securitySchemes"] = json!({
        "basic": {"type": "http", "scheme": "basic"},
        "bearer": {"type": "http", "scheme": "bearer"},
    });
    document["security"] = json!([{"basic": []}, {"bearer": []}, {}]);
    let schema = json!({"$ref": "#/components/schemas/Failure"});
    let failure = json!({"description": "An error", "content": {"application/json": {"schema": schema}}});
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (_, operation) in item.as_object_mut().into_iter().flatten() {
            operation["responses"]["default"] = failure.clone();
        }
        let variables = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        item["parameters"] = Value::from_iter(variables.map(|name| {
            let kind = if name == "partition" { "integer" } else { "string" };
            json!({"name": name, "in": "path", "required": true, "schema": {"type": kind}})
        }));
    }
    Json(document)
}

pub(super) use forms::{Binary, Filters, JsonRecord, RecordPage};

#[expect(dead_code, reason = "these only describe forms that are read and written by hand")]
mod forms {
    use super::*;

    /// A record. Bytes that are not UTF-8 go in the `_base64` fields. Null and empty differ.
    #[derive(ToSchema)]
    #[schema(as = Record)]
    pub struct JsonRecord {
        partition: Option<u32>,
        /// Ignored in a write.
        offset: Option<u64>,
        /// Milliseconds since 1970. A write may give a date instead, or nothing for the present.
        timestamp: Option<i64>,
        key: Option<String>,
        key_base64: Option<String>,
        /// A write may give any JSON, which stands for its own text.
        value: Option<String>,
        value_base64: Option<String>,
        /// With `decode`, the schema of a `key` that is then any JSON.
        key_schema_id: Option<u32>,
        /// Likewise for `value`.
        value_schema_id: Option<u32>,
        /// With `decode`, why a key or a value that is framed is shown as it is.
        decode_error: Option<String>,
        /// The value of the first header named `tag`.
        tag: Option<String>,
        tag_base64: Option<String>,
        /// In order. A write may give an object instead.
        headers: Option<Vec<Header>>,
    }

    #[derive(ToSchema)]
    struct Header {
        key: Option<String>,
        key_base64: Option<String>,
        value: Option<String>,
        value_base64: Option<String>,
    }

    #[derive(ToSchema)]
    pub struct RecordPage {
        records: Vec<JsonRecord>,
        /// The `cursor` of the next page, or null after the last.
        next: Option<String>,
    }

    #[derive(ToSchema)]
    #[schema(value_type = String, format = Binary)]
    pub struct Binary(Vec<u8>);

    #[derive(IntoParams)]
    #[into_params(parameter_in = Query)]
    pub struct Filters {
        /// Only records with this key, or if it is repeated with any of them. Any bytes may be percent-encoded.
        key: Option<String>,
        /// Only records with this tag.
        tag: Option<String>,
        /// Only records whose key is empty, and not null. An empty `key` is no filter.
        empty_key: Option<bool>,
        /// Only records whose tag is empty.
        empty_tag: Option<bool>,
        /// Only records with this header, as `NAME=VALUE`, or `NAME` for any value. If repeated, all must hold.
        header: Option<String>,
        /// Keys and values always as `key_base64` and `value_base64`.
        base64: Option<bool>,
        /// Keys and values that are in a schema registry's framing as JSON.
        decode: Option<bool>,
        /// Only this partition.
        partition: Option<u32>,
        /// Also the records of open and aborted transactions.
        uncommitted: Option<bool>,
        /// `earliest` (the default), `latest`, an offset, a date or time, or an age. If repeated, all must hold.
        from: Option<String>,
    }
}
