//! ApiVersions. A version that is too new is refused in version 0's framing, and the client may try again.

use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::call::Header;
use super::prelude::*;

api!(ApiVersions, 0..=4, &[Since(3, &Str), Since(3, &Str)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: ApiVersionsRequest = call.decode()?;
    session.is_java = request.client_software_name == *"apache-kafka-java";
    call.reply(&if call.version() >= 3 { with_features(session, advertised()) } else { advertised() })
}

/// Java and franz-go use KIP-890's protocol only if they find it here.
fn with_features(session: &Session, response: ApiVersionsResponse) -> ApiVersionsResponse {
    let mut features = vec![("group.version", 1)];
    if super::transaction_access::enabled(session).is_ok() {
        features.push(("transaction.version", 2));
    }
    let supported = features.iter().map(|&(name, level)| {
        SupportedFeatureKey::default().with_name(name.into()).with_min_version(1).with_max_version(level)
    });
    let finalized = features.iter().map(|&(name, level)| {
        let feature = FinalizedFeatureKey::default().with_name(name.into());
        feature.with_min_version_level(level).with_max_version_level(level)
    });
    response
        .with_supported_features(supported.collect())
        .with_finalized_features(finalized.collect())
        // Clients believe the highest epoch, and features are only ever added.
        .with_finalized_features_epoch(features.len() as i64)
}

/// It lists only ApiVersions itself. Given the rest, franz-go would not ask again, and so never see the features.
pub(super) fn refuse(header: Header) -> Outcome {
    let mut response = advertised().with_error_code(Code::UnsupportedVersion.code());
    response.api_keys.retain(|api| api.api_key == API.key as i16);
    header.reply(&response)
}

fn advertised() -> ApiVersionsResponse {
    let served = super::ALL.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    });
    ApiVersionsResponse::default().with_api_keys(served.collect())
}
