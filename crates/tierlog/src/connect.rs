//! How commands reach a broker.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tierlog_http::{Client, ClientError, ClientOptions};
use tierlog_schemas::RegistryOptions;
use tierlog_storage::Remedy;

use crate::output;
use crate::settings::Settings;

/// How long work that has begun waits for a broker that is unreachable or full.
const RETRY_FOR: Duration = Duration::from_secs(30);

const DEFAULT_BROKER: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9640);

/// The options of a command that needs only a broker.
#[derive(clap::Args)]
pub struct Server {
    #[command(flatten)]
    address: Address,
    /// The broker's TOML file of settings, to take its address from
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// The same without `--config`, for a command that reads settings anyway.
#[derive(clap::Args)]
#[command(
    next_help_heading = "Broker (log in with TIERLOG_USER and TIERLOG_PASSWORD, TIERLOG_TOKEN, or a certificate)"
)]
pub struct Address {
    /// The broker's HTTP address [default: the one in --config, or http://127.0.0.1:9640]
    #[arg(long, global = true, value_name = "URL", env = "TIERLOG_SERVER", hide_env_values = true)]
    server: Option<String>,
    /// A PEM certificate to trust for https
    #[arg(long, global = true, value_name = "FILE", env = "TIERLOG_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// A PEM client certificate to log in with
    #[arg(long, global = true, value_name = "FILE", env = "TIERLOG_CERT_FILE")]
    cert_file: Option<PathBuf>,
    /// Its private key [default: in the same file]
    #[arg(long, global = true, value_name = "FILE", env = "TIERLOG_CERT_KEY_FILE")]
    cert_key_file: Option<PathBuf>,
}

impl Server {
    pub fn client(&self) -> Result<Client> {
        if let Some(path) = &self.config {
            return self.address.client(Some(&Settings::from_file(Some(path))?));
        }
        match variable("TIERLOG_CONFIG") {
            // A broker at the default address comes first. A script may have the variable set for other commands,
            // and must keep reaching the broker that it always has.
            Some(path) if self.address.server.is_none() && !is_listening(DEFAULT_BROKER) => {
                self.address.client(Some(&Settings::from_file(Some(path.as_ref()))?))
            }
            _ => self.address.client(None),
        }
    }

    /// The schema registry of `--config`, `TIERLOG_CONFIG` and the variables.
    pub fn registry(&self) -> Result<RegistryOptions> {
        let path = self.config.clone().or(variable("TIERLOG_CONFIG").map(PathBuf::from));
        Ok(Settings::from_file(path.as_deref())?.registry)
    }
}

impl Address {
    /// Whether `--server` or its variable was given.
    pub fn is_given(&self) -> bool {
        self.server.is_some()
    }

    /// The client for a copy's target. The settings were given to name the source's bucket, so the broker in them
    /// may be the source's, while the user means the one at the default address. So their broker is used only if
    /// nothing listens there.
    pub fn client_unless_default_listens(&self, settings: &Settings) -> Result<Client> {
        if self.server.is_some() {
            return self.client(None);
        }
        let uses_settings = copy_uses_settings(settings, DEFAULT_BROKER)?;
        self.client(uses_settings.then_some(settings))
    }

