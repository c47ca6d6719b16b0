//! The `journal` back end: its settings here, and its calls in `tierlog-http`, beside the route that they go to.

use tierlog_core::{Result, err};
use tierlog_http::{Client, ClientOptions, Remote};

use crate::Config;

pub(crate) async fn open(config: &Config) -> Result<Remote> {
    let url = Config::needs(&config.journal_addr, "journal_addr", "http://127.0.0.1:9640")?;
    let mut options = ClientOptions::default();
    options.ca_file = config.journal_ca_file.clone();
    options.login = match (&config.journal_user, &config.journal_password) {
        (Some(user), Some(password)) => Some((user.clone(), password.reveal().to_owned())),
        (None, None) => None,
        _ => {
            return Err(err!(
                Config,
                "set both storage.journal_user and storage.journal_password, or neither"
            ));
        }
    };
    let connect =
        async { Remote::connect(Client::new(url.reveal(), options)?, config.request_timeout).await };
    connect.await.map_err(|error| error.context("storage.journal_addr"))
}
