//! Any text as a schema of each kind, and any bytes as a value of it. A zero byte ends the text.

#![no_main]

use tierlog_schemas::{Kind, Schema, limits};

/// Each lets a value reach every part of its decoder before the fuzzer has found a schema of its own.
const KNOWN: [(Kind, &str); 3] = [
    (
        Kind::Avro,
        r#"{"type":"record","name":"R","fields":[{"name":"v","type":["null","boolean","double","string","R",
            {"type":"array","items":"R"},{"type":"map","values":"null"},{"type":"int","logicalType":"date"},
            {"type":"long","logicalType":"timestamp-millis"},{"type":"bytes","logicalType":"big-decimal"},
            {"type":"fixed","name":"D","size":17,"logicalType":"decimal","precision":38,"scale":9}]}]}"#,
    ),
    (
        Kind::Protobuf,
        r#"import "confluent/type/decimal.proto";
        message M {
          repeated M m = 1; map<sint64, M> entries = 2; repeated fixed64 packed = 3;
          oneof choice { string text = 4; google.protobuf.Value json = 5; google.protobuf.Timestamp at = 6; }
          optional confluent.type.Decimal exact = 7; optional group G = 8 { optional M m = 1; }
        }"#,
    ),
    (
        Kind::Json,
        r##"{"properties":{"n":{"type":"integer"},"l":{"type":"array","items":{"$ref":"#"}},
            "m":{"type":"object","additionalProperties":{"type":"string"}}}}"##,
    ),
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (text, value) = bytes.split_at(bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len()));
    let text = String::from_utf8_lossy(text);
    let framed = [&[0, 0, 0, 0, 1], value.get(1..).unwrap_or_default()].concat();
    // A list doubles as it grows, and an escape in JSON takes six bytes for one.
    tierlog_fuzz::within(12 * limits::decoded_bytes(bytes.len()), || {
        for (kind, known) in KNOWN {
            let schema = match text.as_ref() {
                "" => Ok(Schema::parse(kind, known, &[]).expect("a valid schema")),
                text => Schema::parse(kind, text, &[]),
            };
            if let Ok(decoded) = schema.and_then(|schema| schema.decode(&framed)) {
                decoded.write_json(&mut Vec::new());
            }
        }
    });
});
