//! What `object_store` does not do for us in a bucket that is a directory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;

/// Reads `length` bytes from `start`, on a thread that may wait for the disk.
///
/// The buffer is allocated on the caller's thread. An allocator keeps freed memory for the thread that allocated it,
/// and the threads that wait for the disk are many and take turns. If they allocated, as they do in `object_store`,
/// each would come to hold a spare buffer of every size: hundreds of MiB in a broker that follows a busy writer.
pub(super) async fn read(file: File, start: u64, length: usize) -> object_store::Result<Bytes> {
    let mut buffer = vec![0; length];
    let fill = move || file.read_exact_at(&mut buffer, start).map(|()| buffer);
    match tokio::task::spawn_blocking(fill).await? {
        Ok(filled) => Ok(filled.into()),
        Err(error) => Err(as_store_error(error)),
    }
}

/// Fsyncs each folder from a key's up to the bucket's `root`, as any of them may be new.
pub(super) async fn fsync_folders(root: &Path, key: &str) -> object_store::Result<()> {
    let folders = Vec::from_iter(Path::new(key).ancestors().skip(1).map(|folder| root.join(folder)));
    let fsync = move || folders.iter().try_for_each(|folder| File::open(folder)?.sync_all());
    tokio::task::spawn_blocking(fsync).await?.map_err(as_store_error)
}

fn as_store_error(error: std::io::Error) -> object_store::Error {
    object_store::Error::Generic { store: "directory", source: error.into() }
}
