//! Running `tierlog backup` from one rig's bucket to another's.

use std::sync::Arc;

use object_store::memory::InMemory;
use tierlog_core::{Barriers, Result};

use super::faulty_bucket::Link;
use super::faulty_disk::Disk;
use super::rig::{Process, Rig};
use crate::{BackedUp, Backup, Brokers};

/// A run that is about to begin.
pub struct BackupProcess {
    /// Its link is to the source.
    pub process: Process,
    pub to_backup: Link,
    brokers: Option<Arc<dyn Barriers>>,
}

impl Rig {
    pub fn backup_process(&mut self, backup: &Self, brokers: Option<Arc<dyn Barriers>>) -> BackupProcess {
        let process = self.process(&Disk::new());
        let to_backup = Link::new(&backup.objects, &process.life, self.random.u64(..));
        BackupProcess { process, to_backup, brokers }
    }

    pub async fn back_up(&mut self, backup: &Self, brokers: Option<Arc<dyn Barriers>>) -> Result<BackedUp> {
        self.backup_process(backup, brokers).run().await.unwrap()
    }

    pub fn on_empty_bucket(&mut self) -> Self {
        self.on(InMemory::new())
    }

    /// Another rig on the same bucket, for a task of its own.
    pub fn beside(&mut self) -> Self {
        Self { objects: self.objects.clone(), ..self.on_empty_bucket() }
    }

    /// A rig on a copy of the bucket as it is now.
    pub fn fork(&mut self) -> Self {
        self.on(self.objects.fork())
    }
}

impl BackupProcess {
    /// Gives `None` if the process dies.
    pub async fn run(&self) -> Option<Result<BackedUp>> {
        let Process { life, options, host, .. } = &self.process;
        let mut destination = options.bucket.clone();
        destination.store = Some(Arc::new(self.to_backup.clone()));
        let backup = Backup {
            source: options.clone(),
            destination,
            brokers: self.brokers.clone().map_or(Brokers::Stopped, Brokers::Named),
            progress: Arc::new(|_, _| ()),
        };
        life.survives(backup.run_on(host.clone())).await
    }
}
