//! The types that are taken from a JSON Schema, and how a document is sorted into them.

use tierlog_schemas::{Kind, Schema, Value};

use crate::{assert_refused, decode, outline, reference, schema, shown};

/// A schema, a document, its type, and its typed value as JSON.
pub fn examples() -> Vec<(String, Vec<u8>, &'static str, &'static str)> {
    let object = r#"{"properties":{"z":{"type":"integer"},"a":{"type":["string","null"]}}}"#;
    let object_type = "{z: Long, a: String, _other: Json}";
    let tree = r##"{"type":"object","additionalProperties":false,"properties":{"kids":{"type":"array","items":{"$ref":"#"}}}}"##;
    let examples = [
        ("true", "[1, {}]", "Json", "[1,{}]"),
        (r#"{"type":"boolean"}"#, "false", "Boolean", "false"),
        (r#"{"type":"integer"}"#, "-9223372036854775808", "Long", "-9223372036854775808"),
        (r#"{"type":"integer"}"#, "2.0e1", "Long", "20"),
        (r#"{"type":"number"}"#, "2", "Double", "2.0"),
        (r#"{"enum":["a"]}"#, r#""\u0061""#, "String", r#""a""#),
        (r#"{"type":["integer","string"]}"#, "1", "Json", "1"),
        (r#"{"oneOf":[{"type":"null"},{"type":"integer"}]}"#, "null", "Long", "null"),
        (r#"{"anyOf":[{"type":"string"},{"type":"integer"}]}"#, "1", "Json", "1"),
        (r#"{"type":"array","items":{"type":"integer"}}"#, "[1,null]", "[Long]", "[1,null]"),
        (r#"{"type":"array","items":[{"type":"integer"}]}"#, r#"[1,"a"]"#, "[Json]", r#"[1,"a"]"#),
        (r#"{"type":"object"}"#, r#"{"a":1}"#, "Json", r#"{"a":1}"#),
        (
            r#"{"type":"object","additionalProperties":{"type":"integer"}}"#,
            r#"{"a":1,"a":2}"#,
            "<Long>",
            r#"{"a":2}"#,
        ),
        (object, r#"{"a":"x","z":1}"#, object_type, r#"{"z":1,"a":"x"}"#),
        (object, r#"{"\"":[1e400],"z":1,"b":2}"#, object_type, r#"{"z":1,"_other":{"\"":[1e400],"b":2}}"#),
        (
            r#"{"properties":{"_other":{}}}"#,
            r#"{"a":1}"#,
            "{_other: Json, __other: Json}",
            r#"{"__other":{"a":1}}"#,
        ),
        (tree, r#"{"kids":[{"kids":[]}]}"#, "{kids: [Json]}", r#"{"kids":[{"kids":[]}]}"#),
        (r##"{"$ref":"#/$defs/a~1b%20c","$defs":{"a/b c":{"type":"integer"}}}"##, "1", "Long", "1"),
        (r##"{"$ref":"#"}"##, "1", "Json", "1"),
        (r#"{"$ref":"not-a-reference.json"}"#, "1", "Json", "1"),
    ];
    examples
        .into_iter()
        .map(|(text, document, kind, json)| (text.to_owned(), document.into(), kind, json))
        .collect()
}

#[test]
fn each_type_has_its_mapping() {
    for (text, document, kind, json) in examples() {
        let decoded = decode(&schema(Kind::Json, &text), &document).unwrap();
        let mut typed = Vec::new();
        decoded.value.write_json(&decoded.kind_of_value, &mut typed);
        assert_eq!(
            (outline(&decoded.kind_of_value).as_str(), str::from_utf8(&typed).unwrap()),
            (kind, json),
            "{text}"
        );
    }
}

#[test]
fn a_document_is_shown_as_written_but_on_one_line() {
    let schema = schema(Kind::Json, r#"{"properties":{"a":{"type":"number"}}}"#);
    let document = b"{ \"b\": \"x \\\" [\\\\\",\n \"a\": 12345678901234567890.10 }\n";
    assert_eq!(shown(&schema, document), r#"{"b":"x \" [\\","a":12345678901234567890.10}"#);
}

#[test]
fn a_ref_leads_into_a_reference_by_name_or_by_id() {
    let references = [reference(
        "one",
        r##"{"$id":"urn:x/ids.json","$defs":{"id":{"$ref":"#/$defs/n"},"n":{"type":"integer"}}}"##,
    )];
    for name in ["one", "urn:x/ids.json", "./ids.json"] {
        let text = format!(r#"{{"$id":"urn:x/root.json","$ref":"{name}#/$defs/id"}}"#);
        let schema = Schema::parse(Kind::Json, &text, &references).unwrap();
        assert_eq!(decode(&schema, b"7").unwrap().value, Value::Long(7));
    }
}

#[test]
fn a_document_that_does_not_fit_is_refused() {
    for (text, document, reason) in [
        ("{}", "1 2", "not JSON"),
        ("{}", "", "not JSON"),
        (r#"{"type":"integer"}"#, "1.5", "not an integer"),
        (r#"{"type":"integer"}"#, "9223372036854775808", "not an integer"),
        (r#"{"type":"number"}"#, r#""1""#, "not a number"),
        (r#"{"type":"array"}"#, "{}", "not an array"),
        (r#"{"properties":{"a":{"type":"string"}}}"#, r#"{"a":1}"#, "not a string"),
        (r#"{"properties":{"a":{}},"additionalProperties":false}"#, r#"{"b":1}"#, "forbids"),
    ] {
        assert_refused(decode(&schema(Kind::Json, text), document.as_bytes()), reason);
    }
}
