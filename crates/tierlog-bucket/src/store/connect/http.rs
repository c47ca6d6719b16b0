//! The HTTP clients under a cloud's client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::client::{HttpClient, HttpConnector, ReqwestConnector};
use object_store::{ClientConfigKey, ClientOptions};
use parking_lot::Mutex;
use tierlog_core::{Result, err, text};
use tierlog_tls::{PemFile, Trust};

use super::{check_chars, is_name_char, parse_url};
use crate::BucketOptions;

const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// What differs between the clients that `object_store` asks for: those for a metadata service allow plain HTTP,
/// and give up sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Purpose {
    allows_http: bool,
    connect_timeout: Option<Duration>,
}

/// Makes each kind of client once, since that reads all of the system's certificates. Clones share them.
#[derive(Clone, Debug)]
pub(super) struct Connector {
    pub(super) options: ClientOptions,
    /// With `bucket.ca_file`. `object_store`'s own TLS would refuse a server's self-signed certificate there.
    tls: Option<rustls::ClientConfig>,
    made: Arc<Mutex<BTreeMap<Purpose, HttpClient>>>,
}

impl Connector {
    pub(super) fn new(bucket: &BucketOptions, endpoint: Option<&str>) -> Result<Self> {
        let mut options = ClientOptions::new().with_timeout_disabled().with_pool_idle_timeout(IDLE_TIMEOUT);
        if let Some(endpoint) = endpoint {
            if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
                return Err(err!(Config, "bucket.endpoint must start with http:// or https://"));
            }
            options = options.with_allow_http(parse_url("bucket.endpoint", endpoint)?.scheme() == "http");
            check_chars("bucket.endpoint", Some(endpoint), |c| is_name_char(c) || ":/[]~%".contains(*c))?;
        }
        let ca_file =
            bucket.ca_file.as_ref().map(|path| PemFile::read("bucket.ca_file", path)).transpose()?;
        let tls =
            ca_file.map(|file| tierlog_tls::client_config(Trust::SystemAndFile(file), None)).transpose()?;
        Ok(Self { options, tls, made: Arc::default() })
    }

    /// The client for requests to the bucket.
    pub(super) fn client(&self) -> Result<HttpClient> {
        self.connect(&self.options).map_err(|error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            let root = causes.last().unwrap_or(&error);
            err!(
                Config,
                "cannot set up HTTP for the bucket: {root}; install ca-certificates, or set bucket.ca_file"
            )
        })
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let connect_timeout = options.get_config_value(&ClientConfigKey::ConnectTimeout);
        let purpose = Purpose {
            allows_http: options.get_config_value(&ClientConfigKey::AllowHttp).as_deref() == Some("true"),
            connect_timeout: connect_timeout.and_then(|time| text::parse_duration(&time).ok()),
        };
        let mut made = self.made.lock();
        if let Some(client) = made.get(&purpose) {
            return Ok(client.clone());
        }
        let client = match &self.tls {
            Some(tls) => with_tls(tls.clone(), purpose)?,
            None => ReqwestConnector::default().connect(options)?,
        };
        made.insert(purpose, client.clone());
        Ok(client)
    }
}

fn with_tls(tls: rustls::ClientConfig, purpose: Purpose) -> object_store::Result<HttpClient> {
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("tierlog/", env!("CARGO_PKG_VERSION")))
        .https_only(!purpose.allows_http)
        .http1_only()
        .pool_idle_timeout(IDLE_TIMEOUT);
    // A program that embeds tierlog may have turned these on, and they would hide an object's length.
    builder = builder.no_gzip().no_brotli().no_zstd().no_deflate();
    if let Some(timeout) = purpose.connect_timeout {
        builder = builder.connect_timeout(timeout);
    }
    let client = builder.build();
    client
        .map(HttpClient::new)
        .map_err(|error| object_store::Error::Generic { store: "HTTP", source: error.into() })
}
