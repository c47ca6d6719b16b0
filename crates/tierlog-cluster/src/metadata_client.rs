//! Reading etcd's keys into this broker's view, and changing them by compare-and-swap. Every answer from etcd updates
//! the view, so a caller sees its own change as soon as the call returns.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{LogId, Result, err};
use tierlog_runtime::Host;
use tokio::time::{sleep, timeout};

use crate::RETRY_PAUSE;
use crate::etcd::{CompareAndSwap, Etcd, Revision, Snapshot};
use crate::metadata::{ClusterView, LogMetadata, SessionId, broker_key, log_key, to_json};
use crate::session::Session;
use crate::state::SharedState;

/// How often etcd is read when no watch says that it has changed.
const READ_INTERVAL: Duration = Duration::from_secs(2);

type Edit<'a> = dyn Fn(&mut LogMetadata) -> bool + Sync + 'a;

pub struct MetadataClient {
    etcd: Arc<dyn Etcd>,
    state: Arc<SharedState>,
    host: Host,
}

impl MetadataClient {
    pub fn new(etcd: Arc<dyn Etcd>, state: Arc<SharedState>, host: Host) -> Self {
        Self { etcd, state, host }
    }

    /// Replaces the view with what etcd has, even if that is older. Each attempt to register begins with this.
    pub async fn reset_view(&self) -> Result<Arc<ClusterView>> {
        let view = Arc::new(ClusterView::parse(self.etcd.read().await?));
        self.state.update(|state| state.reset_view(view.clone()));
        Ok(view)
    }

    /// Reads etcd, and returns its revision.
    pub async fn refresh(&self) -> Result<Revision> {
        let snapshot = self.etcd.read().await?;
        let revision = snapshot.revision;
        self.advance_view(snapshot);
        Ok(revision)
    }

    /// Reads etcd whenever it changes.
    pub async fn keep_view_fresh(&self) -> ! {
        loop {
            let revision = self.state.view().revision();
            let watched = timeout(READ_INTERVAL, self.etcd.changed(revision)).await.unwrap_or(Ok(()));
            let refreshed = self.refresh().await;
            if watched.is_err() || refreshed.is_err() || self.state.view().revision() == revision {
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Returns whether the key was set.
    pub async fn compare_and_swap(&self, swap: CompareAndSwap) -> Result<bool> {
        let (is_set, snapshot) = self.etcd.compare_and_swap(swap).await?;
        self.advance_view(snapshot);
        Ok(is_set)
    }

    /// Changes a log's key, and returns whether it did. `edit` gets the present value, again after each conflict, and
    /// returns false to write nothing.
    pub async fn update_log(
        &self,
        session: &Session,
        log: LogId,
        edit: impl Fn(&mut LogMetadata) -> bool + Sync,
    ) -> Result<bool> {
        self.update_in_session(session, log, &edit).await
    }

    async fn update_in_session(&self, session: &Session, log: LogId, edit: &Edit<'_>) -> Result<bool> {
        let updated = session.run(self.retry_on_conflict(session.id(), log, edit)).await;
        updated.unwrap_or_else(|| Err(err!(NotOwner, "this broker's lease has lapsed")))
    }

    /// The same for a log that this session leads. It fails with `Fenced` if the log has another leader, and retries
    /// any other error for as long as the session lasts, because after an error the write may or may not have landed.
    pub async fn update_log_as_leader(
        &self,
        session: &Session,
        log: LogId,
        edit: impl Fn(&mut LogMetadata) -> bool + Sync,
    ) -> Result<bool> {
        let is_leader = |metadata: &LogMetadata| metadata.leader == Some(session.id());
        loop {
            match self.update_log(session, log, |metadata| is_leader(metadata) && edit(metadata)).await {
                Err(_) if !session.has_ended() => sleep(RETRY_PAUSE).await,
                Ok(false) if !is_leader(self.state.view().log(log)) => {
                    return Err(err!(Fenced, "log {log} has another leader"));
                }
                outcome => return outcome,
            }
        }
    }

    async fn retry_on_conflict(&self, session: SessionId, log: LogId, edit: &Edit<'_>) -> Result<bool> {
        // The view may be stale at first. `edit`'s refusal counts only once etcd has answered during this call.
        let mut is_view_fresh = false;
        loop {
            let view = self.state.view();
            if !view.is_registered(session) {
                return Err(err!(NotOwner, "this broker's lease has lapsed"));
            }
            let mut metadata = view.log(log).clone();
            if edit(&mut metadata) {
                metadata.nonce = self.host.token();
                let key = log_key(log);
                // A request can be delayed in the network until after its sender's lease has expired. The condition
                // on the broker's own key keeps it from changing a leader or an ISR then.
                let conditions = vec![view.unchanged(&key), view.unchanged(&broker_key(session.broker))];
                let swap = CompareAndSwap { conditions, key, value: to_json(&metadata), lease: None };
                if self.compare_and_swap(swap).await? {
                    return Ok(true);
                }
            } else if is_view_fresh {
                return Ok(false);
            } else {
                self.refresh().await?;
            }
            // An etcd that has lost its data answers with old revisions, which the view ignores. Without a pause this
            // would then spin until the session ends.
            if is_view_fresh {
                sleep(RETRY_PAUSE / 10).await;
            }
            is_view_fresh = true;
        }
    }

    /// The new view is parsed, and the previous one freed, outside the lock that writes take.
    fn advance_view(&self, snapshot: Snapshot) {
        let previous = self.state.view();
        if snapshot.revision > previous.revision() {
            let view = ClusterView::parse(snapshot);
            self.state.update(|state| state.advance_view(view));
        }
    }
}
