//! Appending, fetching and trimming batches, as protocols do.

use tierlog_core::ErrorKind::{OffsetOutOfRange, TooLarge, UnknownShard};
use tierlog_core::batch::{Codec, PLACE_BYTES};
use tierlog_core::{Appended, Error, Offset, Placed, ShardId, Want};

use super::subject::*;

super::cases![
    batches_are_stored_as_sent_in_every_codec,
    each_batch_of_an_append_has_its_own_outcome,
    order_is_fixed_before_durability,
    each_want_of_a_fetch_has_its_own_outcome,
    a_fetch_keeps_to_its_limits_but_for_the_first_batch,
    tiny_fetches_drain_every_shard,
    trimming_moves_the_first_offset_for_good,
    a_shard_trimmed_to_its_end_goes_on_from_there,
];

async fn batches_are_stored_as_sent_in_every_codec(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    let sent = Codec::ALL.map(|codec| batch_with(shard, &numbered(0..10), codec, None));
    subject.append(&sent).await.durable.await.unwrap();
    let epoch = subject.bounds(shard).await.unwrap().epoch;
    while subject.next_stage().await {
        for (base, sent) in (0..).step_by(10).zip(&sent) {
            let fetched = subject.fetch_from(shard, base + 7, AMPLE_BYTES).await.unwrap();
            let stored = batches_of(&fetched)[0];
            assert_eq!((stored.base_offset(), stored.leader_epoch()), (Offset(base), epoch));
            assert_eq!(stored.bytes()[PLACE_BYTES..], sent.batch.batch().bytes()[PLACE_BYTES..]);
            assert_eq!(fetched.bounds, subject.bounds(shard).await.unwrap());
        }
        let details = subject.describe_shard(shard).await.unwrap();
        assert_eq!(details.bounds, subject.bounds(shard).await.unwrap());
        assert_eq!(
            details.bytes,
            sent.iter().map(|sent| sent.batch.batch().bytes().len() as u64).sum::<u64>()
        );
    }
}

async fn each_batch_of_an_append_has_its_own_outcome(subject: &mut Subject) {
    let [a, b] = subject.create("t", &[("max.message.bytes", "200")]).await;
    let small = numbered(0..2);
    let large = numbered(0..50);
    let appends = [(a, &small), (ShardId(1 << 40), &small), (b, &large), (a, &small), (b, &small)];
    let Appended { places, durable } = subject.append(&appends.map(|(to, records)| batch(to, records))).await;
    durable.await.unwrap();
    let outcomes: Vec<_> =
        places.iter().map(|it| it.as_ref().map(|place| place.base_offset.0).map_err(Error::kind)).collect();
    assert_eq!(outcomes, [Ok(0), Err(UnknownShard), Err(TooLarge), Ok(2), Ok(0)]);
    assert_eq!(places[0].as_ref().unwrap().append_time_ms, None);

    let nothing = subject.append(&[]).await;
    assert!(nothing.places.is_empty() && nothing.durable.await.is_ok());
    while subject.next_stage().await {
        assert_eq!((subject.visible(a).await, subject.visible(b).await), (0..4, 0..2));
    }
}

/// Also: a write goes on when nobody waits for it, and is visible once it is durable.
async fn order_is_fixed_before_durability(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    for number in 0..20 {
        let unawaited = subject.append(&[batch(shard, &numbered(number..number + 1))]).await;
        assert_eq!(unawaited.places[0].as_ref().unwrap().base_offset, Offset(number));
    }
    subject.wait_for_records(&[Want::new(shard, Offset(0), 0)]).await;
    assert_eq!(subject.put(batch(shard, &numbered(20..21))).await, Ok(20));
    assert_eq!(subject.read_all("t", "0", 0).await, numbered(0..21));
}

async fn each_want_of_a_fetch_has_its_own_outcome(subject: &mut Subject) {
    let [full, empty] = subject.create("t", &[]).await;
    subject.put(batch(full, &numbered(0..3))).await.unwrap();
    let wants = [(full, 3), (ShardId(1 << 40), 0), (empty, 0), (full, 4), (full, 1)]
        .map(|(shard, offset)| Want::new(shard, Offset(offset), AMPLE_BYTES));
    while subject.next_stage().await {
        let results = subject.fetch(&wants, AMPLE_BYTES).await;
        let ends: Vec<_> =
            results.iter().map(|it| it.as_ref().map(|got| got.bounds.end.0).map_err(Error::kind)).collect();
        assert_eq!(ends, [Ok(3), Err(UnknownShard), Ok(0), Err(OffsetOutOfRange), Ok(3)]);
        assert!([0, 2].iter().all(|at_end| results[*at_end].as_ref().unwrap().size() == 0));
        assert!(subject.fetch(&[], AMPLE_BYTES).await.is_empty());
    }
}

