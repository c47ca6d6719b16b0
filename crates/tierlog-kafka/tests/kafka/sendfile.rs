//! Large batches go from their segment's file to the socket.
//!
//! inotify reports a `sendfile` as an access to the file, and does not report a read through a mapping.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tempfile::TempDir;
use tierlog_storage::{Config, StorageType};

use crate::prelude::*;

/// Tells whether a system call has read a segment's file.
struct SegmentWatch(OwnedFd);

impl SegmentWatch {
    fn new(root: &Path) -> Self {
        let watch = inotify::init(CreateFlags::NONBLOCK).unwrap();
        inotify::add_watch(&watch, root.join("disk/commitlog"), WatchFlags::ACCESS).unwrap();
        Self(watch)
    }

    /// Whether a file was read since the last call.
    fn saw_access(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 4096]).is_ok()
    }
}

async fn open(root: &Path) -> Arc<dyn StorageAdapter> {
    let mut config = Config::new(StorageType::Tiered);
    config.tiered.data_dir = root.join("disk");
    config.tiered.bucket.url = root.join("bucket").display().to_string();
    config.tiered.segment_size = 4 << 20;
    tierlog_storage::open(config).await.unwrap()
}

#[tokio::test]
async fn a_large_batch_is_sent_from_its_file_and_a_small_one_from_memory() {
    let root = TempDir::new().unwrap();
    let large = String::from_iter((0..200_000).map(|_| fastrand::alphanumeric()));

    // At first the batches are in the active segment. After the restart they are in a closed one.
    for is_restart in [false, true] {
        let server = Server::directly_over(open(root.path()).await).await;
        let mut client = server.client().await;
        if !is_restart {
            server.create("t", 2).await;
            client.produce(0, batch(&["small"])).await.unwrap();
            client.produce(1, batch(&[&large])).await.unwrap();
        }
        // Uploads the segment now, so that nothing but the fetches reads it below.
        server.storage.offload(false).await.unwrap();
        let watch = SegmentWatch::new(root.path());

        assert_eq!(fetched(&client.call(12, fetch("t", &[(0, 0)])).await), [values(&["small"])]);
        assert!(!watch.saw_access());
        assert_eq!(fetched(&client.call(12, fetch("t", &[(1, 0)])).await), [values(&[&large])]);
        assert!(watch.saw_access());

        drop(client);
        server.finish().await.close().await.unwrap();
    }
}
