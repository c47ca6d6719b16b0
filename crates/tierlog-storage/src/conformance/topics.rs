//! Topics and shards, by id and by name.

use tierlog_core::ErrorKind::{
    AlreadyExists, InvalidName, InvalidPartitions, InvalidSetting, UnknownShard, UnknownTopic,
};
use tierlog_core::{Error, NewShards, Offset, Record, Result, TopicChange, TopicId, TopicSettings, limits};

use super::subject::*;

super::cases![
    topics_are_listed_by_name_and_found_by_id,
    shards_are_partitions_in_order_of_creation,
    growing_keeps_the_old_shards,
    settings_change_wholly_or_not_at_all,
    checking_a_change_gives_its_error_and_changes_nothing,
    a_deleted_shard_leaves_the_others_their_numbers,
    a_topic_made_again_is_a_new_one,
    a_restored_topic_is_whole,
    odd_names_stay_data,
    racing_creations_of_a_shard_have_one_winner,
];

async fn names(subject: &Subject) -> Vec<String> {
    subject.topics().await.unwrap().iter().map(|topic| topic.name.clone()).collect()
}

async fn shards(subject: &Subject, namespace: Option<&str>) -> Vec<String> {
    let list = subject.list_shard(namespace).await.unwrap();
    list.iter().map(|it| format!("{}/{}={}", it.namespace, it.shard, it.partition)).collect()
}

fn grow(topic: &str, partitions: u32) -> TopicChange {
    TopicChange::Grow { topic: topic.into(), shards: NewShards::UpTo(partitions) }
}

fn configure(values: &[(&str, Option<&str>)], reset_others: bool) -> TopicChange {
    let values = values.iter().map(|(name, value)| (name.to_string(), value.map(str::to_owned))).collect();
    TopicChange::Configure { topic: "t".into(), values, reset_others }
}

async fn topics_are_listed_by_name_and_found_by_id(subject: &mut Subject) {
    assert!(names(subject).await.is_empty());
    let b = subject.change_topic(creation("b", 3, &[("retention.ms", "7d")])).await.unwrap();
    let a = subject.change_topic(creation("a", 1, &[])).await.unwrap();
    assert!(a.id != b.id && b.shards().is_sorted_by(|left, right| left.id < right.id));
    while subject.next_stage().await {
        assert_eq!(subject.topics().await.unwrap(), [a.clone(), b.clone()]);
        assert_eq!(subject.topic("b").await.unwrap(), b);
        assert_eq!(subject.topic_by_id(a.id).await.unwrap(), a);
        assert_fails(subject.topic("c").await, UnknownTopic);
        assert_fails(subject.topic_by_id(TopicId(7)).await, UnknownTopic);
        let status = subject.status().await;
        assert_eq!((status.topics, status.partitions), (2, 4));
    }
}

async fn shards_are_partitions_in_order_of_creation(subject: &mut Subject) {
    for (namespace, shard) in [("n", "west"), ("m", "only"), ("n", "east")] {
        subject.create_shard(namespace, shard).await.unwrap();
    }
    subject.create::<2>("o", &[]).await;
    subject.batch_write("n", "east", &numbered(0..3)).await.unwrap();
    while subject.next_stage().await {
        assert_eq!(shards(subject, None).await, ["m/only=0", "n/west=0", "n/east=1", "o/0=0", "o/1=1"]);
        assert_eq!(shards(subject, Some("m")).await, ["m/only=0"]);
        assert!(shards(subject, Some("absent")).await.is_empty());
        let east = &subject.list_shard(Some("n")).await.unwrap()[1];
        assert_eq!((east.first_offset, east.end_offset), (Offset(0), Offset(3)));
        assert_fails(subject.create_shard("n", "east").await, AlreadyExists);
    }
}

