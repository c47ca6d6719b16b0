//! The `schemas` section, which `tierlog` and `tierlog-export` both read.

use tierlog_core::{RegistryOptions, Result};

use super::Layers;
use super::parse::{path, string, unless};

/// The schema registry. Its URL is empty if the settings name none.
#[doc(hidden)]
pub fn read_registry(layers: &mut Layers) -> Result<RegistryOptions> {
    let mut url = None;
    let mut user = None;
    let mut password = None;
    let mut ca_file = None;
    layers.read("schemas.registry", &mut url, unless("", string))?;
    layers.read("schemas.registry_user", &mut user, unless("", string))?;
    layers.read("schemas.registry_password", &mut password, unless("", |typed| Ok(typed.to_owned())))?;
    layers.read("schemas.registry_ca_file", &mut ca_file, unless("", path))?;
    let login =
        layers.both_or_neither(("schemas.registry_user", user), ("schemas.registry_password", password))?;
    Ok(RegistryOptions { url: url.unwrap_or_default(), login, ca_file })
}
