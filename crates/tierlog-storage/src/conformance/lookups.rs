//! Finding records by key, tag and time. Whatever indexes there are, the answers are those of a scan.

use tierlog_core::batch::{Codec, TimeRange};
use tierlog_core::{Cursor, ErrorKind, Moment, Offset, Query, ReadLimit, Record, StoredRecord, TopicChange};

use super::subject::*;

super::cases![
    keys_and_tags_match_exactly,
    a_lookup_starts_at_its_offset_and_keeps_its_limit,
    turning_the_index_off_hides_nothing,
    times_are_found_out_of_order,
    searches_equal_a_scan,
    indexes_rule_out_no_match,
];

async fn by_key(subject: &Subject, key: &[u8], from: u64, limit: ReadLimit) -> Vec<u64> {
    offsets(&subject.read_by_key("t", "0", key, Offset(from), limit).await.unwrap())
}

async fn by_tag(subject: &Subject, tag: &[u8], from: u64, limit: ReadLimit) -> Vec<u64> {
    offsets(&subject.read_by_tag("t", "0", tag, Offset(from), limit).await.unwrap())
}

async fn keys_and_tags_match_exactly(subject: &mut Subject) {
    subject.create::<2>("t", &[]).await;
    subject.create::<1>("u", &[]).await;
    let long = [b'k'; 5000];
    let binary: [&[u8]; 5] = [b"", b"\xff", b"\xfe", &long, &long[1..]];
    let terms: Vec<_> = ODD.iter().map(|text| text.as_bytes()).chain(binary).collect();
    let keyed = terms.iter().map(|term| Record::new("v").with_key(term.to_vec()));
    let tagged = terms.iter().map(|term| Record::new("v").with_tag(term.to_vec()).with_header("tag", "2nd"));
    let records: Vec<_> = keyed.chain(tagged).chain([Record::new("neither")]).collect();
    for (topic, shard) in [("u", "0"), ("t", "0"), ("t", "1")] {
        subject.batch_write(topic, shard, &records).await.unwrap();
    }
    while subject.next_stage().await {
        for (index, term) in terms.iter().enumerate() {
            assert_eq!(by_key(subject, term, 0, EVERYTHING).await, [index as u64]);
            assert_eq!(by_tag(subject, term, 0, EVERYTHING).await, [(terms.len() + index) as u64]);
        }
        assert!(by_key(subject, b"absent", 0, EVERYTHING).await.is_empty());
        assert!(by_tag(subject, b"2nd", 0, EVERYTHING).await.is_empty());
    }
}

async fn a_lookup_starts_at_its_offset_and_keeps_its_limit(subject: &mut Subject) {
    subject.create::<1>("t", &[]).await;
    for _ in 0..5 {
        let hit = Record::new("12345").with_key("k").with_tag("t");
        subject.batch_write("t", "0", &[hit, Record::new("miss")]).await.unwrap();
    }
    // Each hit has 10 bytes.
    let bytes = |max_bytes| ReadLimit { max_bytes, ..EVERYTHING };
    let cases: [(_, _, &[u64]); 6] = [
        (3, EVERYTHING, &[4, 6, 8]),
        (2, ReadLimit::records(2), &[2, 4]),
        (0, ReadLimit::records(0), &[]),
        (0, bytes(29), &[0, 2]),
        (0, bytes(0), &[0]),
        (99, EVERYTHING, &[]),
    ];
    while subject.next_stage().await {
        for (from, limit, expected) in cases {
            assert_eq!(by_key(subject, b"k", from, limit).await, expected, "from {from} with {limit:?}");
            assert_eq!(by_tag(subject, b"t", from, limit).await, expected, "from {from} with {limit:?}");
        }
    }
}

async fn turning_the_index_off_hides_nothing(subject: &mut Subject) {
    subject.create::<1>("t", &[]).await;
    for indexed in ["false", "true", "false", "true"] {
        let values = vec![("index.keys".to_owned(), Some(indexed.to_owned()))];
        let change = TopicChange::Configure { topic: "t".into(), values, reset_others: false };
        subject.change_topic(change).await.unwrap();
        subject.write("t", "0", Record::new("v").with_key("k").with_tag("t")).await.unwrap();
    }
    while subject.next_stage().await {
        assert_eq!(by_key(subject, b"k", 0, EVERYTHING).await, [0, 1, 2, 3]);
        assert_eq!(by_tag(subject, b"t", 0, EVERYTHING).await, [0, 1, 2, 3]);
    }
}

async fn times_are_found_out_of_order(subject: &mut Subject) {
    let [shard, empty] = subject.create("t", &[]).await;
    for times in [[20, 10], [40, 90], [30, 90], [50, 60]] {
        subject.put(batch(shard, &times.map(|ms| Record::new("v").at(ms)))).await.unwrap();
    }
    let epoch = subject.bounds(shard).await.unwrap().epoch;
    let moment = |offset, timestamp_ms| Ok(Some(Moment { offset: Offset(offset), timestamp_ms, epoch }));
    while subject.next_stage().await {
        assert_eq!(subject.first_at_time(shard, i64::MIN).await, moment(0, 20));
        assert_eq!(subject.first_at_time(shard, 30).await, moment(2, 40));
        assert_eq!(subject.first_at_time(shard, 90).await, moment(3, 90));
        assert_eq!(subject.first_at_time(shard, 91).await, Ok(None));
        assert_eq!(subject.get_offset_by_timestamp("t", "0", 41).await, Ok(Some(Offset(3))));
        assert_eq!(subject.get_offset_by_timestamp("t", "1", 0).await, Ok(None));
        assert_eq!(subject.latest_in_time(shard).await, moment(3, 90));
        assert_eq!(subject.latest_in_time(empty).await, Ok(None));
    }
    subject.trim(shard, Offset(6)).await.unwrap();
    assert_eq!(subject.latest_in_time(shard).await, moment(7, 60));
}

