//! The data directory: its lock, its layout, and the small files in it.
//!
//! ```text
//! identity               whose log this is           commitlog/<position>      the segments
//! checkpoint             the state at a seal         consumequeue/<position>   their queues
//! synced                 how far it is fsynced       index/<position>          their indexes
//! lock                   held while it is open       spare/                    files not named yet
//! set-aside/<time>/      segments out of use         cache/                    the segment cache
//! groups                 a reader's own commits      logs/<n>/                 the same, for a cluster's log n > 0
//! reader/                the same, for a read-only broker
//! ```

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Buf;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tierlog_core::format::{Frozen, Sectioned};
use tierlog_core::parts::GroupOffsets;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Format, LogId, Position, Result, Token, err};

use crate::disk::{self, Disk, DiskHook, failure};

pub(crate) const COMMITLOG: &str = "commitlog";
pub(crate) const QUEUE: &str = "consumequeue";
pub(crate) const INDEX: &str = "index";
pub(crate) const SPARE: &str = "spare";
const SET_ASIDE: &str = "set-aside";
const CACHE: &str = "cache";

/// One of the small files at the top of the directory.
#[derive(Clone, Copy)]
struct SmallFile {
    name: &'static str,
    kind: Kind,
}

const IDENTITY: SmallFile = SmallFile { name: "identity", kind: Kind::new(*b"DISK") };
const CHECKPOINT: SmallFile = SmallFile { name: "checkpoint", kind: Kind::new(*b"CKPT").up_to(Format::V2) };
const GROUPS: SmallFile = SmallFile { name: "groups", kind: Kind::new(*b"GRPS") };
const SYNCED: SmallFile = SmallFile { name: "synced", kind: Kind::new(*b"SYNC") };

/// Whose log a disk holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The cluster.
    pub cluster: Token,
    /// The last epoch whose manifest is known to have named this disk, or that it has followed.
    pub epoch: Epoch,
    /// The tokens of the claims under which this disk's log is the log. A manifest names the disk by one.
    pub claims: Vec<Token>,
}

impl Identity {
    /// The identity of a directory that holds no log yet.
    pub fn blank(cluster: Token) -> Self {
        Self { cluster, epoch: Epoch(0), claims: Vec::new() }
    }
}

/// A data directory, locked against other processes until [`unlock`](Self::unlock) or the last drop.
#[derive(Debug)]
pub struct DataDir {
    root: PathBuf,
    pub(crate) disk: Disk,
    lock: File,
    fsynced: Mutex<Option<File>>,
}

