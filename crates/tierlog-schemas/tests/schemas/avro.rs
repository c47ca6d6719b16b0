//! Each Avro type's mapping.

use tierlog_schemas::{Kind, Schema};

use crate::{as_json, assert_refused, decode, outline, reference, schema, shown, zigzag};

pub const LIST: &str = r#"{"type":"record","name":"Node","fields":[{"name":"next","type":["null","Node"]}]}"#;

fn logical(base: &str, name: &str) -> String {
    format!(r#"{{"type":"{base}","logicalType":"{name}"}}"#)
}

fn decimal(precision: u32, scale: u32) -> String {
    format!(r#"{{"type":"bytes","logicalType":"decimal","precision":{precision},"scale":{scale}}}"#)
}

fn fixed(size: u32, rest: &str) -> String {
    format!(r#"{{"type":"fixed","name":"F","size":{size}{rest}}}"#)
}

/// A schema, a value, its type, and its JSON.
pub fn examples() -> Vec<(String, Vec<u8>, &'static str, &'static str)> {
    let text = str::to_owned;
    let wide = r#"["null","int",{"type":"array","items":"int"},{"type":"enum","name":"a.E","symbols":["X"]},
        {"type":"enum","name":"b.E","symbols":["Y"]},{"type":"long","logicalType":"time-micros"}]"#;
    let wide_type = "{int: Int, array: [Int], a.E: String, b.E: String, long: Time}";
    let twice = r#"{"type":"record","name":"R","fields":[{"name":"z","type":{"type":"fixed","name":"D","size":1,
        "logicalType":"decimal","precision":2}},{"name":"a","type":"D","default":"not a decimal's"}]}"#;
    vec![
        (text(r#""null""#), vec![], "Json", "null"),
        (text(r#""boolean""#), vec![1], "Boolean", "true"),
        (text(r#""int""#), zigzag(i32::MIN.into()), "Int", "-2147483648"),
        (text(r#""long""#), zigzag(i64::MAX), "Long", "9223372036854775807"),
        (text(r#""float""#), 0.1_f32.to_le_bytes().into(), "Float", "0.1"),
        (text(r#""float""#), f32::NAN.to_le_bytes().into(), "Float", r#""NaN""#),
        (text(r#""double""#), f64::NEG_INFINITY.to_le_bytes().into(), "Double", r#""-Infinity""#),
        (text(r#""string""#), b"\x04\"\n".into(), "String", r#""\"\n""#),
        (text(r#""bytes""#), vec![0, 255], "Bytes", r#""AP8=""#),
        (text(r#"["null","bytes"]"#), vec![2, 4, 0, 255], "Bytes", r#""AP8=""#),
        (fixed(2, ""), vec![0, 255], "Bytes", r#""AP8=""#),
        (decimal(4, 3), vec![2, 0xfb], "Decimal(4,3)", "-0.005"),
        (decimal(39, 1), vec![4, 1, 0], "String", r#""25.6""#),
        (logical("bytes", "big-decimal"), vec![6, 2, 7, 3], "String", r#""7E2""#),
        (
            fixed(16, r#","logicalType":"uuid""#),
            vec![0xab; 16],
            "String",
            r#""abababab-abab-abab-abab-abababababab""#,
        ),
        (logical("int", "date"), zigzag(-1), "Date", r#""1969-12-31""#),
        (logical("int", "date"), zigzag(i32::MAX.into()), "Date", "2147483647"),
        (logical("int", "time-millis"), zigzag(86_399_999), "Time", r#""23:59:59.999""#),
        (
            logical("long", "timestamp-millis"),
            zigzag(253_402_300_799_000),
            "Instant",
            r#""9999-12-31T23:59:59Z""#,
        ),
        (logical("long", "timestamp-micros"), zigzag(i64::MIN), "Instant", "-9223372036854775808"),
        (logical("long", "timestamp-nanos"), zigzag(-1), "Instant", r#""1969-12-31T23:59:59.999999999Z""#),
        (logical("long", "local-timestamp-micros"), zigzag(1), "Local", r#""1970-01-01T00:00:00.000001""#),
        (logical("long", "unheard-of"), zigzag(1), "Long", "1"),
        (
            fixed(12, r#","logicalType":"duration""#),
            [1, 2, u32::MAX].map(u32::to_le_bytes).concat(),
            "{months: Long, days: Long, milliseconds: Long}",
            r#"{"months":1,"days":2,"milliseconds":4294967295}"#,
        ),
        // The second block has a negative count, and so its size in bytes.
        (text(r#"{"type":"array","items":"int"}"#), vec![2, 2, 3, 4, 4, 6, 0], "[Int]", "[1,2,3]"),
        (
            text(r#"{"type":"map","values":"int"}"#),
            b"\x06\x02a\x02\x02z\x04\x02a\x06\0".into(),
            "<Int>",
            r#"{"z":2,"a":3}"#,
        ),
        (text(r#"["int","null"]"#), vec![2], "Int", "null"),
        (text(wide), vec![0], wide_type, "null"),
        (text(wide), vec![2, 14], wide_type, r#"{"int":7}"#),
        (text(wide), vec![8, 0], wide_type, r#"{"b.E":"Y"}"#),
        (text(r#"{"type":"record","name":"R","fields":[]}"#), vec![], "Json", "{}"),
        (text(twice), vec![1, 2], "{z: Decimal(2,0), a: Decimal(2,0)}", r#"{"z":1,"a":2}"#),
        (text(LIST), vec![2, 2, 0], "{next: Json}", r#"{"next":{"next":{"next":null}}}"#),
    ]
}

#[test]
fn each_type_has_its_mapping() {
    for (text, payload, kind, json) in examples() {
        let decoded = decode(&schema(Kind::Avro, &text), &payload).unwrap();
        assert_eq!(
            (outline(&decoded.kind_of_value).as_str(), as_json(&decoded).as_str()),
            (kind, json),
            "{text}"
        );
    }
}

#[test]
fn a_value_that_breaks_its_schema_is_refused() {
    let text = str::to_owned;
    for (text, payload, reason) in [
        (text(r#""boolean""#), vec![2], "neither"),
        (text(r#""int""#), zigzag(1 << 31), "32 bits"),
        (text(r#""long""#), vec![0xff; 11], "64 bits"),
        (text(r#""long""#), vec![2, 2], "goes on"),
        (text(r#""string""#), vec![2, 0xff], "UTF-8"),
        (text(r#""string""#), vec![1], "negative"),
        (text(r#"["null","int"]"#), vec![4], "no member 2"),
        (decimal(2, 0), vec![2, 100], "2 digits"),
        (logical("int", "time-millis"), zigzag(86_400_000), "within a day"),
        (logical("long", "timestamp-millis"), zigzag(i64::MAX), "does not fit"),
    ] {
        assert_refused(decode(&schema(Kind::Avro, &text), &payload), reason);
    }
}

#[test]
fn a_topic_of_several_types_is_a_union_of_references() {
    let references = [
        reference("a.Id", r#"{"type":"fixed","name":"Id","namespace":"a","size":1}"#),
        reference("a.Paid", r#"{"type":"record","name":"a.Paid","fields":[{"name":"id","type":"Id"}]}"#),
        reference("Sent", r#"{"type":"record","name":"Sent","fields":[{"name":"id","type":"a.Id"}]}"#),
    ];
    let union = r#"["a.Paid","Sent"]"#;
    assert_eq!(
        shown(&Schema::parse(Kind::Avro, union, &references).unwrap(), &[2, 0]),
        r#"{"Sent":{"id":"AA=="}}"#
    );
    assert_refused(Schema::parse(Kind::Avro, union, &references[..2]), "Sent");
}
