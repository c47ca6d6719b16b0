//! The `schemas` section.

use tierlog_schemas::RegistryOptions;
use tierlog_storage::Result;
use tierlog_storage::config::Layers;
use tierlog_storage::config::parse::{path, string, unless};

use super::cluster::both_or_neither;

pub fn read(layers: &mut Layers) -> Result<RegistryOptions> {
    let mut url = None;
    let mut user = None;
    let mut password = None;
    let mut ca_file = None;
    layers.read("schemas.registry", &mut url, unless("", string))?;
    layers.read("schemas.registry_user", &mut user, unless("", string))?;
    layers.read("schemas.registry_password", &mut password, unless("", |typed| Ok(typed.to_owned())))?;
    layers.read("schemas.registry_ca_file", &mut ca_file, unless("", path))?;
    let login =
        both_or_neither(layers, ("schemas.registry_user", user), ("schemas.registry_password", password))?;
    Ok(RegistryOptions { url: url.unwrap_or_default(), login, ca_file })
}
