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
    let options = match (typed, broker) {
        (Some(url), _) => configured.at(url),
        (None, _) if !configured.url.is_empty() => configured,
        (None, broker) => {
            let url = match broker {
                Some(broker) => broker.schema_registry().await?,
                None => None,
            };
            let url = url.context("--decode needs --registry, or the setting schemas.registry")?;
            configured.at(&url)
        }
    };
    Ok(Arc::new(Registry::new(options)?))
}
