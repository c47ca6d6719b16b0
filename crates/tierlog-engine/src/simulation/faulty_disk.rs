//! A directory that knows what has been fsynced, so that it can lose the rest. It can also fill up and fail.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tierlog_local::{DiskHook, DiskOp};

use super::life::Life;

const PAGE: usize = 4096;

/// A temporary directory. It is in memory where that is possible, so that fsyncs cost nothing.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

#[derive(Debug)]
pub struct Disk {
    dir: TempDir,
    pub state: Mutex<State>,
}

#[derive(Debug, Default)]
pub struct State {
    pub life: Arc<Life>,
    /// Files whose paths end with this cannot be created. The empty string matches every file.
    pub full_for: Option<&'static str>,
    pub fails_next_fsync: bool,
    pub fails_next_write: bool,
    /// The next fsync of a queue fails, and its first entry is lost.
    pub loses_next_queue: bool,
    /// The directory entries that are fsynced. Their files are kept open, so that no inode number is used again.
    names: BTreeMap<PathBuf, Arc<File>>,
    /// The contents that are fsynced, by inode number.
    contents: BTreeMap<u64, Fsynced>,
}

/// A file's bytes at its last fsync.
#[derive(Debug)]
struct Fsynced {
    file: Arc<File>,
    bytes: Vec<u8>,
}

fn read(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

/// Flips a bit in place, so that mappings see it.
pub fn flip(path: &Path, at: usize) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, at as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 1], at as u64).unwrap();
}

fn inode(file: &File) -> u64 {
    file.metadata().unwrap().ino()
}

fn files_in(dir: &Path) -> impl Iterator<Item = (PathBuf, Arc<File>)> + use<> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.is_file() && !path.ends_with("lock"));
    files.map(|path| (path.clone(), Arc::new(File::open(path).unwrap())))
}

/// A directory and those under it.
fn folders(dir: &Path) -> Vec<PathBuf> {
    let inside = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    inside.flat_map(|inner| folders(&inner)).chain([dir.to_owned()]).collect()
}

impl Disk {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { dir: scratch(), state: Mutex::default() })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// The files in one of its folders, in order.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        BTreeSet::from_iter(files_in(&self.path().join(folder)).map(|(path, _)| path)).into_iter().collect()
    }

    /// Each name and each page that was not fsynced is kept or lost by chance.
    pub fn lose_power(&self, random: &mut fastrand::Rng) {
        let state = &mut *self.state.lock();
        let present: BTreeMap<_, _> =
            folders(self.path()).iter().flat_map(|folder| files_in(folder)).collect();
        let mut survivors = Vec::new();
        for path in present.keys().chain(state.names.keys()).collect::<BTreeSet<_>>() {
            let surviving_names = [&present, &state.names][random.usize(..2)];
            let Some(file) = surviving_names.get(path) else { continue };
            let fsynced = state.contents.get(&inode(file)).map_or(&[][..], |it| &it.bytes);
            let mut bytes = read(file);
            let percent_lost = [0, 30, 100][random.usize(..3)];
            if random.bool() {
                bytes.resize(fsynced.len(), 0);
            }
            for (at, page) in (0..).step_by(PAGE).zip(bytes.chunks_mut(PAGE)) {
                if random.u8(..100) < percent_lost {
                    let old = &fsynced[at.min(fsynced.len())..(at + page.len()).min(fsynced.len())];
                    page.fill(0);
                    page[..old.len()].copy_from_slice(old);
                }
            }
            survivors.push((path.clone(), bytes));
        }
        for path in present.keys() {
            fs::remove_file(path).unwrap();
        }
        state.names.clear();
        state.contents.clear();
        for (path, bytes) in survivors {
            fs::write(&path, &bytes).unwrap();
            let file = Arc::new(File::open(&path).unwrap());
            state.contents.insert(inode(&file), Fsynced { file: file.clone(), bytes });
            state.names.insert(path, file);
        }
    }
}

impl DiskHook for Disk {
    fn before(&self, op: DiskOp<'_>) -> io::Result<()> {
        let state = &mut *self.state.lock();
        if !state.life.step() {
            return Err(io::Error::other("the process is dead"));
        }
        match op {
            DiskOp::Create(path, _) if state.full_for.is_some_and(|end| path.ends_with(end)) => {
                return Err(io::ErrorKind::StorageFull.into());
            }
            DiskOp::Write(_) if std::mem::take(&mut state.fails_next_write) => {
                return Err(io::Error::other("injected"));
            }
            DiskOp::Fsync(..) if std::mem::take(&mut state.fails_next_fsync) => {
                return Err(io::Error::other("injected"));
            }
            DiskOp::Fsync(path, file)
                if path.parent().is_some_and(|folder| folder.ends_with("consumequeue"))
                    && std::mem::take(&mut state.loses_next_queue) =>
            {
                file.write_all_at(&[0; 64], 64)?;
                return Err(io::ErrorKind::StorageFull.into());
            }
            DiskOp::Fsync(_, file) => {
                let fsynced = Fsynced { file: file.try_clone()?.into(), bytes: read(file) };
                state.contents.insert(inode(file), fsynced);
            }
            DiskOp::FsyncDir(dir) => {
                state.names.retain(|path, _| path.parent() != Some(dir));
                state.names.extend(files_in(dir));
                // Forget the contents of files that have no name left, fsynced or not.
                let named: BTreeSet<_> = state.names.values().map(|file| inode(file)).collect();
                state.contents.retain(|inode, Fsynced { file, .. }| {
                    named.contains(inode) || file.metadata().unwrap().nlink() > 0
                });
            }
            DiskOp::Create(..) | DiskOp::Write(_) | DiskOp::Unlink(_) => {}
        }
        Ok(())
    }
}
