//! A table's metadata, and the changes that are made to it. It does no I/O.
//!
//! Whatever else another engine has written in it is kept as it is.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::schema::{Field, Schema, TIMESTAMP};
use crate::table::{KEPT_VERSIONS, Progress};

pub const MAIN: &str = "main";
pub const TOPIC_ID: &str = "tierlog.topic-id";
pub const PROGRESS: &str = "tierlog.progress";
/// In a snapshot whose parent is another engine's: the progress as of that parent.
pub const PARENT_PROGRESS: &str = "tierlog.parent-progress";
pub const PARTITION_NAME: &str = "timestamp_day";
const FIRST_PARTITION_FIELD_ID: i32 = 1000;

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    pub format_version: u8,
    pub table_uuid: String,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    pub current_schema_id: i32,
    pub schemas: Vec<StoredSchema>,
    pub partition_specs: Vec<Spec>,
    #[serde(default)]
    pub properties: Properties,
    /// Some engines write -1 for none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub snapshots: Vec<Snapshot>,
    #[serde(default)]
    pub refs: BTreeMap<String, Reference>,
    #[serde(default)]
    snapshot_log: Vec<Value>,
    #[serde(default)]
    metadata_log: Vec<Value>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct StoredSchema {
    pub schema_id: i32,
    pub fields: Vec<Field>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    pub source_id: i32,
    pub field_id: i32,
    pub name: String,
    pub transform: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    #[serde(default)]
    pub summary: Properties,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Reference {
    pub snapshot_id: i64,
    /// Its type, and how long its snapshots are kept.
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// One commit.
pub struct Update {
    /// With the table's highest column id from then on.
    pub schema: Option<(StoredSchema, i32)>,
    pub snapshot: Snapshot,
    pub properties: Properties,
    pub expired: Vec<i64>,
}

impl StoredSchema {
    fn new(schema_id: i32, fields: Vec<Field>) -> Self {
        Self { schema_id, fields, other: Map::from_iter([("type".to_owned(), "struct".into())]) }
    }
}

impl Metadata {
    /// That of a table with no rows.
    pub fn new(location: String, progress: &Progress) -> Result<Self> {
        let schema = Schema::base();
        let day = PartitionField {
            source_id: schema.column(TIMESTAMP).expect("it is a base column").id,
            field_id: FIRST_PARTITION_FIELD_ID,
            name: PARTITION_NAME.to_owned(),
            transform: "day".to_owned(),
        };
        let properties = [
            ("tierlog.topic", progress.topic.clone()),
            (TOPIC_ID, progress.topic_id.clone()),
            (PROGRESS, serde_json::to_string(progress)?),
            ("write.parquet.compression-codec", "zstd".to_owned()),
            ("write.metadata.delete-after-commit.enabled", "true".to_owned()),
            ("write.metadata.previous-versions-max", (KEPT_VERSIONS - 1).to_string()),
        ];
        Ok(serde_json::from_value(json!({
            "format-version": 2,
            "table-uuid": uuid::Uuid::new_v4(),
            "location": location,
            "last-updated-ms": tierlog_core::now_ms(),
            "last-column-id": schema.last_column_id,
            "current-schema-id": 0,
            "schemas": [StoredSchema::new(0, schema.fields)],
            "default-spec-id": 0,
            "partition-specs": [Spec { spec_id: 0, fields: vec![day] }],
            "last-partition-id": FIRST_PARTITION_FIELD_ID,
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": BTreeMap::from(properties),
        }))?)
    }

    /// Reads the metadata of a table that an exporter made, and refuses any other.
    pub fn parse(json: Value) -> Result<Self> {
        ensure!(json["properties"].get(PROGRESS).is_some(), "it holds another table, which no exporter made");
        let version = &json["format-version"];
        ensure!(version == 2, "the table has Iceberg's format version {version}, and only 2 can be added to");
        let mut json = json;
        // Some catalogs write null for what is absent.
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        serde_json::from_value(json).context("cannot read the table's metadata")
    }

    pub fn stored_schema(&self) -> Result<&StoredSchema> {
        let current = self.schemas.iter().find(|schema| schema.schema_id == self.current_schema_id);
        current.context("the table lacks its current schema")
    }

    pub fn schema(&self) -> Result<Schema> {
        Ok(Schema { fields: self.stored_schema()?.fields.clone(), last_column_id: self.last_column_id })
    }

    /// The current schema with other fields, under a new id.
    pub fn next_schema(&self, fields: Vec<Field>) -> Result<StoredSchema> {
        let highest = self.schemas.iter().map(|schema| schema.schema_id).max().unwrap_or(0);
        Ok(StoredSchema { schema_id: highest.saturating_add(1), fields, ..self.stored_schema()?.clone() })
    }

    /// The partitioning by day. It stays valid for new files when an engine makes another the default.
    pub fn spec(&self) -> Result<&Spec> {
        let timestamp = self.stored_schema()?.fields.iter().find(|field| field.name == TIMESTAMP);
        let is_by_day = |spec: &&Spec| matches!(&spec.fields[..], [only] if only.transform == "day" && Some(only.source_id) == timestamp.map(|it| it.id));
        self.partition_specs.iter().find(is_by_day).context("the table is no longer partitioned by day")
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id)
    }

    pub fn current_id(&self) -> Option<i64> {
        self.refs.get(MAIN).map(|main| main.snapshot_id).or(self.current_snapshot_id).filter(|id| *id != -1)
    }

    pub fn current(&self) -> Result<Option<&Snapshot>> {
        self.current_id()
            .map(|id| self.snapshot(id).context("the table lacks its current snapshot"))
            .transpose()
    }

    /// The current snapshot, and those before it as far as they are kept.
    pub fn ancestors(&self) -> impl Iterator<Item = &Snapshot> {
        let current = self.current_id().and_then(|id| self.snapshot(id));
        let parent = |snapshot: &&Snapshot| self.snapshot(snapshot.parent_snapshot_id?);
        std::iter::successors(current, parent).take(self.snapshots.len())
    }

    pub fn progress(&self) -> Result<Progress> {
        let progress = serde_json::from_str(self.stored_progress()?);
        progress.context("cannot read the table's progress; a later release may have written it")
    }

    /// The progress is in each of the exporter's snapshots, so that a rollback takes it back with the rows. It is also
    /// a property, for when other engines have expired all of those. But no rollback takes a property back.
    pub fn stored_progress(&self) -> Result<&String> {
        let mut oldest = None;
        for ancestor in self.ancestors() {
            let mut children =
                self.snapshots.iter().filter(|it| it.parent_snapshot_id == Some(ancestor.snapshot_id));
            let from_child = || children.find_map(|child| child.summary.get(PARENT_PROGRESS));
            if let Some(stored) = ancestor.summary.get(PROGRESS).or_else(from_child) {
                return Ok(stored);
            }
            oldest = Some(ancestor.sequence_number);
        }
        ensure!(
            !self
                .snapshots
                .iter()
                .any(|it| it.summary.contains_key(PROGRESS) && Some(it.sequence_number) > oldest),
            "the table has been rolled back to a snapshot whose progress is not known; undo that, or export to a new --to"
        );
        self.properties.get(PROGRESS).context("the table has lost its progress")
    }

    /// The `main` branch, moved to a snapshot.
    pub fn main_at(&self, snapshot_id: i64) -> Reference {
        let new = || Map::from_iter([("type".to_owned(), "branch".into())]);
        Reference { snapshot_id, other: self.refs.get(MAIN).map_or_else(new, |main| main.other.clone()) }
    }

    /// What a catalog would make of an update. `own_path` is where this version is stored.
    pub fn updated(&self, update: &Update, own_path: &str) -> Self {
        let mut next = self.clone();
        let Snapshot { snapshot_id, timestamp_ms, sequence_number, .. } = update.snapshot;
        if let Some((schema, last_column_id)) = &update.schema {
            next.schemas.push(schema.clone());
            next.current_schema_id = schema.schema_id;
            next.last_column_id = *last_column_id;
        }
        next.properties.extend(update.properties.clone());
        next.snapshots.push(update.snapshot.clone());
        next.refs.insert(MAIN.to_owned(), self.main_at(snapshot_id));
        next.current_snapshot_id = Some(snapshot_id);
        next.last_sequence_number = sequence_number;
        next.last_updated_ms = timestamp_ms;
        next.snapshot_log.push(json!({"snapshot-id": snapshot_id, "timestamp-ms": timestamp_ms}));
        next.metadata_log.push(json!({"metadata-file": own_path, "timestamp-ms": self.last_updated_ms}));
        next.metadata_log.drain(..next.metadata_log.len().saturating_sub(KEPT_VERSIONS as usize - 1));

        let is_expired =
            |entry: &Value| entry["snapshot-id"].as_i64().is_some_and(|id| update.expired.contains(&id));
        next.snapshots.retain(|snapshot| !update.expired.contains(&snapshot.snapshot_id));
        // With a hole in the log, a query as of a time in that hole would be given the wrong snapshot.
        next.snapshot_log.drain(..next.snapshot_log.iter().rposition(is_expired).map_or(0, |last| last + 1));
        for key in ["statistics", "partition-statistics"] {
            if let Some(Value::Array(files)) = next.other.get_mut(key) {
                files.retain(|file| !is_expired(file));
            }
        }
        next
    }
}
