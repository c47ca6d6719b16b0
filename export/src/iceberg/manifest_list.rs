//! A snapshot's list of manifests. Those of other engines pass through it unchanged.

use anyhow::Result;
use apache_avro::types::Value;
use bytes::Bytes;
use serde_json::json;

use super::avro::{self, Record, nullable, optional, record, record_type, required};
use super::metadata::Snapshot;

/// What a manifest's `content` is if it lists data files, and not delete files.
pub const DATA: i32 = 0;

const COUNTS: [(i64, &str); 3] =
    [(504, "added_files_count"), (505, "existing_files_count"), (506, "deleted_files_count")];

#[derive(Clone, Debug, PartialEq)]
pub struct ManifestFile {
    pub path: String,
    pub bytes: i64,
    pub spec_id: i32,
    pub content: i32,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    pub added: Count,
    pub existing: Count,
    pub deleted: Count,
    pub partitions: Option<Vec<PartitionSummary>>,
    pub key_metadata: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub files: i32,
    pub rows: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower_bound: Option<Vec<u8>>,
    pub upper_bound: Option<Vec<u8>>,
}

impl ManifestFile {
    pub fn live_files(&self) -> i64 {
        i64::from(self.added.files) + i64::from(self.existing.files)
    }
}

fn schema() -> serde_json::Value {
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let summaries = json!({"type": "array", "element-id": 508, "items": record_type("r508", summary)});
    let fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", summaries),
        optional(519, "key_metadata", "bytes"),
    ];
    record_type("manifest_file", fields)
}

pub fn write(snapshot: &Snapshot, manifests: &[ManifestFile]) -> Result<Bytes> {
    let metadata = [
        ("format-version", "2".to_owned()),
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", snapshot.parent_snapshot_id.map_or("null".to_owned(), |id| id.to_string())),
        ("sequence-number", snapshot.sequence_number.to_string()),
    ];
    avro::write(&schema(), &metadata, manifests.iter().map(to_avro))
}

fn to_avro(manifest: &ManifestFile) -> Value {
    let summary = |summary: &PartitionSummary| {
        record([
            ("contains_null", summary.contains_null.into()),
            ("contains_nan", nullable(summary.contains_nan)),
            ("lower_bound", nullable(summary.lower_bound.clone())),
            ("upper_bound", nullable(summary.upper_bound.clone())),
        ])
    };
    let partitions = manifest.partitions.as_ref().map(|all| Value::Array(all.iter().map(summary).collect()));
    record([
        ("manifest_path", manifest.path.as_str().into()),
        ("manifest_length", manifest.bytes.into()),
        ("partition_spec_id", manifest.spec_id.into()),
        ("content", manifest.content.into()),
        ("sequence_number", manifest.sequence_number.into()),
        ("min_sequence_number", manifest.min_sequence_number.into()),
        ("added_snapshot_id", manifest.added_snapshot_id.into()),
        ("added_files_count", manifest.added.files.into()),
        ("existing_files_count", manifest.existing.files.into()),
        ("deleted_files_count", manifest.deleted.files.into()),
        ("added_rows_count", manifest.added.rows.into()),
        ("existing_rows_count", manifest.existing.rows.into()),
        ("deleted_rows_count", manifest.deleted.rows.into()),
        ("partitions", nullable(partitions)),
        ("key_metadata", nullable(manifest.key_metadata.clone())),
    ])
}

pub fn read(file: &[u8]) -> Result<Vec<ManifestFile>> {
    let summary = |summary: Record<'_>| PartitionSummary {
        contains_null: summary.flag("contains_null").unwrap_or(true),
        contains_nan: summary.flag("contains_nan"),
        lower_bound: summary.bytes("lower_bound"),
        upper_bound: summary.bytes("upper_bound"),
    };
    avro::read(file, &COUNTS, |manifest| {
        let count = |status: &str| {
            let files = manifest.number(&format!("{status}_files_count"))?;
            anyhow::Ok(Count { files, rows: manifest.number(&format!("{status}_rows_count"))? })
        };
        Ok(ManifestFile {
            path: manifest.text("manifest_path")?,
            bytes: manifest.number("manifest_length")?,
            spec_id: manifest.number("partition_spec_id")?,
            content: manifest.number("content")?,
            sequence_number: manifest.number("sequence_number")?,
            min_sequence_number: manifest.number("min_sequence_number")?,
            added_snapshot_id: manifest.number("added_snapshot_id")?,
            added: count("added")?,
            existing: count("existing")?,
            deleted: count("deleted")?,
            partitions: manifest.records("partitions").map(|all| all.into_iter().map(summary).collect()),
            key_metadata: manifest.bytes("key_metadata"),
        })
    })
}
