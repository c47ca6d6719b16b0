//! What goes into columns is compared with what Parquet's own record reader assembles from the file.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value as Json, json};

use super::*;
use crate::data_file::{self, DataFile, FileWriter};
use crate::schema::{Schema, Shape};
use crate::tests::{rows, spool_of};

fn layout_for(samples: &[&str]) -> Arc<Layout> {
    let mut schema = Schema::base();
    for sample in samples {
        schema.evolve(&Shape::of_json(sample).unwrap(), 9).unwrap();
    }
    Arc::new(Layout::new(&schema).unwrap())
}

/// A row group for each `group_rows` values. One that does not fit is kept raw.
fn write(layout: &Arc<Layout>, values: &[String], group_rows: usize) -> (DataFile, Bytes) {
    let spool = spool_of(values.iter().map(|value| (0, value.as_bytes())));
    let mut columns = Columns::new(layout);
    let mut writer = FileWriter::new(Some(0), layout.clone()).unwrap();
    for block in 0..spool.days()[0].1 {
        for record in spool.read(Some(0), block, &mut Vec::new()).unwrap() {
            let json = str::from_utf8(record.value.unwrap()).unwrap();
            let fits = columns.begin_row(layout, &Value::Json(json)).is_ok();
            if !fits {
                columns.begin_row(layout, &Value::Null).unwrap();
            }
            columns.end_row(layout, &record, record.value.filter(|_| !fits)).unwrap();
            if columns.rows() == group_rows {
                writer.write(&mut columns).unwrap();
            }
        }
    }
    writer.write(&mut columns).unwrap();
    writer.finish().unwrap()
}