async fn growing_keeps_the_old_shards(subject: &mut Subject) {
    let [old] = subject.create("t", &[]).await;
    subject.put(batch(old, &numbered(0..2))).await.unwrap();
    let grown = subject.change_topic(grow("t", 3)).await.unwrap();
    assert_eq!((grown.partition_count(), grown.shard(0).unwrap().id), (3, old));
    assert_eq!(subject.put(batch(grown.shard(2).unwrap().id, &numbered(5..6))).await, Ok(0));
    while subject.next_stage().await {
        assert_eq!(subject.topic("t").await.unwrap(), grown);
        assert_eq!(subject.read_all("t", "0", 0).await, numbered(0..2));
        assert_eq!(subject.read_all("t", "1", 0).await, []);
        assert_eq!(subject.read_all("t", "2", 0).await, numbered(5..6));
    }
}

async fn settings_change_wholly_or_not_at_all(subject: &mut Subject) {
    let settings = async |subject: &Subject| subject.topic("t").await.unwrap().settings.clone();
    let expect = |values: &[(&str, &str)]| TopicSettings::parse(values.iter().copied()).unwrap();
    subject.create::<1>("t", &[("retention.ms", "7d"), ("segment.ms", "1")]).await;

    let half_good = configure(&[("index.keys", Some("false")), ("retention.ms", Some("soon"))], false);
    assert_fails(subject.change_topic(half_good).await, InvalidSetting);
    assert_eq!(settings(subject).await, expect(&[("retention.ms", "7d"), ("segment.ms", "1")]));

    let change = configure(&[("index.keys", Some("false")), ("segment.ms", None)], false);
    subject.change_topic(change).await.unwrap();
    assert_eq!(settings(subject).await, expect(&[("retention.ms", "7d"), ("index.keys", "false")]));

    subject.change_topic(configure(&[("retention.bytes", Some("1GiB"))], true)).await.unwrap();
    while subject.next_stage().await {
        assert_eq!(settings(subject).await, expect(&[("retention.bytes", "1073741824")]));
    }
}

async fn checking_a_change_gives_its_error_and_changes_nothing(subject: &mut Subject) {
    subject.create::<2>("t", &[]).await;
    let before = subject.topics().await.unwrap();
    let too_long = "n".repeat(limits::NAME_BYTES + 1);
    let refusals = [
        (creation("t", 1, &[]), AlreadyExists),
        (creation("", 1, &[]), InvalidName),
        (creation(&too_long, 1, &[]), InvalidName),
        (creation("u", 0, &[]), InvalidPartitions),
        (creation("u", limits::TOPIC_PARTITIONS as u32 + 1, &[]), InvalidPartitions),
        (creation("u", u32::MAX, &[]), InvalidPartitions),
        (grow("t", 2), InvalidPartitions),
        (grow("u", 2), UnknownTopic),
        (TopicChange::Grow { topic: "t".into(), shards: NewShards::Named(too_long) }, InvalidName),
        (TopicChange::Grow { topic: "t".into(), shards: NewShards::Named(String::new()) }, InvalidName),
        (configure(&[("no.such.setting", Some("1"))], false), InvalidSetting),
        (TopicChange::Delete { topic: "u".into() }, UnknownTopic),
        (TopicChange::Restore { topic: "u".into() }, UnknownTopic),
        (TopicChange::Restore { topic: "t".into() }, AlreadyExists),
        (TopicChange::DeleteShard { topic: "t".into(), shard: "2".into() }, UnknownShard),
    ];
    for (change, kind) in refusals {
        assert_fails(subject.check_change(&change).await, kind);
        assert_fails(subject.change_topic(change).await, kind);
    }
    for change in [creation("u", 1, &[]), grow("t", 3), TopicChange::Delete { topic: "t".into() }] {
        subject.check_change(&change).await.unwrap();
    }
    while subject.next_stage().await {
        assert_eq!(subject.topics().await.unwrap(), before);
    }
}

