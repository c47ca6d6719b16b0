//! The broker's settings, as far as they say how to reach the log's bucket, the table's, and the registry.

use anyhow::{Context, Result, ensure};
use tierlog_schemas::RegistryOptions;
use tierlog_storage::config::Layers;
use tierlog_storage::config::parse::{path, string, unless};
use tierlog_storage::{BucketOptions, Config};

use crate::args::Args;
use crate::location::Location;

/// Each block is read once, so the cache need only hold what is read ahead.
const CACHE_BYTES: u64 = 96 << 20;

pub struct Settings {
    pub log: Config,
    pub destination: BucketOptions,
    pub location: Location,
    pub registry: Option<RegistryOptions>,
}

impl Settings {
    pub fn read(args: &Args) -> Result<Self> {
        let mut layers = Layers::default();
        if let Some(path) = &args.config {
            layers.add_file(path)?;
        }
        layers.add_variables(std::env::vars_os())?;
        args.set.iter().try_for_each(|assignment| layers.add_assignment(assignment, "--set"))?;
        if let Some(url) = &args.bucket {
            layers.set("bucket.url", url, "--bucket");
        }
        let registry = read_registry(&mut layers, args)?;
        let mut log = Config::read(&mut layers)?;
        layers.clone().finish_for_storage()?;

        let destination = layers.read_destination(&mut log.tiered.bucket, &args.to, &args.to_set)?;
        let log_location = Location::parse(&log.tiered.bucket.url).context("the log's bucket")?;
        let location = Location::parse(&destination.url).context("--to")?;
        ensure!(
            !log_location.contains(&location),
            "--to {location} lies inside the log's prefix, {log_location}; choose a place beside it"
        );
        ensure!(
            !location.contains(&log_location),
            "the log, {log_location}, lies inside --to {location}; choose a place beside it"
        );

        log.tiered.cache_memory_size = CACHE_BYTES;
        log.tiered.cache_disk_size = 0;
        Ok(Self { log, destination, location, registry })
    }
}

fn read_registry(layers: &mut Layers, args: &Args) -> Result<Option<RegistryOptions>> {
    let mut url = None;
    let mut user = None;
    let mut password = None;
    let mut ca_file = None;
    layers.read("schemas.registry", &mut url, unless("", string))?;
    layers.read("schemas.registry_user", &mut user, unless("", string))?;
    layers.read("schemas.registry_password", &mut password, unless("", |typed| Ok(typed.to_owned())))?;
    layers.read("schemas.registry_ca_file", &mut ca_file, unless("", path))?;
    let mut login = user.map(|user| (user, password.unwrap_or_default()));
    if let Some(given) = args.registry.clone().filter(|given| !given.is_empty()) {
        // One registry's password is not sent to another.
        if url.as_ref().is_some_and(|url| *url != given) {
            login = None;
        }
        url = Some(given);
    }
    Ok(url.map(|url| RegistryOptions { url, login, ca_file: args.registry_ca.clone().or(ca_file) }))
}
