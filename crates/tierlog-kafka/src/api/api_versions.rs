//! ApiVersions. A version that is too new is refused in version 0's framing, and the client may try again.

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::call::Header;
use super::prelude::*;

api!(ApiVersions, 0..=4, &[Since(3, &Str), Since(3, &Str)]);

async fn handle(session: &mut Session, call: Call) -> Outcome {
    let request: ApiVersionsRequest = call.decode()?;
    session.is_java = request.client_software_name == *"apache-kafka-java";
    call.reply(&advertised())
}

pub(super) fn refuse(header: Header) -> Outcome {
    header.reply(&advertised().with_error_code(Code::UnsupportedVersion.code()))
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
