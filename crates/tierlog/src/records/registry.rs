//! Which schema registry `--decode` asks.

use std::sync::Arc;

use anyhow::{Context, Result};
use tierlog_http::Client;
use tierlog_schemas::{Registry, RegistryOptions};

/// The one that was typed, or else that of the settings, or else the broker's.
pub async fn find(
    typed: Option<&str>,
    configured: RegistryOptions,
    broker: Option<&Client>,
) -> Result<Arc<Registry>> {
    let is_configured = !configured.url.is_empty();
    let options = match (typed, broker) {
        // The settings' login is for their own registry, if they name one.
        (Some(url), _)
            if is_configured && url.trim_end_matches('/') != configured.url.trim_end_matches('/') =>
        {
            RegistryOptions { url: url.to_owned(), ..RegistryOptions::default() }
        }
        (Some(url), _) => RegistryOptions { url: url.to_owned(), ..configured },
        (None, _) if is_configured => configured,
        (None, broker) => {
            let url = match broker {
                Some(broker) => broker.schema_registry().await?,
                None => None,
            };
            let url = url.context("--decode needs --registry, or the setting schemas.registry")?;
            RegistryOptions { url, ..configured }
        }
    };
    Ok(Arc::new(Registry::new(options)?))
}
