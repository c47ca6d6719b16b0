//! The protocol between brokers: connections, the handshake and the requests. A connection carries one request at a
//! time, or one log's frames. Sending requests is left to `peers`, and answering them to `server`.

mod connection;
mod handshake;
mod request;
mod tcp;

use std::io;

use tierlog_core::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::connection::{Connection, EncodedHead, Message, Receiver, Sender};
pub use self::handshake::{Credentials, HANDSHAKE_TIMEOUT, PROTOCOL, shared_version};
pub use self::request::{CATALOG_END, Request, WireFetched, WireFetchedRaw};
pub use self::tcp::Tcp;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// How other brokers are reached, so that a simulation can stand in for it.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Stream>>;
}
