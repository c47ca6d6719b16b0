//! A history of made-up archives, as metadata alone.

use std::sync::Arc;

use tierlog_bucket::History;
use tierlog_bucket::layout::ObjectKind;
use tierlog_bucket::tree::{Child, Editor, Extent, Node, Row, Target, Totals};
use tierlog_core::batch::TimeRange;
use tierlog_core::{LogId, NewShards, Offset, Position, TopicChange};

use super::faulty_disk::scratch;
use crate::Options;
use crate::shared::Shared;
use crate::start::{Claimed, Losses};

const RECORDS_PER_BLOCK: u64 = 1000;
const SEGMENT_BYTES: u64 = 1 << 30;

struct Costs {
    /// What a commit of the manifest writes, on average.
    commit_bytes: u64,
    /// The most requests that it takes a new broker to locate an offset.
    most_requests: u64,
}

/// Commits this many archives, each with this many partitions, to a bucket under `dir`.
async fn measure(dir: &std::path::Path, archives: u64, partitions: u32) -> Costs {
    let mut options = Options { data_dir: dir.join("local"), segment_size: 1 << 20, ..Options::default() };
    options.bucket.url = dir.join("bucket").display().to_string();
    let shared =
        Shared::for_writing(options, tierlog_runtime::Host::new().unwrap(), None, None).await.unwrap();
    let claimed = Claimed::unless_led(&shared, LogId(0)).await.unwrap();
    let leader = claimed.open(None, &mut Losses::Refuse).await.unwrap();
    let create = TopicChange::Create {
        topic: "t".into(),
        shards: NewShards::UpTo(partitions),
        settings: Default::default(),
    };
    let partitions: Vec<_> =
        leader.change_topic(create).await.unwrap().shards().map(|partition| partition.id).collect();
    let leadership = leader.leadership();
    let mut random = fastrand::Rng::with_seed(0);
    for number in 0..archives {
        let positions = Position(number * SEGMENT_BYTES)..Position((number + 1) * SEGMENT_BYTES);
        let object = leadership.new_object(ObjectKind::Archive, positions.start);
        let mut at = 32;
        let row = |&partition| {
            let min_ms = 1_800_000_000_000 + number as i64 * 50_000 + random.i64(0..1000);
            let times = TimeRange { min_ms, max_ms: min_ms + random.i64(48_000..50_000) };
            let offsets = Offset(number * RECORDS_PER_BLOCK)..Offset((number + 1) * RECORDS_PER_BLOCK);
            let range = at..at + random.u64(100_000..200_000);
            at = range.end;
            let extent =
                Extent { offsets, times, broker_ms: times.max_ms + 3, bytes: random.u64(900_000..1_000_000) };
            Row { partition, extent, object, target: Target::Block, range }
        };
        let rows = partitions.iter().map(row).collect();
        let totals = Totals { archives: 1, stored_bytes: at, record_bytes: SEGMENT_BYTES };
        let archive = Node { children: vec![Child::archive(object, positions.clone(), 0, totals)], rows };

        let mut change = leader.committer().begin().await.unwrap();
        let mut editor = Editor::new(leadership);
        editor.add(Arc::make_mut(&mut change.contents.archives), archive).await.unwrap();
        change.contents.archived = positions.end;
        change.state.position = positions.end;
        for partition in &partitions {
            change.state.partitions.entry(*partition).or_default().next =
                Offset((number + 1) * RECORDS_PER_BLOCK);
        }
        change.commit().await.unwrap();
        let unused: Vec<_> = editor.unused.iter().map(|(object, _)| leadership.layout.key(*object)).collect();
        leadership.store.delete(&unused).await.unwrap();
    }
    let commit_bytes = leadership.store.requests().uploaded_bytes / archives;
    leader.close().await.unwrap();

    let mut most_requests = 0;
    let manifest = leader.log().manifest();
    let store = tierlog_bucket::Store::connect(
        &leader.options().bucket,
        tierlog_runtime::Host::new().unwrap(),
        false,
    )
    .unwrap();
    for _ in 0..100 {
        let cache = tierlog_bucket::Cache::new(&store, leadership.layout, 16 << 20, None);
        let partition = partitions[random.usize(..partitions.len())];
        let offset = Offset(random.u64(..archives * RECORDS_PER_BLOCK));
        let before = store.requests().get;
        let block = History::new(&cache, &manifest.contents.archives, partition)
            .seek(offset, |_| true)
            .await
            .unwrap()
            .unwrap();
        assert!(block.extent.offsets.contains(&offset));
        most_requests = most_requests.max(store.requests().get - before);
    }
    Costs { commit_bytes, most_requests }
}

#[tokio::test]
async fn an_offset_in_a_long_history_is_located_in_few_requests() {
    assert_eq!(measure(scratch().path(), 300, 10).await.most_requests, 2);
}

#[tokio::test]
#[ignore = "a benchmark: TIERLOG_HISTORY=ARCHIVES,PARTITIONS,DIR leaves a bucket in DIR for a broker to start on"]
async fn benchmark() {
    let history = std::env::var("TIERLOG_HISTORY").unwrap();
    let [archives, partitions, dir] = history.splitn(3, ',').collect::<Vec<_>>()[..] else {
        panic!("TIERLOG_HISTORY is ARCHIVES,PARTITIONS,DIR")
    };
    let Costs { commit_bytes, most_requests } =
        measure(dir.as_ref(), archives.parse().unwrap(), partitions.parse().unwrap()).await;
    println!(
        "a commit writes {commit_bytes} bytes; an offset is located in at most {most_requests} requests"
    );
    assert!(commit_bytes < 1 << 20 && most_requests <= 5);
}
