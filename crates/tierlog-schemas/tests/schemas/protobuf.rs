//! Each Protobuf type's mapping, the rules of the wire format, and message indexes.

use std::sync::Arc;

use base64::Engine;
use prost::Message;
use tierlog_schemas::{Kind, Schema};

use crate::{as_json, assert_refused, decode, outline, reference, schema, shown, varint};

pub fn number(field: u64, bits: u64) -> Vec<u8> {
    [varint(field << 3), varint(bits)].concat()
}

pub fn delimited(field: u64, bytes: &[u8]) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

/// A file whose first message, `M`, has `body`.
pub fn file(body: &str) -> String {
    format!(
        r#"syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "google/type/date.proto"; option java_package = "x";
        message M {{ {body} }}
        message Pair {{ int32 a = 1; int32 b = 2; }}
        enum E {{ option allow_alias = true; ZERO = 0; ONE = 1; UNO = 1; }}"#
    )
}

/// A schema, a value after its message index, its type, and its JSON.
pub fn examples() -> Vec<(String, Vec<u8>, &'static str, &'static str)> {
    let one = |kind: &str| file(&format!("{kind} v = 1;"));
    let known = |name: &str| one(&format!("google.protobuf.{name}"));
    let minus_one = number(1, u64::MAX);
    let oneof = file("oneof o { Pair p = 1; int32 n = 2; }");
    let oneof_type = "{p: {a: Int, b: Int}, n: Int}";
    let pair_a = delimited(1, &number(1, 5));
    let pair_b = delimited(1, &number(2, 6));
    let entry = |key, value: &[u8]| delimited(1, &[number(1, key), delimited(2, value)].concat());
    let list = delimited(6, &[delimited(1, &number(1, 0)), delimited(1, &number(4, 1))].concat());
    let object = delimited(1, &[delimited(1, b"k"), delimited(2, &list)].concat());
    let proto2 =
        "message M { optional int32 n = 1 [default = 4]; repeated group G = 2 { required int32 x = 3; } }";
    let examples = vec![
        (one("int32"), minus_one.clone(), "{v: Int}", r#"{"v":-1}"#),
        (one("int64"), minus_one.clone(), "{v: Long}", r#"{"v":-1}"#),
        (one("uint32"), minus_one.clone(), "{v: Long}", r#"{"v":4294967295}"#),
        (one("uint64"), minus_one.clone(), "{v: Decimal(20,0)}", r#"{"v":18446744073709551615}"#),
        (one("sint32"), minus_one.clone(), "{v: Int}", r#"{"v":-2147483648}"#),
        (one("sint64"), number(1, 3), "{v: Long}", r#"{"v":-2}"#),
        (one("fixed32"), vec![0x0d, 255, 255, 255, 255], "{v: Long}", r#"{"v":4294967295}"#),
        (one("sfixed32"), vec![0x0d, 255, 255, 255, 255], "{v: Int}", r#"{"v":-1}"#),
        (
            one("fixed64"),
            [&[9][..], &[255; 8]].concat(),
            "{v: Decimal(20,0)}",
            r#"{"v":18446744073709551615}"#,
        ),
        (one("sfixed64"), [&[9][..], &[255; 8]].concat(), "{v: Long}", r#"{"v":-1}"#),
        (one("double"), [&[9][..], &[255; 8]].concat(), "{v: Double}", r#"{"v":"NaN"}"#),
        (one("float"), vec![0x0d, 0, 0, 0xc0, 0x3f], "{v: Float}", r#"{"v":1.5}"#),
        (one("bytes"), delimited(1, &[0, 255]), "{v: Bytes}", r#"{"v":"AP8="}"#),
        (one("E"), number(1, 1), "{v: String}", r#"{"v":"ONE"}"#),
        (one("E"), minus_one, "{v: String}", r#"{"v":"-1"}"#),
        (
            file(
                r#"string s = 9 [(confluent.field_meta) = { doc: "d" }]; bool b = 2; E e = 3; optional int32 o = 4;"#,
            ),
            number(77, 1),
            "{s: String, b: Boolean, e: String, o: Int}",
            r#"{"s":"","b":false,"e":"ZERO"}"#,
        ),
        (one("optional int32"), [number(1, 3), number(1, 0)].concat(), "{v: Int}", r#"{"v":0}"#),
        (
            one("repeated int32"),
            [delimited(1, &[1, 2]), number(1, 3)].concat(),
            "{v: [Int]}",
            r#"{"v":[1,2,3]}"#,
        ),
        (one("repeated string"), delimited(1, &[]).repeat(2), "{v: [String]}", r#"{"v":["",""]}"#),
        (
            one("map<sint32, string>"),
            [entry(1, b"x"), delimited(1, &[]), entry(1, b"y")].concat(),
            "{v: <String>}",
            r#"{"v":{"0":"","-1":"y"}}"#,
        ),
        (
            file(
                "repeated VEntry v = 1; message VEntry { option map_entry = true; bool key = 1; string value = 2; }",
            ),
            entry(1, b"x"),
            "{v: <String>}",
            r#"{"v":{"true":"x"}}"#,
        ),
        (oneof.clone(), [pair_a.clone(), pair_b.clone()].concat(), oneof_type, r#"{"p":{"a":5,"b":6}}"#),
        (oneof.clone(), [pair_a.clone(), number(2, 0)].concat(), oneof_type, r#"{"n":0}"#),
        (oneof, [pair_a, number(2, 0), pair_b].concat(), oneof_type, r#"{"p":{"a":0,"b":6}}"#),
        (one("M"), delimited(1, &delimited(1, &[])), "{v: Json}", r#"{"v":{"v":{}}}"#),
        (
            known("Timestamp"),
            delimited(1, &[number(1, 60), number(2, 1)].concat()),
            "{v: Instant}",
            r#"{"v":"1970-01-01T00:01:00.000000001Z"}"#,
        ),
        (known("Duration"), delimited(1, &number(1, 10)), "{v: String}", r#"{"v":"10s"}"#),
        (
            known("Duration"),
            delimited(1, &number(2, -5_000_000_i64 as u64)),
            "{v: String}",
            r#"{"v":"-0.005s"}"#,
        ),
        (known("Int32Value"), delimited(1, &[]), "{v: Int}", r#"{"v":0}"#),
        (known("Empty"), delimited(1, &[]), "{v: Json}", r#"{"v":{}}"#),
        (known("Struct"), delimited(1, &object), "{v: Json}", r#"{"v":{"k":[null,true]}}"#),
        (
            known("Any"),
            delimited(1, &[]),
            "{v: {type_url: String, value: Bytes}}",
            r#"{"v":{"type_url":"","value":""}}"#,
        ),
        (one("google.type.DayOfWeek"), number(1, 7), "{v: String}", r#"{"v":"SUNDAY"}"#),
        (
            one("confluent.type.Decimal"),
            delimited(1, &[delimited(1, &[7]), number(3, i32::MAX as u64)].concat()),
            "{v: String}",
            r#"{"v":"7E-2147483647"}"#,
        ),
        (proto2.to_owned(), vec![0x13, 0x18, 1, 0x14], "{n: Int, g: [{x: Int}]}", r#"{"g":[{"x":1}]}"#),
    ];
    examples
        .into_iter()
        .map(|(text, value, kind, json)| (text, [vec![0], value].concat(), kind, json))
        .collect()
}

pub fn descriptor(text: &str) -> Vec<u8> {
    let mut file = protox_parse::parse("any.proto", text).unwrap();
    file.source_code_info = None;
    file.encode_to_vec()
}

pub fn base64(bytes: &[u8]) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

#[test]
fn each_type_has_its_mapping_from_text_and_from_a_descriptor() {
    for (text, payload, kind, json) in examples() {
        for form in [&text, &base64(&descriptor(&text))] {
            let decoded = decode(&schema(Kind::Protobuf, form), &payload).unwrap();
            assert_eq!(
                (outline(&decoded.kind_of_value).as_str(), as_json(&decoded).as_str()),
                (kind, json),
                "{text}"
            );
        }
    }
}

#[test]
fn message_indexes_are_zigzag_and_a_lone_zero_is_the_first() {
    let text = r#"syntax = "proto3"; message A { bool a = 1; } message B { bool b = 1; }
        message C { map<string, bool> c = 1; message D { bool d = 1; } message E { bool e = 1; } }"#;
    let from_text = schema(Kind::Protobuf, text);
    assert_eq!(shown(&from_text, &[0]), r#"{"a":false}"#);
    assert_eq!(shown(&from_text, &[2, 0]), r#"{"a":false}"#);
    assert_eq!(shown(&from_text, &[2, 4]), r#"{"c":{}}"#);
    assert_eq!(shown(&from_text, &[4, 4, 0]), r#"{"d":false}"#);
    assert_eq!(shown(&from_text, &[4, 4, 2]), r#"{"e":false}"#);
    assert_eq!(shown(&from_text, &[4, 4, 4]), r#"{"e":false}"#);
    // A descriptor has the map's entry before `D`.
    assert_eq!(shown(&schema(Kind::Protobuf, &base64(&descriptor(text))), &[4, 4, 2]), r#"{"d":false}"#);
    for indexes in [&[2, 6][..], &[1], &[2, 1], &[4, 0, 0], &[0xfe, 0xff, 0xff, 0xff, 0x0f, 0, 0]] {
        assert_refused(decode(&from_text, indexes), "message indexes");
    }

    let kind = |payload| decode(&from_text, payload).unwrap().kind_of_value;
    assert!(Arc::ptr_eq(&kind(&[0]), &kind(&[2, 0, 8, 1])));
}

#[test]
fn imports_come_from_references() {
    let references = [
        reference("a.proto", "package p; message A { optional int32 n = 1; }"),
        reference("b.proto", r#"import public "a.proto"; import public "b.proto";"#),
        reference("google/protobuf/empty.proto", "package google.protobuf; message Empty {}"),
    ];
    let text = r#"import "b.proto"; message M { optional p.A a = 1; }"#;
    let payload = [vec![0], delimited(1, &number(1, 2))].concat();
    assert_eq!(
        shown(&Schema::parse(Kind::Protobuf, text, &references).unwrap(), &payload),
        r#"{"a":{"n":2}}"#
    );
    assert_refused(Schema::parse(Kind::Protobuf, text, &[]), "p.A");
}

#[test]
fn a_value_that_breaks_its_schema_is_refused() {
    let schema = schema(Kind::Protobuf, &file("string s = 1; Pair p = 2;"));
    for (value, reason) in [
        (number(1, 1), "wire type"),
        (number(2, 1), "wire type"),
        (number(0, 1), "number 0"),
        (vec![0x1c], "wire type 4"),
        (delimited(1, &[0xff]), "UTF-8"),
    ] {
        assert_refused(decode(&schema, &[vec![0], value].concat()), reason);
    }
}
