//! Copies of a bucket, as a backup would take them between two requests. Each must restore.

use std::sync::Arc;

use object_store::memory::InMemory;
use parking_lot::Mutex;
use tierlog_core::{ErrorKind, raw};

use super::changelog::{Changelog, read};
use super::model::ChangelogModel;
use super::rig::Rig;
use crate::ReaderMode;

/// It gets to see each change that a [`Rig`]'s brokers make, and keeps an even sample of them.
#[derive(Default)]
pub struct Copies {
    models: Vec<Arc<Mutex<ChangelogModel>>>,
    most: usize,
    changes: usize,
    random: Option<fastrand::Rng>,
    /// Each with what clients had been told by then.
    taken: Vec<(InMemory, Vec<ChangelogModel>)>,
}

/// How a copy is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restore {
    /// By a standalone broker on an empty disk. It must have every acknowledged write.
    AsLeader,
    /// By a command, which also reads a cluster's bucket.
    AsReader,
}

impl Copies {
    pub(super) fn note_change(&mut self, objects: &InMemory) {
        let Some(random) = &mut self.random else { return };
        self.changes += 1;
        if self.taken.len() == self.most {
            let index = random.usize(..self.changes);
            if index >= self.most {
                return;
            }
            self.taken.swap_remove(index);
        }
        self.taken.push((objects.fork(), self.models.iter().map(|model| model.lock().clone()).collect()));
    }
}

impl Rig {
    /// Keeps up to `most` copies from now on.
    pub fn start_copying(&mut self, changelogs: &[Changelog], most: usize) {
        let models = changelogs.iter().map(|changelog| changelog.model.clone()).collect();
        *self.copies.lock() = Copies { models, most, random: Some(self.random.fork()), ..Copies::default() };
    }

    /// Verifies and reads each copy, and says how many there were.
    pub async fn check_copies(&mut self, restore: Restore) -> usize {
        let Copies { taken, .. } = std::mem::take(&mut *self.copies.lock());
        let count = taken.len();
        for (objects, models) in taken {
            let mut copy = self.on(objects);
            let report = copy.verify().await.unwrap();
            assert!(report.is_sound(), "a copy of the bucket: {report:?}");
            let broker = match restore {
                Restore::AsLeader => copy.start_empty().await,
                Restore::AsReader => copy.read(ReaderMode::Snapshot).await.unwrap(),
            };
            for mut model in models {
                if restore == Restore::AsLeader {
                    model.check_end(raw::bounds(&*broker, model.partition).await.unwrap().bounds.end);
                }
                match read(&*broker, model.partition).await {
                    Ok(read) => model.check_read(&read),
                    // The partition is between two logs, and only a leader would take it in.
                    Err(error) if error.kind() == ErrorKind::NotOwner => {}
                    Err(error) => panic!("a copy of the bucket: {error:?}"),
                }
            }
            broker.kill().await;
        }
        count
    }
}
