//! Long work that somebody has asked a log's leader for.
//!
//! The caller names a task by a ticket, and asks again until it has ended. A leader that does not know the ticket
//! starts the task, so one that a failover has cut short simply runs again.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tierlog_core::parts::erasures::Erasure;
use tierlog_core::{Result, Rewrite, Token, TopicId, err};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

/// The longest that one call waits for a task.
const WAIT: Duration = Duration::from_secs(2);
/// How long the outcome of a task is kept for its caller.
const KEPT_FOR: Duration = Duration::from_mins(1);
const MAX_RUNNING: usize = 16;

/// What a leader can be asked to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// Compact and purge one topic, or all.
    Compact(Option<TopicId>),
    /// Count what an erasure would remove and rewrite.
    Measure(Erasure),
}

/// When a task ended, and how.
type Outcome = Option<(Instant, Result<Rewrite>)>;

#[derive(Default)]
pub(crate) struct Tasks {
    outcomes: Mutex<BTreeMap<Token, watch::Sender<Outcome>>>,
    unbegun: Mutex<Vec<(Token, Task)>>,
    has_unbegun: Notify,
}

impl Tasks {
    /// Starts a task if its ticket is new, and gives its result if that comes soon.
    pub async fn poll(&self, ticket: Token, task: Task) -> Result<Option<Rewrite>> {
        let mut outcome = self.find_or_add(ticket, task)?;
        let _ = timeout(WAIT, outcome.wait_for(Option::is_some)).await;
        outcome.borrow().clone().map(|(_, result)| result).transpose()
    }

    fn find_or_add(&self, ticket: Token, task: Task) -> Result<watch::Receiver<Outcome>> {
        let mut outcomes = self.outcomes.lock();
        outcomes.retain(|_, outcome| outcome.borrow().as_ref().is_none_or(|(at, _)| at.elapsed() < KEPT_FOR));
        if !outcomes.contains_key(&ticket) {
            if outcomes.values().filter(|outcome| outcome.borrow().is_none()).count() >= MAX_RUNNING {
                return Err(err!(
                    LimitReached,
                    "{MAX_RUNNING} compactions and dry runs are under way already"
                ));
            }
            self.unbegun.lock().push((ticket, task));
            self.has_unbegun.notify_one();
        }
        Ok(outcomes.entry(ticket).or_default().subscribe())
    }

    /// Waits for tasks that nobody has begun.
    pub async fn take_unbegun(&self) -> Vec<(Token, Task)> {
        self.has_unbegun.notified().await;
        std::mem::take(&mut self.unbegun.lock())
    }

    pub fn finish(&self, ticket: Token, result: Result<Rewrite>) {
        if let Some(outcome) = self.outcomes.lock().get(&ticket) {
            outcome.send_replace(Some((Instant::now(), result)));
        }
    }
}
