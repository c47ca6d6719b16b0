//! The real network.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tierlog_core::async_trait;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::handshake::HANDSHAKE_TIME;
use super::{Network, Stream, attend};
use crate::Tls;
use crate::board::RETRY_PAUSE;
use crate::node::Node;

const MAX_CONNECTIONS: usize = 16 << 10;

pub struct Tcp(pub Option<Tls>);

#[async_trait]
impl Network for Tcp {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Stream>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let Some(Tls { client, .. }) = &self.0 else { return Ok(Box::new(socket)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        let explained = |error: io::Error| match tierlog_tls::failure(&error) {
            Some(failure) => io::Error::new(error.kind(), tierlog_tls::explain(failure, "cluster.ca_file")),
            None => error,
        };
        Ok(Box::new(TlsConnector::from(client.clone()).connect(name, socket).await.map_err(explained)?))
    }
}

impl Tcp {
    pub async fn listen(self: Arc<Self>, listener: TcpListener, node: Arc<Node>) {
        let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(seat) = seats.clone().acquire_owned().await {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            let tcp = self.clone();
            let attending = node.clone();
            node.host.spawn(async move {
                if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIME, tcp.accept(socket)).await
                    && let Err(error) = attend(attending, stream).await
                {
                    tracing::debug!(%peer, "closed a broker's connection: {error}");
                }
                drop(seat);
            });
        }
    }

    async fn accept(&self, socket: TcpStream) -> io::Result<Box<dyn Stream>> {
        socket.set_nodelay(true)?;
        Ok(match &self.0 {
            Some(Tls { acceptor, .. }) => Box::new(acceptor.accept(socket).await?),
            None => Box::new(socket),
        })
    }
}
