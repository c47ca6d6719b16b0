//! What must work on every S3 server.

use object_store::ObjectStoreExt;
use tierlog_storage::conformance::{self, Fixture};
use tierlog_storage::{
    Durability, ErrorKind, Offset, ReaderMode, Record, Result, StorageAdapter, Token, async_trait, open,
    open_read_only,
};

use super::place::*;
use crate::support::*;

/// Makes each case a test on the server in this process and on a named one, and lists them for containers.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        pub async fn run_every_case(endpoint: &Endpoint) {
            $(Box::pin($case(endpoint)).await;)+
        }

        mod in_process {
            $(#[tokio::test]
            async fn $case() {
                super::$case(&crate::s3::server::Server::start().await.endpoint).await;
            })+
        }

        mod named_endpoint {
            $(#[tokio::test]
            async fn $case() {
                let Some(endpoint) = super::Endpoint::named_by_variables() else { return };
                super::$case(&endpoint).await;
            })+
        }
    };
}

cases!(
    the_tail_is_uploaded_unasked_and_outlives_the_disk,
    a_large_archive_is_read_cold_and_restored,
    full_segments_are_archived_and_evicted_unasked,
    a_new_leader_fences_the_old,
    of_brokers_that_start_together_one_is_left,
    a_reader_follows_the_leader_through_archiving,
    verify_names_what_is_damaged_or_missing,
    a_missing_bucket_is_named,
    it_conforms,
);

async fn the_tail_is_uploaded_unasked_and_outlives_the_disk(endpoint: &Endpoint) {
    let place = endpoint.place();
    let store = place.begin().await;
    for offset in 0..5 {
        write(&store, offset..offset + 1).await;
        until_uploaded(&store).await;
    }
    drop(store);
    assert!(place.chunks().await.len() >= 5 && place.list("archives").await.is_empty());
    place.restores(5).await;
}

async fn a_large_archive_is_read_cold_and_restored(endpoint: &Endpoint) {
    let place = endpoint.place();
    let count = 1100;
    let store = place.begin().await;
    write(&store, 0..count).await;
    expect(&store, count).await;
    store.offload(true).await.unwrap();

    let archives = place.list("archives").await;
    assert_eq!(archives.len(), 1);
    let e_tag = place.objects().head(&archives[0].0.as_str().into()).await.unwrap().e_tag.unwrap();
    assert!(e_tag.trim_matches('"').ends_with("-3"), "{e_tag} is not of three parts");
    until(async || place.chunks().await.is_empty()).await;
    assert_eq!(place.list("meta/0/uploads").await, []);

    let before = tiers(&store).await;
    assert!(before.disk.bytes < RECORD_BYTES as u64, "{before:?}");
    expect(&store, count).await;
    let downloaded = tiers(&store).await.bucket.requests.downloaded_bytes;
    assert!(downloaded - before.bucket.requests.downloaded_bytes >= count * RECORD_BYTES as u64);
    let found = store.read_by_key("n", "s", b"key-777", Offset(0), EVERYTHING).await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|found| found.offset)), [Offset(777)]);
    drop(store);
    place.restores(count).await;
}

async fn full_segments_are_archived_and_evicted_unasked(endpoint: &Endpoint) {
    let place = endpoint.place().with(|options| {
        options.segment_size = 1 << 20;
        options.local_size = 0;
    });
    let store = place.begin().await;
    for start in (0..300).step_by(10) {
        write(&store, start..start + 10).await;
    }
    until(async || tiers(&store).await.disk.bytes <= 1 << 20).await;
    assert!(tiers(&store).await.bucket.archives >= 4);
    expect(&store, 300).await;
    store.close().await.unwrap();
    place.restores(300).await;
}

