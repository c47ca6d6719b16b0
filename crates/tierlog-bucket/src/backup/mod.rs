//! A backup: a second bucket with some of the source's objects, under the same names. This module takes it from one
//! restore point to the next. The engine chooses the objects.
//!
//! A restore point is many objects, and the source may be lost at any moment of a run. So a run has two parts:
//!
//! 1. *Copying* leaves the last restore point as it is. Archives, index runs and pages go under their own names, since
//!    nothing refers to them yet. Whatever a reader would find by listing is *staged* under another name.
//! 2. *Switching* gives the staged objects their names, and deletes what only the last restore point needed. Its
//!    [step](steps) lists all that, so any later run can finish it without the source. Until then readers refuse.
//!
//! Steps are created if absent, so of two runs at once only the later can switch. A run deletes only what it had listed
//! before its switch began, so one that stalls there takes nothing from the next.

mod steps;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::future::join;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tierlog_core::{Epoch, Error, LogId, Result, err};

pub use self::steps::{LogPoint, RestorePoint};
use self::steps::{Step, Switch};
use crate::cluster::Founded;
use crate::layout::{BACKUP_STAGED, BACKUP_STEPS, FOLDERS, Layout, Object};
use crate::{Claim, Store, cluster};

/// An object that is staged is held in memory whole, and a tail chunk has 16 MiB or one frame.
pub const STAGED_AT_ONCE: usize = 8;

/// The part of a run that copies.
pub struct Copying {
    store: Store,
    /// The number of its step.
    run: u64,
    held: Option<RestorePoint>,
    /// The size of every object in the backup, but for its steps.
    stored: Mutex<BTreeMap<String, u64>>,
}

/// What a switch came to.
pub struct Switched {
    /// The objects of the new restore point.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// How many others were deleted.
    pub deleted_objects: u64,
}

/// Finishes the switch of a run that was interrupted, and says whether there was one.
pub async fn finish_interrupted(store: &Store) -> Result<bool> {
    let Some((number, Step::Switching(switch))) = Step::last(store).await? else { return Ok(false) };
    switch.carry_out(store, number).await.map(|()| true)
}

/// [`cluster::read`], unless the bucket is a backup that has no restore point at present.
pub async fn read_cluster_if_whole(store: &Store) -> Result<Option<Founded>> {
    match join(cluster::read(store), why_unreadable(store)).await {
        (_, Ok(Some(refusal))) => Err(refusal),
        (Err(error), _) | (_, Err(error)) => Err(error),
        (Ok(founded), Ok(None)) => Ok(founded),
    }
}

async fn why_unreadable(store: &Store) -> Result<Option<Error>> {
    let remedy = "if no tierlog backup is running, run it again";
    Ok(match Step::last(store).await? {
        Some((_, Step::Copying(_, None))) => {
            Some(err!(Config, "{store} is a backup whose first run has not ended; {remedy}"))
        }
        Some((_, Step::Switching(_))) => Some(err!(
            Config,
            "{store} is a backup that is between two restore points; {remedy}, which mends it even if the source is lost"
        )),
        _ => None,
    })
}

/// Whether a bucket is a backup on which no broker has ever been started.
pub async fn is_untouched(store: &Store) -> Result<bool> {
    let last = Step::last(store).await?;
    match last.as_ref().and_then(|(_, step)| step.restore_point()) {
        Some(point) => has_no_later_claim(store, point).await,
        None => Ok(false),
    }
}

async fn has_no_later_claim(store: &Store, point: &RestorePoint) -> Result<bool> {
    for (log, held) in (0..).zip(&point.logs) {
        if Claim::is_superseded(store, Layout(LogId(log)), held.claimed).await? {
            return Ok(false);
        }
    }
    // A broker that joins a cluster adds a log, whether or not it may lead the others.
    let next_log = Layout(LogId(point.logs.len() as u16));
    Ok(!Claim::is_superseded(store, next_log, Epoch(0)).await?)
}

impl Copying {
    /// Begins a run in a bucket that is empty, or a backup on which no broker has been started.
    pub async fn begin(store: &Store) -> Result<Self> {
        finish_interrupted(store).await?;
        let (previous, held) = match Step::last(store).await? {
            Some((_, Step::Switching(_))) => {
                return Err(err!(Unavailable, "another tierlog backup is writing to {store}"));
            }
            Some((number, step)) => (number, step.restore_point().cloned()),
            None => {
                check_is_empty(store).await?;
                (0, None)
            }
        };
        check_is_untouched(store, held.as_ref()).await?;
        let run = Step::Copying(store.host().token(), held.clone()).append(store, previous).await?;
        store.abandon_copies().await?;
        let stored = Mutex::new(list_all(store).await?);
        Ok(Self { store: store.clone(), run, held, stored })
    }

    /// The backup's bucket.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The restore point from before this run.
    pub fn held(&self) -> Option<&RestorePoint> {
        self.held.as_ref()
    }

