//! One connection's task. It handles every request that has arrived, writes every reply that is ready, and only
//! then reads again, so a single request costs one read and one write, and many share them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::api;
use crate::broker::Broker;
use crate::error::Disconnect;
use crate::limits::WAIT_TIME;
use crate::net::{
    ConnectionState, Inbox, Outbox, Overdraft, Reservation, SMALL_BUFFER_BYTES, Stream, Timeouts,
};
use crate::session::Session;

/// A connection that never has to wait lets others run after this many bytes of requests.
const TURN_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    /// The client has sent all that it will. What has arrived is still handled.
    Ended,
    /// Nothing more is handled. Replies that are owed are still sent.
    Closing,
}

struct Connection {
    broker: Arc<Broker>,
    stream: Pin<Box<dyn Stream>>,
    phase: Phase,
    inbox: Inbox,
    outbox: Outbox,
    reservation: Reservation,
    wait_for_room: Option<BoxFuture<'static, Option<Overdraft>>>,
    overdraft: Option<Overdraft>,
    timeouts: Timeouts,
    stop: Pin<Box<WaitForCancellationFutureOwned>>,
    turn_bytes: usize,
}

/// Serves a client until either side is done. An error is why the broker closed the connection.
pub async fn run(
    stream: Pin<Box<dyn Stream>>,
    mut session: Session,
    stop: CancellationToken,
) -> Result<(), Disconnect> {
    let broker = session.broker.clone();
    let mut connection = Connection {
        stream,
        phase: Phase::Open,
        inbox: Inbox::default(),
        outbox: Outbox::default(),
        reservation: Reservation::new(broker.budget.clone()),
        wait_for_room: None,
        overdraft: None,
        timeouts: Timeouts::new(broker.options.idle_timeout),
        stop: Box::pin(stop.cancelled_owned()),
        turn_bytes: 0,
        broker,
    };
    let mut outcome = Ok(());
    loop {
        if let Err(disconnect) = connection.handle_requests(&mut session).await {
            connection.phase = Phase::Closing;
            outcome = Err(disconnect);
        }
        if !poll_fn(|context| connection.poll_work(context, &mut session)).await? {
            // TLS's close_notify gets one try, so that a client that doesn't read cannot keep the connection open.
            connection.stream.shutdown().now_or_never();
            return outcome;
        }
    }
}

impl Connection {
    async fn handle_requests(&mut self, session: &mut Session) -> Result<(), Disconnect> {
        while self.takes_requests()
            && let Some(request) = self.inbox.next(session.access.max_request_bytes())?
        {
            self.overdraft = None;
            self.turn_bytes += request.len();
            let reply = self.sending_replies_during(api::handle(session, request)?).await?;
            self.outbox.push(reply);
            self.timeouts.note_progress();
            if let Some(disconnect) = session.close_after_reply.take() {
                return Err(disconnect);
            }
        }
        // Reading goes on while the outbox is full, and would grow the buffer to fit an oversized request.
        if self.phase != Phase::Closing {
            self.inbox.check_length(session.access.max_request_bytes())?;
        }
        if self.turn_bytes >= TURN_BYTES {
            self.turn_bytes = 0;
            self.sending_replies_during(tokio::task::yield_now().map(Ok)).await?;
        }
        Ok(())
    }

    fn takes_requests(&self) -> bool {
        self.phase != Phase::Closing && !self.outbox.is_full()
    }

    /// Awaits `work`. If that takes a while, earlier replies are sent in the meantime.
    async fn sending_replies_during<T>(
        &mut self,
        work: impl Future<Output = Result<T, Disconnect>>,
    ) -> Result<T, Disconnect> {
        let mut work = pin!(work);
        let mut deadline = None;
        poll_fn(|context| {
            let outcome = work.as_mut().poll(context);
            if outcome.is_pending() {
                self.outbox.send(context, self.stream.as_mut())?;
                self.reservation.set(self.inbox.held_bytes() + self.outbox.held_bytes());
                ready!(deadline.get_or_insert_with(|| Box::pin(sleep(WAIT_TIME))).as_mut().poll(context));
                return Poll::Ready(Err(Disconnect::new("storage did not answer its request in time")));
            }
            outcome
        })
        .await
    }

    /// Writes and reads until there may be a request to handle (true), or nothing is left to do (false).
    fn poll_work(
        &mut self,
        context: &mut Context<'_>,
        session: &mut Session,
    ) -> Poll<Result<bool, Disconnect>> {
        if self.outbox.send(context, self.stream.as_mut())? {
            self.timeouts.note_progress();
        }
        if self.phase != Phase::Closing && self.stop.as_mut().poll(context).is_ready() {
            self.phase = Phase::Closing;
        }
        if self.phase != Phase::Open {
            self.outbox.end_polls();
        }
        if self.takes_requests() && self.inbox.has_request() {
            return Poll::Ready(Ok(true));
        }
        if self.phase != Phase::Open && self.outbox.is_empty() {
            return Poll::Ready(Ok(false));
        }
        if self.phase == Phase::Open && self.poll_read(context).is_ready() {
            return Poll::Ready(Ok(true));
        }

        self.turn_bytes = 0;
        self.inbox.shrink(&self.broker.pool);
        self.reservation.set(self.inbox.held_bytes() + self.outbox.held_bytes());
        if let Poll::Ready(disconnect) = session.access.poll_revoked(context) {
            return Poll::Ready(Err(disconnect));
        }
        let state = ConnectionState {
            logged_in: session.access.is_logged_in(),
            holds_memory: self.reservation.holds_memory(),
            waits_for_broker: self.wait_for_room.is_some() || self.outbox.is_waiting(),
        };
        self.timeouts.poll(context, state, &self.broker.budget).map(Err)
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(size) = self.inbox.wanted_size() else { return Poll::Pending };
        if size > self.inbox.held_bytes().max(SMALL_BUFFER_BYTES) {
            ready!(self.poll_room(context));
            self.reservation.set(size + self.outbox.held_bytes());
        }
        let read = ready!(self.inbox.poll_read(context, self.stream.as_mut(), size, &self.broker.pool));
        if !matches!(read, Ok(1..)) {
            self.phase = Phase::Ended;
        }
        Poll::Ready(())
    }

    /// Resolves when the inbox may grow.
    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let budget = &self.broker.budget;
        while self.overdraft.is_none() && budget.is_spent() {
            let wait = self.wait_for_room.get_or_insert_with(|| budget.clone().room().boxed());
            self.overdraft = ready!(wait.as_mut().poll(context));
            self.wait_for_room = None;
        }
        self.wait_for_room = None;
        Poll::Ready(())
    }
}
