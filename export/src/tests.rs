//! Rounds and commits against a directory, and what the other modules' tests share.

use std::path::Path;

use bytes::Bytes;
use clap::Parser;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{Field, Row};
use serde_json::{Value as Json, json};
use tierlog_core::batch::{Batch, BatchBuilder};
use tierlog_core::{Offset, Record};
use tierlog_http::Point;
use tierlog_storage::BucketOptions;

use crate::args::{Args, Decode};
use crate::coverage::Coverage;
use crate::day::DAY_MS;
use crate::decoder::{Decoder, Decoding};
use crate::destination::Destination;
use crate::encode::Encoder;
use crate::location::Location;
use crate::patience::Patience;
use crate::spool::Spool;
use crate::table::{Append, Outcome, Progress, Table};

pub fn destination(path: &Path) -> Destination {
    let mut options = BucketOptions::default();
    options.url = path.display().to_string();
    Destination::connect(&options, Location::parse(&options.url).unwrap(), Patience::default()).unwrap()
}

/// Of records with these times and values.
pub fn spool_of<'a>(records: impl IntoIterator<Item = (i64, &'a [u8])>) -> Spool {
    let mut spool = Spool::new(u64::MAX);
    for (timestamp_ms, value) in records {
        let mut builder = BatchBuilder::new(0);
        assert!(builder.push(&Record::new(value.to_vec()).at(timestamp_ms), usize::MAX));
        let bytes = Bytes::copy_from_slice(builder.finish().unwrap().batch().bytes());
        for view in Batch::first_of(&bytes).unwrap().records(&bytes).unwrap().iter() {
            spool.push(0, &view.unwrap()).unwrap();
        }
    }
    spool
}

/// A file's rows, as Parquet's own reader assembles them. Bytes are shown as text.
pub fn rows(file: Bytes) -> Vec<Json> {
    fn of_row(row: &Row) -> Json {
        row.get_column_iter().map(|(name, field)| (name.clone(), of_field(field))).collect()
    }
    fn of_field(field: &Field) -> Json {
        match field {
            Field::Null => Json::Null,
            Field::Bool(value) => json!(value),
            Field::Long(value) => json!(value),
            Field::Double(value) => json!(value),
            Field::Str(text) => json!(text),
            Field::Bytes(bytes) => json!(String::from_utf8_lossy(bytes.data())),
            Field::Group(row) => of_row(row),
            Field::ListInternal(list) => list.elements().iter().map(of_field).collect(),
            other => json!(other.to_string()),
        }
    }
    let reader = SerializedFileReader::new(file).unwrap();
    reader.get_row_iter(None).unwrap().map(|row| of_row(&row.unwrap())).collect()
}

async fn open(path: &Path, flags: &[&str]) -> Table {
    let args = Args::parse_from(["tierlog-export", "orders", "--to", "unused"].iter().chain(flags));
    let mut table = Table::open(&args, destination(path)).await.unwrap();
    if !table.exists() {
        let progress = Progress {
            topic: "orders".to_owned(),
            topic_id: "1f".to_owned(),
            coverage: Coverage::starting_at(Point::Earliest, &[]),
            decoding: Some(Decoding::Json),
            uses_registry: false,
        };
        table.create(&progress).await.unwrap();
    }
    table
}

/// A round's files, staged and not yet committed.
async fn round(table: &Table, records: &[(i64, &str)]) -> Append {
    let spool = spool_of(records.iter().map(|(ms, value)| (*ms, value.as_bytes())));
    let mut decoder = Decoder::new(Decode::Auto, None, Patience::default()).unwrap();
    let mut progress = table.progress().unwrap();
    progress.coverage.advance(0, 0, progress.coverage.next(0, 0) + spool.records());
    let encoder = Encoder::new(&mut decoder, progress.decoding, table.schema().unwrap()).unwrap();
    let encoded = encoder.encode(&spool, table, 128 << 20).await.unwrap();
    Append { progress, schema: encoded.schema, files: encoded.files, raw_records: encoded.raw.records }
}

async fn files(path: &Path, suffix: &str) -> Vec<Bytes> {
    let destination = destination(path);
    let mut keys = Vec::new();
    for folder in std::fs::read_dir(path).unwrap() {
        let folder = folder.unwrap().file_name().into_string().unwrap();
        keys.extend(destination.list(&folder).await.unwrap().iter().map(|name| format!("{folder}/{name}")));
    }
    keys.sort();
    let keys = keys.iter().filter(|key| key.ends_with(suffix));
    keys.map(|key| std::fs::read(path.join(key)).unwrap().into()).collect()
}

/// Of every Parquet file that is there, whether or not a table refers to it.
async fn values(path: &Path) -> Vec<Json> {
    files(path, ".parquet").await.into_iter().flat_map(rows).map(|row| row["value"].clone()).collect()
}