    /// Fails if a later run has begun.
    pub async fn check_is_last(&self) -> Result<()> {
        Step::check_is_last(&self.store, self.run).await
    }

    /// The size of the object with this key, if the backup has it or this run has staged it.
    pub fn size_of(&self, key: &str) -> Option<u64> {
        let stored = self.stored.lock();
        stored.get(key).or(stored.get(&staged_key(self.run, key))).copied()
    }

    /// Stores an object where no reader finds it before the switch.
    pub async fn stage(&self, key: &str, bytes: Bytes) -> Result<()> {
        let staged = staged_key(self.run, key);
        let size = bytes.len() as u64;
        self.store.create_own(&staged, &[bytes]).await?;
        self.stored.lock().insert(staged, size);
        Ok(())
    }

    /// Copies an archive, an index run or a page, in the place of any that has its name.
    pub async fn copy(&self, source: &Store, layout: Layout, object: Object, size: u64) -> Result<()> {
        let key = layout.key(object);
        if self.size_of(&key).is_some() {
            self.store.delete(std::slice::from_ref(&key)).await?;
        }
        // After an error it may be there all the same, and must then be deleted if it is not needed.
        self.stored.lock().insert(key.clone(), 0);
        self.store.copy_from(source, layout, object, size).await?;
        self.stored.lock().insert(key, size);
        Ok(())
    }

    /// Makes the objects with these keys the backup's restore point. Each must have been staged or copied.
    pub async fn switch(&self, to: RestorePoint, keys: &BTreeSet<String>) -> Result<Switched> {
        let store = &self.store;
        let stored = self.stored.lock().clone();
        let sizes = keys.iter().map(|key| self.size_of(key).ok_or_else(|| store.missing(key)));
        let bytes = sizes.sum::<Result<u64>>()?;
        let publish = Vec::from_iter(keys.iter().filter(|key| !stored.contains_key(*key)).cloned());
        let delete = Vec::from_iter(stored.into_keys().filter(|key| !keys.contains(key)));
        let deleted_objects = delete.iter().filter(|key| !key.starts_with(BACKUP_STAGED)).count() as u64;

        // The copying may have taken hours, in which somebody may have restored from the backup.
        check_is_untouched(store, self.held()).await?;
        let switch = Switch { to, run: self.run, publish, delete };
        Step::Switching(switch).append(store, self.run).await?;
        Ok(Switched { objects: keys.len() as u64, bytes, deleted_objects })
    }
}

impl Switch {
    /// It can be repeated from any point, since no staged object is deleted before all are published.
    async fn carry_out(self, store: &Store, number: u64) -> Result<()> {
        let run = self.run;
        let publish = |key: String| async move {
            match store.get(&staged_key(run, &key)).await? {
                Some(bytes) => store.create_own(&key, &[bytes]).await,
                None => store.get(&key).await?.map(drop).ok_or_else(|| store.missing(&key)),
            }
        };
        stream::iter(self.publish)
            .map(publish)
            .buffer_unordered(STAGED_AT_ONCE)
            .boxed()
            .try_collect::<()>()
            .await?;
        store.delete(&self.delete).await?;
        Step::Finished(self.to).append(store, number).await.map(drop)
    }
}

/// The name is flat, or a directory would keep an empty folder for each run.
fn staged_key(run: u64, key: &str) -> String {
    format!("{BACKUP_STAGED}/{run:020}-{}", key.replace('/', "-"))
}

/// Every object that a run may have written, with its size, but for the steps.
async fn list_all(store: &Store) -> Result<BTreeMap<String, u64>> {
    let mut all = BTreeMap::new();
    for folder in FOLDERS {
        // Consoles and Hadoop make an empty object for each folder, and none of ours is empty.
        let listed = store.list(folder, None).await?.into_iter().filter(|object| object.size > 0);
        all.extend(listed.map(|object| (format!("{folder}/{}", object.name), object.size)));
    }
    all.retain(|key, _| !key.starts_with(BACKUP_STEPS));
    Ok(all)
}

/// A run deletes what its source lacks. So with the two buckets swapped, it would destroy the live one.
async fn check_is_empty(store: &Store) -> Result<()> {
    match list_all(store).await?.into_keys().next() {
        None => Ok(()),
        Some(_) if cluster::read(store).await.is_ok_and(|founded| founded.is_some()) => Err(err!(
            Config,
            "{store} holds a log that tierlog backup did not write; back up to an empty place"
        )),
        Some(key) => Err(err!(Config, "{store} already has {key:?}; back up to an empty place")),
    }
}

async fn check_is_untouched(store: &Store, held: Option<&RestorePoint>) -> Result<()> {
    match held {
        Some(point) if !has_no_later_claim(store, point).await? => Err(err!(
            Config,
            "a broker has been started on {store}, so it has a history of its own; back up to an empty place"
        )),
        _ => Ok(()),
    }
}
