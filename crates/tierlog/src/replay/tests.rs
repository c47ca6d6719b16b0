//! Copies that are cut off at arbitrary moments.

use std::future::poll_fn;
use std::num::NonZeroU64;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use fastrand::Rng;
use tierlog_http::{Client, partition_for_key};
use tierlog_storage::{
    Commit, Cursor, MemoryAdapter, NewShards, Offset, Query, ReadLimit, Record, StorageAdapter, StoredRecord,
    TopicChange, TopicId, TopicSettings,
};
use tokio::net::TcpListener;

use super::copy;
use crate::records::{BrokerTopic, Order, Selection, StoredTopic};

async fn store_with(topic: &str, partitions: u32) -> Arc<dyn StorageAdapter> {
    let store = Arc::new(MemoryAdapter::new(64 << 20));
    let settings = TopicSettings::parse([("max.message.bytes", "110")]).unwrap();
    let create = TopicChange::Create { topic: topic.into(), shards: NewShards::UpTo(partitions), settings };
    store.change_topic(create).await.unwrap();
    store
}

async fn serve(store: Arc<dyn StorageAdapter>) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let storage = Arc::new(OnceLock::from(store));
    let groups = Arc::new(tierlog_kafka::Coordinator::default());
    tokio::spawn(tierlog_http::serve(
        listener,
        storage,
        Default::default(),
        groups,
        Default::default(),
        Default::default(),
    ));
    Client::new(&url, Default::default()).unwrap()
}

fn into<'a>(client: &'a Client, name: &'a str) -> copy::Target<'a> {
    copy::Target { topic: BrokerTopic { client, name }, rate: None, yes: true }
}

async fn contents(store: &dyn StorageAdapter, topic: &str) -> Vec<StoredRecord> {
    let everything = ReadLimit { max_records: usize::MAX, max_bytes: usize::MAX };
    let topic = store.topic(topic).await.unwrap();
    let mut all = Vec::new();
    let mut next = Some(Cursor::default());
    while let Some(from) = next {
        let page = store.search(&topic, &Query::default(), from, everything).await.unwrap();
        all.extend(page.records);
        next = page.next;
    }
    all
}

/// Drops the work, as a kill would, once it has been woken this many times. Says whether it had finished.
async fn cut_off(work: impl Future<Output = anyhow::Result<()>>, mut wakes: u32) -> bool {
    let mut work = pin!(work);
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(outcome) => Poll::Ready(outcome.map(|()| true).unwrap()),
        Poll::Pending if wakes == 0 => Poll::Ready(false),
        Poll::Pending => {
            wakes -= 1;
            Poll::Pending
        }
    })
    .await
}

#[tokio::test]
async fn each_record_is_copied_once_and_in_order_however_often_the_copy_is_cut_off() {
    // The last shape has a state too large for one group.
    for (from, to, order) in
        [(3, 3, Order::Offset), (5, 2, Order::Offset), (3, 1, Order::Time), (3000, 1, Order::Offset)]
    {
        let mut random = Rng::with_seed(u64::from(from));
        let origin = store_with("a", from).await;
        let target = store_with("b", to).await;
        for number in 0..600 {
            let record = Record::new(format!("{number:03}")).with_header("h", "v").at(number);
            let key = random.bool().then(|| random.u8(..9).to_string().into());
            origin.write("a", &random.u32(..from).to_string(), Record { key, ..record }).await.unwrap();
        }
        let source = StoredTopic::find(origin.clone(), "a").await.unwrap();
        let client = serve(target.clone()).await;
        let selection = Selection { order, ..Selection::default() };
        let copy = || {
            let target = copy::Target { rate: NonZeroU64::new(1500), ..into(&client, "b") };
            copy::run(&source, &selection, selection.filter().unwrap(), target)
        };
        let mut cuts = 0;
        while !cut_off(copy(), random.u32(..10 + cuts)).await {
            cuts += 1;
            target.write("b", "0", Record::new("from another writer")).await.unwrap();
        }
        assert!(cuts > 3);
        copy().await.unwrap();

        let originals = contents(&*origin, "a").await;
        let mut copies = contents(&*target, "b").await;
        copies.retain(|copy| !copy.record.headers.is_empty());
        assert_eq!(copies.len(), originals.len());
        let mut last_offsets = std::collections::HashMap::new();
        for original in &originals {
            let copy = copies.iter().find(|copy| copy.record == original.record).unwrap();
            let by_key =
                original.record.key.as_ref().filter(|_| from != to).map(|key| partition_for_key(key, to));
            assert_eq!(copy.partition, by_key.unwrap_or(original.partition % to));
            assert!(
                last_offsets.insert((original.partition, copy.partition), copy.offset) < Some(copy.offset)
            );
        }
        assert!(order == Order::Offset || copies.is_sorted_by_key(|copy| copy.record.timestamp_ms));
    }
}

/// The group and its metadata are what version 0.1.0 left when it was killed in this copy.
#[tokio::test]
async fn a_copy_that_the_first_release_began_is_resumed() {
    const JUNE_2025_MS: i64 = 1_748_736_000_000;
    let record = |day: i64| Record::new(day.to_string()).at(JUNE_2025_MS + (day - 1) * 86_400_000);
    let origin = store_with("src", 2).await;
    for (partition, days) in [("0", &[3, 4, 5, 7, 8, 9][..]), ("1", &[1, 2, 6])] {
        for day in days {
            origin.write("src", partition, record(*day)).await.unwrap();
        }
    }
    let mut source = StoredTopic::find(origin, "src").await.unwrap();
    Arc::make_mut(&mut source.topic).id = TopicId(0xf4d7ae11c8f072e490cc9eb75305b206);

    let target = store_with("half", 2).await;
    for day in [3, 4] {
        target.write("half", "0", record(day)).await.unwrap();
    }
    let client = serve(target.clone()).await;
    let metadata = "1 true 1 gPCA3+Vl/v//////////AQIAAgMBAACEgICACIyAQAIEAAICAAIBAAA".to_owned();
    let commit = Commit { metadata, ..Commit::at(Offset(0)) };
    client.commit("replay-half-03cc9fc451bdbc71", &[("half", 0, Some(commit))]).await.unwrap();

    let selection = Selection { from: Some("2025-06-02T00:00Z".parse().unwrap()), ..Selection::default() };
    copy::run(&source, &selection, selection.filter().unwrap(), into(&client, "half")).await.unwrap();
    let copies = Vec::from_iter(contents(&*target, "half").await.into_iter().map(|copy| copy.record));
    assert_eq!(copies, [3, 4, 5, 7, 8, 9, 2, 6].map(record));
    assert_eq!(client.groups().await.unwrap().len(), 1);
}
