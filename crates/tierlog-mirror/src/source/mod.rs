//! A client of the source, with only the requests that read.
//!
//! The source's replies are not trusted. Each has a limit in bytes and in entries, and nothing is allocated by a count
//! that it gives.

mod connection;
pub mod messages;

use std::sync::Arc;

use tierlog_core::{Error, Result, err};
use tierlog_kafka::Address;

pub use self::connection::Connection;
use self::messages::metadata::{Metadata, MetadataRequest};
use crate::login::Login;

/// A Kafka cluster, or a tierlog one, to copy from.
#[derive(Clone)]
pub struct Source {
    bootstrap: Vec<Address>,
    login: Arc<Login>,
}

impl Source {
    /// `bootstrap` is a list of `HOST:PORT` with commas, as in `bootstrap.servers`. It does not connect yet.
    pub fn new(bootstrap: &str, login: Login) -> Result<Self> {
        let listed = bootstrap.split(',').map(str::trim).filter(|address| !address.is_empty());
        let bootstrap = listed.map(parse_address).collect::<Result<Vec<_>>>()?;
        if bootstrap.is_empty() {
            return Err(err!(Config, "the source has no address; give it as HOST:PORT"));
        }
        Ok(Self { bootstrap, login: Arc::new(login) })
    }

    /// A connection to one broker, which is made when it is first used.
    pub(crate) fn connection(&self, address: Address) -> Connection {
        Connection::new(address, self.login.clone())
    }

    pub(crate) fn directory(&self) -> Directory {
        Directory { source: self.clone(), known: Vec::new(), connection: None }
    }
}

/// Kafka's clients take a listener's name in front, and ignore it.
fn parse_address(typed: &str) -> Result<Address> {
    let address = typed.split_once("://").map_or(typed, |(_, address)| address);
    address.parse().map_err(|_| err!(Config, "the source's address {typed:?} is not HOST:PORT"))
}

/// Asks whichever broker answers for the source's metadata.
pub(crate) struct Directory {
    source: Source,
    /// The brokers of the last answer. The bootstrap servers may all have been replaced since.
    known: Vec<Address>,
    connection: Option<Connection>,
}

impl Directory {
    pub async fn metadata(&mut self) -> Result<Metadata> {
        let others = self.source.bootstrap.iter().chain(&self.known);
        let others = Vec::from_iter(others.map(|address| self.source.connection(address.clone())));
        let mut first_failure: Option<Error> = None;
        for mut connection in self.connection.take().into_iter().chain(others) {
            match connection.ask(&MetadataRequest).await {
                Ok(metadata) => {
                    self.known = metadata.brokers.values().cloned().collect();
                    self.connection = Some(connection);
                    return Ok(metadata);
                }
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.expect("there is a bootstrap server"))
    }

    /// A connection to the broker that answered last.
    pub fn any_broker(&mut self) -> &mut Connection {
        self.connection.get_or_insert_with(|| self.source.connection(self.source.bootstrap[0].clone()))
    }
}
