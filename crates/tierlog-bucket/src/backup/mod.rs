//! A backup: a second bucket with some of the source's objects, under the same names. This module takes it from one
//! restore point to the next. The engine chooses the objects.
//!
//! A restore point is many objects, and the source may be lost at any moment of a run. So a run has two parts:
//!
//! 1. *Copying* leaves the last restore point as it is. Archives, index runs and pages go under their own names, since
//!    nothing refers to them yet. Whatever a reader would find by listing is *staged* under another name.
//! 2. *Switching* gives the staged objects their names, and deletes what only the last restore point needed. Its
//!    [`Step`] lists all that, so any later run can finish it without the source. Until then readers refuse.
//!
//! Steps are created if absent, so of two runs at once only the later can switch. A run deletes only objects that are
//! named as a log's, and that it had listed before its switch began. So one that stalls takes nothing from the next.

mod steps;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures_util::future::join;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tierlog_core::{Error, ErrorKind, Result, err};

pub use self::steps::{LogPoint, RestorePoint, Step, Switch};
use crate::cluster::Founded;
use crate::layout::{self, BACKUP_STAGED, BACKUP_STEPS, FOLDERS, Layout, Object};
use crate::{Store, cluster};

/// An object that is staged is held in memory whole, and a tail chunk has 16 MiB or one frame.
pub const STAGED_AT_ONCE: usize = 8;

/// The part of a run that copies.
pub struct Copying {
    store: Store,
    /// The number of its step.
    run: u64,
    held: Option<RestorePoint>,
    /// The size of every object in the backup, but for its steps. One that may be damaged or missing has 0.
    stored: Mutex<BTreeMap<String, u64>>,
    /// The checksums of those that this run has staged, by the keys that they are to have.
    staged: Mutex<BTreeMap<String, u32>>,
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

/// Finishes the switch that this run or an earlier one has begun, and says whether there was one.
pub async fn finish_switch(store: &Store) -> Result<bool> {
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
    let state = match Step::last(store).await? {
        Some((_, Step::Copying { held: None, .. })) => "whose first run has not ended",
        Some((_, step)) if !step.is_whole() => "that is between two restore points",
        _ => return Ok(None),
    };
    Ok(Some(err!(Config, "{store} is a backup {state}; if no tierlog backup is running, run it again")))
}

impl Copying {
    /// Begins a run in a bucket that is empty, or a backup. It gives up a switch that has lost a staged object.
    pub async fn begin(store: &Store) -> Result<Self> {
        let (previous, is_whole, held) = match Step::last(store).await? {
            Some((number, Step::Switching(switch))) => match switch.clone().carry_out(store, number).await {
                Err(damage) if damage.kind() == ErrorKind::Damaged => (number, false, Some(switch.to)),
                Err(error) => return Err(error),
                Ok(()) => return Err(err!(Unavailable, "another tierlog backup has just ended on {store}")),
            },
            Some((number, step)) => (number, step.is_whole(), step.into_point()),
            None => {
                check_is_empty(store).await?;
                (0, false, None)
            }
        };
        let step = Step::Copying { run: store.host().token(), held: held.clone(), is_whole };
        let run = step.append(store, previous).await?;
        // A bucket that refuses deletes would otherwise do so first in the middle of the switch.
        let probe = [staged_key(run, "probe")];
        store.create_own(&probe[0], &[Bytes::from_static(b"probe")]).await?;
        store.delete(&probe).await?;
        store.abandon_copies().await?;

        let mut stored = list_all(store).await?;
        stored.retain(|key, _| layout::is_known(key) && !key.starts_with(BACKUP_STEPS));
        Ok(Self { store: store.clone(), run, held, stored: Mutex::new(stored), staged: Mutex::default() })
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
        stored.get(&staged_key(self.run, key)).or(stored.get(key)).copied().filter(|size| *size > 0)
    }

    /// Notes that an object may be damaged or missing, so that it is copied again.
    pub fn distrust(&self, key: &str) {
        self.stored.lock().insert(key.to_owned(), 0);
    }

