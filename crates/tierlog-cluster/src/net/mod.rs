//! Connections between brokers. Each carries one request at a time, or one log's frames.

mod answer;
mod handshake;
mod peers;
mod request;
mod tcp;
mod wire;

use std::io;

use tierlog_core::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::answer::attend;
pub use self::handshake::{Credentials, PROTOCOL, check_protocol};
pub use self::peers::Peers;
pub use self::request::{Request, WireFetched};
pub use self::tcp::Tcp;
pub use self::wire::{Receiver, Sender, Wire};

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

/// How other brokers are reached, so that a simulation can stand in for it.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    async fn dial(&self, address: &str) -> io::Result<Box<dyn Stream>>;
}
