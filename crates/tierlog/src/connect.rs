//! How commands reach a broker.

use std::env;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tierlog_http::{Client, ClientError, ClientOptions};
use tierlog_storage::Remedy;

use crate::output;

/// How long work that has begun waits for a broker that is away or full.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Broker (log in with TIERLOG_USER and TIERLOG_PASSWORD)")]
pub struct Server {
    /// The broker's HTTP address
    #[arg(long, global = true, value_name = "URL", env = "TIERLOG_SERVER", hide_env_values = true)]
    #[arg(default_value = "http://127.0.0.1:9640")]
    server: String,
    /// A PEM certificate to trust for https
    #[arg(long, global = true, value_name = "FILE", env = "TIERLOG_CA_FILE")]
    ca_file: Option<PathBuf>,
}

impl Server {
    pub fn client(&self) -> Result<Client> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let mut options = ClientOptions::default();
        options.ca_file = self.ca_file.clone();
        options.login = match (variable("TIERLOG_USER"), variable("TIERLOG_PASSWORD")) {
            (Some(_), None) | (None, Some(_)) => {
                bail!("set both TIERLOG_USER and TIERLOG_PASSWORD, or neither")
            }
            (user, password) => user.zip(password),
        };
        Ok(Client::new(&self.server, options)?)
    }
}

/// What to do about a failure, where the client cannot know how the command line says it.
pub fn advice(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref::<ClientError>().map(ClientError::code) {
        Some("unauthorized") => "; log in with TIERLOG_USER and TIERLOG_PASSWORD",
        Some("unavailable") => "; check that `tierlog serve` is running and ready at the address in --server",
        _ => "",
    }
}

/// Repeats a call that is safe to repeat, for as long as there is hope and [`PATIENCE`].
pub async fn persist<T>(mut call: impl AsyncFnMut() -> tierlog_storage::Result<T>) -> Result<T> {
    let mut failing_since = None;
    loop {
        match call().await {
            Err(error) if matches!(error.remedy(), Remedy::Retry | Remedy::Reopen) => {
                let since = failing_since.get_or_insert_with(|| {
                    output::say(format_args!("{error}; trying again for {PATIENCE:?}"));
                    Instant::now()
                });
                if since.elapsed() > PATIENCE {
                    return Err(error.into());
                }
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}
