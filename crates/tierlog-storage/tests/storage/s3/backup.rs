//! The manual's recipe for copying a running broker's bucket.

use std::ops::Range;
use std::time::Duration;

use object_store::ObjectStoreExt;
use tierlog_storage::{BucketOptions, Durability, Offset, TopicChange, object_store};

use super::place::*;
use super::server::Server;
use crate::support::*;

const MANUAL: &str = include_str!("../../../../../docs/backup.md");

/// The folders of the manual's script, in its order.
fn folders() -> Vec<&'static str> {
    let list = MANUAL.split_once("for folder in ").unwrap().1.split_once(';').unwrap().0;
    list.split_whitespace().filter(|word| *word != "\\").collect()
}

/// A copy in a directory, which is a bucket too.
struct Backup {
    source: Place,
    copy: Place,
    dir: tempfile::TempDir,
}

impl Backup {
    fn of(source: &Place) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut bucket = BucketOptions::default();
        bucket.url = dir.path().display().to_string();
        Self { source: source.clone(), copy: source.with(|options| options.bucket = bucket), dir }
    }

    /// Says whether the object was still there.
    async fn copy_object(&self, key: &str) -> bool {
        let file = self.dir.path().join(key);
        if !file.exists() {
            let bytes = match self.source.objects().get(&key.into()).await {
                Err(object_store::Error::NotFound { .. }) => return false,
                found => found.unwrap().bytes().await.unwrap(),
            };
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, bytes).unwrap();
        }
        true
    }

    /// As `rclone copy` does: it deletes nothing, and lists again if an object has gone since the listing.
    async fn copy_folder(&self, folder: &str) {
        'listing: loop {
            for (key, _) in self.source.list(folder).await {
                if !self.copy_object(&key).await {
                    continue 'listing;
                }
            }
            return;
        }
    }

    /// One run of the script, with something happening after each folder. Says whether the copy verifies.
    async fn run(&self, store: &Store, mut after: impl AsyncFnMut(&str)) -> bool {
        store.offload(false).await.unwrap();
        assert!(self.copy_object("meta/cluster").await);
        for folder in folders() {
            self.copy_folder(folder).await;
            after(folder).await;
        }
        self.copy.verify().await.is_ok_and(|report| report.is_sound())
    }

    /// Checks that a broker on the copy has at least these records, and can carry on.
    async fn restores_at_least(&self, count: u64) {
        let store = self.copy.open().await;
        let found = read(&store).await.unwrap();
        assert!(found >= count, "{found} of {count}");
        store.create_shard("after", "s").await.unwrap();
        write(&store, found..found + 1).await;
        store.offload(true).await.unwrap();
        store.close().await.unwrap();
        self.copy.restores(found + 1).await;
    }
}

#[tokio::test]
async fn a_copy_under_load_verifies_and_restores() {
    let (_server, place) = Server::with_place().await;
    // Archives are made, merged and dropped all the while, and deleted some seconds later.
    let place = place.with(|options| {
        options.segment_size = 1 << 20;
        options.durability = Durability::Bucket;
        options.segment_age = Duration::from_secs(1);
        options.delete_grace = Duration::from_secs(3);
    });
    let store = place.begin().await;
    let load = async |offsets: Range<u64>| {
        for offset in offsets {
            write(&store, offset..offset + 1).await;
            if offset % 16 == 0 {
                let topic = format!("brief-{offset}");
                store.create_shard(&topic, "s").await.unwrap();
                store.write(&topic, "s", record(offset)).await.unwrap();
                store.change_topic(TopicChange::Delete { topic }).await.unwrap();
            }
        }
    };
    load(0..40).await;

    // New copies, and one that is brought up to date again and again.
    let kept = Backup::of(&place);
    for before in [40, 80, 120] {
        let new = Backup::of(&place);
        let repeat = async |backup: &Backup| until(async || backup.run(&store, async |_| {}).await).await;
        tokio::join!(load(before..before + 40), repeat(&new), repeat(&kept));
        new.restores_at_least(before).await;
    }
    kept.restores_at_least(120).await;
}

/// A new topic, an archive and a change of leader come after each step in turn.
#[tokio::test]
async fn a_copy_that_verifies_is_whole_whatever_happens_between_its_steps() {
    for step in folders() {
        let (_server, place) = Server::with_place().await;
        let place = place.with(|options| options.durability = Durability::Bucket);
        let store = place.begin().await;
        let backup = Backup::of(&place);
        write(&store, 0..10).await;
        let mut new_leader = None;
        let disturb = async |done: &str| {
            if done == step {
                write(&store, 10..20).await;
                store.offload(false).await.unwrap();
                store.create_shard("new", "s").await.unwrap();
                store.write("new", "s", record(0)).await.unwrap();
                write(new_leader.insert(place.open().await), 20..30).await;
            }
        };
        if !backup.run(&store, disturb).await {
            assert!(backup.run(&new_leader.unwrap(), async |_| {}).await, "after {step}");
        }
        backup.restores_at_least(10).await;
    }
}

/// Why there is a recipe.
#[tokio::test]
async fn a_copy_in_order_of_name_is_broken_by_one_archive() {
    let (_server, place) = Server::with_place().await;
    let store = place.begin().await;
    let backup = Backup::of(&place);
    write(&store, 0..10).await;
    for folder in ["archives", "index", "meta", "tail"] {
        backup.copy_folder(folder).await;
        store.offload(false).await.unwrap();
    }
    let report = backup.copy.verify().await.unwrap();
    assert_eq!(report.lost[0].offsets, Offset(0)..Offset(10));
}
