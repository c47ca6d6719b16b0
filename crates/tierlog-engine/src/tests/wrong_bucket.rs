//! A bucket that is not the one that a broker or its disk belongs to.

use tierlog_core::parts::envelope::HEADER_BYTES;
use tierlog_core::{ErrorKind, StorageAdapter};

use super::rig::{Rig, numbered, rest};

const FIRST_CLAIM: &str = "meta/0/epochs/0000000001";

#[tokio::test(start_paused = true)]
async fn nothing_is_acknowledged_into_a_directory_that_lacks_the_claim() {
    let mut rig = Rig::new(0);
    rig.options.bucket.store_is_remote = false;
    let broker = rig.start_empty().await;
    broker.create("t", &[("durability", "bucket")]).await.unwrap();
    broker.fill("t", 1, 10).await;
    let claim = rig.get(FIRST_CLAIM).await;
    let chunks = rig.keys("tail/").await;
    rig.remove(FIRST_CLAIM).await;
    assert_eq!(broker.write("t", "0", numbered(1, 10)).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(broker.status().await.problems.concat().contains("lacks this broker's claim"));

    // The right bucket is back. It lacks what was written to the wrong one.
    for key in rig.keys("tail/").await.iter().filter(|key| !chunks.contains(key)) {
        rig.remove(key).await;
    }
    rig.put(FIRST_CLAIM, claim).await;
    rest(20).await;
    broker.kill().await;
    rig.start_empty().await.has("t", 0..2).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_evicted_for_an_archive_in_a_bucket_that_lacks_the_claim() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    broker.fill("t", 5, 10).await;
    let mut right = rig.on(rig.objects.fork());
    rig.remove(FIRST_CLAIM).await;
    let refusal = broker.offload(true).await.unwrap_err();
    assert!(refusal.to_string().contains("lacks this broker's claim"), "{refusal}");
    let disk = broker.kill().await;
    right.start(&disk).await.unwrap().has("t", 0..5).await;
}

#[tokio::test(start_paused = true)]
async fn no_topic_is_made_in_a_bucket_that_lacks_the_cluster_id() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    let id = rig.get("meta/cluster").await;
    let entries = rig.keys("meta/catalog/").await;
    rig.remove("meta/cluster").await;
    assert_eq!(broker.create("t", &[]).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(rig.keys("meta/catalog/").await, entries);
    rig.put("meta/cluster", id).await;
    broker.fill("t", 1, 10).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_claim_is_reported_and_does_not_stall_its_leader() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    rig.put(FIRST_CLAIM, b"no claim".to_vec()).await;
    broker.fill("t", 5, 10).await;
    broker.offload(true).await.unwrap();
    assert!(rig.verify().await.unwrap().findings[0].problem.contains(FIRST_CLAIM));
}

#[tokio::test(start_paused = true)]
async fn a_disk_is_refused_by_a_copy_that_has_had_a_history_of_its_own() {
    let mut rig = Rig::new(0);
    let first = rig.start_empty().await;
    first.fill("t", 1, 10).await;
    first.close().await.unwrap();
    let disk = first.kill().await;
    let mut copy = rig.on(rig.objects.fork());
    rig.start(&disk).await.unwrap().kill().await;
    copy.start_empty().await.kill().await;

    let refusal = copy.start(&disk).await.map(drop).unwrap_err();
    assert!(refusal.to_string().contains("a history of its own"), "{refusal}");
    rig.start(&disk).await.unwrap().has("t", 0..1).await;
}

#[tokio::test(start_paused = true)]
async fn a_claim_in_a_later_format_fences() {
    let mut rig = Rig::new(0);
    let broker = rig.start_empty().await;
    let mut claim = rig.get(FIRST_CLAIM).await;
    // Raise the format version, and make the header's checksum right again.
    claim[12] += 1;
    let (fields, checksum) = claim[..HEADER_BYTES].split_at_mut(HEADER_BYTES - 4);
    checksum.copy_from_slice(&crc32fast::hash(fields).to_le_bytes());
    rig.put("meta/0/epochs/0000000002", claim).await;
    assert_eq!(broker.stopped().await.kind(), ErrorKind::Fenced);
}
