//! Backups over S3's protocol, with objects of several parts. The engine's tests have the races and the refusals.

use std::sync::Arc;

use tierlog_storage::{BackedUp, Backup, Brokers, BucketOptions};

use super::place::*;
use super::server::{Fault, Op, Server};

/// They make an archive of two parts.
const RECORDS: u64 = 600;

async fn back_up(source: &Place, backup: &Place) -> BackedUp {
    let backup = Backup {
        source: source.new_disk().tiered,
        destination: backup.config.tiered.bucket.clone(),
        brokers: Brokers::Stopped,
        progress: Arc::new(|_, _| ()),
    };
    backup.run().await.unwrap()
}

#[tokio::test]
async fn a_running_log_goes_to_a_directory_and_from_there_to_a_new_bucket() {
    let (_server, live) = Server::with_place().await;
    let store = live.begin().await;
    write(&store, 0..RECORDS).await;
    store.offload(false).await.unwrap();
    write(&store, RECORDS..RECORDS + 5).await;
    until_uploaded(&store).await;

    let directory = tempfile::tempdir().unwrap();
    let mut bucket = BucketOptions::default();
    bucket.url = directory.path().display().to_string();
    let backup = live.with(|options| options.bucket = bucket);
    assert!(back_up(&live, &backup).await.copied_bytes > RECORDS * RECORD_BYTES as u64);
    assert_eq!(back_up(&live, &backup).await.copied_bytes, 0);

    let (server, restored) = Server::with_place().await;
    // Every attempt at the step fails, so the archive's upload begins again under the same name.
    server.fail(8, Op::CompleteUpload, "archives", Fault::Refuse(503, "SlowDown"));
    back_up(&backup, &restored).await;
    assert_eq!(server.pending_uploads(), 0);
    restored.restores(RECORDS + 5).await;
}
