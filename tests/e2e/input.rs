//! Files as people save them.

use std::fs;
use std::io::Write;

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

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// With a checksum, as the `zstd` command writes it.
fn zstd(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_compressed_file_is_unpacked_by_its_name() {
    let broker = Broker::start(MEMORY);
    let mut files = vec![
        ("joined.gz".to_owned(), [gzip("é\n".as_bytes()), gzip(b"b\n")].concat()),
        ("joined.zst".to_owned(), [zstd("é\n".as_bytes()), zstd(b"b\n")].concat()),
    ];
    for (index, text) in saved_variously("é\nb\n").iter().enumerate() {
        files.push((format!("{index}.log.GZ"), gzip(text)));
        files.push((format!("{index}.zst"), zstd(text)));
    }
    for (name, bytes) in files {
        fs::write(broker.directory.join(&name), bytes).unwrap();
        broker.run(&format!("produce t-{name} {name}")).ok();
        assert_eq!(broker.run(&format!("consume t-{name}")).ok(), "é\nb\n", "{name}");
    }
}

#[test]
fn nothing_is_written_of_a_file_that_cannot_be_unpacked() {
    let broker = Broker::start(MEMORY);
    let text = numbers(0..100_000).into_bytes();
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 20].to_vec();
    let flipped = |mut bytes: Vec<u8>| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        bytes
    };
    let files = [
        ("cut.gz", cut(gzip(&text)), "as gzip: it is cut short"),
        ("cut.zst", cut(zstd(&text)), "as zstd: it is cut short"),
        ("flipped.gz", flipped(gzip(&text)), "as gzip"),
        ("flipped.zst", flipped(zstd(&text)), "as zstd"),
        ("plain.gz", text.clone(), "as gzip"),
        ("logs.tar.gz", gzip(&text), "pipe"),
        ("logs.zip", text.clone(), "pipe"),
    ];
    for (name, bytes, cause) in files {
        fs::write(broker.directory.join(name), bytes).unwrap();
        assert_contains(&broker.run(&format!("produce t {name}")).fails_with(cause), name);
    }
    broker.run("topic describe t").fails_with("there is no topic");
}

#[test]
fn what_kcat_prints_as_json_gives_the_same_records() {
    let broker = Broker::start(&format!("{MEMORY} --set topics.partitions=2"));
    let Some(mut kcat) = kcat(&broker, "-C -J -e -t a") else { return };
    let records = r#"
        {"partition":0,"key":"é","value":"{\"total\": 5}\n\u0000","timestamp":5,"tag":"t"}
        {"partition":0,"key":"","value":null,"headers":[{"key":"h","value":""},{"key":"h","value":null}]}
        {"partition":1,"value":""}
        {"partition":1,"key_base64":"/wAK","value_base64":"gFwi/g==","headers":[{"key":"b","value_base64":"/w=="}]}
    "#;
    broker.run("produce a --format jsonl").input(records).ok();
    broker.run("produce b --format jsonl").input(kcat.output().unwrap().stdout).ok();
    assert_eq!(broker.run("consume b --format jsonl").ok(), broker.run("consume a --format jsonl").ok());
}
