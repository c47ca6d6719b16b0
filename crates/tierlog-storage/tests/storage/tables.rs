//! What `mysql` and `rocksdb` must do beyond the suite. `memory` is the model that they are compared with.

use tierlog_storage::batch::TimeRange;
use tierlog_storage::{
    Append, Cursor, NewShards, Offset, Query, ReadLimit, Record, Result, ShardId, StoredRecord, TopicChange,
    TopicSettings, parts,
};

use crate::support::*;

pub async fn create(
    store: &Store,
    topic: &str,
    partitions: u32,
    settings: &[(&str, &str)],
) -> Result<Vec<ShardId>> {
    let shards = NewShards::UpTo(partitions);
    let settings = TopicSettings::parse(settings.iter().copied())?;
    let topic = store.change_topic(TopicChange::Create { topic: topic.into(), shards, settings }).await?;
    Ok(topic.shards().map(|shard| shard.id).collect())
}

/// Appends each record as a batch of its own.
async fn append_each(store: &Store, topic: &str, records: &[(u32, Record)]) {
    let topic = store.topic(topic).await.unwrap();
    let append = |(partition, record): &(u32, Record)| {
        let builder = parts::pack(&topic, std::slice::from_ref(record), 0).next().unwrap().unwrap();
        Append { shard: topic.shard(*partition).unwrap().id, batch: builder.finish().unwrap() }
    };
    assert!(store.append(&Vec::from_iter(records.iter().map(append))).await.places.iter().all(Result::is_ok));
}

async fn search(store: &Store, query: &Query) -> Vec<StoredRecord> {
    let topic = store.topic("t").await.unwrap();
    let mut found = Vec::new();
    let mut next = Some(Cursor::default());
    while let Some(cursor) = next {
        let page = store.search(&topic, query, cursor, ReadLimit::records(700)).await.unwrap();
        found.extend(page.records);
        next = page.next;
    }
    found
}

/// More batches than a zone or a page of postings has, in more shards than one lookup covers.
pub async fn long_indexes_answer_as_a_scan_does(store: &Store) {
    let model = open_with("storage_type = 'memory'").await.unwrap();
    let mut random = fastrand::Rng::with_seed(8);
    let mut rounds = vec![Vec::new(); 5];
    for time in 0..2500 {
        let partition = if random.u8(..4) > 0 { 1 } else { random.u32(..300) };
        let record =
            Record::new("v").with_key(random.u8(..50).to_string()).with_tag(random.u8(..2).to_string());
        let late = if random.u8(..100) == 0 { random.i64(-2000..2000) } else { 0 };
        rounds[time as usize / 500].push((partition, record.at(time + late)));
    }
    for store in [store, &model] {
        let shards = create(store, "t", 300, &[]).await.unwrap();
        for (round, records) in rounds.iter().enumerate() {
            let values = vec![("index.keys".into(), Some((round != 2).to_string()))];
            store
                .change_topic(TopicChange::Configure { topic: "t".into(), values, reset_others: false })
                .await
                .unwrap();
            append_each(store, "t", records).await;
        }
        store.trim(shards[1], Offset(300)).await.unwrap();
    }
    for round in 0..12 {
        let min_ms = random.i64(-100..2600);
        let mut query = Query::default();
        query.key = (round % 3 == 0).then(|| random.u8(..50).to_string().into());
        query.tag = (round % 3 == 1).then(|| "0".into());
        query.times = if round < 2 {
            TimeRange::ALL
        } else {
            TimeRange { min_ms, max_ms: min_ms + random.i64(0..400) }
        };
        assert!(search(store, &query).await == search(&model, &query).await, "{query:?}");
        let first = async |store: &Store| store.get_offset_by_timestamp("t", "1", min_ms).await.unwrap();
        assert_eq!(first(store).await, first(&model).await, "at {min_ms}");
    }
}

/// `lines` must open an empty store.
pub async fn retention_trims_by_age_and_by_size(lines: &str) {
    let store = open_with(&format!("{lines}\n[topics]\nretention = '1ms'")).await.unwrap();
    let records = vec![(0, Record::new(vec![0; 1000]).at(0)); 10];
    let topics: [(_, &[_]); 3] = [
        ("kept", &[("retention.ms", "1h")]),
        ("aged", &[]),
        ("sized", &[("retention.ms", "-1"), ("retention.bytes", "2500")]),
    ];
    for (topic, settings) in topics {
        create(&store, topic, 1, settings).await.unwrap();
        append_each(&store, topic, &records).await;
    }
    let firsts =
        async || Vec::from_iter(store.list_shard(None).await.unwrap().iter().map(|it| it.first_offset.0));
    until(async || firsts().await == [10, 0, 7]).await;
    assert_eq!(store.read_by_offset("sized", "0", Offset(7), EVERYTHING).await.unwrap().len(), 3);
    let details =
        store.describe_shard(store.topic("sized").await.unwrap().shard(0).unwrap().id).await.unwrap();
    assert_eq!(details.bytes, 3 * 1070);
    assert_eq!(store.write("aged", "0", Record::new("v")).await, Ok(Offset(10)));
    store.close().await.unwrap();
}

/// Enough changes for a snapshot of the catalog.
pub async fn many_shards_outlast_a_restart(lines: &str) {
    let store = open_with(lines).await.unwrap();
    for shard in 0..260 {
        store.create_shard("many", &shard.to_string()).await.unwrap();
    }
    let before = store.topics().await.unwrap();
    store.close().await.unwrap();
    assert_eq!(open_with(lines).await.unwrap().topics().await.unwrap(), before);
}

pub async fn what_it_cannot_do_is_refused_by_name(store: &Store) {
    let name = store.info().storage_type;
    let refusals = [
        (store.offload(false).await, "offload"),
        (create(store, "t", 1, &[("durability", "bucket")]).await.map(drop), "bucket"),
        (store.change_topic(TopicChange::Restore { topic: "t".into() }).await.map(drop), "restore"),
    ];
    for (outcome, what) in refusals {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(what), "{message}");
    }
}

#[tokio::test]
async fn memory_has_retention_and_names_what_it_lacks() {
    retention_trims_by_age_and_by_size("storage_type = 'memory'").await;
    what_it_cannot_do_is_refused_by_name(&open_with("storage_type = 'memory'").await.unwrap()).await;
}
