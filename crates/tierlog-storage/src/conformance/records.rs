//! Writing and reading plain records.

use tierlog_core::ErrorKind::{OffsetOutOfRange, TooLarge, UnknownShard, UnknownTopic};
use tierlog_core::{Appended, Header, Offset, ReadLimit, Record, limits, now_ms};

use super::subject::*;

super::cases![
    records_come_back_as_written,
    offsets_are_dense_in_each_shard,
    reads_are_bounded_by_count_and_bytes,
    unknown_places_have_their_own_errors,
    an_oversized_record_stops_its_whole_write,
    a_large_record_fits_a_raised_limit,
    the_brokers_clock_can_replace_the_writers,
    concurrent_writers_each_keep_their_order,
    a_long_history_reads_back_from_anywhere,
];

async fn records_come_back_as_written(subject: &mut Subject) {
    let every_byte: Vec<u8> = (0..=255).collect();
    let null_header = Header { key: "null".into(), value: None };
    let records = [
        Record::default().at(0),
        Record::new("").with_key("").with_tag("").at(1),
        Record::new(every_byte.clone()).with_key(every_byte.clone()).with_header("bytes", every_byte).at(-5),
        Record::new("v").with_header("h", "1").with_tag("t").with_header("h", "1").at(i64::MAX),
        Record { headers: vec![null_header], ..Record::new("v").at(3) },
    ];
    subject.create_shard("n", "s").await.unwrap();
    subject.batch_write("n", "s", &records).await.unwrap();
    let before_ms = now_ms();
    subject.write("n", "s", Record::new("timeless")).await.unwrap();
    let written_ms = before_ms..=now_ms();
    while subject.next_stage().await {
        let read = subject.read_all("n", "s", 0).await;
        assert_eq!(read[..5], records);
        assert!(written_ms.contains(&read[5].timestamp_ms.unwrap()));
    }
}

async fn offsets_are_dense_in_each_shard(subject: &mut Subject) {
    subject.create::<2>("t", &[]).await;
    let mut next = 0;
    while subject.next_stage().await {
        for shard in ["0", "1"] {
            assert_eq!(subject.batch_write("t", shard, &[]).await, Ok(vec![]));
            assert_eq!(subject.write("t", shard, numbered(next..next + 1).remove(0)).await, Ok(Offset(next)));
            let placed = subject.batch_write("t", shard, &numbered(next + 1..next + 3)).await;
            assert_eq!(placed, Ok(vec![Offset(next + 1), Offset(next + 2)]));
            assert_eq!(subject.read_all("t", shard, 0).await, numbered(0..next + 3));
        }
        next += 3;
    }
}

async fn reads_are_bounded_by_count_and_bytes(subject: &mut Subject) {
    subject.create::<2>("t", &[]).await;
    for records in numbered(0..12).chunks(4) {
        subject.batch_write("t", "1", records).await.unwrap();
    }
    while subject.next_stage().await {
        // Each record has 10 bytes.
        for (from, max_records, max_bytes, expected) in
            [(0, 99, 999, 0..12), (2, 5, 999, 2..7), (3, 99, 39, 3..6), (5, 99, 0, 5..6), (0, 0, 999, 0..0)]
        {
            let limit = ReadLimit { max_records, max_bytes };
            let read = subject.read_by_offset("t", "1", Offset(from), limit).await.unwrap();
            assert_eq!(offsets(&read), expected.collect::<Vec<_>>(), "from {from} with {limit:?}");
            assert!(read.iter().all(|stored| stored.partition == 1));
        }
        assert_eq!(subject.read_by_offset("t", "1", Offset(12), EVERYTHING).await, Ok(vec![]));
        for beyond in [Offset(13), Offset::MAX] {
            assert_fails(subject.read_by_offset("t", "1", beyond, EVERYTHING).await, OffsetOutOfRange);
        }
    }
}

async fn unknown_places_have_their_own_errors(subject: &mut Subject) {
    subject.create_shard("n", "s").await.unwrap();
    for (namespace, shard, kind) in [("other", "s", UnknownTopic), ("n", "other", UnknownShard)] {
        let start = Offset(0);
        assert_fails(subject.write(namespace, shard, Record::new("v")).await, kind);
        assert_fails(subject.read_by_offset(namespace, shard, start, EVERYTHING).await, kind);
        assert_fails(subject.read_by_key(namespace, shard, b"k", start, EVERYTHING).await, kind);
        assert_fails(subject.read_by_tag(namespace, shard, b"t", start, EVERYTHING).await, kind);
        assert_fails(subject.get_offset_by_timestamp(namespace, shard, 0).await, kind);
        assert_fails(subject.commit_offset("g", namespace, shard, start).await, kind);
        assert_fails(subject.delete_shard(namespace, shard).await, kind);
        assert_fails(subject.store.clone().subscribe(namespace, shard, start).await.map(drop), kind);
    }
}

