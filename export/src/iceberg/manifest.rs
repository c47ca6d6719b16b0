//! A manifest: data files, each with its day and its statistics.
//!
//! Only the exporter's own manifests are read whole and written again, since another engine's may say more than an
//! [`Entry`] holds.

use anyhow::Result;
use apache_avro::types::Value;
use bytes::Bytes;
use serde_json::json;
use uuid::Uuid;

use super::avro::{self, Record, nullable, optional, record, record_type, required};
use super::manifest_list::{Count, DATA, ManifestFile, PartitionSummary};
use super::metadata::{PARTITION_NAME, Snapshot, Spec, StoredSchema};
use crate::data_file::{ColumnStatistics, DataFile};
use crate::day;

const OWN_PREFIX: &str = "tierlog-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub status: Status,
    /// The snapshot that added the file, or deleted it.
    pub snapshot_id: i64,
    /// That of the commit that added the file. Delete files apply to it only from this number on.
    pub sequence_number: i64,
    pub path: String,
    pub file: DataFile,
}

pub fn new_key() -> String {
    format!("metadata/{OWN_PREFIX}{}-m0.avro", Uuid::new_v4())
}

pub fn is_own(manifest: &ManifestFile) -> bool {
    manifest.path.rsplit('/').next().is_some_and(|name| name.starts_with(OWN_PREFIX))
}

pub fn new_data_key(file: &DataFile) -> String {
    let day = day::name(file.day);
    let day = day.as_deref().unwrap_or("null");
    format!("data/{PARTITION_NAME}={day}/{}.parquet", Uuid::new_v4())
}

fn schema(spec: &Spec) -> serde_json::Value {
    let by_column = |id, name, key_id: i32, kind| {
        let fields = vec![required(key_id, "key", "int"), required(key_id + 1, "value", kind)];
        let items = record_type(&format!("k{key_id}_v{}", key_id + 1), fields);
        optional(id, name, json!({"type": "array", "logicalType": "map", "items": items}))
    };
    let date = json!({"type": "int", "logicalType": "date"});
    let partition = spec.fields.iter().map(|field| optional(field.field_id, PARTITION_NAME, date.clone()));
    let file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record_type("r102", partition.collect())),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
    ];
    let entry = vec![
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record_type("r2", file)),
    ];
    record_type("manifest_entry", entry)
}

/// Gives the file, and what the list of `snapshot` says of it.
pub fn write(
    path: String,
    entries: &[Entry],
    snapshot: &Snapshot,
    table_schema: &StoredSchema,
    spec: &Spec,
) -> Result<(ManifestFile, Bytes)> {
    let metadata = [
        ("format-version", "2".to_owned()),
        ("content", "data".to_owned()),
        ("schema", serde_json::to_string(table_schema)?),
        ("schema-id", table_schema.schema_id.to_string()),
        ("partition-spec", serde_json::to_string(&spec.fields)?),
        ("partition-spec-id", spec.spec_id.to_string()),
    ];
    let bytes = avro::write(&schema(spec), &metadata, entries.iter().map(to_avro))?;
    let count = |status| {
        let files = entries.iter().filter(|entry| entry.status == status);
        Count {
            files: files.clone().count() as i32,
            rows: files.map(|entry| entry.file.records as i64).sum(),
        }
    };
    let days = entries.iter().filter_map(|entry| entry.file.day);
    let summary = PartitionSummary {
        contains_null: entries.iter().any(|entry| entry.file.day.is_none()),
        contains_nan: Some(false),
        lower_bound: days.clone().min().map(|day| day.to_le_bytes().into()),
        upper_bound: days.max().map(|day| day.to_le_bytes().into()),
    };
    let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
    let manifest = ManifestFile {
        path,
        bytes: bytes.len() as i64,
        spec_id: spec.spec_id,
        content: DATA,
        sequence_number: snapshot.sequence_number,
        min_sequence_number: live
            .map(|entry| entry.sequence_number)
            .min()
            .unwrap_or(snapshot.sequence_number),
        added_snapshot_id: snapshot.snapshot_id,
        added: count(Status::Added),
        existing: count(Status::Existing),
        deleted: count(Status::Deleted),
        partitions: Some(vec![summary]),
        key_metadata: None,
    };
    Ok((manifest, bytes))
}

