//! The `cluster` section.

use std::path::PathBuf;
use std::time::Duration;

use tierlog_kafka::Address;
use tierlog_storage::config::parse::{duration, number, path, string, unless};
use tierlog_storage::config::{Layers, Secret};
use tierlog_storage::{Config, Durability, Result, StorageType, err};

use super::{list, listen_address};

const LEAST_SECRET_BYTES: usize = 16;

#[derive(Debug)]
pub struct ClusterSettings {
    /// With none, the broker is standalone.
    pub etcd: Vec<String>,
    pub etcd_login: Option<(String, Secret)>,
    pub etcd_ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub etcd_identity: Option<(PathBuf, PathBuf)>,
    pub name: String,
    pub node_id: i32,
    pub zone: Option<String>,
    pub listen: Option<String>,
    pub advertise: Option<Address>,
    pub secret: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    pub followers: usize,
    pub takeover_after: Duration,
    pub lease: Duration,
}

impl ClusterSettings {
    /// Also gives the storage a cluster's default durability.
    pub fn read(layers: &mut Layers, storage: &mut Config) -> Result<Self> {
        let mut to = Self {
            name: "tierlog".to_owned(),
            node_id: 0,
            followers: 0,
            takeover_after: Duration::from_secs(60),
            lease: Duration::from_secs(3),
            etcd: Vec::new(),
            etcd_login: None,
            etcd_ca_file: None,
            etcd_identity: None,
            zone: None,
            listen: None,
            advertise: None,
            secret: None,
            ca_file: None,
        };
        let mut has_durability = false;
        layers.read("cluster.etcd", &mut to.etcd, list(etcd_url))?;
        to.etcd_login = etcd_login(layers)?;
        to.etcd_identity = etcd_identity(layers)?;
        layers.read("cluster.etcd_ca_file", &mut to.etcd_ca_file, unless("", path))?;
        layers.read("cluster.name", &mut to.name, name)?;
        layers.read("cluster.node_id", &mut to.node_id, number(0..=i32::MAX))?;
        layers.read("cluster.zone", &mut to.zone, unless("", name))?;
        layers.read("cluster.listen", &mut to.listen, unless("", listen_address))?;
        layers.read("cluster.advertise", &mut to.advertise, unless("", str::parse))?;
        layers.read("cluster.secret", &mut to.secret, unless("", long_secret))?;
        layers.read("cluster.ca_file", &mut to.ca_file, unless("", path))?;
        layers.read("cluster.followers", &mut to.followers, number(0..=8))?;
        layers.read("cluster.takeover_after", &mut to.takeover_after, duration)?;
        layers.read("cluster.lease", &mut to.lease, lease)?;
        layers.read("storage.durability", &mut has_durability, |_| Ok(true))?;
        if to.etcd.is_empty() {
            let refusal = || {
                layers
                    .refuse("cluster.followers", "a broker has followers only in a cluster; set cluster.etcd")
            };
            return if to.followers > 0 { Err(refusal()) } else { Ok(to) };
        } else if !storage.storage_type.has_bucket() {
            let name = storage.storage_type.name();
            return Err(layers.refuse(
                "cluster.etcd",
                format_args!("a cluster needs a bucket, which the {name} back end lacks"),
            ));
        } else if storage.storage_type == StorageType::Tiered && !has_durability {
            storage.tiered.durability = Durability::Replica;
        }
        Ok(to)
    }
}

fn etcd_login(layers: &mut Layers) -> Result<Option<(String, Secret)>> {
    let mut user = None;
    let mut password = None;
    layers.read("cluster.etcd_user", &mut user, unless("", string))?;
    layers.read("cluster.etcd_password", &mut password, unless("", |typed| Ok(Secret::from(typed))))?;
    layers.both_or_neither(("cluster.etcd_user", user), ("cluster.etcd_password", password))
}

fn etcd_identity(layers: &mut Layers) -> Result<Option<(PathBuf, PathBuf)>> {
    let mut cert = None;
    let mut key = None;
    layers.read("cluster.etcd_cert", &mut cert, unless("", path))?;
    layers.read("cluster.etcd_key", &mut key, unless("", path))?;
    layers.both_or_neither(("cluster.etcd_cert", cert), ("cluster.etcd_key", key))
}

/// etcd's own tools take an address with no scheme too. It is shown in messages, so it may hold no password.
fn etcd_url(typed: &str) -> Result<String> {
    let (scheme, rest) = typed.split_once("://").unwrap_or(("http", typed));
    let scheme = scheme.to_lowercase();
    let rest = rest.trim_end_matches('/');
    if rest.contains(['@', '?']) {
        return Err(err!(Config, "a URL may hold no login; use cluster.etcd_user and cluster.etcd_password"));
    } else if !["http", "https"].contains(&&*scheme) || rest.is_empty() {
        return Err(err!(Config, "{typed:?} is not a URL such as http://127.0.0.1:2379"));
    }
    Ok(format!("{scheme}://{rest}"))
}

fn name(typed: &str) -> Result<String> {
    let is_plain = typed.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let name = (is_plain && (1..=100).contains(&typed.len())).then(|| typed.to_owned());
    name.ok_or_else(|| err!(Config, "{typed:?} is not a name of up to 100 letters, digits, '.', '_' and '-'"))
}

fn long_secret(typed: &str) -> Result<Secret> {
    let secret = (typed.len() >= LEAST_SECRET_BYTES).then(|| typed.into());
    secret.ok_or_else(|| {
        err!(Config, "it needs at least {LEAST_SECRET_BYTES} characters; try `openssl rand -hex 16`")
    })
}

/// etcd grants none under 2 s.
fn lease(typed: &str) -> Result<Duration> {
    let time = Some(duration(typed)?)
        .filter(|time| (Duration::from_secs(2)..=Duration::from_mins(10)).contains(time));
    time.ok_or_else(|| err!(Config, "{typed:?} is not a time from 2s to 10m"))
}
