//! One connection to one of the source's brokers: TLS, versions, the login, and one request at a time.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use rustls::pki_types::ServerName;
use tierlog_core::{Error, Result, err, limits, text};
use tierlog_kafka::Address;
use tierlog_kafka::for_clients::{ApiKey, Disconnect, Writer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::messages::session::{ApiVersionsRequest, SaslAuthenticate, SaslHandshake, Versions};
use super::messages::{Reply, Request, decode};
use crate::login::{Login, Sasl};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A broker holds a connection back for up to 30 s when a quota is used up.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest batch, and room for what a fetch says of every other partition.
const REPLY_BYTES: usize = limits::BATCH_BYTES + (8 << 20);
/// How much of a larger reply is read, to find the partition that it is for.
const HEAD_BYTES: usize = 4 << 20;
/// Before the login nothing large is due, and a server that speaks something else gives any length.
const GREETING_BYTES: usize = 64 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// It connects again after any failure, and after a request that was given up half way.
pub struct Connection {
    address: Address,
    login: Arc<Login>,
    link: Option<Link>,
}

struct Link {
    stream: Box<dyn Stream>,
    client_id: String,
    versions: Versions,
    correlation_id: i32,
    max_reply_bytes: usize,
    /// When to log in again, ahead of a broker that ends sessions (`connections.max.reauth.ms`).
    renew_at: Option<Instant>,
    /// Whether some of the last reply was left unread.
    is_spent: bool,
}

/// Why a request has no reply.
enum Failure {
    Io(io::Error),
    Malformed(Disconnect),
    Refused(Error),
}

impl Connection {
    pub(super) fn new(address: Address, login: Arc<Login>) -> Self {
        Self { address, login, link: None }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub async fn ask<R: Request>(&mut self, request: &R) -> Result<R::Reply> {
        let is_usable = |link: &Link| !link.is_spent && link.renew_at.is_none_or(|at| Instant::now() < at);
        let mut link = match self.link.take().filter(is_usable) {
            Some(link) => link,
            None => within(CONNECT_TIMEOUT, &self.address, Link::open(&self.address, &self.login)).await?,
        };
        let reply = within(REQUEST_TIMEOUT, &self.address, link.ask(request)).await?;
        self.link = Some(link);
        Ok(reply)
    }
}

async fn within<T>(
    limit: Duration,
    address: &Address,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T> {
    let source = || format!("the source at {:?}", address.to_string());
    match timeout(limit, work).await {
        Ok(done) => done.map_err(|failure| failure.explain(&source())),
        Err(_) => Err(err!(Unavailable, "{} gave no answer in {limit:?}", source())),
    }
}

impl Link {
    async fn open(address: &Address, login: &Login) -> Result<Self, Failure> {
        let socket = TcpStream::connect(address.to_string()).await?;
        socket.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &login.tls {
            Some(config) => {
                let name = ServerName::try_from(address.host().to_owned()).map_err(io::Error::other)?;
                Box::new(TlsConnector::from(config.clone()).connect(name, socket).await?)
            }
            None => Box::new(socket),
        };
        let mut link = Self {
            stream,
            client_id: login.client_id.clone().unwrap_or_else(|| "tierlog-mirror".to_owned()),
            versions: Versions::default(),
            correlation_id: 0,
            max_reply_bytes: GREETING_BYTES,
            renew_at: None,
            is_spent: false,
        };
        link.versions = link.exchange(&ApiVersionsRequest, 0).await?;
        if let Some(sasl) = &login.sasl {
            link.log_in(sasl).await?;
        }
        link.max_reply_bytes = REPLY_BYTES;
        Ok(link)
    }

    async fn log_in(&mut self, sasl: &Sasl) -> Result<(), Failure> {
        let began = Instant::now();
        self.ask(&SaslHandshake(sasl.mechanism())).await??;
        let (mut conversation, mut message) = sasl.begin();
        loop {
            let step = self.ask(&SaslAuthenticate(&message)).await??;
            self.renew_at = step.lifetime.and_then(|lifetime| began.checked_add(lifetime / 2));
            match conversation.reply_to(&step.message)? {
                Some(next) => message = next,
                None => return Ok(()),
            }
        }
    }

    async fn ask<R: Request>(&mut self, request: &R) -> Result<R::Reply, Failure> {
        let version = self.versions.choose(R::KEY, request.versions())?;
        self.exchange(request, version).await
    }

    async fn exchange<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Reply, Failure> {
        self.correlation_id = self.correlation_id.wrapping_add(1) & i32::MAX;
        self.stream.write_all(&self.frame(request, version)).await?;
        self.stream.flush().await?;
        let (bytes, is_cut) = self.read_reply(R::KEY).await?;
        let mut reply = Reply::new(&bytes, version, version >= R::FLEXIBLE_SINCE, is_cut);
        if reply.i32()? != self.correlation_id {
            return Err(Disconnect::new("it is the reply to another request").into());
        }
        Ok(decode::<R>(reply)?)
    }

    fn frame<R: Request>(&self, request: &R, version: i16) -> Vec<u8> {
        let mut out = Writer::new(version >= R::FLEXIBLE_SINCE, 256);
        out.i16(R::KEY as i16);
        out.i16(version);
        out.i32(self.correlation_id);
        // A header's client id has its old form in every version.
        let client_id = &self.client_id[..self.client_id.floor_char_boundary(i16::MAX as usize)];
        out.i16(client_id.len() as i16);
        out.raw(client_id.as_bytes());
        out.tags();
        request.encode(&mut out, version);
        let mut pieces = VecDeque::new();
        out.finish().append_to(&mut pieces);
        Vec::from_iter(pieces.iter().map(|piece| &piece[..])).concat()
    }

    /// Also says whether it is only the start of a fetch's reply that is over the limit.
    async fn read_reply(&mut self, key: ApiKey) -> Result<(Bytes, bool), Failure> {
        let length = self.stream.read_u32().await? as usize;
        self.is_spent = length > self.max_reply_bytes;
        if self.is_spent && key != ApiKey::Fetch {
            let limit = text::size(self.max_reply_bytes as u64);
            return Err(
                Disconnect::new(format_args!("it has {length} bytes, and the limit is {limit}")).into()
            );
        }
        let wanted = if self.is_spent { HEAD_BYTES } else { length };
        let mut bytes = BytesMut::with_capacity(wanted).limit(wanted);
        while bytes.has_remaining_mut() {
            if self.stream.read_buf(&mut bytes).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
        }
        Ok((bytes.into_inner().freeze(), self.is_spent))
    }
}

impl Failure {
    fn explain(self, source: &str) -> Error {
        const ADVICE: &str =
            "check that it is a Kafka listener, and that security.protocol in --client-config is its own";
        match self {
            Self::Refused(error) => error.context(source),
            Self::Malformed(Disconnect(cause)) => {
                err!(Unavailable, "{source} gave a bad reply: {cause}; {ADVICE}")
            }
            Self::Io(error) => match (tierlog_tls::failure(&error), error.kind()) {
                (Some(failure), _) => {
                    err!(
                        Config,
                        "{source}: {}",
                        tierlog_tls::explain(failure, "ssl.truststore.location or ssl.ca.location")
                    )
                }
                (
                    None,
                    io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe,
                ) => {
                    err!(Unavailable, "{source} closed the connection; if it always does, {ADVICE}")
                }
                (None, _) => err!(Unavailable, "cannot reach {source}: {error}"),
            },
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Disconnect> for Failure {
    fn from(cause: Disconnect) -> Self {
        Self::Malformed(cause)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}
