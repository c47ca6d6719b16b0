//! Compressed tail chunks, and the archives that copy their blocks.

use tierlog_core::{Offset, StorageAdapter};

use super::faulty_disk::{Disk, flip};
use super::rig::{Broker, EVERYTHING, Rig, each_seed, rest};
use crate::ReaderMode;

fn roomy_rig(seed: u64) -> Rig {
    let mut rig = Rig::new(seed);
    rig.options.segment_size = 16 << 20;
    rig
}

async fn size_under(rig: &Rig, prefix: &str) -> usize {
    let mut size = 0;
    for key in rig.keys(prefix).await {
        size += rig.get(&key).await.len();
    }
    size
}

/// Two chunks, in each of which `large` has enough for blocks of its own and `small` has not.
async fn write_two_chunks(broker: &Broker) {
    for topic in ["large", "small"] {
        broker.create(topic, &[]).await.unwrap();
    }
    for _ in 0..2 {
        for _ in 0..15 {
            broker.fill("large", 1, 100_000).await;
            broker.fill("small", 1, 5000).await;
        }
        rest(2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn chunks_are_compressed_unless_that_is_turned_off() {
    for (compress, sizes) in [(true, 0..100_000), (false, 3_150_000..3_200_000)] {
        let mut rig = roomy_rig(0);
        rig.options.compress = compress;
        let broker = rig.start_empty().await;
        write_two_chunks(&broker).await;
        let size = size_under(&rig, "tail/").await;
        assert!(sizes.contains(&size), "{size}");
        assert_eq!(broker.tiers().await.bucket.tail_bytes, size as u64);
    }
}

#[tokio::test(start_paused = true)]
async fn an_archive_copies_the_blocks_of_the_chunks_and_does_not_read_their_frames_again() {
    let mut rig = roomy_rig(0);
    let broker = rig.start_empty().await;
    write_two_chunks(&broker).await;
    // The state is replayed from the frames, so have that done before they are spoilt.
    let leader = broker.leader(tierlog_core::LogId(0)).unwrap();
    leader.committer().begin().await.unwrap().commit().await.unwrap();
    flip(&broker.process.disk.files("commitlog")[0], 50_000);

    broker.offload(true).await.unwrap();
    assert_eq!(broker.tiers().await.damage_found, 0);
    broker.has("large", 0..30).await;
    broker.has("small", 0..30).await;
    let by_key = broker.read_by_key("large", "0", b"0", Offset(0), EVERYTHING).await.unwrap();
    assert_eq!(by_key.len(), 1);
    assert!(rig.verify().await.unwrap().is_sound());
}

#[tokio::test(start_paused = true)]
async fn a_frame_that_is_damaged_before_its_chunk_is_made_reaches_neither_a_chunk_nor_an_archive() {
    // In the front of a frame whose batch goes in a block, in that batch, and in a frame that stays whole.
    for at in [100, 50_000, 101_000] {
        let mut rig = roomy_rig(0);
        let broker = rig.start_empty().await;
        for topic in ["large", "small"] {
            broker.create(topic, &[]).await.unwrap();
        }
        for _ in 0..5 {
            broker.fill("large", 1, 100_000).await;
            broker.fill("small", 1, 5000).await;
        }
        tokio::time::sleep(std::time::Duration::from_millis(700)).await;
        flip(&broker.process.disk.files("commitlog")[0], at);
        rest(5).await;
        assert!(broker.status().await.problems.concat().contains("fails its checksum"));
        assert!(broker.offload(false).await.is_err());
        assert_eq!([rig.chunks().await, rig.keys("archives/").await].concat(), [""; 0]);
    }
}

#[test]
fn any_mix_of_shares_is_rebuilt_byte_for_byte() {
    each_seed(0..12, async |seed| {
        let mut rig = roomy_rig(seed);
        let broker = rig.start_empty().await;
        let topics = ["a", "b", "c"];
        for topic in topics {
            broker.create(topic, &[("max.message.bytes", "4MiB")]).await.unwrap();
        }
        let mut counts = [0; 3];
        for _ in 0..30 {
            let index = rig.random.usize(..topics.len());
            let size = [10, 900, 30_000, 150_000, 150_000, 1_200_000][rig.random.usize(..6)];
            broker.fill(topics[index], 1, size).await;
            counts[index] += 1;
            match rig.random.u8(..12) {
                0 => rest(2).await,
                1 => broker.commit_offset("g", topics[index], "0", Offset(1)).await.unwrap(),
                _ => {}
            }
        }
        broker.close().await.unwrap();
        let original = broker.kill().await;

        rig.options.segment_age = std::time::Duration::from_hours(100);
        let reader = rig.read(ReaderMode::Snapshot).await.unwrap();
        for (topic, count) in topics.into_iter().zip(counts) {
            reader.has(topic, 0..count).await;
        }
        // With archives refused, the restored segments stay as the chunks gave them.
        let restored = Disk::new();
        let process = rig.process(&restored);
        *process.link.refused.lock() = Some("archives/");
        let _engine = process.open().await.unwrap();
        rest(10).await;
        let last_segment = |disk: &Disk| std::fs::read(disk.files("commitlog").last().unwrap()).unwrap();
        assert!(last_segment(&original) == last_segment(&restored));
    });
}
