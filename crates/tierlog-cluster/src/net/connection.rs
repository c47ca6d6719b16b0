//! Messages on a connection. The layout is the same in every version of the protocol.
//!
//! ```text
//! 0 the head's length u32     4 the body's length u32     8 the head, in postcard's encoding     the body
//! ```
//!
//! Frames go as a body, straight from the mapping. A buffer grows only as bytes arrive.

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tierlog_core::{Error, Result, err};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::Stream;

const LENGTHS_BYTES: usize = 8;
/// The largest message before a peer has proved that it knows the secret.
const MAX_HANDSHAKE_BYTES: usize = 4 << 10;
const MAX_MESSAGE_BYTES: usize = 256 << 20;
/// How much room is reserved for one read.
const READ_BYTES: std::ops::RangeInclusive<usize> = 16 << 10..=2 << 20;

pub struct Connection {
    sender: Sender,
    receiver: Receiver,
    /// The version of the protocol that the handshake agreed on. Until then it is 0.
    version: u16,
}

pub struct Sender {
    stream: WriteHalf<Box<dyn Stream>>,
}

pub struct Receiver {
    stream: ReadHalf<Box<dyn Stream>>,
    unread: BytesMut,
    limit_bytes: usize,
}

fn broken(cause: impl std::fmt::Display) -> Error {
    err!(Unavailable, "the connection to another broker broke: {cause}")
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self {
            sender: Sender { stream: writer },
            receiver: Receiver { stream: reader, unread: BytesMut::new(), limit_bytes: MAX_HANDSHAKE_BYTES },
            version: 0,
        }
    }

    pub fn version(&self) -> u16 {
        self.version
    }

    /// The two directions, for messages with a body and for use at the same time.
    pub fn split(&mut self) -> (&mut Sender, &mut Receiver) {
        (&mut self.sender, &mut self.receiver)
    }

    /// Records the agreed version, and allows large messages from now on.
    pub(super) fn finish_handshake(&mut self, version: u16) {
        self.version = version;
        self.receiver.limit_bytes = MAX_MESSAGE_BYTES;
    }

    pub async fn send(&mut self, head: &impl Serialize) -> Result<()> {
        self.sender.send(head, Bytes::new()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receiver.receive_message().await?.head()
    }

    /// Whether a connection with no request on it is still open, as far as is known.
    pub fn is_open_and_idle(&mut self) -> bool {
        self.receiver.fill(0).now_or_never().is_none()
    }
}

/// A message's head, with room before it for the lengths.
pub struct EncodedHead(Vec<u8>);

impl EncodedHead {
    pub fn new(head: &impl Serialize) -> Result<Self> {
        postcard::to_extend(head, vec![0; LENGTHS_BYTES]).map(Self).map_err(broken)
    }
}

/// A message that has been received.
pub struct Message {
    head: Bytes,
    body: Bytes,
}

impl Message {
    pub fn head<T: DeserializeOwned>(&self) -> Result<T> {
        postcard::from_bytes(&self.head).map_err(broken)
    }
}

impl Sender {
    pub async fn send(&mut self, head: &impl Serialize, body: Bytes) -> Result<()> {
        self.send_encoded(EncodedHead::new(head)?, body).await
    }

    pub async fn send_encoded(&mut self, EncodedHead(mut front): EncodedHead, body: Bytes) -> Result<()> {
        if front.len() + body.len() > MAX_MESSAGE_BYTES {
            return Err(err!(TooLarge, "a message to another broker is over {MAX_MESSAGE_BYTES} bytes"));
        }
        let lengths = [front.len() - LENGTHS_BYTES, body.len()].map(|length| (length as u32).to_le_bytes());
        front[..LENGTHS_BYTES].copy_from_slice(lengths.as_flattened());
        self.stream.write_all_buf(&mut Buf::chain(&front[..], body)).await.map_err(broken)?;
        self.stream.flush().await.map_err(broken)
    }
}

impl Receiver {
    /// Returns a message's head and its body. It is cancel safe.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Bytes)> {
        let message = self.receive_message().await?;
        Ok((message.head()?, message.body))
    }

    pub async fn receive_message(&mut self) -> Result<Message> {
        loop {
            match self.lengths() {
                Some((head, body)) if head + body > self.limit_bytes => {
                    return Err(err!(
                        Config,
                        "the other side does not speak tierlog's protocol, or only with TLS"
                    ));
                }
                Some((head, body)) if self.has_message() => {
                    let mut message = self.unread.split_to(LENGTHS_BYTES + head + body).freeze();
                    let body = message.split_off(LENGTHS_BYTES + head);
                    message.advance(LENGTHS_BYTES);
                    return Ok(Message { head: message, body });
                }
                lengths => self.fill(lengths.map_or(0, |(head, body)| head + body)).await?,
            }
        }
    }

    /// Whether [`receive`](Self::receive) would not have to read.
    pub fn has_message(&self) -> bool {
        self.lengths().is_some_and(|(head, body)| self.unread.len() >= LENGTHS_BYTES + head + body)
    }

    /// Resolves when the other side sends anything, or hangs up.
    pub async fn readable(&mut self) {
        let _ = self.fill(0).await;
    }

    fn lengths(&self) -> Option<(usize, usize)> {
        let mut lengths = self.unread.get(..LENGTHS_BYTES)?;
        Some((lengths.get_u32_le() as usize, lengths.get_u32_le() as usize))
    }

    async fn fill(&mut self, message_bytes: usize) -> Result<()> {
        let missing = (LENGTHS_BYTES + message_bytes).saturating_sub(self.unread.len());
        if self.unread.capacity() - self.unread.len() < missing.min(*READ_BYTES.end()).max(1 << 10) {
            self.unread.reserve(missing.clamp(*READ_BYTES.start(), *READ_BYTES.end()));
        }
        match self.stream.read_buf(&mut self.unread).await.map_err(broken)? {
            0 => Err(broken("it hung up")),
            _ => Ok(()),
        }
    }
}
