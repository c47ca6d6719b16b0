//! Values that lie about their size or depth, and schemas that explode. Each meets a limit, in little memory, and
//! within the 2 MiB stack of a test's thread.

use tierlog_schemas::limits::{SCHEMA_BYTES, VALUE_DEPTH};
use tierlog_schemas::{Kind, Schema};

use crate::memory::within;
use crate::protobuf::{delimited, file};
use crate::{assert_refused, avro, decode, reference, schema, shown, varint, zigzag};

#[track_caller]
fn assert_value_refused(kind: Kind, text: &str, payload: &[u8], reason: &str) {
    let schema = schema(kind, text);
    assert_refused(within(4 << 20, || decode(&schema, payload)), reason);
}

#[track_caller]
fn assert_schema_refused(kind: Kind, text: &str, reason: &str) {
    assert_refused(within(16 << 20, || Schema::parse(kind, text, &[])), reason);
}

fn array(items: &str) -> String {
    format!(r#"{{"type":"array","items":{items}}}"#)
}

fn joined(count: usize, separator: &str, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect::<Vec<_>>().join(separator)
}

#[test]
fn a_count_or_a_length_is_not_believed() {
    let empty = r#"{"type":"record","name":"R","fields":[]}"#;
    for count in [1 << 24, i64::MAX, i64::MIN] {
        let payload = [zigzag(count), vec![0, 0]].concat();
        for items in [r#""null""#, r#""long""#, empty, r#"{"type":"fixed","name":"F","size":0}"#] {
            assert_value_refused(Kind::Avro, &array(items), &payload, "over its limit");
        }
        assert_value_refused(Kind::Avro, r#"{"type":"map","values":"null"}"#, &payload, "over its limit");
    }
    // No one of these blocks or arrays is too large.
    assert_value_refused(Kind::Avro, &array(r#""null""#), &zigzag(1_000).repeat(100), "over its limit");
    let arrays = [zigzag(100), [zigzag(10_000), vec![0]].concat().repeat(100)].concat();
    assert_value_refused(Kind::Avro, &array(&array(r#""null""#)), &arrays, "over its limit");

    assert_value_refused(Kind::Avro, r#""string""#, &zigzag(i64::MAX), "ends before");
    assert_value_refused(
        Kind::Avro,
        r#"{"type":"fixed","name":"F","size":1000000000000}"#,
        &[],
        "ends before",
    );
    let long_string = [vec![0, 0x0a], varint(u64::MAX)].concat();
    assert_value_refused(Kind::Protobuf, &file("string s = 1;"), &long_string, "ends before");
    let decimal = r#"{"type":"bytes","logicalType":"decimal","precision":1000000}"#;
    assert_value_refused(Kind::Avro, decimal, &[zigzag(100_000), vec![1; 100_000]].concat(), "limit of 128");
}

#[test]
fn empty_values_of_a_wide_type_are_counted_in_full() {
    let fields = joined(1_000, " ", |n| format!("int32 f{n} = {};", n + 1));
    let text = file(&format!("repeated Wide w = 1; message Wide {{ {fields} }}"));
    assert_value_refused(
        Kind::Protobuf,
        &text,
        &[vec![0], delimited(1, &[]).repeat(500)].concat(),
        "over its limit",
    );

    let properties = joined(1_000, ",", |n| format!(r#""f{n}":{{}}"#));
    let text = array(&format!(r#"{{"properties":{{{properties}}}}}"#));
    let document = format!("[{}]", joined(500, ",", |_| "{}".to_owned()));
    assert_value_refused(Kind::Json, &text, document.as_bytes(), "over its limit");
}

#[test]
fn nesting_ends_at_the_limit() {
    let list = |depth| [vec![2; depth - 1], vec![0]].concat();
    assert_eq!(shown(&schema(Kind::Avro, avro::LIST), &list(VALUE_DEPTH)).matches('{').count(), VALUE_DEPTH);
    assert_value_refused(Kind::Avro, avro::LIST, &list(VALUE_DEPTH + 1), "deeper");
    assert_value_refused(Kind::Avro, avro::LIST, &list(100_000), "deeper");
    let endless = r#"{"type":"record","name":"R","fields":[{"name":"r","type":"R","default":{}}]}"#;
    assert_value_refused(Kind::Avro, endless, &[], "deeper");

    let messages = |depth| [vec![0], (1..depth).fold(Vec::new(), |inner, _| delimited(1, &inner))].concat();
    for field in ["M m = 1;", "repeated M m = 1;"] {
        let schema = schema(Kind::Protobuf, &file(field));
        assert_eq!(shown(&schema, &messages(VALUE_DEPTH)).matches('{').count(), VALUE_DEPTH);
        assert_refused(decode(&schema, &messages(2_000)), "deeper");
    }
    let unknown_groups = [vec![0], vec![0x13; 100_000]].concat();
    assert_value_refused(Kind::Protobuf, &file(""), &unknown_groups, "deeper");

    let arrays = |depth| ["[".repeat(depth), "]".repeat(depth)].concat();
    assert_eq!(shown(&schema(Kind::Json, "{}"), arrays(VALUE_DEPTH).as_bytes()), arrays(VALUE_DEPTH));
    assert_value_refused(Kind::Json, "{}", arrays(100_000).as_bytes(), "deeper");
}

/// In each language, `count` types of which each has `width` fields of the one before.
fn chains(count: usize, width: usize) -> [(Kind, String); 3] {
    let record = |n: usize| {
        let inner = n.checked_sub(1).map_or("int".to_owned(), |before| format!("T{before}"));
        let fields = joined(width, ",", |f| format!(r#"{{"name":"f{f}","type":"{inner}"}}"#));
        format!(r#"{{"type":"record","name":"T{n}","fields":[{fields}]}}"#)
    };
    let message = |n: usize| {
        format!(
            "message T{n} {{ {} }}",
            joined(width, " ", |f| format!("optional T{} f{f} = {};", n + 1, f + 1))
        )
    };
    let object = |n: usize| {
        let properties = joined(width, ",", |f| format!(r##""f{f}":{{"$ref":"#/T{}"}}"##, n + 1));
        format!(r#""T{n}":{{"properties":{{{properties}}}}}"#)
    };
    [
        (Kind::Avro, format!("[{}]", joined(count, ",", record))),
        (Kind::Protobuf, format!("{} message T{count} {{}}", joined(count, " ", message))),
        (Kind::Json, format!(r##"{{"$ref":"#/T0",{}}}"##, joined(count, ",", object))),
    ]
}

#[test]
fn a_schema_that_explodes_is_refused() {
    for (kind, text) in chains(8, 2) {
        schema(kind, &text);
    }
    for (kind, text) in chains(30, 2) {
        assert_schema_refused(kind, &text, "more fields than the limit");
    }
    for (kind, text) in chains(500, 1) {
        assert_schema_refused(kind, &text, "deeper than the limit");
    }
}

#[test]
fn a_schema_that_nests_or_goes_on_without_end_is_refused() {
    for kind in [Kind::Avro, Kind::Json] {
        assert_schema_refused(kind, &r#"{"type":"#.repeat(50_000), "recursion limit");
    }
    // As deep as the JSON parser goes, for the Avro library's own recursion.
    let deepest = (0..127).fold(r#""int""#.to_owned(), |items, _| array(&items));
    assert_schema_refused(Kind::Avro, &deepest, "deeper than the limit");
    assert_schema_refused(Kind::Protobuf, &"message M {".repeat(2_000), "recursion limit");
    assert_schema_refused(Kind::Protobuf, &format!("option (o) = {}", "{a:".repeat(50_000)), "end of file");
    let nested = (0..2_000).fold(Vec::new(), |inner, _| delimited(3, &inner));
    assert_schema_refused(Kind::Protobuf, &crate::protobuf::base64(&delimited(4, &nested)), "cannot be read");

    let name = "n".repeat(200_000);
    assert_schema_refused(
        Kind::Avro,
        &format!(r#"{{"type":"enum","name":"E","symbols":["{name}"]}}"#),
        "a name",
    );
    assert_schema_refused(Kind::Json, &format!(r#"{{"properties":{{"{name}":{{}}}}}}"#), "a name");
    assert_schema_refused(Kind::Protobuf, &format!("package {name};"), "a name");
    schema(Kind::Protobuf, &format!("// {name}\n/* {name} */ option o = \"{name}\";{}", " ".repeat(200_000)));

    let half = " ".repeat(SCHEMA_BYTES / 2 + 1);
    assert_refused(Schema::parse(Kind::Json, &half, &[reference("a", &half)]), "over the limit");
}

#[test]
fn aliases_do_not_multiply_an_avro_type() {
    let names = joined(3_000, ",", |n| format!(r#""n{n}""#));
    let text = format!(r#"{{"type":"enum","name":"E","aliases":[{names}],"symbols":[{names}]}}"#);
    within(4 << 20, || schema(Kind::Avro, &text));
}
