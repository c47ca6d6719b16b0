//! Every setting: the servers' sections here, and storage's through [`tierlog_storage::Config`].

mod access;
mod cluster;
#[cfg(test)]
mod tests;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use tierlog_auth::Security;
use tierlog_http::api::Prices;
use tierlog_kafka::Address;
use tierlog_schemas::RegistryOptions;
use tierlog_storage::config::Layers;
use tierlog_storage::config::parse::{flag, interval, number, size_in, string, unless, unquote, word};
use tierlog_storage::{Config, Result, err, limits};
use tracing::level_filters::LevelFilter;

pub use self::cluster::ClusterSettings;
use crate::logging::Format;

const LEVELS: &[(&str, LevelFilter)] = &[
    ("error", LevelFilter::ERROR),
    ("warn", LevelFilter::WARN),
    ("info", LevelFilter::INFO),
    ("debug", LevelFilter::DEBUG),
    ("trace", LevelFilter::TRACE),
];

/// Chunks a second.
const DEFAULT_COMMIT_BUDGET: u32 = 10;

/// Where settings come from, besides the environment.
#[derive(clap::Args)]
pub struct Sources {
    /// A TOML file of settings, which TIERLOG_SECTION__KEY variables override
    #[arg(long, value_name = "FILE", env = "TIERLOG_CONFIG")]
    config: Option<PathBuf>,
    /// One setting, over the file and the variables; repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

/// The settings of a command that goes to the bucket itself.
#[derive(clap::Args)]
pub struct BucketSources {
    /// The bucket: a directory, s3://, gs:// or az:// [default: the bucket.url setting]
    #[arg(long, value_name = "URL")]
    bucket: Option<String>,
    #[command(flatten)]
    sources: Sources,
}

impl BucketSources {
    /// Whether `--bucket` was given.
    pub fn is_given(&self) -> bool {
        self.bucket.is_some()
    }

    /// Also starts logging, of warnings only unless more than the usual is asked for.
    pub fn read(&self) -> Result<Settings> {
        self.read_with_layers().map(|(settings, _)| settings)
    }

    /// The same, with what they were read from.
    pub fn read_with_layers(&self) -> Result<(Settings, Layers)> {
        let mut layers = Layers::default();
        self.sources.add_to(&mut layers)?;
        if let Some(url) = &self.bucket {
            layers.set("bucket.url", url, "--bucket");
        }
        let settings = Settings::read(&mut layers)?;
        let is_verbose = settings.log_level > LevelFilter::INFO;
        crate::logging::start(
            settings.log_format,
            if is_verbose { settings.log_level } else { LevelFilter::WARN },
        );
        Ok((settings, layers))
    }
}

impl Sources {
    /// Adds the file, the variables and each `--set`, in that order.
    pub fn add_to(&self, layers: &mut Layers) -> Result<()> {
        if let Some(path) = &self.config {
            layers.add_file(path)?;
        }
        layers.add_variables(std::env::vars_os())?;
        self.set.iter().try_for_each(|assignment| layers.add_assignment(assignment, "--set"))
    }
}

#[derive(Debug)]
pub struct Settings {
    pub storage: Config,
    pub cluster: ClusterSettings,
    pub kafka_listen: Vec<String>,
    /// Empty, or one for each listener.
    pub kafka_advertise: Vec<Address>,
    /// Empty, or one for each listener.
    pub kafka_security: Vec<Security>,
    pub kafka: tierlog_kafka::Options,
    pub http_listen: String,
    pub http_advertise: Option<Address>,
    pub http: tierlog_http::Options,
    pub auth: tierlog_auth::Options,
    /// Its URL is empty if there is none.
    pub registry: RegistryOptions,
    pub log_format: Format,
    pub log_level: LevelFilter,
}

impl Settings {
    /// Those of a broker that was started with this file, in this environment.
    pub fn from_file(path: Option<&Path>) -> Result<Self> {
        let mut layers = Layers::default();
        Sources { config: path.map(Path::to_owned), set: Vec::new() }.add_to(&mut layers)?;
        Self::read(&mut layers)
    }

    /// For a command that works on the bucket.
    pub fn check_has_bucket(&self) -> anyhow::Result<()> {
        let back_end = self.storage.storage_type;
        let name = back_end.name();
        anyhow::ensure!(
            back_end.has_bucket(),
            "the {name} back end has no bucket; change storage.storage_type"
        );
        Ok(())
    }

