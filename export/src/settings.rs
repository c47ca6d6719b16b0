//! The broker's settings, as far as they say how to reach the log's bucket, the table's, and the registry.

use anyhow::{Context, Result, ensure};
use tierlog_schemas::RegistryOptions;
use tierlog_storage::config::{Layers, read_registry};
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
        let registry = find_registry(&mut layers, args)?;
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

fn find_registry(layers: &mut Layers, args: &Args) -> Result<Option<RegistryOptions>> {
    let configured = read_registry(layers)?;
    let options = match &args.registry {
        Some(url) => configured.at(url),
        None => configured,
    };
    Ok(Some(options).filter(|options| !options.url.is_empty()))
}
