//! How one broker tells that another still leads the log: by asking it over HTTP.

use std::net::SocketAddr;
use std::sync::Arc;

use tierlog_auth::Auth;
use tierlog_storage::{Presence, Token, async_trait};

use crate::settings::Settings;

#[derive(Debug)]
struct OverHttp {
    url: String,
}

/// The presence of a broker whose HTTP server is bound to `bound`.
pub fn of(settings: &Settings, bound: SocketAddr, auth: &Auth) -> Arc<dyn Presence> {
    let scheme = if auth.speaks_tls(&settings.http.security) { "https" } else { "http" };
    let address = super::listeners::reachable(bound, settings.http_advertise.as_ref());
    Arc::new(OverHttp { url: format!("{scheme}://{address}") })
}

/// The presence of a command that claims the log, and has no HTTP server to answer on.
pub fn silent() -> Arc<dyn Presence> {
    Arc::new(OverHttp { url: String::new() })
}

#[async_trait]
impl Presence for OverHttp {
    fn address(&self) -> String {
        self.url.clone()
    }

    async fn answers(&self, address: &str, claim: Token) -> bool {
        tierlog_http::claim_at(address).await == Some(claim)
    }
}