async fn a_deleted_shard_leaves_the_others_their_numbers(subject: &mut Subject) {
    for shard in ["a", "b"] {
        subject.create_shard("n", shard).await.unwrap();
        subject.batch_write("n", shard, &numbered(0..2)).await.unwrap();
    }
    subject.delete_shard("n", "a").await.unwrap();
    assert_fails(subject.write("n", "a", Record::new("late")).await, UnknownShard);
    assert_fails(subject.delete_shard("n", "a").await, UnknownShard);
    subject.create_shard("n", "a").await.unwrap();
    while subject.next_stage().await {
        assert_eq!(shards(subject, None).await, ["n/b=1", "n/a=2"]);
        assert_eq!(subject.read_all("n", "a", 0).await, []);
        assert_eq!(subject.read_all("n", "b", 0).await, numbered(0..2));
    }
    for shard in ["a", "b"] {
        subject.delete_shard("n", shard).await.unwrap();
    }
    assert_fails(subject.topic("n").await, UnknownTopic);
}

async fn a_topic_made_again_is_a_new_one(subject: &mut Subject) {
    let [old] = subject.create("t", &[]).await;
    subject.put(batch(old, &[Record::new("old").with_key("k")])).await.unwrap();
    let deleted = subject.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    assert!(names(subject).await.is_empty());
    subject.reopen().await;
    let [new] = subject.create("t", &[]).await;
    assert_eq!(subject.put(batch(new, &numbered(0..1))).await, Ok(0));
    while subject.next_stage().await {
        assert_fails(subject.topic_by_id(deleted.id).await, UnknownTopic);
        assert_fails(subject.put(batch(old, &numbered(0..1))).await, UnknownShard);
        assert_fails(subject.fetch_from(old, 0, AMPLE_BYTES).await, UnknownShard);
        assert_fails(subject.bounds(old).await, UnknownShard);
        assert_fails(subject.describe_shard(old).await, UnknownShard);
        assert_fails(subject.trim(old, Offset(0)).await, UnknownShard);
        assert_eq!(subject.read_all("t", "0", 0).await, numbered(0..1));
        assert_eq!(subject.read_by_key("t", "0", b"k", Offset(0), EVERYTHING).await, Ok(vec![]));
    }
}

/// A back end need not restore topics at all.
async fn a_restored_topic_is_whole(subject: &mut Subject) {
    let [shard] = subject.create("t", &[("retention.ms", "7d")]).await;
    subject.put(batch(shard, &numbered(0..3))).await.unwrap();
    let deleted = subject.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    subject.cool().await;
    subject.reopen().await;
    match subject.change_topic(TopicChange::Restore { topic: "t".into() }).await {
        Ok(restored) => assert_eq!(restored, deleted),
        refused => return assert_fails(refused, UnknownTopic),
    }
    assert_eq!(subject.put(batch(shard, &numbered(3..4))).await, Ok(3));
    while subject.next_stage().await {
        assert_eq!(subject.read_all("t", "0", 0).await, numbered(0..4));
    }
}

async fn odd_names_stay_data(subject: &mut Subject) {
    let longest = "n".repeat(limits::NAME_BYTES);
    let mut all: Vec<_> = ODD.iter().copied().chain([&*longest]).collect();
    let own = |name: &str| Record::new(name.to_owned()).at(1);
    for name in all.iter().copied() {
        for namespace in [name, "shared"] {
            subject.create_shard(namespace, name).await.unwrap();
            subject.write(namespace, name, own(name)).await.unwrap();
        }
    }
    all.sort_unstable();
    while subject.next_stage().await {
        assert!(names(subject).await.iter().filter(|name| *name != "shared").eq(&all));
        for name in all.iter().copied() {
            assert_eq!(subject.read_all(name, name, 0).await, [own(name)]);
            assert_eq!(subject.read_all("shared", name, 0).await, [own(name)]);
        }
    }
}

async fn racing_creations_of_a_shard_have_one_winner(subject: &mut Subject) {
    let mut racers = tokio::task::JoinSet::new();
    for racer in 0..8 {
        let store = subject.store.clone();
        racers.spawn(async move { store.create_shard("n", ["a", "b"][racer % 2]).await });
    }
    let losses: Vec<_> = racers.join_all().await.into_iter().filter_map(Result::err).collect();
    assert_eq!(losses.iter().map(Error::kind).collect::<Vec<_>>(), [AlreadyExists; 6]);
    assert_eq!(subject.topic("n").await.unwrap().partition_count(), 2);
}
