//! Writing a snapshot's manifests and their list.

use anyhow::{Result, ensure};
use uuid::Uuid;

use super::manifest::{self, Entry, Status};
use super::manifest_list::{self, DATA, ManifestFile};
use super::metadata::{Metadata, PARENT_PROGRESS, PROGRESS, Properties, Snapshot, Update};
use super::reader::{FULL_MANIFEST_FILES, Reader, is_open};
use crate::schema::Schema;
use crate::table::{Progress, Staged};

/// Each commit adds a manifest, and a query reads them all. So they are merged when there are this many.
const MAX_OPEN_MANIFESTS: usize = 8;

pub struct Change<'a> {
    pub progress: &'a Progress,
    pub schema: &'a Schema,
    pub added: &'a [Staged],
    /// The paths of files in open manifests, whose rows are all in `added`.
    pub replaced: &'a [String],
    pub raw_records: u64,
}

impl Change<'_> {
    /// Whether it may be committed to the table as it is `now`, having been made for the table as it was `then`.
    pub fn still_applies(&self, then: &Metadata, now: &Metadata) -> Result<bool> {
        // Any other commit may have deleted rows from the files that were merged, and they would come back.
        let is_merge_safe = self.replaced.is_empty() || now.current_id() == then.current_id();
        Ok(is_merge_safe
            && now.table_uuid == then.table_uuid
            && now.progress()? == then.progress()?
            && now.schema()? == then.schema()?)
    }
}

pub fn new_id() -> i64 {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    ((high ^ low) >> 1).cast_signed()
}

/// Writes the files of a snapshot that follows `base`, and notes each one's key in `written`.
pub async fn write(
    reader: &mut Reader,
    base: &Metadata,
    snapshot_id: i64,
    change: &Change<'_>,
    written: &mut Vec<String>,
) -> Result<Update> {
    let destination = reader.destination().clone();
    let parent = base.current()?;
    let is_new_schema = change.schema.fields != base.stored_schema()?.fields;
    let schema = if is_new_schema {
        base.next_schema(change.schema.fields.clone())?
    } else {
        base.stored_schema()?.clone()
    };
    let list_key = format!("metadata/snap-{snapshot_id}-{}.avro", Uuid::new_v4());
    let mut snapshot = Snapshot {
        snapshot_id,
        parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
        sequence_number: base.last_sequence_number.saturating_add(1),
        // Engines refuse a log whose times go back, and the last writer's clock may be ahead.
        timestamp_ms: tierlog_core::now_ms().max(base.last_updated_ms.saturating_add(1)),
        manifest_list: destination.path(&list_key),
        summary: Properties::new(),
        schema_id: Some(schema.schema_id),
        other: Default::default(),
    };

    let mut kept = match parent {
        Some(parent) => reader.list(parent).await?,
        None => Vec::new(),
    };
    // Such a manifest only says what its own snapshot deleted.
    kept.retain(|manifest| manifest.live_files() > 0);
    let mut entries = Vec::new();
    if !change.replaced.is_empty()
        || kept.iter().filter(|manifest| is_open(manifest)).count() >= MAX_OPEN_MANIFESTS
    {
        entries = reader.open_entries(&kept).await?;
        kept.retain(|manifest| !is_open(manifest));
    }
    for entry in entries.iter_mut().filter(|entry| change.replaced.contains(&entry.path)) {
        entry.status = Status::Deleted;
        entry.snapshot_id = snapshot_id;
    }
    let deleted = entries.iter().filter(|entry| entry.status == Status::Deleted).count();
    ensure!(deleted == change.replaced.len(), "a file that was merged is no longer in the table");
    entries.extend(change.added.iter().map(|staged| Entry {
        status: Status::Added,
        snapshot_id,
        sequence_number: snapshot.sequence_number,
        path: destination.path(&staged.key),
        file: staged.file.clone(),
    }));
    // A query for a period can then pass over whole manifests, and the newest days are in the one that stays open.
    entries.sort_by_key(|entry| entry.file.day);

    let mut manifests = Vec::new();
    for entries in entries.chunks(FULL_MANIFEST_FILES) {
        let key = manifest::new_key();
        let (manifest, bytes) =
            manifest::write(destination.path(&key), entries, &snapshot, &schema, base.spec()?)?;
        destination.put(&key, bytes).await?;
        written.push(key);
        manifests.push(manifest);
    }
    manifests.append(&mut kept);
    destination.put(&list_key, manifest_list::write(&snapshot, &manifests)?).await?;
    written.push(list_key);

    let properties = Properties::from([(PROGRESS.to_owned(), serde_json::to_string(change.progress)?)]);
    snapshot.summary = summary(change, parent, &entries, &manifests);
    snapshot.summary.extend(properties.clone());
    if parent.is_some_and(|parent| !parent.summary.contains_key(PROGRESS)) {
        snapshot.summary.insert(PARENT_PROGRESS.to_owned(), base.stored_progress()?.clone());
    }
    let schema = is_new_schema.then_some((schema, change.schema.last_column_id));
    Ok(Update { schema, snapshot, properties, expired: Vec::new() })
}

fn summary(
    change: &Change<'_>,
    parent: Option<&Snapshot>,
    entries: &[Entry],
    manifests: &[ManifestFile],
) -> Properties {
    let sum = |status, amount: fn(&Entry) -> u64| -> i128 {
        entries.iter().filter(|entry| entry.status == status).map(|entry| i128::from(amount(entry))).sum()
    };
    let added_bytes = sum(Status::Added, |entry| entry.file.bytes);
    let removed_bytes = sum(Status::Deleted, |entry| entry.file.bytes);
    let data = manifests.iter().filter(|manifest| manifest.content == DATA);
    let deletes = manifests.iter().filter(|manifest| manifest.content != DATA);
    let files = |manifest: &ManifestFile| i128::from(manifest.live_files());
    let rows = |manifest: &ManifestFile| i128::from(manifest.added.rows) + i128::from(manifest.existing.rows);
    let delete_files = deletes.map(files).sum();
    // A total that the manifests' list cannot give is carried on, if the engine before gave it.
    let carried = |key: &str| match parent {
        Some(parent) => parent.summary.get(key)?.parse::<i64>().ok().map(i128::from),
        None => Some(0),
    };
    let deleted_rows = |key| if delete_files == 0 { Some(0) } else { carried(key) };
    let is_merge = !change.replaced.is_empty();
    let numbers = [
        ("added-data-files", Some(sum(Status::Added, |_| 1))),
        ("added-records", Some(sum(Status::Added, |entry| entry.file.records))),
        ("added-files-size", Some(added_bytes)),
        ("deleted-data-files", is_merge.then(|| sum(Status::Deleted, |_| 1))),
        ("deleted-records", is_merge.then(|| sum(Status::Deleted, |entry| entry.file.records))),
        ("removed-files-size", is_merge.then_some(removed_bytes)),
        ("total-data-files", Some(data.clone().map(files).sum())),
        ("total-records", Some(data.map(rows).sum())),
        ("total-files-size", carried("total-files-size").map(|total| total + added_bytes - removed_bytes)),
        ("total-delete-files", Some(delete_files)),
        ("total-position-deletes", deleted_rows("total-position-deletes")),
        ("total-equality-deletes", deleted_rows("total-equality-deletes")),
        ("tierlog.raw-records", Some(change.raw_records.into())),
    ];
    let operation = ("operation".to_owned(), if is_merge { "replace" } else { "append" }.to_owned());
    let numbers = numbers.into_iter().filter_map(|(key, number)| Some((key.to_owned(), number?.to_string())));
    numbers.chain([operation]).collect()
}
