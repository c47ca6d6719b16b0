//! Ending the transactions that no request does: those that have timed out, those from before a lost tail, and those
//! whose markers an earlier leader or an earlier try left unwritten. Idle ids are forgotten here too.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tierlog_core::parts::transactions::{Transaction, TransactionEvent};
use tierlog_core::{Result, TransactionState, async_trait, limits};
use tierlog_local::frame::Event;

use super::Site;
use crate::job::Worker;
use crate::log::Locked;

const INTERVAL: Duration = Duration::from_millis(500);
/// So that a log which does not answer holds up only the transactions that it is in.
const AT_ONCE: usize = 256;

pub(super) struct Ender {
    site: Site,
}

#[async_trait]
impl Worker for Ender {
    async fn step(&mut self) -> Result<()> {
        let log = self.site.log();
        log.wait_until(|locked| !locked.state().transactions.ids.is_empty()).await;
        let due = self.due(&log.lock());
        let ended: Vec<_> =
            stream::iter(due).map(|id| self.tend(id)).buffer_unordered(AT_ONCE).collect().await;
        tokio::time::sleep(INTERVAL).await;
        ended.into_iter().collect()
    }
}

impl Ender {
    pub fn new(site: Site) -> Self {
        Self { site }
    }

    fn due(&self, locked: &Locked) -> Vec<String> {
        let now_ms = self.site.log().host().now_ms();
        let ids = &locked.state().transactions.ids;
        let is_due = |transaction: &Transaction| match transaction.state {
            TransactionState::Prepare(_) => true,
            TransactionState::Ongoing => {
                transaction.has_timed_out(now_ms) || ids.is_from_before_loss(transaction)
            }
            TransactionState::Empty | TransactionState::Complete(_) => has_expired(transaction, now_ms),
        };
        ids.iter().filter(|(_, transaction)| is_due(transaction)).map(|(id, _)| id.clone()).collect()
    }

    async fn tend(&self, id: String) -> Result<()> {
        let site = &self.site;
        let now_ms = site.log().host().now_ms();
        let state = site.log().lock().state().transactions.ids.get(&id).map(|it| it.state);
        if state == Some(TransactionState::Ongoing) && site.fail_if(&id, Transaction::has_timed_out).await? {
            tracing::info!("the transaction of {id:?} has timed out, and is aborted");
        }
        site.complete(&id).await?;
        let forget = |locked: &mut Locked| {
            let has_expired =
                locked.state().transactions.ids.get(&id).is_some_and(|it| has_expired(it, now_ms));
            Ok(has_expired.then(|| Event::Transaction(TransactionEvent::Coordinated(id.clone(), None))))
        };
        site.leader.writer().append_event(forget).await
    }
}

fn has_expired(transaction: &Transaction, now_ms: i64) -> bool {
    !transaction.state.is_open()
        && now_ms.saturating_sub(transaction.updated_ms) > limits::TRANSACTIONAL_ID_IDLE_MS
}
