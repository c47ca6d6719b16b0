//! Kafka's names for whom a quota is set.

use tierlog_core::access::{QuotaEntity, QuotaName};

use super::prelude::*;

pub const USER: &str = "user";
pub const CLIENT_ID: &str = "client-id";

/// Each part has a type, and a name or `None` for the default.
pub fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    [(USER, &entity.user), (CLIENT_ID, &entity.client_id)].into_iter().filter_map(|(kind, name)| match name {
        Some(QuotaName::Named(name)) => Some((kind, Some(name.as_str()))),
        Some(QuotaName::Default) => Some((kind, None)),
        None => None,
    })
}

pub fn entity<'a>(parts: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> ApiResult<QuotaEntity> {
    let mut entity = QuotaEntity::default();
    for (kind, name) in parts {
        let part = match kind {
            USER if entity.user.is_none() => &mut entity.user,
            CLIENT_ID if entity.client_id.is_none() => &mut entity.client_id,
            _ => {
                return Err(ApiError::new(
                    Code::InvalidRequest,
                    "a quota is for one user, one client-id or both",
                ));
            }
        };
        *part = Some(name.map_or(QuotaName::Default, |name| QuotaName::Named(name.to_owned())));
    }
    Ok(entity)
}
