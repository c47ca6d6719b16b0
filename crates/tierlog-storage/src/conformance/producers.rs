//! Idempotent producers.

use std::collections::BTreeSet;

use tierlog_core::ErrorKind::{OutOfOrderSequence, StaleProducerEpoch};
use tierlog_core::batch::{Codec, Sequence};
use tierlog_core::{Append, Appended, ProducerId, ShardId};

use super::subject::*;

super::cases![
    no_producer_id_is_given_twice,
    the_last_five_batches_are_stored_once,
    a_duplicate_within_one_append_is_stored_once,
    gaps_and_old_epochs_are_refused,
    sequences_are_kept_apart_by_producer_and_shard,
];

/// Two records, from this sequence number on.
fn pair(shard: ShardId, producer: ProducerId, epoch: i16, first: i32) -> Append {
    batch_with(shard, &numbered(0..2), Codec::None, Some(Sequence { producer, epoch, first }))
}

async fn no_producer_id_is_given_twice(subject: &mut Subject) {
    let mut given = BTreeSet::new();
    while subject.next_stage().await {
        for _ in 0..5 {
            let id = subject.new_producer_id().await.unwrap();
            assert!(id.0 >= 0 && given.insert(id), "{id} after {given:?}");
        }
    }
}

async fn the_last_five_batches_are_stored_once(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    let id = subject.new_producer_id().await.unwrap();
    for first in (0..14).step_by(2) {
        subject.put(pair(shard, id, 0, first)).await.unwrap();
    }
    while subject.next_stage().await {
        for first in (4..14).step_by(2) {
            assert_eq!(subject.put(pair(shard, id, 0, first)).await, Ok(first as u64));
        }
        assert_eq!(subject.visible(shard).await, 0..14);
        let producers = subject.describe_shard(shard).await.unwrap().producers;
        assert!(producers.iter().map(|it| (it.id, it.epoch, it.last_sequence)).eq([(id, 0, 13)]));
    }
    assert_eq!(subject.put(pair(shard, id, 0, 14)).await, Ok(14));
}

async fn a_duplicate_within_one_append_is_stored_once(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    let id = subject.new_producer_id().await.unwrap();
    let Appended { places, durable } =
        subject.append(&[0, 0, 2].map(|first| pair(shard, id, 0, first))).await;
    durable.await.unwrap();
    assert!(places.into_iter().map(|place| place.unwrap().base_offset.0).eq([0, 0, 2]));
    assert_eq!(subject.visible(shard).await, 0..4);
}

async fn gaps_and_old_epochs_are_refused(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    let id = subject.new_producer_id().await.unwrap();
    subject.put(pair(shard, id, 0, 0)).await.unwrap();
    assert_fails(subject.put(pair(shard, id, 0, 3)).await, OutOfOrderSequence);
    assert_fails(subject.put(pair(shard, id, 1, 2)).await, OutOfOrderSequence);
    assert_eq!(subject.put(pair(shard, id, 1, 0)).await, Ok(2));
    while subject.next_stage().await {
        assert_fails(subject.put(pair(shard, id, 0, 2)).await, StaleProducerEpoch);
        assert_eq!(subject.visible(shard).await, 0..4);
    }
}

/// Also: a producer that a shard has not met may start anywhere, and sequences wrap round.
async fn sequences_are_kept_apart_by_producer_and_shard(subject: &mut Subject) {
    let [a, b] = subject.create("t", &[]).await;
    let one = subject.new_producer_id().await.unwrap();
    let two = subject.new_producer_id().await.unwrap();
    for first in [i32::MAX - 1, 0] {
        for (shard, producer) in [(a, one), (a, two), (b, one)] {
            subject.put(pair(shard, producer, 0, first)).await.unwrap();
        }
    }
    assert_eq!((subject.visible(a).await, subject.visible(b).await), (0..8, 0..4));
}
