//! Compaction, erasure and purging in a run.

use std::time::Duration;

use tierlog_core::{Durability, Removals};
use tokio::time::timeout;

use super::Simulation;
use crate::simulation::changelog::Changelog;
use crate::simulation::rig::Broker;
use crate::simulation::traces::Traces;

impl Simulation {
    pub(super) async fn create_changelogs(&mut self, broker: &Broker) {
        let level = if self.toggles_uploads { Durability::Sync } else { Durability::Bucket };
        self.changelogs = Changelog::create_all(&**broker, level).await;
        if level == Durability::Bucket {
            self.rig.start_copying(&self.changelogs, 1);
        }
    }

    /// Takes a few steps of one client's. The broker may die in the middle of any.
    pub(super) async fn use_a_changelog(&mut self, broker: &Broker) {
        let random = &mut self.rig.random;
        let index = random.usize(..self.changelogs.len());
        if random.u8(..20) == 0 {
            broker.process.life.die_after(random.u64(..150));
        }
        for _ in 0..random.u8(1..8) {
            let patience = Duration::from_millis([40, 3000, 3000, 10_000][random.usize(..4)]);
            let _ = timeout(patience, self.changelogs[index].step(&**broker, random)).await;
        }
    }

    pub(super) async fn check_removed_bytes_are_gone(&self, broker: &Broker) {
        assert_eq!(broker.erasures().await.unwrap(), [], "an erasure is stuck");
        let traces = Traces::of(&self.rig, &[&broker.process.disk]).await;
        for changelog in &self.changelogs {
            changelog.check_gone(&traces);
        }
    }
}
