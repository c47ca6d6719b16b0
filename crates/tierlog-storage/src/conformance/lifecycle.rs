//! Opening, closing, durability levels and abandoned calls.

use std::pin::pin;
use std::task::{Context, Waker};

use tierlog_core::ErrorKind::{Closed, InvalidSetting, Unsupported};
use tierlog_core::{Commit, Cursor, Epoch, Error, Offset, Query, Record, Remedy, Want};

use super::subject::*;

super::cases![
    identity_lasts_and_epochs_never_fall,
    a_durability_level_works_or_is_refused,
    offloading_works_or_is_unsupported,
    closing_keeps_writes_that_nobody_waited_for,
    a_dropped_call_happens_wholly_or_not_at_all,
    every_call_after_close_says_so,
];

async fn identity_lasts_and_epochs_never_fall(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    let cluster_id = subject.info().cluster_id;
    let mut last_epoch = Epoch(0);
    while subject.next_stage().await {
        let info = subject.info();
        let status = subject.status().await;
        assert!(status.ready && !info.read_only && !info.storage_type.is_empty());
        assert_eq!((&*status.storage_type, info.cluster_id), (info.storage_type, cluster_id));
        assert!(is_waiting(subject.stopped()).await);

        let offset = subject.put(batch(shard, &numbered(0..1))).await.unwrap();
        let fetched = subject.fetch_from(shard, offset, AMPLE_BYTES).await.unwrap();
        assert_eq!(batches_of(&fetched)[0].leader_epoch(), fetched.bounds.epoch);
        assert!(fetched.bounds.epoch >= last_epoch);
        last_epoch = fetched.bounds.epoch;
    }
}

async fn a_durability_level_works_or_is_refused(subject: &mut Subject) {
    let mut honoured = Vec::new();
    for level in ["async", "sync", "replica", "bucket"] {
        match subject.change_topic(creation(level, 1, &[("durability", level)])).await {
            Ok(_) => honoured.push(level),
            refused => assert_fails(refused, InvalidSetting),
        }
    }
    assert!(honoured.contains(&"async"));
    for level in &honoured {
        subject.batch_write(level, "0", &numbered(0..3)).await.unwrap();
        assert_eq!(subject.read_all(level, "0", 0).await, numbered(0..3), "acknowledged, so visible");
        subject.commit_offset(level, level, "0", Offset(2)).await.unwrap();
    }
    while subject.next_stage().await {
        for level in &honoured {
            assert_eq!(subject.read_all(level, "0", 0).await, numbered(0..3));
            assert_eq!(subject.get_offset_by_group(level).await.unwrap()[0].offset, Offset(2));
        }
    }
}

async fn offloading_works_or_is_unsupported(subject: &mut Subject) {
    subject.create::<1>("t", &[]).await;
    for (round, evict) in (0..).zip([false, true, true]) {
        // The second has nothing new to do.
        for outcome in [subject.offload(evict).await, subject.offload(evict).await] {
            assert!(
                matches!(outcome.as_ref().map_err(Error::kind), Ok(()) | Err(Unsupported)),
                "{outcome:?}"
            );
        }
        subject.batch_write("t", "0", &numbered(round..round + 1)).await.unwrap();
        assert_eq!(subject.read_all("t", "0", 0).await, numbered(0..round + 1));
    }
}

async fn closing_keeps_writes_that_nobody_waited_for(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    let written = subject.append(&[batch(shard, &numbered(0..3))]).await.durable;
    let committed = subject.commit_group("g", vec![(shard, Some(Commit::at(Offset(0))))]).await.unwrap();
    subject.reopen().await;
    assert_eq!((written.await, committed.await), (Ok(()), Ok(())));
    assert_eq!(subject.read_all("t", "0", 0).await, numbered(0..3));
    assert_eq!(subject.groups().await.unwrap(), ["g"]);
}

async fn a_dropped_call_happens_wholly_or_not_at_all(subject: &mut Subject) {
    fn abandon(call: impl Future) {
        // One poll starts the call, which is then dropped.
        let _ = pin!(call).poll(&mut Context::from_waker(Waker::noop()));
    }
    let [shard] = subject.create("t", &[]).await;
    for round in 0..5 {
        abandon(subject.change_topic(creation(&format!("dropped-{round}"), 3, &[])));
        abandon(subject.append(&[batch(shard, &numbered(0..4))]));
        abandon(subject.offload(true));
        abandon(subject.fetch_from(shard, 0, AMPLE_BYTES));
        subject.create::<3>(&format!("kept-{round}"), &[]).await;
        subject.put(batch(shard, &numbered(0..4))).await.unwrap();
    }
    while subject.next_stage().await {
        let records = subject.read_all("t", "0", 0).await;
        assert!(records.len() >= 20 && records.chunks(4).all(|whole| whole == numbered(0..4)));
        for topic in subject.topics().await.unwrap().iter().filter(|topic| topic.name != "t") {
            assert_eq!(subject.read_all(&topic.name, "2", 0).await, []);
        }
    }
}

async fn every_call_after_close_says_so(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    let topic = subject.topic("t").await.unwrap();
    subject.close().await.unwrap();
    assert!(!subject.status().await.ready);
    let stopped = subject.stopped().await;
    assert_eq!((stopped.kind(), stopped.remedy()), (Closed, Remedy::Reopen));
    subject.wait_for_records(&[Want::new(shard, Offset(0), 0)]).await;

    assert_fails(subject.topics().await, Closed);
    assert_fails(subject.topic("t").await, Closed);
    assert_fails(subject.topic_by_id(topic.id).await, Closed);
    assert_fails(subject.change_topic(creation("u", 1, &[])).await, Closed);
    assert_fails(subject.check_change(&creation("u", 1, &[])).await, Closed);
    assert_fails(subject.new_producer_id().await, Closed);
    assert_fails(subject.put(batch(shard, &numbered(0..1))).await, Closed);
    assert_fails(subject.fetch_from(shard, 0, AMPLE_BYTES).await, Closed);
    assert_fails(subject.bounds(shard).await, Closed);
    assert_fails(subject.describe_shard(shard).await, Closed);
    assert_fails(subject.trim(shard, Offset(0)).await, Closed);
    assert_fails(subject.groups().await, Closed);
    assert_fails(subject.group_commits("g").await, Closed);
    assert_fails(subject.commit_group("g", vec![(shard, None)]).await, Closed);
    assert_fails(subject.first_at_time(shard, 0).await, Closed);
    assert_fails(subject.latest_in_time(shard).await, Closed);
    assert_fails(subject.search(&topic, &Query::default(), Cursor::default(), EVERYTHING).await, Closed);
    assert_fails(subject.list_shard(None).await, Closed);
    assert_fails(subject.write("t", "0", Record::new("v")).await, Closed);
    assert_fails(subject.read_by_offset("t", "0", Offset(0), EVERYTHING).await, Closed);
}