async fn a_fetch_keeps_to_its_limits_but_for_the_first_batch(subject: &mut Subject) {
    let shards: [_; 3] = subject.create("t", &[]).await;
    let size = batch(shards[0], &numbered(0..10)).batch.batch().bytes().len();
    for shard in shards.repeat(4) {
        subject.put(batch(shard, &numbered(0..10))).await.unwrap();
    }
    while subject.next_stage().await {
        for (each, in_all) in
            [(0, AMPLE_BYTES), (AMPLE_BYTES, 0), (size * 5 / 2, AMPLE_BYTES), (AMPLE_BYTES, size * 11 / 2)]
        {
            let results = subject.fetch(&shards.map(|shard| Want::new(shard, Offset(0), each)), in_all).await;
            let sizes: Vec<_> = results.iter().map(|fetched| fetched.as_ref().unwrap().size()).collect();
            let total = sizes.iter().sum();
            let most = in_all.min(each * shards.len()).max(size);
            assert!((size..=most).contains(&total), "{sizes:?} for {each} each and {in_all} in all");
            assert!(sizes.iter().all(|got| got % size == 0 && *got <= each.max(size)), "{sizes:?}");
        }
    }
}

async fn tiny_fetches_drain_every_shard(subject: &mut Subject) {
    let shards: [_; 5] = subject.create("t", &[]).await;
    for round in 0..6 {
        subject.append(&shards.map(|shard| batch(shard, &numbered(0..3)))).await.durable.await.unwrap();
        if round == 2 {
            subject.cool().await;
        }
    }
    while subject.next_stage().await {
        let mut wants = shards.map(|shard| Want { until: Offset(18), ..Want::new(shard, Offset(0), 1) });
        while wants.iter().any(|want| want.offset < want.until) {
            let before = wants;
            for (want, fetched) in wants.iter_mut().zip(subject.fetch(&before, 1).await) {
                for batch in batches_of(&fetched.unwrap()) {
                    assert_eq!(batch.base_offset(), want.offset);
                    want.offset = batch.end_offset();
                }
            }
            assert_ne!(wants, before, "there was something to read, and no want got it");
        }
    }
}

async fn trimming_moves_the_first_offset_for_good(subject: &mut Subject) {
    let [shard, other] = subject.create("t", &[]).await;
    let records: Vec<_> = numbered(0..12).into_iter().map(|record| record.with_key("k")).collect();
    for part in records.chunks(4) {
        subject.append(&[batch(shard, part), batch(other, part)]).await.durable.await.unwrap();
    }
    assert_eq!(subject.trim(shard, Offset(2)).await, Ok(Offset(2)));
    subject.cool().await;
    assert_eq!(subject.trim(shard, Offset(6)).await, Ok(Offset(6)));
    while subject.next_stage().await {
        assert_eq!(subject.trim(shard, Offset(1)).await, Ok(Offset(6)));
        assert_fails(subject.trim(shard, Offset(13)).await, OffsetOutOfRange);
        assert_eq!((subject.visible(shard).await, subject.visible(other).await), (6..12, 0..12));
        assert_fails(subject.fetch_from(shard, 5, AMPLE_BYTES).await, OffsetOutOfRange);
        assert_eq!(subject.read_all("t", "0", 6).await, records[6..]);
        let found = subject.read_by_key("t", "0", b"k", Offset(0), EVERYTHING).await.unwrap();
        assert_eq!(offsets(&found), [6, 7, 8, 9, 10, 11]);
        assert_eq!(subject.get_offset_by_timestamp("t", "0", 0).await, Ok(Some(Offset(6))));
    }
}

async fn a_shard_trimmed_to_its_end_goes_on_from_there(subject: &mut Subject) {
    let [shard] = subject.create("t", &[]).await;
    subject.put(batch(shard, &numbered(0..5))).await.unwrap();
    assert_eq!(subject.trim(shard, Offset(5)).await, Ok(Offset(5)));
    while subject.next_stage().await {
        assert_eq!(subject.visible(shard).await, 5..5);
        assert_eq!(subject.fetch_from(shard, 5, AMPLE_BYTES).await.unwrap().size(), 0);
        assert_eq!(subject.latest_in_time(shard).await, Ok(None));
    }
    let Appended { places, durable } = subject.append(&[batch(shard, &numbered(5..6))]).await;
    durable.await.unwrap();
    let placed = Placed { base_offset: Offset(5), first_offset: Offset(5), append_time_ms: None };
    assert_eq!(places, [Ok(placed)]);
}
