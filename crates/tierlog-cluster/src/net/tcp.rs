//! The real network: TCP, with TLS if it is configured.

use std::io;

use rustls::pki_types::ServerName;
use tierlog_core::async_trait;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Network, Stream};
use crate::Tls;

pub struct Tcp {
    tls: Option<Tls>,
}

impl Tcp {
    pub fn new(tls: Option<Tls>) -> Self {
        Self { tls }
    }

    /// Prepares a socket that another broker has connected.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Box<dyn Stream>> {
        socket.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => Ok(Box::new(tls.acceptor.accept(socket).await?)),
            None => Ok(Box::new(socket)),
        }
    }
}

#[async_trait]
impl Network for Tcp {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(socket)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let explain = |error: io::Error| match tierlog_tls::failure(&error) {
            Some(failure) => io::Error::new(error.kind(), tierlog_tls::explain(failure, "cluster.ca_file")),
            None => error,
        };
        let stream = TlsConnector::from(tls.client.clone()).connect(name, socket).await.map_err(explain)?;
        Ok(Box::new(stream))
    }
}