fn to_avro(entry: &Entry) -> Value {
    let file = &entry.file;
    let by_column = |value: fn(&ColumnStatistics) -> Option<Value>| {
        let pair =
            |column: &ColumnStatistics| Some(record([("key", column.id.into()), ("value", value(column)?)]));
        nullable(Some(Value::Array(file.statistics.iter().filter_map(pair).collect())))
    };
    let data_file = record([
        ("content", DATA.into()),
        ("file_path", entry.path.as_str().into()),
        ("file_format", "PARQUET".into()),
        ("partition", record([(PARTITION_NAME, nullable(file.day.map(Value::Date)))])),
        ("record_count", file.records.cast_signed().into()),
        ("file_size_in_bytes", file.bytes.cast_signed().into()),
        ("value_counts", by_column(|column| Some(column.values.into()))),
        ("null_value_counts", by_column(|column| column.nulls.map(Value::Long))),
        ("lower_bounds", by_column(|column| column.bounds.as_ref().map(|(lower, _)| lower.clone().into()))),
        ("upper_bounds", by_column(|column| column.bounds.as_ref().map(|(_, upper)| upper.clone().into()))),
    ]);
    // A file that is being added inherits its number from the list.
    let sequence_number = (entry.status != Status::Added).then_some(entry.sequence_number);
    record([
        ("status", (entry.status as i32).into()),
        ("snapshot_id", nullable(Some(entry.snapshot_id))),
        ("sequence_number", nullable(sequence_number)),
        ("file_sequence_number", nullable(sequence_number)),
        ("data_file", data_file),
    ])
}

/// The files that one of the exporter's manifests keeps in the table, as a later manifest would list them.
pub fn read_live(bytes: &[u8], manifest: &ManifestFile) -> Result<Vec<Entry>> {
    let entries = avro::read(bytes, &[], |entry| {
        if entry.number::<i32>("status")? == Status::Deleted as i32 {
            return Ok(None);
        }
        let file = entry.record("data_file")?;
        let path = file.text("file_path")?;
        let file = DataFile {
            day: file.record("partition")?.number(PARTITION_NAME).ok(),
            records: file.number("record_count")?,
            bytes: file.number("file_size_in_bytes")?,
            statistics: read_statistics(file)?,
        };
        let snapshot_id = entry.number("snapshot_id")?;
        let sequence_number = entry.optional_number("sequence_number").unwrap_or(manifest.sequence_number);
        Ok(Some(Entry { status: Status::Existing, snapshot_id, sequence_number, path, file }))
    });
    Ok(entries?.into_iter().flatten().collect())
}

fn read_statistics(file: Record<'_>) -> Result<Vec<ColumnStatistics>> {
    let [values, nulls, lower, upper] = ["value_counts", "null_value_counts", "lower_bounds", "upper_bounds"]
        .map(|name| file.records(name).unwrap_or_default());
    let read = |count: &Record<'_>| {
        let key = count.optional_number("key");
        let [nulls, lower, upper] = [&nulls, &lower, &upper]
            .map(|pairs| pairs.iter().find(|pair| pair.optional_number("key") == key));
        Ok(ColumnStatistics {
            id: count.number("key")?,
            values: count.number("value")?,
            nulls: nulls.and_then(|pair| pair.optional_number("value")),
            bounds: lower
                .and_then(|pair| pair.bytes("value"))
                .zip(upper.and_then(|pair| pair.bytes("value"))),
        })
    };
    values.iter().map(read).collect()
}

/// The paths in any engine's manifest, each with whether its file is deleted.
pub fn read_paths(bytes: &[u8]) -> Result<Vec<(String, bool)>> {
    avro::read(bytes, &[], |entry| {
        let is_deleted = entry.number::<i32>("status")? == Status::Deleted as i32;
        Ok((entry.record("data_file")?.text("file_path")?, is_deleted))
    })
}
