//! A connection's replies, which leave in the order of their requests.
//!
//! Only the oldest unfinished reply is polled, and only while little is unsent. So a client that doesn't read
//! makes the broker hold one large reply, however many it asks for.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use tierlog_core::Slice;

use super::stream::{self, Stream};
use crate::error::Disconnect;
use crate::wire::Frame;

/// No more requests are handled while this much is held.
const FULL_BYTES: usize = 512 << 10;
/// What a reply that waits is taken to cost, besides its content.
const WAIT_BYTES: usize = 512;
/// The slots that an empty queue keeps.
const SPARE_SLOTS: usize = 8;

/// What a request gets.
pub enum Reply {
    /// A Produce with `acks=0` has no reply.
    Nothing,
    Now(Frame),
    Later(Later),
}

pub struct Later {
    frame: BoxFuture<'static, Result<Frame, Disconnect>>,
    held_bytes: usize,
    /// Whether it is given up when the connection starts to close.
    is_poll: bool,
}

impl Reply {
    /// A reply that waits for storage, and is still sent when the connection is closing.
    pub fn after(
        held_bytes: usize,
        frame: impl Future<Output = Result<Frame, Disconnect>> + Send + 'static,
    ) -> Self {
        Self::Later(Later { frame: Box::pin(frame), held_bytes: held_bytes + WAIT_BYTES, is_poll: false })
    }

    /// A reply that waits for other clients.
    pub fn poll(
        held_bytes: usize,
        frame: impl Future<Output = Result<Frame, Disconnect>> + Send + 'static,
    ) -> Self {
        Self::Later(Later { frame: Box::pin(frame), held_bytes: held_bytes + WAIT_BYTES, is_poll: true })
    }

    fn held_bytes(&self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::Now(frame) => frame.size(),
            Self::Later(later) => later.held_bytes,
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    unsent: VecDeque<Slice>,
    unsent_bytes: usize,
    /// Replies from the first unfinished one on.
    queued: VecDeque<Reply>,
    queued_bytes: usize,
    /// TLS keeps what the socket would not take.
    unflushed: bool,
    /// Once a reply is given up, no later one may be sent.
    broken: bool,
}

impl Outbox {
    pub fn held_bytes(&self) -> usize {
        self.unsent_bytes + self.queued_bytes
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes() >= FULL_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.held_bytes() == 0 && !self.unflushed
    }

    /// Whether it is the client that waits for the broker.
    pub fn is_waiting(&self) -> bool {
        self.unsent.is_empty() && !self.unflushed && !self.queued.is_empty()
    }

    pub fn push(&mut self, reply: Reply) {
        match reply {
            _ if self.broken => {}
            Reply::Nothing => {}
            Reply::Now(frame) if self.queued.is_empty() => self.release(frame),
            reply => {
                self.queued_bytes += reply.held_bytes();
                self.queued.push_back(reply);
            }
        }
    }

    /// Gives up the first reply that waits for other clients, and all after it.
    pub fn end_polls(&mut self) {
        let is_poll = |reply: &Reply| matches!(reply, Reply::Later(later) if later.is_poll);
        if let Some(first) = self.queued.iter().position(is_poll) {
            self.give_up_from(first);
        }
    }

    /// Sends all that can be sent now, and says whether the unsent bytes ran out at any point.
    pub fn send(
        &mut self,
        context: &mut Context<'_>,
        mut stream: Pin<&mut dyn Stream>,
    ) -> Result<bool, Disconnect> {
        let mut finished = false;
        loop {
            self.collect(context)?;
            if self.unsent.is_empty() && !self.unflushed {
                return Ok(finished);
            }
            match self.poll_write(context, stream.as_mut()) {
                Poll::Ready(Ok(())) => finished = true,
                Poll::Ready(Err(_)) => *self = Self { broken: true, ..Self::default() },
                Poll::Pending => return Ok(finished),
            }
        }
    }

    /// Moves finished replies from the queue to the bytes that are ready to go.
    fn collect(&mut self, context: &mut Context<'_>) -> Result<(), Disconnect> {
        while self.unsent_bytes < FULL_BYTES
            && let Some(mut reply) = self.queued.pop_front()
        {
            let held_bytes = reply.held_bytes();
            if let Reply::Later(later) = &mut reply {
                let Poll::Ready(frame) = later.frame.as_mut().poll(context) else {
                    self.queued.push_front(reply);
                    break;
                };
                reply = Reply::Now(frame?);
            }
            self.queued_bytes -= held_bytes;
            if let Reply::Now(frame) = reply {
                self.release(frame);
            }
        }
        if self.queued.is_empty() {
            self.queued.shrink_to(SPARE_SLOTS);
        }
        Ok(())
    }

    fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        mut stream: Pin<&mut dyn Stream>,
    ) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            let written = ready!(stream::poll_write(stream.as_mut(), context, &self.unsent))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.advance(written);
        }
        ready!(stream.poll_flush(context))?;
        self.unflushed = false;
        self.unsent.shrink_to(SPARE_SLOTS);
        Poll::Ready(Ok(()))
    }

    fn advance(&mut self, mut written: usize) {
        self.unsent_bytes -= written;
        self.unflushed = true;
        while let Some(piece) = self.unsent.front_mut() {
            if written < piece.len() {
                return piece.advance(written);
            }
            written -= piece.len();
            self.unsent.pop_front();
        }
    }

    fn release(&mut self, frame: Frame) {
        self.unsent_bytes += frame.size();
        frame.append_to(&mut self.unsent);
    }

    fn give_up_from(&mut self, first: usize) {
        for reply in self.queued.drain(first..) {
            self.queued_bytes -= reply.held_bytes();
        }
        self.broken = true;
    }
}
