//! What stands between records that have been read and their client: its quotas, and its rights at that moment.

use std::time::Duration;

use tierlog_auth::Rights;
use tierlog_core::access::{Operation, Resource};
use tierlog_core::{FetchedSlices, StorageAdapter};
use tokio::time::sleep;

use crate::error::{ApiError, ApiResult, Code};
use crate::fetch_session::Read;
use crate::limits::FETCH_QUOTA_TIME;

pub struct Delivery {
    pub rights: Rights,
    pub client_id: String,
}

impl Delivery {
    /// Waits for the records' turn, takes out those that may not go, and gives the reply's throttle time.
    pub async fn admit(
        &mut self,
        storage: &dyn StorageAdapter,
        reads: &[Read],
        outcomes: &mut [ApiResult<FetchedSlices>],
    ) -> Duration {
        let bytes = outcomes.iter().flatten().map(|fetched| fetched.size() as u64).sum();
        let archived_bytes = outcomes.iter().flatten().map(|fetched| fetched.archived_bytes).sum();
        let turn = self.rights.take_turn_to_read(&self.client_id, bytes, archived_bytes, FETCH_QUOTA_TIME);
        if !turn.wait.is_zero() {
            sleep(turn.wait).await;
        }

        // A session outlasts changes of ACLs, and a fetch may have waited for minutes.
        let has_rules = self.rights.refresh(storage).is_ok();
        let mut outcomes = outcomes.iter_mut();
        for of_topic in reads.chunk_by(|one, other| one.topic_name == other.topic_name) {
            let topic = &*of_topic[0].topic_name;
            let mut allowed = None;
            let mut sent_bytes = 0;
            for outcome in outcomes.by_ref().take(of_topic.len()) {
                let Ok(fetched) = outcome else { continue };
                match allowed.get_or_insert_with(|| self.authorize(topic, has_rules)) {
                    Err(error) => *outcome = Err(error.clone()),
                    Ok(()) if turn.is_granted => sent_bytes += fetched.size() as u64,
                    Ok(()) => *fetched = FetchedSlices::nothing(fetched.raw),
                }
            }
            self.rights.note_read(topic, sent_bytes);
        }
        turn.throttle
    }

    fn authorize(&self, topic: &str, has_rules: bool) -> ApiResult {
        if !has_rules {
            return Err(Code::KafkaStorageError.into());
        }
        self.rights.authorize(Operation::Read, Resource::Topic(topic)).map(drop).map_err(ApiError::from)
    }
}