    /// The broker at `--server`, or else the one in the settings, or else the one at the default address.
    pub fn client(&self, settings: Option<&Settings>) -> Result<Client> {
        let mut options = ClientOptions::default();
        options.ca_file = self.ca_file.clone();
        options.login = match (variable("TIERLOG_USER"), variable("TIERLOG_PASSWORD")) {
            (Some(_), None) | (None, Some(_)) => {
                bail!("set both TIERLOG_USER and TIERLOG_PASSWORD, or neither")
            }
            (user, password) => user.zip(password),
        };
        options.token = variable("TIERLOG_TOKEN").map(|token| token.trim().to_owned());
        ensure!(
            options.token.is_none() || options.login.is_none(),
            "set TIERLOG_TOKEN, or TIERLOG_USER and TIERLOG_PASSWORD, not both"
        );
        ensure!(
            options.token.iter().flat_map(|token| token.bytes()).all(|byte| byte.is_ascii_graphic()),
            "TIERLOG_TOKEN has a space, a line break or another character that no token has"
        );
        let key_file = self.cert_key_file.clone().or(self.cert_file.clone());
        options.certificate = self.cert_file.clone().zip(key_file);
        let url = match (&self.server, settings) {
            (Some(url), _) => url.clone(),
            (None, Some(settings)) => {
                let own_certificate = settings.auth.tls_cert.clone().filter(|path| path.is_file());
                options.ca_file = options.ca_file.or(own_certificate);
                url_in(settings)?
            }
            (None, None) => format!("http://{DEFAULT_BROKER}"),
        };
        Ok(Client::new(&url, options)?)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_listening(address: SocketAddr) -> bool {
    TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok()
}

/// Whether a copy goes to the broker in the settings, and not to the default one. If they differ, it says which.
fn copy_uses_settings(settings: &Settings, default: SocketAddr) -> Result<bool> {
    let url = url_in(settings);
    if url.as_ref().is_ok_and(|url| *url == format!("http://{default}")) {
        return Ok(false);
    }
    if is_listening(default) {
        output::say(format_args!("writing to the broker at http://{default}; --server names another"));
        return Ok(false);
    }
    output::say(format_args!("writing to the broker at {}, which the settings name", url?));
    Ok(true)
}

/// Where a broker with these settings is reached.
fn url_in(settings: &Settings) -> Result<String> {
    let speaks_tls = settings.http.security.has_tls(settings.auth.tls_cert.is_some());
    let scheme = if speaks_tls { "https" } else { "http" };
    if let Some(advertised) = &settings.http_advertise {
        return Ok(format!("{scheme}://{advertised}"));
    }
    let (host, port) = settings.http_listen.rsplit_once(':').context("http.listen has no port")?;
    ensure!(
        port != "0",
        "http.listen has port 0, so the settings do not say where the broker is; give --server"
    );
    let host = match host {
        // Certificates are more often made for the name than for the address.
        "0.0.0.0" | "[::]" | "127.0.0.1" if speaks_tls => "localhost",
        "0.0.0.0" => "127.0.0.1",
        "[::]" => "[::1]",
        host => host,
    };
    Ok(format!("{scheme}://{host}:{port}"))
}

/// What to do about a failure, where the client cannot know how the command line says it.
pub fn advice(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref::<ClientError>().map(ClientError::code) {
        Some("unauthorized") => {
            "; log in with TIERLOG_USER and TIERLOG_PASSWORD, TIERLOG_TOKEN or --cert-file"
        }
        Some("unavailable") => "; check that `tierlog serve` is running and ready at the address in --server",
        _ => "",
    }
}

/// Retries a call that is safe to repeat, for up to [`RETRY_FOR`], while its errors are transient.
pub async fn with_retries<T>(mut call: impl AsyncFnMut() -> tierlog_storage::Result<T>) -> Result<T> {
    let mut failing_since = None;
    loop {
        match call().await {
            Err(error) if matches!(error.remedy(), Remedy::Retry | Remedy::Reopen) => {
                let since = failing_since.get_or_insert_with(|| {
                    output::say(format_args!("{error}; trying again for {RETRY_FOR:?}"));
                    Instant::now()
                });
                if since.elapsed() > RETRY_FOR {
                    return Err(error.into());
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use tierlog_storage::config::Layers;

    use super::*;

    fn settings(toml: &str) -> Settings {
        let mut layers = Layers::default();
        layers.add_toml(toml, "the test").unwrap();
        Settings::read(&mut layers).unwrap()
    }

    #[test]
    fn settings_give_the_brokers_url() {
        for (toml, url) in [
            ("", "http://127.0.0.1:9640"),
            ("http.listen = '[::]:80'", "http://[::1]:80"),
            ("http.advertise = 'logs.test:443'\ntls.cert = 'c'\ntls.key = 'k'", "https://logs.test:443"),
        ] {
            assert_eq!(url_in(&settings(toml)).unwrap(), url);
        }
    }

    #[test]
    fn a_copy_goes_to_the_broker_in_its_settings_only_if_the_default_one_is_absent() {
        let settings = settings("http.advertise = 'source.test:9640'");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(!copy_uses_settings(&settings, listener.local_addr().unwrap()).unwrap());

        let not_listening = tokio::net::TcpSocket::new_v4().unwrap();
        not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        assert!(copy_uses_settings(&settings, not_listening.local_addr().unwrap()).unwrap());
    }
}
