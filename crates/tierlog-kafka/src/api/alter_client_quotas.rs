//! AlterClientQuotas, of byte rates.

use kafka_protocol::messages::AlterClientQuotasRequest;
use kafka_protocol::messages::alter_client_quotas_request::{EntryData as Asked, OpData};
use kafka_protocol::messages::alter_client_quotas_response::{
    AlterClientQuotasResponse, EntityData, EntryData,
};
use tierlog_core::access::{AccessRequest, QuotaEntity, QuotaKind};

use super::prelude::*;
use super::quotas;

api!(
    AlterClientQuotas,
    0..=1,
    &[Structs(&[Structs(&[Str, Nullable(&Str)]), Structs(&[Str, I64, Bool])]), Bool]
);

type Change = (QuotaEntity, QuotaKind, Option<u64>);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: AlterClientQuotasRequest = call.decode()?;
    let allowed = session.authorize(Operation::AlterConfigs, Resource::Cluster);
    let parsed =
        Vec::from_iter(request.entries.iter().map(|asked| allowed.clone().and_then(|_| parse(asked))));
    let valid = Vec::from_iter(parsed.iter().flatten().flatten().cloned());
    let stored = match valid.is_empty() || request.validate_only {
        true => Ok(()),
        false => session.change_rules(AccessRequest::SetQuotas(valid)).await.map(drop),
    };
    let entries = request.entries.into_iter().zip(parsed).map(|(asked, parsed)| {
        let answer = parsed.and(stored.clone());
        let parts = asked.entity.into_iter().map(|part| {
            EntityData::default().with_entity_type(part.entity_type).with_entity_name(part.entity_name)
        });
        let entry = EntryData::default().with_error_code(answer.code()).with_error_message(answer.message());
        entry.with_entity(parts.collect())
    });
    call.reply(&AlterClientQuotasResponse::default().with_entries(entries.collect()))
}

fn parse(asked: &Asked) -> ApiResult<Vec<Change>> {
    let parts = asked.entity.iter().map(|part| (part.entity_type.as_str(), part.entity_name.as_deref()));
    let entity = quotas::entity(parts)?;
    let mut changes = Vec::<Change>::new();
    for operation in &asked.ops {
        let kind: QuotaKind = operation.key.parse()?;
        if changes.iter().any(|(_, earlier, _)| *earlier == kind) {
            return Err(ApiError::new(Code::InvalidRequest, format_args!("{} is named twice", kind.name())));
        }
        let rate = rate(operation)?;
        entity.check(kind, rate)?;
        changes.push((entity.clone(), kind, rate));
    }
    Ok(changes)
}

fn rate(operation: &OpData) -> ApiResult<Option<u64>> {
    match operation.value {
        _ if operation.remove => Ok(None),
        value if value >= 0.0 && value.fract() == 0.0 => Ok(Some(value as u64)),
        _ => Err(ApiError::new(Code::InvalidRequest, "a rate is a whole number of bytes a second, above 0")),
    }
}