/// For a layout whose `value` is primitive.
fn write_scalars(layout: &Arc<Layout>, scalars: &[Scalar<'_>]) -> (DataFile, Bytes) {
    let mut columns = Columns::new(layout);
    columns.cell_limit = usize::MAX;
    let spool = spool_of(scalars.iter().map(|_| (0, &b""[..])));
    for (record, scalar) in spool.read(Some(0), 0, &mut Vec::new()).unwrap().zip(scalars) {
        columns.push_scalar(layout.value.as_ref().unwrap(), 0, *scalar).unwrap();
        columns.end_row(layout, &record, None).unwrap();
    }
    let mut writer = FileWriter::new(Some(0), layout.clone()).unwrap();
    writer.write(&mut columns).unwrap();
    writer.finish().unwrap()
}

fn random_value(random: &mut fastrand::Rng) -> Json {
    fn maybe(random: &mut fastrand::Rng, make: impl FnOnce(&mut fastrand::Rng) -> Json) -> Json {
        if random.u8(..5) == 0 { Json::Null } else { make(random) }
    }
    fn list(random: &mut fastrand::Rng, make: fn(&mut fastrand::Rng) -> Json) -> Json {
        maybe(random, |random| (0..random.usize(..4)).map(|_| maybe(random, make)).collect())
    }
    json!({
        "flag": maybe(random, |random| random.bool().into()),
        "items": list(random, |random| json!({
            "grid": list(random, |random| list(random, |random| random.i64(..).into())),
            "name": maybe(random, |random| "é\"".repeat(random.usize(..3)).into()),
        })),
        "place": maybe(random, |random| json!({"x": maybe(random, |random| random.f64().into())})),
    })
}

#[test]
fn nested_values_come_back_among_misfits_and_after_a_merge() {
    let layout =
        layout_for(&[r#"{"place": {"x": 0.5}, "items": [{"name": "", "grid": [[1]]}], "flag": true}"#]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut values = Vec::new();
    let mut expected = Vec::new();
    for _ in 0..4000 {
        let value = random_value(&mut random);
        let text = value.to_string();
        // Each of these fails only after part of the value has gone into the columns.
        let misfit = match random.u8(..12) {
            0 => Some(text[..random.usize(1..10)].to_owned()),
            1 => Some(format!(r#"{}, "flag": true}}"#, &text[..text.len() - 1])),
            2 => Some(r#"{"items": [{"name": "a", "grid": [[1, 2], [3, "4"]]}]}"#.to_owned()),
            3 => Some(format!("{text} x")),
            _ => None,
        };
        expected.push(if misfit.is_some() { (Json::Null, json!(misfit)) } else { (value, Json::Null) });
        values.push(misfit.unwrap_or(text));
    }
    let files = [write(&layout, &values[..500], 70).1, write(&layout, &values[500..], 3000).1];
    let read = |file: &Bytes| {
        Vec::from_iter(rows(file.clone()).iter().map(|row| (row["value"].clone(), row["raw_value"].clone())))
    };
    assert!(files.iter().flat_map(read).eq(expected.clone()));
    let (_, merged) = data_file::merge(Some(0), &layout, files.into()).unwrap();
    assert!(read(&merged) == expected);
}

#[test]
fn a_merge_gives_old_rows_the_fields_that_were_added_since() {
    let samples = [
        r#"{"items": [{"grid": [[1]]}], "place": {"x": 0.5}}"#,
        r#"{"items": [{"name": "", "more": [{"deep": 1}]}], "flag": true, "place": {"y": {"z": 1}}}"#,
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut values = vec!["broken".to_owned()];
    for _ in 0..600 {
        let mut value = random_value(&mut random);
        value["flag"] = Json::Null;
        for item in value["items"].as_array_mut().into_iter().flatten().filter(|item| item.is_object()) {
            item["name"] = Json::Null;
        }
        values.push(value.to_string());
    }
    let layout = layout_for(&samples);
    let old = write(&layout_for(&samples[..1]), &values, 500).1;
    let (_, merged) = data_file::merge(Some(0), &layout, vec![old]).unwrap();
    assert!(rows(merged) == rows(write(&layout, &values, 500).1));
}

#[test]
fn a_merge_does_not_drop_a_column_that_was_renamed() {
    let mut schema = Schema::base();
    schema.evolve(&Shape::of_json(r#"{"n": 1}"#).unwrap(), 9).unwrap();
    let old = write(&Arc::new(Layout::new(&schema).unwrap()), &[r#"{"n": 1}"#.to_owned()], 1).1;
    schema.fields[5].name = "payload".to_owned();
    let merged = data_file::merge(Some(0), &Arc::new(Layout::new(&schema).unwrap()), vec![old]);
    assert!(merged.unwrap_err().to_string().contains("renamed"));
}

#[test]
fn a_merge_widens_what_was_promoted() {
    let decimal = |precision| Primitive::Decimal { precision, scale: 2 };
    let digits = Scalar::Decimal { digits: -12_345, scale: 2 };
    for (old, new, scalar) in [
        (Primitive::Int, Primitive::Long, Scalar::Integer(-7)),
        (Primitive::Float, Primitive::Double, Scalar::Float(0.5)),
        (decimal(9), decimal(18), digits),
        (decimal(9), decimal(19), digits),
        (decimal(18), decimal(38), digits),
        (decimal(20), decimal(38), digits),
    ] {
        let [(_, old), (layout, new)] = [old, new].map(|kind| {
            let mut schema = Schema::base();
            schema.evolve(&Shape::Primitive(kind), 9).unwrap();
            let layout = Arc::new(Layout::new(&schema).unwrap());
            let (_, file) = write_scalars(&layout, &[scalar]);
            (layout, file)
        });
        assert_eq!(rows(data_file::merge(Some(0), &layout, vec![old]).unwrap().1), rows(new));
    }
}

#[test]
fn a_number_goes_only_where_it_is_held_exactly() {
    let layout = layout_for(&[r#"{"long": 1, "double": 0.5}"#]);
    for (json, fits) in [
        (r#"{"long": 2.0, "double": 9007199254740992}"#, true),
        (r#"{"long": 2.5}"#, false),
        (r#"{"long": 9223372036854775807}"#, true),
        (r#"{"long": 9223372036854775808}"#, false),
        (r#"{"long": -9223372036854775809}"#, false),
        (r#"{"double": 9007199254740993}"#, false),
    ] {
        assert_eq!(Columns::new(&layout).begin_row(&layout, &Value::Json(json)).is_ok(), fits, "{json}");
    }
}

#[test]
fn a_small_value_cannot_take_endless_cells() {
    let fields: Vec<String> = (0..900).map(|number| format!(r#""f{number}": 1"#)).collect();
    let layout = layout_for(&[&format!(r#"{{"list": [{{{}}}]}}"#, fields.join(","))]);
    let json = format!(r#"{{"list": [{}]}}"#, ["{}"; 2000].join(","));
    let mut columns = Columns::new(&layout);
    assert!(columns.begin_row(&layout, &Value::Json(&json)).unwrap_err().0.contains("cells"));
    assert_eq!(columns.bytes(), 0);
}

#[test]
fn bounds_span_all_row_groups() {
    let layout = layout_for(&[r#"{"n": 1, "s": ""}"#]);
    let long = "z".repeat(100);
    let values =
        [json!({"n": 256, "s": "b"}), json!({}), json!({"n": -1, "s": long}), json!({"n": 2, "s": "a"})];
    let (file, _) = write(&layout, &values.map(|value| value.to_string()), 1);
    let column = |id| file.statistics.iter().find(|column| column.id == id).unwrap().clone();
    assert_eq!(column(11).bounds, Some(((-1i64).to_le_bytes().into(), 256i64.to_le_bytes().into())));
    assert_eq!((column(11).values, column(11).nulls), (4, Some(1)));
    let (lower, upper) = column(12).bounds.unwrap();
    assert!(lower == b"a" && upper.len() < long.len() && upper[..] > *long.as_bytes());
}

#[test]
fn a_column_with_a_nan_has_no_bounds() {
    let mut schema = Schema::base();
    schema.evolve(&Shape::Primitive(Primitive::Double), 9).unwrap();
    let layout = Arc::new(Layout::new(&schema).unwrap());
    for (values, has_bounds) in [([1.0, 2.0], true), ([1.0, f64::NAN], false)] {
        let file = write_scalars(&layout, &values.map(Scalar::Double)).0;
        let column = file.statistics.iter().find(|column| column.id == 10).unwrap();
        assert_eq!(column.bounds.is_some(), has_bounds);
    }
}
