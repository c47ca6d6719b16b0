//! Files as people save them.

use crate::harness::*;

const CLEAN: &str = r#"{"key":"é","value":"{\"total\": 5}","timestamp":1772582400000}
{"value":"7","timestamp":1772582400000,"headers":[{"key":"h","value":"1"}]}
"#;

fn saved_variously(clean: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}\r\n{}", clean.trim_end_matches('\n').replace('\n', "\r\n\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    vec![clean.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.into_bytes()]
}

#[test]
fn every_variant_reads_like_the_clean_form() {
    let broker = Broker::start("");
    let loose = "{\"key\": \"é\", \"value\": {\"total\": 5}, \"timestamp\": \"2026-03-04\"}\n \t\n\u{feff}\
                 {\"value\": 7, \"timestamp\": \"2026-03-04T01:00:00+01:00\", \"headers\": {\"h\": \"1\"}}";
    let mut printed = Vec::new();
    for (index, bytes) in [saved_variously(CLEAN), saved_variously(loose)].concat().iter().enumerate() {
        broker.run(&format!("produce jsonl{index} --format jsonl")).input(bytes).ok();
        printed.push(broker.run(&format!("consume jsonl{index} --format jsonl")).ok());
    }
    assert!(
        printed[0].lines().count() == 2 && printed.iter().all(|each| *each == printed[0]),
        "{printed:#?}"
    );

    for (index, bytes) in saved_variously("é\n two \n").iter().enumerate() {
        broker.run(&format!("produce lines{index}")).input(bytes).ok();
        assert_eq!(broker.run(&format!("consume lines{index}")).ok(), "é\n two \n");
    }
    broker.run("produce kept --keep-empty").input("a\n\nb").ok();
    assert_eq!(broker.run("consume kept").ok(), "a\n\nb\n");
}

#[test]
fn a_refusal_names_the_line_and_what_was_written_before_it() {
    let broker = Broker::start("");
    let huge = format!("{{\"value\": \"{}\"}}", "x".repeat(2 << 20));
    let refusals: [(&[u8], _); 7] = [
        (br#"{"timestamp": "03/04/2026"}"#, "is ambiguous"),
        (b"{\"value\": \"caf\xe9\"}", "value_base64"),
        (b"key,value", "not JSON"),
        (b"[{}, {}]", "this is a list"),
        (b"{}\r{}", "a bare carriage return"),
        (br#"{"vaule": 1}"#, "did you mean \"value\"?"),
        (huge.as_bytes(), "max.message.bytes"),
    ];
    for (index, (line, cause)) in refusals.into_iter().enumerate() {
        let input = [CLEAN.as_bytes(), b"\n", line, b"\n", CLEAN.as_bytes()].concat();
        let error = broker.run(&format!("produce t{index} --format jsonl")).input(input).fails_with(cause);
        assert!(
            error.starts_with("error: line 4: ") && error.ends_with("; 2 records were written before it"),
            "{error}"
        );
        assert_eq!(broker.run(&format!("consume t{index}")).ok().lines().count(), 2);
    }
    broker
        .run("produce t")
        .input(b"\xff\xfea\0\n\0b")
        .fails_with("line 2: the text is in UTF-16, with a broken");
    broker.run("produce unborn missing.txt").fails_with("cannot read \"missing.txt\"");
    broker.run("topic describe unborn").fails_with("there is no topic");
}