#[tokio::test]
async fn a_late_field_gives_all_of_a_round_one_schema() {
    let dir = tempfile::tempdir().unwrap();
    let mut table = open(dir.path(), &[]).await;
    table.append(&round(&table, &[(0, r#"{"n": 0}"#)]).await).await.unwrap();
    let records = [(DAY_MS, r#"{"n": 1}"#), (2 * DAY_MS, r#"{"x": 2}"#), (3 * DAY_MS, r#"{"x": 2.5}"#)];
    assert_eq!(round(&table, &records).await.raw_records, 0);
    let later = [json!({"n": 1, "x": null}), json!({"n": null, "x": 2.0}), json!({"n": null, "x": 2.5})];
    assert_eq!(values(dir.path()).await[1..], later);
}

#[tokio::test]
async fn an_empty_object_is_no_tombstone() {
    let dir = tempfile::tempdir().unwrap();
    let table = open(dir.path(), &[]).await;
    assert_eq!(round(&table, &[(0, "{}")]).await.raw_records, 1);
    assert_eq!(round(&table, &[(0, "{}"), (0, r#"{"n": 1}"#)]).await.raw_records, 0);
}

#[tokio::test]
async fn a_stale_exporter_commits_nothing_and_leaves_nothing() {
    for format in ["iceberg", "parquet"] {
        let dir = tempfile::tempdir().unwrap();
        let mut first = open(dir.path(), &["--format", format]).await;
        let mut second = open(dir.path(), &["--format", format]).await;
        let stale = round(&second, &[(0, r#"{"n": 0}"#)]).await;
        let fresh = round(&first, &[(0, r#"{"n": 0}"#), (0, r#"{"n": 1}"#)]).await;
        assert_eq!(first.append(&fresh).await.unwrap(), Outcome::Committed);
        assert_eq!(second.append(&stale).await.unwrap(), Outcome::Superseded);
        assert_eq!(second.progress().unwrap().coverage.next(0, 0), Offset(2));
        assert_eq!(values(dir.path()).await, [json!({"n": 0}), json!({"n": 1})], "{format}");
        assert!(files(dir.path(), ".staged").await.is_empty());
    }
}

#[tokio::test]
async fn the_next_run_publishes_what_a_killed_one_committed() {
    let dir = tempfile::tempdir().unwrap();
    let mut table = open(dir.path(), &["--format", "parquet"]).await;
    let append = round(&table, &[(0, r#"{"n": 0}"#)]).await;
    // A file in the place of the day's folder stops it between the commit and the move.
    let obstacle = dir.path().join("day=1970-01-01");
    std::fs::write(&obstacle, "").unwrap();
    let version = dir.path().join("_tierlog/v2.json");
    let is_committed = async {
        while !version.exists() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = table.append(&append) => {}
        () = is_committed => {}
    }
    std::fs::remove_file(obstacle).unwrap();
    open(dir.path(), &["--format", "parquet"]).await;
    assert_eq!(values(dir.path()).await, [json!({"n": 0})]);
}

#[tokio::test]
async fn following_piles_up_nothing() {
    for format in ["iceberg", "parquet"] {
        let dir = tempfile::tempdir().unwrap();
        let mut table = open(dir.path(), &["--format", format, "--follow", "--keep-snapshots", "1"]).await;
        for number in 0..40 {
            let append = round(&table, &[(number / 25 * DAY_MS, &json!({"n": number}).to_string())]).await;
            assert_eq!(table.append(&append).await.unwrap(), Outcome::Committed);
            table.maintain(&append).await;
        }
        let mut numbers =
            Vec::from_iter(values(dir.path()).await.iter().map(|value| value["n"].as_i64().unwrap()));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..40), "{format}");
        assert!(files(dir.path(), ".parquet").await.len() <= 5, "{format}");
        assert!(files(dir.path(), ".avro").await.len() <= 9, "{format}");
        assert_eq!(files(dir.path(), ".json").await.len(), 20, "{format}");
    }
}

/// Commits the next version of an Iceberg table's metadata, as another engine would.
fn edit_metadata(path: &Path, edit: impl FnOnce(&mut Json)) {
    let version = |number: u64| path.join(format!("metadata/v{number}.metadata.json"));
    let number = std::fs::read_to_string(path.join("metadata/version-hint.text")).unwrap().parse().unwrap();
    let mut metadata = serde_json::from_slice(&std::fs::read(version(number)).unwrap()).unwrap();
    edit(&mut metadata);
    std::fs::write(version(number + 1), metadata.to_string()).unwrap();
}

async fn append_one_by_one(table: &mut Table, numbers: std::ops::Range<i64>) {
    table.refresh().await.unwrap();
    for number in numbers {
        let append = round(table, &[(0, &json!({"n": number}).to_string())]).await;
        assert_eq!(table.append(&append).await.unwrap(), Outcome::Committed);
        table.maintain(&append).await;
    }
}

#[tokio::test]
async fn a_tag_keeps_its_own_files_and_no_others() {
    let dir = tempfile::tempdir().unwrap();
    let mut table = open(dir.path(), &["--keep-snapshots", "1"]).await;
    append_one_by_one(&mut table, 0..2).await;
    let tagged = [files(dir.path(), ".avro").await, files(dir.path(), ".parquet").await].concat();
    edit_metadata(dir.path(), |metadata| {
        metadata["refs"]["audit"] = json!({"type": "tag", "snapshot-id": metadata["current-snapshot-id"]});
    });
    append_one_by_one(&mut table, 2..21).await;
    let left = files(dir.path(), "").await;
    assert!(tagged.iter().all(|file| left.contains(file)));
    assert_eq!(values(dir.path()).await.len(), 21 + 2);
}

#[tokio::test]
async fn a_rollback_to_another_engines_snapshot_takes_the_progress_back_or_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut table = open(dir.path(), &[]).await;
    append_one_by_one(&mut table, 0..1).await;
    edit_metadata(dir.path(), |metadata| {
        metadata["snapshots"][0]["summary"] = json!({"operation": "delete"})
    });
    append_one_by_one(&mut table, 1..3).await;
    edit_metadata(dir.path(), |metadata| {
        metadata["refs"]["main"]["snapshot-id"] = metadata["snapshots"][0]["snapshot-id"].clone();
    });
    table.refresh().await.unwrap();
    assert_eq!(table.progress().unwrap().coverage.next(0, 0), Offset(1));

    edit_metadata(dir.path(), |metadata| drop(metadata["snapshots"].as_array_mut().unwrap().remove(1)));
    table.refresh().await.unwrap();
    assert!(table.progress().unwrap_err().to_string().contains("rolled back"));
}
