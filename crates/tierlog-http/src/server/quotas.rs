//! Holding a request to its user's quotas. It waits for its turn, or is refused if that is far off.
//!
//! Rights may change during any wait, so they are taken again afterwards.

use std::time::Duration;

use tierlog_auth::Turn;
use tierlog_core::StoredRecord;
use tierlog_core::access::{Operation, QuotaKind, Resource};
use tokio::time::sleep;

use super::Result;
use super::call::Call;
use crate::ClientError;

/// The client id of every HTTP request.
const CLIENT_ID: &str = "http";
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A read is known to be cold only once it has been made. A client that retries at once must not keep the broker
/// downloading, so such a refusal is held, as it is on Kafka.
const COLD_REFUSAL_DELAY: Duration = Duration::from_secs(5);

impl Call {
    /// The caller authorizes the write afterwards.
    pub(super) async fn wait_to_write(&mut self, bytes: usize) -> Result<()> {
        wait_for(self.rights.take_turn(QuotaKind::Produce, CLIENT_ID, bytes as u64, LONGEST_WAIT)).await?;
        self.refresh()
    }

    pub(super) fn within_quota(&self, max_bytes: usize) -> usize {
        self.rights.max_reply_bytes(CLIENT_ID, max_bytes)
    }

    /// Comes between reading records and sending them. `read` has the bytes of each topic. A topic may go
    /// unnamed only if the user was sure to have the right, and there is no audit log.
    pub(super) async fn deliver(
        &mut self,
        read: &[(Option<&str>, usize)],
        longest_wait: Duration,
    ) -> Result<()> {
        let bytes = read.iter().map(|(_, bytes)| *bytes as u64).sum();
        let archived_bytes = self.view.take_archived_bytes();
        let turn = self.rights.take_turn_to_read(CLIENT_ID, bytes, archived_bytes, longest_wait);
        if !turn.is_granted && archived_bytes > 0 {
            sleep(COLD_REFUSAL_DELAY).await;
        }
        wait_for(turn).await?;
        self.refresh()?;
        let named = || read.iter().filter_map(|(topic, bytes)| Some(((*topic)?, *bytes)));
        for (topic, _) in named() {
            self.authorize(Operation::Read, Resource::Topic(topic))?;
        }
        for (topic, bytes) in named() {
            self.rights.note_read(topic, bytes as u64);
        }
        Ok(())
    }
}

pub(super) fn record_bytes(records: &[StoredRecord]) -> usize {
    records.iter().map(|found| found.record.size()).sum()
}

async fn wait_for(turn: Turn) -> Result<()> {
    if !turn.is_granted {
        let seconds = (turn.wait + turn.throttle).as_secs();
        return Err(ClientError::new(
            "throttled",
            format!("the user's quota is used up for {seconds} s; nothing was done"),
        ));
    }
    if !turn.wait.is_zero() {
        sleep(turn.wait).await;
    }
    Ok(())
}