/// Writes rare keys, common tags and jittered times to both tiers, and gives what a scan would find.
async fn write_mixture(subject: &Subject) -> Vec<StoredRecord> {
    let shards: [_; 3] = subject.create("t", &[]).await;
    let mut random = seeded_rng();
    let mut all = Vec::new();
    for round in 0..60 {
        let partition = random.usize(..3);
        let count = random.usize(1..20);
        let mut record = || {
            let key = format!("k{}", random.u8(..40));
            let tag = format!("t{}", random.u8(..2));
            Record::new("v").with_key(key).with_tag(tag).at(round * 10 + random.i64(-80..20))
        };
        let records: Vec<_> = (0..count).map(|_| record()).collect();
        let codec = Codec::ALL[random.usize(..Codec::ALL.len())];
        let base = subject.put(batch_with(shards[partition], &records, codec, None)).await.unwrap();
        let place = |(at, record)| StoredRecord::new(partition as u32, Offset(at), record);
        all.extend((base..).zip(records).map(place));
        if round % 20 == 10 {
            subject.cool().await;
        }
    }
    all.sort_by_key(|stored| (stored.partition, stored.offset));
    all
}

fn random_query(random: &mut fastrand::Rng) -> Query {
    let min_ms = random.i64(-100..650);
    let times = TimeRange { min_ms, max_ms: min_ms + random.i64(0..200) };
    let mut query = Query::default();
    query.key = random.bool().then(|| format!("k{}", random.u8(..42)).into());
    query.tag = random.bool().then(|| format!("t{}", random.u8(..2)).into());
    query.partition = random.bool().then(|| random.u32(..3));
    query.from_offset = Offset(if random.bool() { random.u64(..100) } else { 0 });
    query.until_offset = if random.bool() { Offset(random.u64(50..300)) } else { Offset::MAX };
    query.times = if random.bool() { times } else { TimeRange::ALL };
    query
}

fn is_match(query: &Query, StoredRecord { partition, offset, record, .. }: &StoredRecord) -> bool {
    (query.key.is_none() || query.key == record.key)
        && (query.tag.is_none() || query.tag.as_ref() == record.tag())
        && query.partition.is_none_or(|wanted| wanted == *partition)
        && (query.from_offset..query.until_offset).contains(offset)
        && (query.times.min_ms..=query.times.max_ms).contains(&record.timestamp_ms.unwrap())
}

async fn searches_equal_a_scan(subject: &mut Subject) {
    let all = write_mixture(subject).await;
    let topic = subject.topic("t").await.unwrap();
    let mut random = seeded_rng();
    while subject.next_stage().await {
        for _ in 0..60 {
            let query = random_query(&mut random);
            let limit = ReadLimit::records(random.usize(1..100));
            let mut found = Vec::new();
            let mut next = Some(Cursor::default());
            while let Some(cursor) = next {
                let page = subject.search(&topic, &query, cursor, limit).await.unwrap();
                assert!(page.records.len() <= limit.max_records);
                found.extend(page.records);
                next = page.next;
            }
            assert!(found.iter().eq(all.iter().filter(|stored| is_match(&query, stored))), "{query:?}");
        }
        let mut beyond = Query::default();
        beyond.partition = Some(3);
        let refused = subject.search(&topic, &beyond, Cursor::default(), EVERYTHING).await;
        assert_fails(refused, ErrorKind::UnknownShard);
    }
}

async fn indexes_rule_out_no_match(subject: &mut Subject) {
    let all = write_mixture(subject).await;
    let topic = subject.topic("t").await.unwrap();
    let mut random = seeded_rng();
    let id = |partition| topic.shard(partition).unwrap().id;
    while subject.next_stage().await {
        for _ in 0..20 {
            let mut query = random_query(&mut random);
            query.tag = Some("t0".into());
            query.partition = None;
            let term = query.term().unwrap();
            let times = query.times;
            let mut spans = Vec::new();
            let mut resume = Some((id(0), query.from_offset));
            while let Some(from) = resume {
                let candidates = subject.find_term(&topic, term, times, from, id(2)).await.unwrap();
                assert!(candidates.resume.is_none_or(|next| next > from));
                spans.extend(candidates.spans);
                resume = candidates.resume;
            }
            assert!(spans.is_sorted_by(|a, b| (a.shard, a.offsets.end) <= (b.shard, b.offsets.start)));
            for hit in all.iter().filter(|stored| is_match(&query, stored)) {
                let shard = id(hit.partition);
                assert!(spans.iter().any(|span| span.shard == shard && span.offsets.contains(&hit.offset)));
                let run = subject.find_time(shard, query.from_offset, times).await.unwrap().unwrap();
                assert!((query.from_offset..=hit.offset).contains(&run.start) && !run.is_empty(), "{run:?}");
            }
        }
    }
}
