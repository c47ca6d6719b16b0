//! Joining a cluster, from the settings.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tierlog_auth::Auth;
use tierlog_cluster::{EtcdOptions, Joined, Options, Tls};
use tierlog_core::{Format, NodeId};
use tierlog_server::GroupDirectory;
use tierlog_server::cluster::Broker;
use tierlog_storage::TieredOptions;
use tierlog_tls::{Identity, PemFile, Trust};
use tokio::net::TcpListener;

use super::listeners::{self, Listeners, reachable};
use crate::settings::{ClusterSettings, Settings};

/// All that is needed to join, with the port bound.
pub struct Joining {
    options: Options,
    etcd: EtcdOptions,
    listener: (TcpListener, Option<Tls>),
}

impl Joining {
    pub fn prepare(settings: &Settings, listeners: &Listeners, auth: &Auth) -> Result<Self> {
        let cluster = &settings.cluster;
        let allowed = |address: SocketAddr| {
            let is_loopback = address.ip().to_canonical().is_loopback();
            ensure!(
                cluster.secret.is_some() || is_loopback || !auth.has_logins(),
                "whoever reaches {address} (cluster.listen) could go round the users' logins: set cluster.secret"
            );
            ensure!(
                cluster.secret.is_some() || settings.auth.allow_anonymous.unwrap_or(is_loopback),
                "whoever reaches {address} (cluster.listen) could read and write every topic: set cluster.secret, or \
                 auth.allow_anonymous = true"
            );
            Ok(())
        };
        let socket =
            listeners::bind("cluster.listen", cluster.listen.as_deref().unwrap_or("127.0.0.1:0"), allowed)?;
        let address = reachable(socket.local_addr()?, cluster.advertise.as_ref());
        tracing::info!(cluster = %address, node_id = cluster.node_id, "joining");
        // A listener on every address is reached by the name that other brokers use.
        let host = address.rsplit_once(':').map_or("", |(host, _)| host);
        let kafka =
            listeners.kafka_addresses()?.into_iter().map(|listener| match listener.parse::<SocketAddr>() {
                Ok(bound) if bound.ip().is_unspecified() => format!("{host}:{}", bound.port()),
                _ => listener,
            });
        let broker = Broker {
            node_id: NodeId(cluster.node_id),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            newest_format: Format::NEWEST,
            zone: cluster.zone.clone().unwrap_or_default(),
            kafka: kafka.collect(),
            http: settings.http.url.clone(),
            started_ms: tierlog_core::now_ms(),
            leaving: false,
            address,
        };
        let options = Options {
            broker,
            followers: cluster.followers,
            takeover_after: cluster.takeover_after,
            lease: cluster.lease,
            secret: cluster.secret.as_ref().map_or("", |secret| secret.reveal()).to_owned(),
        };

        let etcd = etcd_options(cluster)?;
        let client = tierlog_http::trusting(cluster.ca_file.clone(), auth.tls().is_some())
            .context("cluster.ca_file")?;
        let tls = auth.tls().map(|acceptor| Tls { acceptor, client: Arc::new(client) });
        Ok(Self { options, etcd, listener: (socket, tls) })
    }

    pub async fn join(self, storage: TieredOptions, groups: Arc<dyn GroupDirectory>) -> Result<Joined> {
        Ok(tierlog_cluster::join(self.options, self.etcd, storage, self.listener, groups).await?)
    }
}

fn etcd_options(cluster: &ClusterSettings) -> Result<EtcdOptions> {
    let trust = match &cluster.etcd_ca_file {
        Some(path) => Trust::File(PemFile::read("cluster.etcd_ca_file", path)?),
        None if cluster.etcd.iter().any(|url| url.starts_with("https")) => Trust::System,
        None => Trust::Nobody,
    };
    let identity = cluster.etcd_identity.as_ref().map(|(cert, key)| {
        Identity::new(&PemFile::read("cluster.etcd_cert", cert)?, &PemFile::read("cluster.etcd_key", key)?)
    });
    Ok(EtcdOptions {
        endpoints: cluster.etcd.clone(),
        name: cluster.name.clone(),
        login: cluster
            .etcd_login
            .as_ref()
            .map(|(user, password)| (user.clone(), password.reveal().to_owned())),
        tls: tierlog_tls::client_config(trust, identity.transpose()?)?,
    })
}
