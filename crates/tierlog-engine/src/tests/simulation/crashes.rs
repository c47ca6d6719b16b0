//! How one broker ends and the next starts, and the checks of what the new one has.

use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{ErrorKind, StorageAdapter};

use super::Simulation;
use crate::simulation::faulty_bucket::Weather;
use crate::simulation::faulty_disk::Disk;
use crate::simulation::model::Crash;
use crate::simulation::rig::Broker;

/// What a broker leaves for the next one.
struct Aftermath {
    crash: Crash,
    next_disk: Arc<Disk>,
    /// The old broker, if it is still running and does not know that it is being replaced.
    zombie: Option<Broker>,
}

impl Simulation {
    /// Starts a broker, perhaps after some that die while they start.
    pub(super) async fn start_broker(&mut self, disk: Arc<Disk>) -> Broker {
        if self.toggles_uploads {
            self.rig.options.offload = self.rig.random.bool();
            self.rig.options.ship_interval = self.rig.random.bool().then_some(Duration::from_secs(1));
        }
        loop {
            let process = self.rig.process(&disk);
            self.is_fault_free = self.rig.random.u8(..4) > 0;
            process.link.set(if self.is_fault_free { Weather::Calm } else { Weather::Stormy });
            if self.rig.random.u8(..4) == 0 {
                process.life.die_after(self.rig.random.u64(..50));
            }
            match process.life.survives(process.open()).await {
                Some(Ok(engine)) => {
                    process.life.die_after(u64::MAX);
                    return Broker { engine, process };
                }
                // The claim of a dead process may reach the bucket late, and fence this one.
                Some(Err(error)) => assert_eq!(error.kind(), ErrorKind::Fenced, "{error}"),
                None => {}
            }
            process.kill().await;
        }
    }

    /// Ends a broker in some way, starts the next, and checks what that has.
    pub(super) async fn replace_broker(&mut self, old: Broker) -> Broker {
        let old_epoch = old.info().epoch;
        let Aftermath { crash, next_disk, zombie } = self.end_broker(old).await;
        self.collect_acks(old_epoch);
        for transactor in &mut self.transactors {
            transactor.model.crash(crash);
        }

        let new = match &zombie {
            Some(zombie) => self.start_beside(zombie, next_disk).await,
            None => self.start_broker(next_disk).await,
        };
        for partition in &mut self.partitions {
            partition.check_after_crash(&new, crash).await;
        }
        for changelog in &self.changelogs {
            changelog.check(&*new).await;
        }
        self.mirror.check(&*new).await;
        for partition in &mut self.partitions {
            partition.check_retry(&new).await;
        }
        if let Some(zombie) = zombie {
            self.wake_zombie(&zombie).await;
            self.old_disks.push(zombie.kill().await);
        }
        assert!(self.acl_admin.check(&*new));
        self.collect_acks(new.info().epoch);
        new
    }

    async fn end_broker(&mut self, old: Broker) -> Aftermath {
        // The endings from 6 on lose the disk.
        let endings = if self.toggles_uploads { 6 } else { 10 };
        let ending = self.rig.random.u8(..endings);
        self.ease_faults(&old, Weather::Stormy);
        match ending {
            0..3 => {
                let shuts_down_first = ending == 0;
                if shuts_down_first && matches!(old.process.life.survives(old.close()).await, Some(Ok(()))) {
                    self.flush_models(self.background_level());
                }
                Aftermath { crash: Crash::Killed, next_disk: old.kill().await, zombie: None }
            }
            3..6 => {
                let disk = old.kill().await;
                disk.lose_power(&mut self.rig.random);
                Aftermath { crash: Crash::PowerLost, next_disk: disk, zombie: None }
            }
            6..8 => {
                let stale_disk = self.old_disks.pop().filter(|_| self.rig.random.bool());
                let next_disk = stale_disk.unwrap_or_else(Disk::new);
                self.old_disks.push(old.kill().await);
                Aftermath { crash: Crash::DiskLost, next_disk, zombie: None }
            }
            _ => {
                let weathers = [Weather::Frozen, Weather::Stormy, Weather::Calm];
                old.process.link.set(weathers[self.rig.random.usize(..weathers.len())]);
                let next_disk = self.old_disks.pop().unwrap_or_else(Disk::new);
                Aftermath { crash: Crash::DiskLost, next_disk, zombie: Some(old) }
            }
        }
    }
}