impl DataDir {
    /// Opens a directory, creating it if need be.
    pub fn open(root: &Path, hook: Option<Arc<dyn DiskHook>>) -> Result<Arc<Self>> {
        let disk = Disk::new(hook);
        let unusable =
            |error| err!(Config, "{error}; set storage.data_dir to a directory that can be written");
        disk.create_dir(root).map_err(unusable)?;
        let path = root.join("lock");
        let opened = File::options().create(true).append(true).open(&path);
        let lock = opened.map_err(|error| unusable(failure("open", &path, error)))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                err!(
                    Config,
                    "{root:?} is locked by another tierlog; stop that one, or set another storage.data_dir"
                )
            }
            TryLockError::Error(error) => unusable(failure("lock", &path, error)),
        })?;

        let dir = Self { root: root.to_owned(), disk, lock, fsynced: Mutex::new(None) };
        if dir.identity()?.is_none() {
            for used in [COMMITLOG, QUEUE, INDEX, SPARE, CACHE].map(|name| root.join(name)) {
                if !disk::list(&used)?.is_empty() {
                    return Err(err!(
                        Config,
                        "{used:?} has files, but {root:?} has no tierlog identity file; set storage.data_dir to an \
                         empty directory, and the bucket will restore the log"
                    ));
                }
            }
        }
        for name in [COMMITLOG, QUEUE, INDEX, SPARE] {
            dir.disk.create_dir(&root.join(name))?;
        }
        Ok(Arc::new(dir))
    }

    /// Lets another process open it, although readers may still hold slices of its segments.
    pub fn unlock(&self) {
        // If this fails, the lock is released at the last drop.
        let _ = self.lock.unlock();
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// Where a log has its directory under a broker's. Log 0's is the broker's own.
    pub fn path_of(root: &Path, log: LogId) -> PathBuf {
        if log == LogId(0) { root.to_owned() } else { root.join("logs").join(log.to_string()) }
    }

    /// The directory that the segment cache may use.
    pub fn cache_path(&self) -> PathBuf {
        self.root.join(CACHE)
    }

    /// The room left on its file system.
    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.root).map_or(0, |stats| stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    /// The size of its file system.
    pub fn capacity_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.root).map_or(0, |stats| stats.f_blocks.saturating_mul(stats.f_frsize))
    }

    /// Whose log this is, unless the directory is new.
    pub fn identity(&self) -> Result<Option<Identity>> {
        let advice = "move the data directory away, and the bucket will restore the log";
        self.load(IDENTITY)
            .map_err(|error| tierlog_core::Error::new(error.kind(), format_args!("{error}; {advice}")))
    }

    /// Durably notes whose log this is.
    pub fn save_identity(&self, identity: &Identity) -> Result<()> {
        self.save(IDENTITY, identity)
    }

    /// The last checkpoint.
    pub fn checkpoint<T: Sectioned>(&self) -> Result<Option<T>> {
        let SmallFile { name, kind } = CHECKPOINT;
        self.load_with(name, |bytes| kind.decode_any(bytes).map(|(_, state)| state))
    }

    /// Durably replaces the checkpoint. Every segment before it must have been [closed](crate::Segment::close).
    /// `format` is at most the bucket's, so that a release which opens the bucket also opens the disk.
    pub fn save_checkpoint(&self, format: Format, state: &impl Sectioned) -> Result<()> {
        let SmallFile { name, kind } = CHECKPOINT;
        self.disk.replace(&self.root.join(name), &kind.encode_in(format, state)).map(drop)
    }

    /// The group offsets of a read-only broker, which cannot put them in the log.
    pub fn groups(&self) -> Result<Option<GroupOffsets>> {
        Ok(self.load(GROUPS)?.map(GroupOffsets::thaw))
    }

    /// Durably replaces those offsets.
    pub fn save_groups(&self, groups: &GroupOffsets) -> Result<()> {
        self.save(GROUPS, &groups.freeze())
    }

    /// The first positions of the segments, in order.
    pub fn bases(&self) -> Result<Vec<Position>> {
        Ok(disk::list(&self.root.join(COMMITLOG))?.iter().filter_map(|path| position_in_name(path)).collect())
    }

    /// A position up to which the log is known to have been fsynced, unless that record is missing or damaged.
    pub(crate) fn fsynced(&self) -> Result<Option<Position>> {
        let bytes = self.disk.read(&self.root.join(SYNCED.name))?.unwrap_or_default();
        let Ok((mut body, _)) = SYNCED.kind.unwrap(&bytes) else { return Ok(None) };
        Ok(body.try_get_u64_le().ok().map(Position))
    }

    /// Durably sets the fsynced position. Unlike [`raise_fsynced`](Self::raise_fsynced), this may lower it.
    pub fn reset_fsynced(&self, position: Position) -> Result<()> {
        let file =
            self.disk.replace(&self.root.join(SYNCED.name), &SYNCED.kind.wrap(&position.0.to_le_bytes()))?;
        *self.fsynced.lock() = Some(file);
        Ok(())
    }

    /// Raises the fsynced position. Call it only after the fsync: with too high a position, recovery would take a
    /// torn tail for damage. This write is not fsynced, since every fsync would then cost two. So after a power
    /// cut the position may be too low, and recovery then keeps the valid frames beyond it all the same.
    pub fn raise_fsynced(&self, position: Position) -> Result<()> {
        let file = self.fsynced.lock();
        let file = file.as_ref().expect("the fsynced position is reset at the start");
        self.disk.write(&self.root.join(SYNCED.name), file, 0, &SYNCED.kind.wrap(&position.0.to_le_bytes()))
    }

    /// Notes that every frame is fsynced and that no more will be written, by removing the `synced` file. No tail can
    /// be torn then, so recovery takes any bad frame for damage. The next [`reset_fsynced`](Self::reset_fsynced) ends
    /// that.
    pub fn note_clean_stop(&self) -> Result<()> {
        self.disk.remove(&self.root.join(SYNCED.name))?;
        self.disk.fsync_dir(&self.root)
    }

    /// Whether the last process to write here [noted a clean stop](Self::note_clean_stop).
    pub fn stopped_cleanly(&self) -> Result<bool> {
        Ok(self.disk.read(&self.root.join(SYNCED.name))?.is_none())
    }

    /// The directories of segments that were set aside.
    pub fn set_aside_dirs(&self) -> Vec<PathBuf> {
        disk::list(&self.root.join(SET_ASIDE)).unwrap_or_default()
    }

    /// Durably moves a segment out of use, into a directory named by the time, and gives that directory.
    pub fn set_aside(&self, base: Position, now_ms: i64) -> Result<PathBuf> {
        let (dir, path) = self.set_aside_path(base, now_ms)?;
        self.disk.rename(&self.file(COMMITLOG, base), &path)?;
        self.disk.fsync_dir(&dir)?;
        self.remove_segment(base)?;
        Ok(dir)
    }

    /// A directory under `set-aside/`, and a free path in it for the segment at `base`.
    pub(crate) fn set_aside_path(&self, base: Position, now_ms: i64) -> Result<(PathBuf, PathBuf)> {
        let name = format!("{:020}", base.0);
        let free = (now_ms..)
            .map(|ms| self.root.join(SET_ASIDE).join(ms.to_string()))
            .find(|dir| !dir.join(&name).exists());
        let dir = free.expect("some time is free");
        self.disk.create_dir(&dir)?;
        let path = dir.join(name);
        Ok((dir, path))
    }

    /// Durably removes a segment, with its queue and index. Those go first, so that a crash cannot leave them
    /// behind to describe whatever is next written at these positions.
    ///
    /// The file is never used again. That would save about 4% of a write's CPU, but pages that `sendfile` has queued on
    /// a socket would change under it.
    pub fn remove_segment(&self, base: Position) -> Result<()> {
        for kind in [QUEUE, INDEX, COMMITLOG] {
            self.disk.remove(&self.file(kind, base))?;
            self.disk.fsync_dir(&self.root.join(kind))?;
        }
        Ok(())
    }

    pub(crate) fn file(&self, kind: &str, base: Position) -> PathBuf {
        self.root.join(kind).join(format!("{:020}", base.0))
    }

    pub(crate) fn spare(&self, name: &str) -> PathBuf {
        self.root.join(SPARE).join(name)
    }

    fn load<T: DeserializeOwned>(&self, SmallFile { name, kind }: SmallFile) -> Result<Option<T>> {
        self.load_with(name, |bytes| kind.decode(bytes))
    }

    fn load_with<T>(&self, name: &str, decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let path = self.root.join(name);
        let decoded = self.disk.read(&path)?.map(|bytes| decode(&bytes)).transpose();
        decoded.map_err(|error| error.context(format_args!("{path:?}")))
    }

    fn save(&self, SmallFile { name, kind }: SmallFile, value: &impl Serialize) -> Result<()> {
        self.disk.replace(&self.root.join(name), &kind.encode(value)).map(drop)
    }
}

/// The first position of the segment that a file belongs to.
pub(crate) fn position_in_name(path: &Path) -> Option<Position> {
    let name = path.file_name()?.to_str().filter(|name| name.len() == 20)?;
    name.parse().ok().map(Position)
}
