use tierlog_core::{Bytes, Header, Offset, Record, StoredRecord};

use super::*;

fn written(record: &Record) -> String {
    let mut out = Vec::new();
    write(&mut out, &StoredRecord::new(3, Offset(0), record.clone()));
    String::from_utf8(out).unwrap()
}

#[test]
fn the_written_form_is_pinned() {
    let record = Record::new(&b"\xff"[..]).with_key("\u{1b}[2J\u{9b}\u{7f}£\"").with_tag("").at(5);
    assert_eq!(
        written(&record.with_header(&b"\xfe"[..], "v")),
        r#"{"partition":3,"offset":0,"timestamp":5,"key":"\u001b[2J\u009b\u007f£\"","value_base64":"/w==","tag":"","headers":[{"key":"tag","value":""},{"key_base64":"/g==","value":"v"}]}"#
    );
}

fn random_bytes(random: &mut fastrand::Rng) -> Option<Bytes> {
    let length = random.usize(..40);
    match random.u8(..6) {
        0 => None,
        1 => Some(["tag", "null", "", "\"\""][length % 4].into()),
        2 => Some((0..length).map(|_| random.u8(..)).collect()),
        3 => Some((0..length).map(|_| random.char(..)).collect::<String>().into()),
        _ => Some((0..length).map(|_| random.char(..'\u{100}')).collect::<String>().into()),
    }
}

#[test]
fn any_record_reads_back_the_same_and_holds_no_control_character() {
    for seed in 0..3000 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let headers = (0..random.usize(..6))
            .map(|_| Header {
                key: random_bytes(random).unwrap_or("tag".into()),
                value: random_bytes(random),
            })
            .collect();
        let key = random_bytes(random);
        let value = random_bytes(random);
        let record = Record { key, value, headers, timestamp_ms: Some(random.i64(..) >> random.u8(..64)) };
        let line = written(&record);
        assert!(!line.contains(char::is_control), "seed {seed}");
        let expected = Line { partition: Some(3), offset: Some(Offset(0)), record: record.clone() };
        assert_eq!(parse(line.as_bytes()), Ok(expected), "seed {seed}");
    }
}

#[test]
fn loose_forms_read_like_the_clean_one() {
    for (loose, clean) in [
        (r#"{"value": {"b": 1, "a": [1.50]} }"#, r#"{"value":"{\"b\": 1, \"a\": [1.50]}"}"#),
        (
            r#"{"key":12345678901234567890123,"value":true}"#,
            r#"{"key":"12345678901234567890123","value":"true"}"#,
        ),
        (r#"{"timestamp":"2026-03-04"}"#, r#"{"timestamp":1772582400000}"#),
        (r#"{"timestamp":"1772582400000"}"#, r#"{"timestamp":1.7725824e12}"#),
        (
            r#"{"headers":{"b":1,"a":null,"b":"2"}}"#,
            r#"{"headers":[{"key":"b","value":"1"},{"key":"a"},{"key":"b","value":"2"}]}"#,
        ),
        (r#"{"tag":"t"}"#, r#"{"tag":"t","headers":{"tag":"t"}}"#),
        (" {\"v\\u0061lue_base64\":\"YQ\",\"value\":null,\"headers\":null}\r\n", r#"{"value":"a"}"#),
    ] {
        assert_eq!(parse(loose.as_bytes()).unwrap(), parse(clean.as_bytes()).unwrap(), "{loose}");
    }
}

#[test]
fn kcats_form_gives_the_same_record_binary_or_not() {
    let start = br#"{"topic":"a","partition":2,"offset":3,"tstype":"create","ts":5,"broker":0,"#;
    let cases: [(&[u8], &str); 3] = [
        (br#""key":null,"payload":""}"#, r#""value":""}"#),
        (
            br#""headers":["h","","h",null],"key":"","payload":null}"#,
            r#""key":"","headers":[{"key":"h","value":""},{"key":"h"}]}"#,
        ),
        (b"\"key\":\"\xff\\u0000\\n\",\"payload\":\"\xc3\xa9\"}", r#""key_base64":"/wAK","value":"é"}"#),
    ];
    for (kcats, ours) in cases {
        let ours = format!(r#"{{"partition":2,"offset":3,"timestamp":5,{ours}"#);
        assert_eq!(parse(&[start, kcats].concat()).unwrap(), parse(ours.as_bytes()).unwrap(), "{ours}");
    }
}

#[test]
fn refusals_name_their_cause() {
    let cases: [(&[u8], &str); 20] = [
        (br#"{"topic":"t","partition":0,"offset":0,"payl"#, "not JSON"),
        (br#"{"topic":"lamp","payload":"on"}"#, "no field \"topic\""),
        (br#"{"topic":"t","partition":0,"offset":0,"payload":{"a":1}}"#, "without -s"),
        (br#"{"topic":"t","partition":0,"offset":0,"payload":"","headers":["h"]}"#, "in turn"),
        (br#"{"topic":"t","partition":0,"offset":0,"payload":"","payload_error":"x"}"#, "payload_error"),
        (b"{\"value\":\"\xff\"}", "byte 11 is not UTF-8"),
        (b"{\"value\":", "not JSON"),
        (b"{} {}", "not JSON"),
        (b"[1]", "this is a list"),
        (br#"{"vaule":1}"#, "did you mean \"value\"?"),
        (br#"{"id":1}"#, "its content goes in \"value\""),
        (br#"{"value":null,"value":2}"#, "twice"),
        (br#"{"value":"a","value_base64":"YQ=="}"#, "not both"),
        (br#"{"key_base64":"!"}"#, "key_base64 is not"),
        (br#"{"value":"\ud800"}"#, "surrogate"),
        (br#"{"timestamp":"03/04/2026"}"#, "ambiguous"),
        (br#"{"timestamp":1772582400.5}"#, "ambiguous"),
        (br#"{"partition":-1}"#, "partition is"),
        (br#"{"tag":"a","headers":{"tag":"b"}}"#, "tag differs"),
        (br#"{"headers":[{"value":"b"}]}"#, "headers: a header needs a key"),
    ];
    for (line, cause) in cases {
        let error = parse(line).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("line 1"), "{error}");
    }
}
