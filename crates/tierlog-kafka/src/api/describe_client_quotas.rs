//! DescribeClientQuotas.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeClientQuotasRequest;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{
    DescribeClientQuotasResponse, EntityData, EntryData, ValueData,
};
use tierlog_core::access::QuotaEntity;

use super::prelude::*;
use super::quotas::{self, CLIENT_ID, USER};

api!(DescribeClientQuotas, 0..=1, &[Structs(&[Str, I8, Nullable(&Str)]), Bool]);

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let answer = describe(session, &call.decode()?);
    let response = DescribeClientQuotasResponse::default().with_error_code(answer.code());
    call.reply(&response.with_error_message(answer.message()).with_entries(answer.ok()))
}

fn describe(session: &Session, request: &DescribeClientQuotasRequest) -> ApiResult<Vec<EntryData>> {
    session.rights().authorize_listing_rules(Operation::DescribeConfigs)?;
    check(&request.components)?;
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (entity, kind, rate) in session.rights().rules().quotas() {
        let has_no_more = quotas::parts(entity).count() == request.components.len();
        if request.components.iter().all(|asked| matches(asked, entity)) && (has_no_more || !request.strict) {
            let value = ValueData::default().with_key(kind.name().into()).with_value(rate as f64);
            found.entry(entity).or_default().push(value);
        }
    }
    let entries = found.into_iter().map(|(entity, values)| {
        let parts = quotas::parts(entity).map(|(kind, name)| {
            let name = name.map(|name| name.to_owned().into());
            EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
        });
        EntryData::default().with_entity(parts.collect()).with_values(values)
    });
    Ok(entries.collect())
}

/// Kafka has quotas by `ip` too. A tool may ask for them, and finds none.
fn check(components: &[ComponentData]) -> ApiResult {
    let mut types_left = vec![USER, CLIENT_ID, "ip"];
    for asked in components {
        let Some(index) = types_left.iter().position(|kind| *kind == asked.entity_type.as_str()) else {
            return Err(ApiError::new(
                Code::InvalidRequest,
                "a filter names user and client-id, once at most",
            ));
        };
        types_left.remove(index);
        if !matches!((asked.match_type, &asked._match), (EXACT, Some(_)) | (DEFAULT | ANY, None)) {
            return Err(ApiError::new(Code::InvalidRequest, "an exact match has a name, and no other has"));
        }
    }
    Ok(())
}

fn matches(asked: &ComponentData, entity: &QuotaEntity) -> bool {
    quotas::parts(entity).any(|(kind, name)| {
        kind == asked.entity_type.as_str() && (asked.match_type == ANY || name == asked._match.as_deref())
    })
}
