//! Waiting for records.

use std::pin::pin;

use tierlog_core::ErrorKind::{Closed, OffsetOutOfRange, UnknownShard};
use tierlog_core::{Offset, Record, ShardId, Subscription, TopicChange, Want};
use tokio_stream::StreamExt;

use super::subject::*;

super::cases![
    a_wait_ends_when_any_of_its_shards_has_more,
    a_wait_ends_when_a_read_would_fail,
    a_subscription_gives_history_and_then_news,
    a_subscriber_misses_nothing_from_a_racing_writer,
    a_subscription_ends_with_the_error_that_stops_it,
];

fn at(shard: ShardId, offset: u64) -> Want {
    Want::new(shard, Offset(offset), AMPLE_BYTES)
}

async fn subscribe(subject: &Subject, shard: &str, offset: u64) -> Subscription {
    subject.store.clone().subscribe("t", shard, Offset(offset)).await.unwrap()
}

async fn take(subscription: &mut Subscription, count: usize) -> Vec<Record> {
    subscription.take(count).map(|stored| stored.unwrap().record).collect().await
}

async fn a_wait_ends_when_any_of_its_shards_has_more(subject: &mut Subject) {
    let [a, b, unwatched] = subject.create("t", &[]).await;
    subject.put(batch(b, &numbered(0..2))).await.unwrap();
    subject.wait_for_records(&[at(a, 0), at(b, 1)]).await;

    let at_the_ends = [at(a, 0), at(b, 2)];
    let mut wait = pin!(subject.wait_for_records(&at_the_ends));
    assert!(is_waiting(&mut wait).await);
    subject.put(batch(unwatched, &numbered(0..1))).await.unwrap();
    assert!(is_waiting(&mut wait).await);
    subject.put(batch(b, &numbered(2..3))).await.unwrap();
    wait.await;
}

async fn a_wait_ends_when_a_read_would_fail(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    subject.wait_for_records(&[at(shard, 1)]).await;
    subject.wait_for_records(&[at(shard, 0), at(ShardId(1 << 40), 0)]).await;

    let at_the_end = [at(shard, 0)];
    let mut wait = pin!(subject.wait_for_records(&at_the_end));
    assert!(is_waiting(&mut wait).await);
    subject.change_topic(TopicChange::Delete { topic: "t".into() }).await.unwrap();
    wait.await;
}

async fn a_subscription_gives_history_and_then_news(subject: &mut Subject) {
    subject.create::<1>("t", &[]).await;
    subject.batch_write("t", "0", &numbered(0..5)).await.unwrap();
    let mut end = 5;
    while subject.next_stage().await {
        let mut subscription = subscribe(subject, "0", 2).await;
        assert_eq!(take(&mut subscription, end as usize - 2).await, numbered(2..end));
        assert!(is_waiting(subscription.next()).await);
        subject.batch_write("t", "0", &numbered(end..end + 3)).await.unwrap();
        assert_eq!(take(&mut subscription, 3).await, numbered(end..end + 3));
        end += 3;
    }
}

async fn a_subscriber_misses_nothing_from_a_racing_writer(subject: &mut Subject) {
    subject.create::<1>("t", &[]).await;
    let mut subscription = subscribe(subject, "0", 0).await;
    let reader = tokio::spawn(async move { take(&mut subscription, 200).await });
    for (index, records) in numbered(0..200).chunks(4).enumerate() {
        subject.batch_write("t", "0", records).await.unwrap();
        if index == 25 {
            subject.cool().await;
        }
    }
    assert_eq!(reader.await.unwrap(), numbered(0..200));
}

async fn a_subscription_ends_with_the_error_that_stops_it(subject: &mut Subject) {
    subject.create::<2>("t", &[]).await;
    let beyond = subscribe(subject, "0", 1).await;
    let mut deleted = subscribe(subject, "1", 0).await;
    let mut closed = subscribe(subject, "0", 0).await;
    let assert_ends = async |subscription: Subscription, kind| {
        let outcomes: Vec<_> = subscription.map(|item| item.map_err(|error| error.kind())).collect().await;
        assert_eq!(outcomes, [Err(kind)]);
    };
    assert!(is_waiting(deleted.next()).await && is_waiting(closed.next()).await);
    assert_ends(beyond, OffsetOutOfRange).await;
    subject.delete_shard("t", "1").await.unwrap();
    assert_ends(deleted, UnknownShard).await;
    subject.close().await.unwrap();
    assert_ends(closed, Closed).await;
}