    /// Reads every key, and refuses any other.
    pub fn read(layers: &mut Layers) -> Result<Self> {
        let mut storage = Config::read(layers)?;
        apply_default_budget(layers, &mut storage);
        let mut to = Self {
            cluster: ClusterSettings::read(layers, &mut storage)?,
            storage,
            kafka_listen: vec!["127.0.0.1:9092".to_owned()],
            kafka_advertise: Vec::new(),
            kafka_security: Vec::new(),
            kafka: Default::default(),
            http_listen: "127.0.0.1:9640".to_owned(),
            http_advertise: None,
            http: Default::default(),
            auth: Default::default(),
            registry: tierlog_storage::config::read_registry(layers)?,
            log_format: Format::Text,
            log_level: LevelFilter::INFO,
        };
        let connections = || number(1..=1_000_000);
        let buffer = |typed: &str| Ok(size_in(64 << 20..=1 << 40)(typed)?.try_into().unwrap_or(usize::MAX));
        layers.read("kafka.listen", &mut to.kafka_listen, list(listen_address))?;
        layers.read("kafka.advertise", &mut to.kafka_advertise, list(str::parse))?;
        layers.read("kafka.security", &mut to.kafka_security, list(str::parse))?;
        layers.read("kafka.max_connections", &mut to.kafka.max_connections, connections())?;
        layers.read("kafka.buffer_size", &mut to.kafka.buffer_bytes, buffer)?;
        layers.read("kafka.idle_timeout", &mut to.kafka.idle_timeout, interval)?;
        layers.read("kafka.max_transaction_timeout", &mut to.kafka.max_transaction_timeout, interval)?;
        layers.read("http.listen", &mut to.http_listen, listen_address)?;
        layers.read("http.advertise", &mut to.http_advertise, unless("", str::parse))?;
        layers.read("http.security", &mut to.http.security, str::parse)?;
        layers.read("http.allowed_hosts", &mut to.http.allowed_hosts, list(string))?;
        layers.read("http.max_connections", &mut to.http.max_connections, connections())?;
        layers.read("http.buffer_size", &mut to.http.buffer_bytes, buffer)?;
        layers.read("http.client_timeout", &mut to.http.client_timeout, interval)?;
        layers.read("topics.auto_create", &mut to.kafka.auto_create, flag)?;
        layers.read(
            "topics.partitions",
            &mut to.kafka.partitions,
            number(1..=limits::TOPIC_PARTITIONS as u32),
        )?;
        access::read(layers, &mut to.auth)?;
        layers.read(
            "log.format",
            &mut to.log_format,
            word(&[("text", Format::Text), ("json", Format::Json)]),
        )?;
        layers.read("log.level", &mut to.log_level, word(LEVELS))?;
        read_prices(layers, &mut to.http.prices)?;
        layers.finish()?;

        to.kafka.node_id = to.cluster.node_id;
        to.http.auto_create = to.kafka.auto_create;
        to.http.partitions = to.kafka.partitions;
        to.http.node_id = to.kafka.node_id;
        to.http.kafka_traffic = to.kafka.traffic.clone();
        let listeners = to.kafka_listen.len();
        if listeners == 0 {
            return Err(layers.refuse("kafka.listen", "it needs an address, such as 127.0.0.1:9092"));
        }
        for (key, what, count) in [
            ("kafka.advertise", "address", to.kafka_advertise.len()),
            ("kafka.security", "protocol", to.kafka_security.len()),
        ] {
            if count != 0 && count != listeners {
                let why =
                    format_args!("it needs one {what} for each of kafka.listen's {listeners}, not {count}");
                return Err(layers.refuse(key, why));
            }
        }
        Ok(to)
    }
}

/// A broker has a budget where the library has none, unless its user has chosen the pace, or requests are free.
fn apply_default_budget(layers: &Layers, storage: &mut Config) {
    let is_chosen = layers.sets("bucket.commit_budget") || layers.sets("bucket.commit_interval");
    let is_directory = storage.tiered.bucket.url.split_once("://").is_none_or(|(scheme, _)| scheme == "file");
    if !is_chosen && !is_directory {
        storage.tiered.commit_budget = NonZeroU32::new(DEFAULT_COMMIT_BUDGET);
    }
}

fn read_prices(layers: &mut Layers, to: &mut Prices) -> Result<()> {
    let price = || number(0.0..=1e6);
    layers.read("cost.currency", &mut to.currency, string)?;
    layers.read("cost.storage_per_gib_month", &mut to.storage_per_gib_month, price())?;
    layers.read("cost.put_per_1000", &mut to.put_per_1000, price())?;
    layers.read("cost.get_per_1000", &mut to.get_per_1000, price())?;
    layers.read("cost.download_per_gib", &mut to.download_per_gib, price())
}

/// Values between commas. A variable or `--set` may also spell them as TOML does: `["a", "b"]`.
fn list<T>(parse: impl Fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<Vec<T>> {
    move |typed| {
        let items = typed.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(typed);
        items.split(',').map(unquote).filter(|item| !item.is_empty()).map(|item| parse(&item)).collect()
    }
}

fn listen_address(typed: &str) -> Result<String> {
    match typed.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
            string(typed)
        }
        _ => Err(err!(Config, "{typed:?} is not a host and a port, such as 127.0.0.1:9092 or [::]:9092")),
    }
}
