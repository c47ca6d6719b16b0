//! One connection's task. It handles every request that has arrived, writes every reply that is ready, and only
//! then reads again, so a lone request costs one read and one write, and many share them.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::budget::{Lease, Overdraft};
use super::inbox::{Inbox, SMALL};
use super::outbox::Outbox;
use super::patience::{Patience, Standing};
use super::stream::Stream;
use crate::api;
use crate::broker::Broker;
use crate::limits::WAIT_TIME;
use crate::refusal::Hangup;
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
    lease: Lease,
    wait_for_room: Option<BoxFuture<'static, Option<Overdraft>>>,
    overdraft: Option<Overdraft>,
    patience: Patience,
    stop: Pin<Box<WaitForCancellationFutureOwned>>,
    turn_bytes: usize,
}

/// Serves a client until either side is done. An error is why the broker hung up.
pub async fn run(
    stream: Pin<Box<dyn Stream>>,
    mut session: Session,
    stop: CancellationToken,
) -> Result<(), Hangup> {
    let broker = session.broker.clone();
    let mut connection = Connection {
        stream,
        phase: Phase::Open,
        inbox: Inbox::default(),
        outbox: Outbox::default(),
        lease: Lease::new(broker.budget.clone()),
        wait_for_room: None,
        overdraft: None,
        patience: Patience::new(broker.options.idle_timeout),
        stop: Box::pin(stop.cancelled_owned()),
        turn_bytes: 0,
        broker,
    };
    let mut outcome = Ok(());
    loop {
        if let Err(hangup) = connection.handle_requests(&mut session).await {
            connection.phase = Phase::Closing;
            outcome = Err(hangup);
        }
        if !poll_fn(|context| connection.poll_work(context, &mut session)).await? {
            // One try at TLS's farewell, which a client that doesn't read must not be able to hold up.
            connection.stream.shutdown().now_or_never();
            return outcome;
        }
    }
}

impl Connection {
    async fn handle_requests(&mut self, session: &mut Session) -> Result<(), Hangup> {
        while self.takes_requests()
            && let Some(request) = self.inbox.next(session.max_request_bytes())?
        {
            self.overdraft = None;
            self.turn_bytes += request.len();
            let reply = self.meanwhile(api::handle(session, request)?).await?;
            self.outbox.push(reply);
            self.patience.note_progress();
            session.last_word.take().map_or(Ok(()), Err)?;
        }
        // Reading goes on while the outbox is full.
        if self.phase != Phase::Closing {
            self.inbox.check_length(session.max_request_bytes())?;
        }
        if self.turn_bytes >= TURN_BYTES {
            self.turn_bytes = 0;
            self.meanwhile(tokio::task::yield_now().map(Ok)).await?;
        }
        Ok(())
    }

    fn takes_requests(&self) -> bool {
        self.phase != Phase::Closing && !self.outbox.is_full()
    }

    /// Awaits `work`. If that takes a while, earlier replies are sent in the meantime.
    async fn meanwhile<T>(&mut self, work: impl Future<Output = Result<T, Hangup>>) -> Result<T, Hangup> {
        let mut work = pin!(work);
        let mut deadline = None;
        poll_fn(|context| {
            let outcome = work.as_mut().poll(context);
            if outcome.is_pending() {
                self.outbox.send(context, self.stream.as_mut())?;
                self.lease.set(self.inbox.held_bytes() + self.outbox.held_bytes());
                ready!(deadline.get_or_insert_with(|| Box::pin(sleep(WAIT_TIME))).as_mut().poll(context));
                return Poll::Ready(Err(Hangup::new("storage did not answer its request in time")));
            }
            outcome
        })
        .await
    }

    /// Writes and reads until there may be a request to handle (true), or nothing is left to do (false).
    fn poll_work(&mut self, context: &mut Context<'_>, session: &mut Session) -> Poll<Result<bool, Hangup>> {
        if self.outbox.send(context, self.stream.as_mut())? {
            self.patience.note_progress();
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
        self.lease.set(self.inbox.held_bytes() + self.outbox.held_bytes());
        if let Poll::Ready(hangup) = session.access.poll_revoked(context) {
            return Poll::Ready(Err(hangup));
        }
        let standing = Standing {
            logged_in: session.access.is_logged_in(),
            charged: self.lease.is_charged(),
            blameless: self.wait_for_room.is_some() || self.outbox.is_waiting(),
        };
        self.patience.poll(context, standing, &self.broker.budget).map(Err)
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(size) = self.inbox.wanted_size() else { return Poll::Pending };
        if size > self.inbox.held_bytes().max(SMALL) {
            ready!(self.poll_room(context));
            self.lease.set(size + self.outbox.held_bytes());
        }
        if !matches!(
            ready!(self.inbox.poll_read(context, self.stream.as_mut(), size, &self.broker.pool)),
            Ok(1..)
        ) {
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