    /// Stores an object where no reader finds it before the switch.
    pub async fn stage(&self, key: &str, bytes: Bytes) -> Result<()> {
        let staged = staged_key(self.run, key);
        let size = bytes.len() as u64;
        let checksum = crc32fast::hash(&bytes);
        self.store.create_own(&staged, &[bytes]).await?;
        self.staged.lock().insert(key.to_owned(), checksum);
        self.stored.lock().insert(staged, size);
        Ok(())
    }

    /// Copies an archive, an index run or a page, in the place of any that has its name.
    pub async fn copy(&self, source: &Store, layout: Layout, object: Object, size: u64) -> Result<()> {
        let key = layout.key(object);
        if self.stored.lock().contains_key(&key) {
            // A later run may have put it there.
            self.check_is_last().await?;
            self.store.delete(std::slice::from_ref(&key)).await?;
        }
        // After an error it may be there all the same, and must then be deleted if it is not needed.
        self.distrust(&key);
        self.store.copy_from(source, layout, object, size).await?;
        self.stored.lock().insert(key, size);
        Ok(())
    }

    /// Begins the switch to a restore point of the objects with these keys. Each must have been staged or copied.
    pub async fn switch(&self, to: RestorePoint, keys: &BTreeSet<String>) -> Result<Switched> {
        let store = &self.store;
        let stored = self.stored.lock().clone();
        let sizes = keys.iter().map(|key| self.size_of(key).ok_or_else(|| store.missing(key)));
        let bytes = sizes.sum::<Result<u64>>()?;
        let publish =
            Vec::from_iter(self.staged.lock().clone().into_iter().filter(|(key, _)| keys.contains(key)));
        let delete = Vec::from_iter(stored.into_keys().filter(|key| !keys.contains(key)));
        let deleted_objects = delete.iter().filter(|key| !key.starts_with(BACKUP_STAGED)).count() as u64;

        let switch = Switch { to, run: self.run, publish, delete };
        Step::Switching(switch).append(store, self.run).await?;
        Ok(Switched { objects: keys.len() as u64, bytes, deleted_objects })
    }
}

impl Switch {
    /// It can be repeated from any point, since no staged object is deleted before all are published.
    async fn carry_out(self, store: &Store, number: u64) -> Result<()> {
        let run = self.run;
        let publish =
            |(key, checksum): (String, u32)| async move { publish(store, run, &key, checksum).await };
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

async fn publish(store: &Store, run: u64, key: &str, checksum: u32) -> Result<()> {
    let staged = staged_key(run, key);
    let is_sound = |bytes: &Bytes| crc32fast::hash(bytes) == checksum;
    let Some(bytes) = store.get(&staged).await?.filter(is_sound) else {
        let is_published = store.get(key).await?.as_ref().is_some_and(is_sound);
        return if is_published {
            Ok(())
        } else {
            Err(store.in_object(&staged, err!(Damaged, "it is lost")))
        };
    };
    let parts = [bytes];
    // A name is bound to its bytes, so any others there are damaged.
    if store.create(key, &parts).await?.is_some() {
        store.delete(&[key.to_owned()]).await?;
        store.create_own(key, &parts).await?;
    }
    Ok(())
}

/// Every object in the folders that a log has, with its size.
async fn list_all(store: &Store) -> Result<BTreeMap<String, u64>> {
    let mut all = BTreeMap::new();
    for folder in FOLDERS {
        let listed = store.list(folder, None).await?;
        all.extend(listed.into_iter().map(|object| (format!("{folder}/{}", object.name), object.size)));
    }
    Ok(all)
}

/// A run deletes what its source lacks. So with the two buckets swapped, it would destroy the live one.
async fn check_is_empty(store: &Store) -> Result<()> {
    // Consoles and Hadoop make an empty object for each folder.
    match list_all(store).await?.into_iter().find(|(key, size)| *size > 0 && !key.starts_with(BACKUP_STEPS)) {
        None => Ok(()),
        Some(_) if cluster::read(store).await.is_ok_and(|founded| founded.is_some()) => Err(err!(
            Config,
            "{store} holds a log that tierlog backup did not write; back up to an empty place"
        )),
        Some((key, _)) => Err(err!(Config, "{store} already has {key:?}; back up to an empty place")),
    }
}
