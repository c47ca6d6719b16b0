//! What one broker does about one log during a session: own it, follow it, keep out of it, or see to its succession.

mod own;
mod succeed;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tierlog_core::{Epoch, ErrorKind, LogId, Result};
use tierlog_engine::member::DiskRole;
use tokio::time::{Instant, timeout};

use crate::board::{RETRY_PAUSE, View};
use crate::node::{Desk, Node};
use crate::plan;
use crate::record::{Member, Record};
use crate::replication::{Copy, follow};
use crate::session::Session;

pub const FOLLOWING: &str = "following";
const RETIRING: &str = "dropping a copy";
const TAKING: &str = "taking over";

struct Steward {
    node: Arc<Node>,
    session: Arc<Session>,
    log: LogId,
    desk: Arc<Desk>,
    /// A copy that is being closed or measured. Nothing else may touch the directory until then.
    closing: Option<BoxFuture<'static, Result<()>>>,
    /// The last epoch that served the log, since when nobody has, and what this disk was to it.
    orphaned: Option<(Epoch, Instant, DiskRole)>,
    /// How often in a row this broker has failed with the log.
    failures: u32,
}

pub async fn run(node: Arc<Node>, session: Arc<Session>, log: LogId) -> Result<()> {
    let desk = node.desk(log)?;
    let mut steward = Steward { node, session, log, desk, closing: None, orphaned: None, failures: 0 };
    while !steward.session.over.is_cancelled() {
        steward.step().await;
    }
    steward.closed().await;
    Ok(())
}

impl Steward {
    async fn step(&mut self) {
        let view = self.node.board.view.borrow().clone();
        let me = self.session.me;
        let record = view.record(self.log);
        if view.leader(self.log).is_some() {
            self.desk.problems.clear(TAKING);
        }
        match view.leader(self.log) {
            Some(leader) if leader.holder() == me => self.own().await,
            Some(leader) if record.serving => {
                self.orphaned = None;
                self.desk.has_unshipped.store(false, Ordering::Relaxed);
                self.desk.problems.clear(own::OWNING);
                if plan::is_to_follow(&view, &record, me) {
                    self.follow(leader).await;
                } else {
                    self.keep_out(&view, &record).await;
                }
            }
            Some(_) => self.rest(&view, Duration::MAX).await,
            None => {
                let over = self.session.over.clone();
                match over.run_until_cancelled(self.see_to_succession(&view)).await {
                    Some(Ok(pause)) => self.rest(&view, pause).await,
                    Some(Err(error)) => {
                        self.desk.problems.report(TAKING, error);
                        self.rest(&view, 5 * RETRY_PAUSE).await;
                    }
                    None => {}
                }
            }
        }
    }

    /// Waits until the view is no longer this one, or for this long.
    async fn rest(&mut self, seen: &View, longest: Duration) {
        let is_new =
            |view: &View| (view.revision() != seen.revision() || view.links != seen.links).then_some(());
        self.session.over.run_until_cancelled(timeout(longest, self.node.board.until(is_new))).await;
    }

    async fn closed(&mut self) {
        if let Some(closing) = &mut self.closing {
            let _the_broker_is_stopping_otherwise = closing.await;
        }
        self.closing = None;
    }

    async fn follow(&mut self, leader: &Member) {
        self.closed().await;
        let node = &self.node;
        let log = self.log;
        let me = self.session.me;
        let mut copy = Copy::new(&self.node);
        let has_ended = |view: &View| {
            let goes_on = view.server(log).is_some_and(|now| now.session == leader.session);
            (!goes_on || !plan::is_to_follow(view, &view.records[&log], me)).then_some(())
        };
        let failure = tokio::select! {
            biased;
            () = self.session.over.cancelled() => None,
            () = node.board.until(has_ended) => None,
            Err(error) = follow(node, &self.desk, (log, me), leader, &mut copy) => Some(error),
        };
        self.closing = Some(node.host.run(copy.close().map(Ok)).boxed());
        let Some(error) = failure else { return self.desk.problems.clear(FOLLOWING) };
        // A leader that has died is no problem of this broker's, and shows in a moment.
        let pause = if error.kind() == ErrorKind::NotOwner { RETRY_PAUSE } else { 3 * RETRY_PAUSE };
        match timeout(pause, node.board.until(has_ended)).await {
            Err(_) if error.kind() != ErrorKind::NotOwner => self.desk.problems.report(FOLLOWING, error),
            _ => self.desk.problems.clear(FOLLOWING),
        }
    }

    /// A log's home keeps its copy, as it will have the log back.
    async fn keep_out(&mut self, view: &View, record: &Record) {
        self.desk.problems.clear(FOLLOWING);
        self.closed().await;
        let is_needed = record.home == Some(self.node.id()) || record.in_sync.contains(&self.session.me);
        let retired =
            if is_needed { Ok(false) } else { self.node.engine.retire(self.log, record.epoch).await };
        match &retired {
            Ok(true) => *self.desk.copy.lock() = Default::default(),
            Ok(false) => {}
            Err(error) => self.desk.problems.report(RETIRING, error),
        }
        retired.iter().for_each(|_| self.desk.problems.clear(RETIRING));
        self.rest(
            view,
            if is_needed || retired == Ok(true) { Duration::MAX } else { Duration::from_secs(3) },
        )
        .await;
    }
}
