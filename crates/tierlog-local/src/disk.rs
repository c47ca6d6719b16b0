//! Every change to the file system goes through here, so that tests can watch each one and make it fail.

use std::fmt::Debug;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tierlog_core::{Error, ErrorKind, Result};

/// A change that is about to be made.
#[derive(Clone, Copy, Debug)]
pub enum DiskOp<'a> {
    /// A file is created with this many bytes of real blocks.
    Create(&'a Path, u64),
    /// A file is written to or truncated.
    Write(&'a Path),
    /// A file is fsynced.
    Fsync(&'a Path, &'a File),
    /// A directory is fsynced.
    FsyncDir(&'a Path),
    /// A file is renamed or removed.
    Unlink(&'a Path),
}

/// Lets a test watch each change to the disk, and make it fail.
pub trait DiskHook: Debug + Send + Sync {
    /// Called before each change, which an error prevents.
    fn before(&self, op: DiskOp<'_>) -> io::Result<()>;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Disk {
    hook: Option<Arc<dyn DiskHook>>,
}

/// An error that names the file, and tells a full disk from other trouble.
pub(crate) fn failure(doing: &str, path: &Path, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::Full,
        io::ErrorKind::PermissionDenied | io::ErrorKind::NotADirectory => ErrorKind::Config,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format_args!("cannot {doing} {path:?}: {error}"))
}

impl Disk {
    pub(crate) fn new(hook: Option<Arc<dyn DiskHook>>) -> Self {
        Self { hook }
    }

    fn run<T>(&self, op: DiskOp<'_>, action: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let allowed = self.hook.as_ref().map_or(Ok(()), |hook| hook.before(op));
        let outcome = allowed.and_then(|()| action());
        outcome.map_err(|error| match op {
            DiskOp::Create(path, _) => failure("create", path, error),
            DiskOp::Write(path) => failure("write", path, error),
            DiskOp::Fsync(path, _) | DiskOp::FsyncDir(path) => failure("sync", path, error),
            DiskOp::Unlink(path) => failure("move or remove", path, error),
        })
    }

    /// A new file of zeros. An old one of that name is unlinked, because truncating it would crash a reader that
    /// still has it mapped.
    pub(crate) fn create(&self, path: &Path, bytes: u64) -> Result<File> {
        self.remove(path)?;
        let created = self.run(DiskOp::Create(path, bytes), || {
            let file = OpenOptions::new().read(true).write(true).create_new(true).open(path)?;
            allocate(&file, bytes)?;
            Ok(file)
        });
        if created.is_err() {
            // A failed allocation keeps the blocks that it did get, so they are given back.
            let _ = self.remove(path);
        }
        created
    }

    pub(crate) fn open(&self, path: &Path) -> Result<File> {
        OpenOptions::new().read(true).write(true).open(path).map_err(|error| failure("open", path, error))
    }

    /// A whole file, or `None` if there is none.
    pub(crate) fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| failure("read", path, error)),
        }
    }

    pub(crate) fn write(&self, path: &Path, file: &File, at: u64, bytes: &[u8]) -> Result<()> {
        self.run(DiskOp::Write(path), || file.write_all_at(bytes, at))
    }

    /// Runs a write that the caller makes itself.
    pub(crate) fn write_with(&self, path: &Path, write: impl FnOnce() -> io::Result<()>) -> Result<()> {
        self.run(DiskOp::Write(path), write)
    }

    pub(crate) fn truncate(&self, path: &Path, file: &File, bytes: u64) -> Result<()> {
        self.run(DiskOp::Write(path), || file.set_len(bytes))
    }

    pub(crate) fn fsync(&self, path: &Path, file: &File) -> Result<()> {
        self.run(DiskOp::Fsync(path, file), || file.sync_data())
    }

    pub(crate) fn fsync_dir(&self, dir: &Path) -> Result<()> {
        self.run(DiskOp::FsyncDir(dir), || File::open(dir)?.sync_all())
    }

    /// Makes a directory, and those above it, durably.
    pub(crate) fn create_dir(&self, dir: &Path) -> Result<()> {
        if dir.is_dir() {
            return Ok(());
        }
        self.create_dir(parent(dir))?;
        self.run(DiskOp::Create(dir, 0), || fs::create_dir_all(dir))?;
        self.fsync_dir(parent(dir))
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.run(DiskOp::Unlink(from), || fs::rename(from, to))
    }

    /// Durably renames a file into place. It is fsynced first, or a power cut could leave the name without the content.
    pub(crate) fn publish(&self, draft: &Path, file: &File, path: &Path) -> Result<()> {
        self.fsync(draft, file)?;
        self.rename(draft, path)?;
        self.fsync_dir(parent(path))
    }

    /// Replaces a small file, all at once and durably.
    pub(crate) fn replace(&self, path: &Path, bytes: &[u8]) -> Result<File> {
        let draft = path.with_extension("new");
        let file = self.create(&draft, bytes.len() as u64)?;
        self.write(&draft, &file, 0, bytes)?;
        self.publish(&draft, &file, path)?;
        Ok(file)
    }

    /// Removes a file if it is there.
    pub(crate) fn remove(&self, path: &Path) -> Result<()> {
        if !path.exists() {
            return Ok(());
        }
        self.run(DiskOp::Unlink(path), || fs::remove_file(path))
    }
}

/// The entries of a directory, in order. A missing directory has none.
pub(crate) fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = match listed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        listed => listed.map_err(|error| failure("list", dir, error))?,
    };
    paths.sort();
    Ok(paths)
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes) {
        Err(rustix::io::Errno::OPNOTSUPP) => {
            io::copy(&mut io::Read::take(io::repeat(0), bytes), &mut &*file).map(drop)
        }
        allocated => Ok(allocated?),
    }
}
