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
/// The largest message before a peer has proved itself, and after.
const STRANGER_BYTES: usize = 4 << 10;
const MESSAGE_BYTES: usize = 256 << 20;
const READ_BYTES: std::ops::RangeInclusive<usize> = 16 << 10..=2 << 20;

pub struct Wire {
    pub sender: Sender,
    pub receiver: Receiver,
    /// The version of the protocol that the handshake agreed on. Until then it is 0.
    version: u16,
}

pub struct Sender(WriteHalf<Box<dyn Stream>>);

pub struct Receiver {
    stream: ReadHalf<Box<dyn Stream>>,
    unread: BytesMut,
    limit_bytes: usize,
}

fn broken(cause: impl std::fmt::Display) -> Error {
    err!(Unavailable, "the connection to another broker broke: {cause}")
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (stream, writer) = tokio::io::split(stream);
        Self {
            sender: Sender(writer),
            receiver: Receiver { stream, unread: BytesMut::new(), limit_bytes: STRANGER_BYTES },
            version: 0,
        }
    }

    pub fn version(&self) -> u16 {
        self.version
    }

    /// Ends the handshake.
    pub(super) fn trust(&mut self, version: u16) {
        self.version = version;
        self.receiver.limit_bytes = MESSAGE_BYTES;
    }

    pub async fn send(&mut self, head: &impl Serialize) -> Result<()> {
        self.sender.send(head, Bytes::new()).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receiver.receive().await.map(|(head, _)| head)
    }

    /// Whether a connection with no request on it is still open, as far as is known.
    pub(super) fn is_idle(&mut self) -> bool {
        self.receiver.fill(0).now_or_never().is_none()
    }
}

impl Sender {
    pub async fn send(&mut self, head: &impl Serialize, body: Bytes) -> Result<()> {
        let mut front = postcard::to_extend(head, vec![0; LENGTHS_BYTES]).map_err(broken)?;
        if front.len() + body.len() > MESSAGE_BYTES {
            return Err(err!(TooLarge, "a message to another broker is over {MESSAGE_BYTES} bytes"));
        }
        let lengths = [front.len() - LENGTHS_BYTES, body.len()].map(|length| (length as u32).to_le_bytes());
        front[..LENGTHS_BYTES].copy_from_slice(lengths.as_flattened());
        self.0.write_all_buf(&mut Buf::chain(&front[..], body)).await.map_err(broken)?;
        self.0.flush().await.map_err(broken)
    }
}

impl Receiver {
    /// Dropping this loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<(T, Bytes)> {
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
                    return Ok((postcard::from_bytes(&message[LENGTHS_BYTES..]).map_err(broken)?, body));
                }
                lengths => self.fill(lengths.map_or(0, |(head, body)| head + body)).await?,
            }
        }
    }

    /// Whether [`receive`](Self::receive) would not have to read.
    pub fn has_message(&self) -> bool {
        self.lengths().is_some_and(|(head, body)| self.unread.len() >= LENGTHS_BYTES + head + body)
    }

    /// Resolves when the other side says anything, or hangs up.
    pub async fn stirs(&mut self) {
        let _either = self.fill(0).await;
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
