//! The bytes that a connection has read, split into requests.
//!
//! - A buffer grows only once it is full, so a declared length allocates nothing.
//! - Reading stops just past the end of a large request, so little is ever moved to the front of a buffer.
//! - A connection that sleeps with next to nothing unread gives its buffer back to the [`BufferPool`].

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::io::AsyncRead;

use super::budget::FREE_BYTES;
use crate::error::Disconnect;

const LENGTH_BYTES: usize = 4;
/// What every read starts with.
pub const SMALL_BUFFER_BYTES: usize = 64 << 10;
/// Holds the largest request of a client with default settings.
const LARGE_BUFFER_BYTES: usize = (1 << 20) + SMALL_BUFFER_BYTES;
const MAX_POOLED: usize = 8;

/// A few spare buffers of each of the two usual sizes.
#[derive(Debug, Default)]
pub struct BufferPool {
    small: Mutex<Vec<BytesMut>>,
    large: Mutex<Vec<BytesMut>>,
}

impl BufferPool {
    fn free_list(&self, size: usize) -> Option<&Mutex<Vec<BytesMut>>> {
        match size {
            SMALL_BUFFER_BYTES => Some(&self.small),
            LARGE_BUFFER_BYTES => Some(&self.large),
            _ => None,
        }
    }

    fn take(&self, size: usize) -> BytesMut {
        self.free_list(size)
            .and_then(|free_list| free_list.lock().pop())
            .unwrap_or_else(|| BytesMut::with_capacity(size))
    }

    /// A buffer that some request still points into cannot be reclaimed, and is left to that request.
    fn give_back(&self, mut buffer: BytesMut, size: usize) {
        buffer.clear();
        if let Some(free_list) = self.free_list(size)
            && buffer.try_reclaim(size)
        {
            let mut free_list = free_list.lock();
            if free_list.len() < MAX_POOLED {
                free_list.push(buffer);
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Inbox {
    unread: BytesMut,
    /// The size of the allocation that `unread` lies in.
    size: usize,
}

impl Inbox {
    pub fn held_bytes(&self) -> usize {
        self.size
    }

    /// The next request, if all of it is here.
    pub fn next(&mut self, max_bytes: usize) -> Result<Option<Bytes>, Disconnect> {
        self.check_length(max_bytes)?;
        let Some(length) = self.declared_length() else { return Ok(None) };
        if !self.has_request() {
            return Ok(None);
        }
        self.unread.advance(LENGTH_BYTES);
        Ok(Some(self.unread.split_to(length).freeze()))
    }

    /// Refuses the next request if it is too long. This must come between reads, which grow the buffer to fit it.
    pub fn check_length(&self, max_bytes: usize) -> Result<(), Disconnect> {
        let Some(length) = self.declared_length().filter(|length| *length > max_bytes) else { return Ok(()) };
        Err(Disconnect::new(match self.unread[..LENGTH_BYTES] {
            [0x16, 0x03, ..] => "it speaks TLS, and this listener does not".to_owned(),
            _ => format!("a request of {length} bytes is over the limit of {max_bytes}"),
        }))
    }

    pub fn has_request(&self) -> bool {
        self.declared_length().is_some_and(|length| self.unread.len() - LENGTH_BYTES >= length)
    }

    /// The size of buffer that the next read needs, or `None` if enough is waiting to be handled.
    pub fn wanted_size(&self) -> Option<usize> {
        let size = self.size.max(SMALL_BUFFER_BYTES);
        if self.unread.len() >= SMALL_BUFFER_BYTES && self.has_request() {
            None
        } else if self.unread.len() < size {
            Some(size)
        } else {
            Some(if size < LARGE_BUFFER_BYTES { LARGE_BUFFER_BYTES } else { self.read_limit().min(size * 4) })
        }
    }

    /// Reads once, into a buffer of the [wanted size](Self::wanted_size).
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        stream: Pin<&mut (impl AsyncRead + ?Sized)>,
        size: usize,
        pool: &BufferPool,
    ) -> Poll<io::Result<usize>> {
        let room = size.min(self.read_limit()) - self.unread.len();
        if size != self.size || !self.unread.try_reclaim(room) {
            self.move_to(pool.take(size), size, pool);
        }
        tokio_util::io::poll_read_buf(stream, context, &mut (&mut self.unread).limit(room))
    }

    /// Gives up the buffer, unless much is unread.
    pub fn shrink(&mut self, pool: &BufferPool) {
        let unread = self.unread.len();
        if unread <= FREE_BYTES && self.size > FREE_BYTES {
            self.move_to(BytesMut::with_capacity(unread), unread, pool);
        }
    }

    fn move_to(&mut self, mut buffer: BytesMut, size: usize, pool: &BufferPool) {
        buffer.extend_from_slice(&self.unread);
        let old = std::mem::replace(&mut self.unread, buffer);
        pool.give_back(old, self.size);
        self.size = size;
    }

    /// How much may be unread. For a large request that is all of it, and the length of the next.
    fn read_limit(&self) -> usize {
        self.declared_length().unwrap_or(0).saturating_add(2 * LENGTH_BYTES).max(SMALL_BUFFER_BYTES)
    }

    fn declared_length(&self) -> Option<usize> {
        self.unread.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    fn read(inbox: &mut Inbox, source: &mut &[u8], pool: &BufferPool) {
        let size = inbox.wanted_size().unwrap();
        let context = &mut Context::from_waker(Waker::noop());
        assert!(matches!(inbox.poll_read(context, Pin::new(source), size, pool), Poll::Ready(Ok(1..))));
    }

    #[test]
    fn requests_of_any_size_survive_any_split_into_reads() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = [
            0,
            SMALL_BUFFER_BYTES - 4,
            SMALL_BUFFER_BYTES,
            LARGE_BUFFER_BYTES - 4,
            LARGE_BUFFER_BYTES,
            5 << 20,
        ];
        let sizes = (0..60).map(|_| (edges[random.usize(..6)] + random.usize(..12)).saturating_sub(6));
        let sent: Vec<_> = sizes.enumerate().map(|(index, size)| vec![index as u8; size]).collect();
        let framed = sent.iter().map(|body| [&(body.len() as u32).to_be_bytes(), &body[..]].concat());
        let stream = framed.collect::<Vec<_>>().concat();

        let mut inbox = Inbox::default();
        let pool = BufferPool::default();
        let mut rest = &stream[..];
        let mut got = 0;
        let mut pinned = None;
        while !rest.is_empty() {
            let most = 1 << random.u32(1..22);
            let mut piece = rest.split_off(..random.usize(1..most).min(rest.len())).unwrap();
            while !piece.is_empty() {
                read(&mut inbox, &mut piece, &pool);
                while let Some(request) = inbox.next(usize::MAX).unwrap() {
                    assert!(request == sent[got], "request {got}");
                    got += 1;
                    pinned = random.bool().then_some(request);
                }
            }
            inbox.shrink(&pool);
        }
        drop(pinned);
        assert_eq!((got, inbox.held_bytes()), (sent.len(), 0));
    }

    #[test]
    fn a_declared_length_holds_only_what_arrived() {
        let mut inbox = Inbox::default();
        let pool = BufferPool::default();
        read(&mut inbox, &mut &[1, 0, 0, 0, 7][..], &pool);
        inbox.shrink(&pool);
        assert_eq!((inbox.next(32 << 20), inbox.held_bytes()), (Ok(None), 5));
        assert!(inbox.next(1 << 20).is_err());
    }
}