async fn a_new_leader_fences_the_old(endpoint: &Endpoint) {
    let place = endpoint.place().with(|options| options.durability = Durability::Bucket);
    let old = place.begin().await;
    write(&old, 0..3).await;
    let new = place.open().await;
    assert_eq!(old.write("n", "s", Record::new("late")).await.unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(old.stopped().await.kind(), ErrorKind::Fenced);
    write(&new, 3..6).await;
    drop(new);
    place.restores(6).await;
}

async fn of_brokers_that_start_together_one_is_left(endpoint: &Endpoint) {
    let place = endpoint.place().with(|options| options.durability = Durability::Bucket);
    write(&place.begin().await, 0..1).await;
    let started = futures_util::future::join_all((0..4).map(|_| open(place.new_disk()))).await;
    let mut written = Vec::new();
    for store in started {
        written.push(async { store?.write("n", "s", record(1)).await }.await.map_err(|error| error.kind()));
    }
    written.retain(|outcome| *outcome != Err(ErrorKind::Fenced));
    assert_eq!(written, [Ok(Offset(1))]);
    place.restores(2).await;
}

async fn a_reader_follows_the_leader_through_archiving(endpoint: &Endpoint) {
    let place = endpoint.place().with(|options| options.durability = Durability::Bucket);
    let leader = place.begin().await;
    write(&leader, 0..10).await;
    leader.offload(false).await.unwrap();
    write(&leader, 10..20).await;
    let snapshot = open_read_only(place.new_disk(), ReaderMode::Snapshot).await.unwrap();
    let following = open_read_only(place.new_disk(), ReaderMode::Follow).await.unwrap();
    expect(&following, 20).await;

    // This deletes the chunks that the snapshot has listed and not read.
    leader.offload(true).await.unwrap();
    write(&leader, 20..30).await;
    expect(&snapshot, 20).await;
    until(async || read(&following).await.unwrap() == 30).await;
    for reader in [snapshot, following] {
        assert_eq!(reader.write("n", "s", record(30)).await.unwrap_err().kind(), ErrorKind::Unsupported);
        let requests = tiers(&reader).await.bucket.requests;
        assert_eq!((requests.put, requests.delete), (0, 0));
    }
    write(&leader, 30..31).await;
}

async fn verify_names_what_is_damaged_or_missing(endpoint: &Endpoint) {
    let place = endpoint.place();
    let store = place.begin().await;
    for start in [0, 10, 20, 30] {
        write(&store, start..start + 10).await;
        store.offload(false).await.unwrap();
    }
    store.close().await.unwrap();
    let report = place.verify().await.unwrap();
    assert!(report.is_sound() && report.records == 40, "{report:?}");

    let objects = place.objects();
    let archives = place.list("archives").await;
    let [flipped, cut, gone] = [0, 1, 2].map(|index| archives[index].0.as_str().into());
    let mut bytes = objects.get(&flipped).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[RECORD_BYTES] ^= 1;
    objects.put(&flipped, bytes.into()).await.unwrap();
    objects.put(&cut, objects.get_range(&cut, 0..1000).await.unwrap().into()).await.unwrap();
    objects.delete(&gone).await.unwrap();

    let report = place.verify().await.unwrap();
    assert_eq!(report.findings.len(), 3, "{report:?}");
    for ((key, _), start) in archives.iter().zip([0, 10, 20]) {
        let finding = report.findings.iter().find(|finding| finding.problem.contains(key)).unwrap();
        assert_eq!(finding.holds[0].offsets, Offset(start)..Offset(start + 10));
    }
    assert_eq!(Vec::from_iter(report.lost.into_iter().map(|lost| lost.offsets)), [Offset(0)..Offset(30)]);
}

async fn a_missing_bucket_is_named(endpoint: &Endpoint) {
    let name = format!("s3://tierlog-missing-{}", Token::random());
    let place = endpoint.place().with(|options| {
        options.bucket.url = name.clone();
        options.bucket.create = false;
    });
    let line = place.refusal().await;
    assert!(line.contains(&name) && line.contains("does not exist"), "{line}");
}

/// Each opening is on an empty disk.
#[async_trait]
impl Fixture for Place {
    async fn open(&mut self) -> Result<Store> {
        open(self.new_disk()).await
    }

    fn persists(&self) -> bool {
        true
    }

    async fn cool(&self, store: &dyn StorageAdapter) -> Result<()> {
        store.offload(true).await
    }
}

async fn it_conforms(endpoint: &Endpoint) {
    assert_eq!(conformance::run(|| endpoint.place()).await, []);
}
