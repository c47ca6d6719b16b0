//! The broker's settings, as far as they say how to reach the log's bucket, the table's, and the registry.

use anyhow::{Context, Result, ensure};
use tierlog_schemas::RegistryOptions;
use tierlog_storage::config::{Layers, read_registry};
use tierlog_storage::{BucketOptions, Config};

use crate::args::Args;
use crate::location::Location;

/// What only makes sense for the cloud that it was written for.
const CLOUD_KEYS: [&str; 6] = [
    "bucket.endpoint",
    "bucket.region",
    "bucket.kms_key",
    "bucket.storage_class",
    "bucket.access_key_id",
    "bucket.secret_access_key",
];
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

        ensure!(!args.to.trim().is_empty(), "--to is empty");
        layers.set("bucket.url", &args.to, "--to");
        let to = Config::read(&mut layers)?.tiered.bucket.url;
        let log_location = Location::parse(&log.tiered.bucket.url).context("the log's bucket")?;
        let location = Location::parse(&to).context("--to")?;
        ensure!(
            !log_location.contains(&location),
            "--to {location} lies inside the log's prefix, {log_location}; choose a place beside it"
        );
        ensure!(
            !location.contains(&log_location),
            "the log, {log_location}, lies inside --to {location}; choose a place beside it"
        );

        let is_other_cloud = log_location.cloud().is_some() && log_location.cloud() != location.cloud();
        if is_other_cloud || location.cloud().is_none() {
            CLOUD_KEYS.iter().for_each(|key| layers.set(key, "", "--to"));
        } else if log_location.cloud().is_none() {
            // They can only be meant for the table's bucket, and a directory refuses them.
            log.tiered.bucket.endpoint = None;
            log.tiered.bucket.kms_key = None;
        }
        for assignment in &args.to_set {
            ensure!(assignment.starts_with("bucket."), "--to-set takes only bucket.* settings");
            layers.add_assignment(assignment, "--to-set")?;
        }
        let destination = Config::read(&mut layers)?.tiered.bucket;
        ensure!(destination.url == to, "--to-set cannot change bucket.url, which is --to");
        layers.finish_for_storage()?;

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
