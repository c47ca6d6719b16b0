//! Who is logged in, and trading a password for a token.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use serde::Serialize;
use tierlog_auth::{Rights, User};
use tierlog_core::access::{Operation, Resource};
use utoipa::ToSchema;

use crate::ClientError;
use crate::server::call::Call;
use crate::server::{App, Result, gate, tokens};

#[derive(Serialize, ToSchema)]
pub(super) struct Identity {
    /// Its `name`, its `role` and the prefixes of its `topics`. Null on a broker without users.
    #[schema(value_type = Option<Object>)]
    user: Option<User>,
    /// Which of `Describe`, `Alter`, `DescribeConfigs`, `AlterConfigs` and `Create` it may do to the cluster.
    #[schema(value_type = Vec<String>)]
    cluster_operations: Vec<Operation>,
    /// The URL of the registry that `decode` asks, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    schema_registry: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct NewToken {
    /// For `Authorization: Bearer`.
    token: String,
    expires_in_seconds: u64,
}

/// The user who asks
#[utoipa::path(get, path = "/v1/session", responses((status = 200, description = "The user", body = Identity)))]
pub(super) async fn identity(
    State(app): State<Arc<App>>,
    Extension(rights): Extension<Rights>,
) -> Json<Identity> {
    use Operation::{Alter, AlterConfigs, Create, Describe, DescribeConfigs};

    let schema_registry = app.options.registry.as_ref().map(|registry| registry.url().to_owned());
    // It answers while storage is opening too, and then knows only of the role.
    let rights = Call::new(app, rights.clone()).map_or(rights, |call| call.rights);
    let mut cluster_operations = vec![Describe, Alter, DescribeConfigs, AlterConfigs, Create];
    cluster_operations.retain(|operation| rights.may(*operation, Resource::Cluster));
    Json(Identity { user: rights.session().user().cloned(), cluster_operations, schema_registry })
}

/// Trade a name and a password for a token
///
/// It ends after 12 hours, when its user is changed, and when the broker stops.
#[utoipa::path(post, path = "/v1/session", responses((status = 200, description = "The token", body = NewToken)))]
pub(super) async fn log_in(
    State(app): State<Arc<App>>,
    Extension(rights): Extension<Rights>,
    headers: HeaderMap,
) -> Result<Json<NewToken>> {
    if gate::bearer(&headers).is_some() {
        return Err(ClientError::new("invalid_request", "a new token takes the password (HTTP Basic)"));
    }
    Ok(Json(NewToken {
        token: app.tokens.issue(rights.session()),
        expires_in_seconds: tokens::LIFETIME.as_secs(),
    }))
}

/// End the token that this request carries
#[utoipa::path(delete, path = "/v1/session", responses((status = 204, description = "It has ended")))]
pub(super) async fn log_out(State(app): State<Arc<App>>, headers: HeaderMap) -> StatusCode {
    if let Some(token) = gate::bearer(&headers) {
        app.tokens.end(token);
    }
    StatusCode::NO_CONTENT
}
