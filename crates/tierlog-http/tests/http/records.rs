use serde_json::json;
use tierlog_core::batch::TimeRange;
use tierlog_core::{Bytes, Cursor, ErrorKind, Header, Offset, Query, ReadLimit, Record, StorageAdapter, err};
use tierlog_http::{Point, partition_for_key};

use crate::harness::*;

async fn values(server: &Server, query: &str) -> String {
    let page = server.get(&format!("/v1/topics/t/records?{query}")).await.json();
    page["records"].as_array().unwrap().iter().map(|record| record["value"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn records_are_written_in_any_framing() {
    let server = Server::start().await;
    for body in [
        "{\n \"value\": \"a\"\n}",
        r#"[{"value":"b"},{"value":"c"}]"#,
        "\u{feff}{\"value\":\"d\"}\r\n\r\n{\"value\":\"e\"}",
        r#"{"records":[{"value":6}],"next":null}"#,
    ] {
        assert_eq!(server.post("/v1/topics/t/records", body).await.status, 200, "{body}");
    }
    assert_eq!(values(&server, "").await, "abcde6");
}

#[tokio::test]
async fn a_record_goes_to_its_partition_or_by_its_key() {
    let server = Server::start().await.with_topic("t", 7).await;
    let by_key = partition_for_key(b"foobar", 7);
    let body = r#"[{"key":"foobar"},{"key":"foobar","partition":1},{"key":"foobar","partition":7}]"#;
    let places = json!([{"partition": by_key, "offset": 0}, {"partition": 1, "offset": 0}, {"partition": by_key, "offset": 1}]);
    assert_eq!(server.post("/v1/topics/t/records", body).await.json(), places);
    let forced = server.post("/v1/topics/t/records?partition=1", r#"{"partition":2}"#).await;
    assert_eq!(forced.json(), json!([{"partition": 1, "offset": 1}]));
    server.post("/v1/topics/t/records?partition=7", "{}").await.is_error(404, "unknown_partition", "7");
}

#[tokio::test]
async fn a_large_write_is_split_to_fit_and_one_bad_record_stops_all_of_it() {
    let server = Server::start().await;
    server.client.create_topic("t", None, &[("max.message.bytes".into(), "200".into())]).await.unwrap();
    let path = "/v1/topics/t/records";
    let bad_date = r#"[{"value":"a"},{"timestamp":"03/04/2026"}]"#;
    server.post(path, bad_date).await.is_error(
        400,
        "invalid_request",
        "nothing was written, because of record 2",
    );
    let oversized = json!([{"value": "a"}, {"value": "x".repeat(200)}]).to_string();
    server.post(path, &oversized).await.is_error(413, "too_large", "record 2");
    server.post(path, "{\"value\":\"a\"}\n{\"value\"").await.is_error(400, "invalid_json", "line 2");
    server.post(path, &"{}".repeat(100_001)).await.is_error(413, "too_large", "100000 records");

    let places = server.post(path, &"{\"value\":\"0123456789\"}\n".repeat(50)).await.json();
    assert!((0..50).all(|n| places[n]["offset"] == n), "{places}");
}

#[tokio::test]
async fn a_write_that_is_not_durable_is_not_acknowledged() {
    let server = Server::start().await.with_topic("t", 1).await;
    *server.storage.durable.lock().unwrap() = Err(err!(SyncFailed, "the disk failed"));
    server.post("/v1/topics/t/records", "{}").await.is_error(503, "sync_failed", "the disk failed");
    assert_eq!(server.client.append("t", &[(0, one("a"))]).await.unwrap_err().kind(), ErrorKind::SyncFailed);
}

#[tokio::test]
async fn urls_as_people_type_them_find_the_right_records() {
    let server = Server::start().await;
    let records = json!([
        {"value": "a", "key": "eu/1 50%", "timestamp": "2026-03-03"},
        {"value": "b", "key": "a+b&c", "tag": "paid", "timestamp": "2026-03-05"},
        {"value": "c", "key": "", "tag": "paid", "timestamp": "2026-03-04T10:00Z"},
        {"value": "d", "key_base64": "/wA=", "timestamp": "2026-03-04"},
    ]);
    server.post("/v1/topics/t/records", &records.to_string()).await;
    for (query, expected) in [
        ("key=&tag=&from=&until=&partition=&limit=", "abcd"),
        ("key=eu%2F1%2050%25", "a"),
        ("key=eu/1+50%", "a"),
        ("key=a%2Bb%26c", "b"),
        ("key=%ff%00", "d"),
        ("empty_key=true", "c"),
        ("tag=paid&limit=1", "b"),
        ("from=1&until=3", "bc"),
        ("from=2026-03-04&until=2026-03-05", "cd"),
        ("from=2026-03-04T12:00+02:00", "bc"),
        ("from=latest", ""),
        ("until=earliest", ""),
        ("from=99", ""),
    ] {
        assert_eq!(values(&server, query).await, expected, "{query}");
    }
    for (query, words) in [
        ("kye=a", "did you mean \"key\"?"),
        ("partition=0&partition=1", "twice"),
        ("from=03/04/2026", "ambiguous"),
        ("limit=-1", "limit"),
        ("cursor=x", "cursor"),
    ] {
        server.get(&format!("/v1/topics/t/records?{query}")).await.is_error(400, "invalid_request", words);
    }
    let at = async |point: &str| {
        server.client.offsets("t", point.parse().unwrap(), None).await.unwrap()[0].offset.0
    };
    assert_eq!(
        [at("earliest").await, at("2026-03-04").await, at("2027-01-01").await, at("9").await],
        [0, 1, 4, 4]
    );
    assert_eq!(
        server.client.offsets("t", Point::Latest, Some(1)).await.unwrap_err().kind(),
        ErrorKind::UnknownShard
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn paged_searches_equal_the_storages_own() {
    let server = Server::start().await.with_topic("t", 3).await;
    let random = &mut fastrand::Rng::with_seed(5);
    let term = |random: &mut fastrand::Rng| {
        random.choice([None, None, Some(&b""[..]), Some(b"a +/%"), Some(b"\xff")]).unwrap().map(Bytes::from)
    };
    for _ in 0..200 {
        let mut record =
            Record { key: term(random), value: term(random), ..Record::default() }.at(random.i64(-5..50));
        record.headers.push(Header { key: "tag".into(), value: term(random) });
        server.storage.write("t", &random.u8(..3).to_string(), record).await.unwrap();
    }
    let topic = server.storage.topic("t").await.unwrap();
    for _ in 0..60 {
        let mut query = Query::default();
        query.key = term(random);
        query.tag = term(random);
        query.partition = random.bool().then(|| random.u32(..3));
        query.from_offset = Offset(random.u64(..20));
        query.until_offset = if random.bool() { Offset::MAX } else { Offset(random.u64(..80)) };
        query.times =
            if random.bool() { TimeRange::ALL } else { TimeRange { min_ms: random.i64(-5..20), max_ms: 30 } };
        let mut found = Vec::new();
        let mut next = Some(Cursor::default());
        while let Some(from) = next {
            let page = server.client.search("t", &query, from, ReadLimit::records(7)).await.unwrap();
            assert!(page.records.len() <= 7);
            found.extend(page.records);
            next = page.next;
        }
        let all =
            server.storage.search(&topic, &query, Cursor::default(), ReadLimit::default()).await.unwrap();
        assert_eq!(found, all.records, "{query:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stream_catches_up_follows_new_partitions_and_ends_with_its_topic() {
    let server = Server::start().await.with_topic("t", 1).await;
    let write = async |partition, value: &'static str, tag: &'static str| {
        server.storage.write("t", partition, Record::new(value).with_tag(tag)).await.unwrap();
    };
    write("0", "old", "x").await;
    let mut tagged = server.open("GET /v1/topics/t/stream?tag=x", &[], "").await;
    let mut next = server.open("GET /v1/topics/t/stream?from=latest&limit=1", &[], "").await;
    tagged.expect("old").await;
    next.expect("200 OK").await;

    write("0", "other", "y").await;
    assert_eq!(next.answer().await.json()["value"], "other");
    server.client.alter_topic("t", Some(2), &[]).await.unwrap();
    write("1", "new", "x").await;
    tagged.expect("new").await;
    server.client.delete_topic("t").await.unwrap();
    let body = tagged.answer().await.body;
    let lines: Vec<_> = body.lines().filter(|line| !line.is_empty()).collect();
    assert!(lines.len() == 3 && lines[2].starts_with("{\"error\":{\"code\":\"unknown_"), "{body}");
}

fn values_of(page: &serde_json::Value) -> String {
    page["records"].as_array().unwrap().iter().map(|record| record["value"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn pages_go_by_time_in_both_directions_and_give_their_range() {
    let server = Server::start().await.with_topic("t", 2).await;
    let records = json!([
        {"value": "b", "partition": 0, "timestamp": 20, "key": "\0\0\0\n"},
        {"value": "e", "partition": 0, "timestamp": 50},
        {"value": "c", "partition": 0, "timestamp": 30, "tag_base64": "/w=="},
        {"value": "a", "partition": 1, "timestamp": 10},
        {"value": "d", "partition": 1, "timestamp": 40, "key": "\0\0\0\n"},
    ]);
    server.post("/v1/topics/t/records", &records.to_string()).await;
    for (query, expected) in [
        ("", "becad"),
        ("order=offset", "becad"),
        ("order=oldest", "abcde"),
        ("order=newest", "edcba"),
        ("order=newest&from=@20&until=@50", "dcb"),
        ("order=newest&partition=1", "da"),
        ("order=newest&key_hex=00+00+00+0A", "db"),
        ("key_hex=0000000a", "bd"),
        ("tag_hex=ff", "c"),
        ("order=newest&from=latest", ""),
    ] {
        assert_eq!(values(&server, query).await, expected, "{query}");
    }

    let get = async |query: String| server.get(&format!("/v1/topics/t/records?{query}")).await.json();
    let first = get("order=newest&limit=3".into()).await;
    let cursor = first["next"].as_str().unwrap();
    let second = get(format!("order=newest&limit=2&cursor={cursor}")).await;
    assert_eq!(values_of(&second), "ba");
    assert_eq!(second["next"], json!(null));
    let back = get(format!("order=oldest&cursor={}", second["previous"].as_str().unwrap())).await;
    assert_eq!(values_of(&back), "cde");

    let range = json!({"from_offset": 2, "until_offset": null, "from_ms": null, "until_ms": 86_400_000});
    assert_eq!(get("order=newest&from=2&until=1970-01-02".into()).await["range"], range);
    assert_eq!(server.get("/v1/topics/t/records?from=9").await.body, "{\"records\":[\n],\"next\":null}\n");

    for (query, words) in [
        ("order=latest", "offset, newest or oldest"),
        ("order=newest&cursor=0-5", "cursor"),
        ("key_hex=0", "hexadecimal"),
        ("tag_hex=00&tag=a", "give one tag"),
        ("last=1001", "from 1 to 1000"),
        ("last=1&limit=1", "takes the place"),
        ("base64&decode", "not both"),
    ] {
        server.get(&format!("/v1/topics/t/records?{query}")).await.is_error(400, "invalid_request", words);
    }
}

#[tokio::test]
async fn a_poll_gives_the_newest_since_the_last_and_counts_the_rest() {
    let server = Server::start().await.with_topic("t", 2).await;
    let write = async |partition, value: &'static str, timestamp_ms| {
        server.storage.write("t", partition, Record::new(value).at(timestamp_ms)).await.unwrap();
    };
    let poll =
        async |body: serde_json::Value| server.post("/v1/topics/t/tail?limit=2", &body.to_string()).await;
    write("0", "before", 99).await;
    let start = poll(json!({})).await.json();
    assert_eq!(values_of(&start), "");

    server.client.alter_topic("t", Some(3), &[]).await.unwrap();
    for (partition, value, timestamp_ms) in
        [("0", "d", 4), ("1", "x", 0), ("1", "b", 2), ("1", "c", 3), ("2", "a", 1)]
    {
        write(partition, value, timestamp_ms).await;
    }
    server.post("/v1/topics/t/partitions/1/trim", r#"{"before": 1}"#).await;
    let newest = poll(json!({"after": start["position"]})).await.json();
    assert_eq!(values_of(&newest), "dc");
    assert_eq!([&newest["arrived"], &newest["expired"], &newest["lost"]], [4, 1, 0]);

    write("0", "late", 0).await;
    let older = poll(json!({"cursor": newest["next"]})).await.json();
    assert_eq!(values_of(&older), "ba");
    assert_eq!(older["next"], json!(null));
    assert_eq!(values_of(&poll(json!({"after": older["position"]})).await.json()), "late");

    poll(json!({"after": "0-5"})).await.is_error(400, "invalid_request", "earlier poll");
    server.client.delete_topic("t").await.unwrap();
    server.client.create_topic("t", None, &[]).await.unwrap();
    poll(json!({"after": older["position"]})).await.is_error(404, "unknown_topic", "created again");
}

#[tokio::test]
async fn several_keys_headers_the_last_records_and_base64_have_parameters() {
    let server = Server::start().await;
    let body = r#"{"key":"a","value":"1","timestamp":5,"headers":{"h":"x=y"}}
        {"key":"b","value":"2","timestamp":4,"headers":{"h":null}}
        {"key":"","value":"3","timestamp":6}"#;
    assert_eq!(server.post("/v1/topics/t/records", body).await.status, 200);
    for (query, expected) in [
        ("key=a&key_hex=62", "12"),
        ("key=b&empty_key&order=newest", "32"),
        ("header=h", "12"),
        ("header=h=x=y", "1"),
        ("last=2", "13"),
        ("last=2&header=h", "21"),
    ] {
        assert_eq!(values(&server, query).await, expected, "{query}");
    }
    let page = server.get("/v1/topics/t/records?last=1&base64").await.json();
    assert_eq!((&page["records"][0]["value_base64"], &page["next"]), (&json!("Mw=="), &json!(null)));
    server.get("/v1/topics/t/records?decode").await.is_error(400, "unsupported", "schemas.registry");
}