async fn an_oversized_record_stops_its_whole_write(subject: &mut Subject) {
    let [shard] = subject.create("t", &[("max.message.bytes", "1000")]).await;
    let records = [Record::new("small"), Record::new(vec![0; 1000])];
    assert_fails(subject.batch_write("t", "0", &records).await, TooLarge);
    assert_fails(subject.put(batch(shard, &records)).await, TooLarge);
    assert_eq!(subject.visible(shard).await, 0..0);

    // The limit is on a batch, and a write is cut into as many as it needs.
    subject.batch_write("t", "0", &numbered(0..500)).await.unwrap();
    assert_eq!(subject.read_all("t", "0", 0).await, numbered(0..500));
}

async fn a_large_record_fits_a_raised_limit(subject: &mut Subject) {
    subject.create::<1>("t", &[("max.message.bytes", "1GiB")]).await;
    let mut noise = vec![0; 3 << 20];
    seeded_rng().fill(&mut noise);
    let records = [Record::new("before").at(1), Record::new(noise).at(2), Record::new("after").at(3)];
    subject.batch_write("t", "0", &records).await.unwrap();
    assert_fails(subject.write("t", "0", Record::new(vec![0; limits::BATCH_BYTES])).await, TooLarge);
    while subject.next_stage().await {
        assert!(subject.read_all("t", "0", 0).await == records);
    }
}

async fn the_brokers_clock_can_replace_the_writers(subject: &mut Subject) {
    let [shard] = subject.create("t", &[("message.timestamp.type", "LogAppendTime")]).await;
    let Appended { places, durable } = subject.append(&[batch(shard, &numbered(0..2))]).await;
    durable.await.unwrap();
    let stamped_ms = places[0].as_ref().unwrap().append_time_ms.unwrap();
    assert!(stamped_ms.abs_diff(now_ms()) < 3_600_000);
    let expected: Vec<_> = numbered(0..2).into_iter().map(|record| record.at(stamped_ms)).collect();
    while subject.next_stage().await {
        assert_eq!(subject.read_all("t", "0", 0).await, expected);
        assert_eq!(subject.get_offset_by_timestamp("t", "0", stamped_ms).await, Ok(Some(Offset(0))));
    }
}

async fn concurrent_writers_each_keep_their_order(subject: &mut Subject) {
    subject.create::<1>("t", &[]).await;
    let mut writers = tokio::task::JoinSet::new();
    for writer in 0..8 {
        let store = subject.store.clone();
        writers.spawn(async move {
            let mut written = Vec::new();
            for record in numbered(writer * 100..writer * 100 + 20) {
                written.push((store.write("t", "0", record.clone()).await.unwrap(), record));
            }
            assert!(written.is_sorted_by_key(|(offset, _)| *offset));
            written
        });
    }
    let mut written = writers.join_all().await.concat();
    written.sort_by_key(|(offset, _)| *offset);
    assert!(written.iter().map(|(offset, _)| offset.0).eq(0..160));
    while subject.next_stage().await {
        assert!(subject.read_all("t", "0", 0).await.iter().eq(written.iter().map(|(_, record)| record)));
    }
}

/// Enough to fill several small segments, with the shards interleaved and a seam between the tiers.
async fn a_long_history_reads_back_from_anywhere(subject: &mut Subject) {
    subject.create::<3>("t", &[]).await;
    let mut random = seeded_rng();
    let mut model = [const { Vec::new() }; 3];
    for round in 0..120 {
        let partition = random.usize(..3);
        let count = random.usize(1..60);
        let records: Vec<_> =
            (0..count).map(|_| Record::new(vec![random.u8(..); random.usize(..3000)]).at(round)).collect();
        subject.batch_write("t", &partition.to_string(), &records).await.unwrap();
        model[partition].extend(records);
        if round == 70 {
            subject.cool().await;
        }
    }
    while subject.next_stage().await {
        for (partition, records) in model.iter().enumerate() {
            for from in [random.usize(..records.len()), 0] {
                let read = subject.read_all("t", &partition.to_string(), from as u64).await;
                assert!(read == records[from..], "partition {partition} differs, read from {from}");
            }
        }
    }
}
