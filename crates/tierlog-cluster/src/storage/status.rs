//! This broker's status: the engine's, with what is wrong in the cluster as seen from here. `health::summary` matches
//! the wording of these lines to merge those of several brokers.

use tierlog_core::{Status, StorageAdapter, Tiers};

use super::ClusterStorage;
use crate::state::State;

impl ClusterStorage {
    pub(super) async fn broker_status(&self) -> Status {
        let mut status = self.engine.status().await;
        status.ready = self.state.check_lease().is_ok();
        status.problems.extend(self.problems());
        if let Some(tiers) = &mut status.tiers {
            self.add_closed_tails(tiers);
        }
        status
    }

    fn problems(&self) -> Vec<String> {
        let view = self.state.view();
        let mut lines = Vec::new();
        if let Err(error) = self.state.check_lease() {
            lines.push(error.to_string());
        }
        for (log, problems) in self.state.read(State::log_problems) {
            lines.extend(problems.list().into_iter().map(|problem| format!("log {log}: {problem}")));
        }
        for log in self.catalog.logs() {
            if let Some(why) = self.router.why_unserved(&view, log) {
                lines.push(format!("log {log} is not served: {why}"));
            }
        }
        for peer in view.brokers().filter(|peer| view.is_unreachable(peer.session())) {
            lines.push(format!("broker {} at {:?} does not answer", peer.id(), peer.broker.address));
        }
        let format = self.engine.catalog_log().format();
        for id in self.brokers_too_old_for(format) {
            lines.push(format!(
                "broker {id} runs a release that cannot read format {format}; restart it with this one"
            ));
        }
        lines
    }

    /// Adds what the bucket lacks of logs that this broker has closed, which the engine no longer counts.
    fn add_closed_tails(&self, tiers: &mut Tiers) {
        for tail in self.state.update(State::prune_closed_tails) {
            let age = tail.age + tail.measured_at.elapsed();
            tiers.unshipped_bytes += tail.bytes;
            tiers.unarchived_bytes += tail.bytes;
            tiers.disk.bytes += tail.bytes;
            tiers.unshipped_age_ms = tiers.unshipped_age_ms.max(age.as_millis() as u64);
        }
    }
}
