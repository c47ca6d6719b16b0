//! Which snapshots a commit expires, and which files go with them.
//!
//! Only the oldest ancestors of `main` are expired, whichever engine made them. A file that one of those has and its
//! child lacks is in no later ancestor, and so goes with it, unless a pinned snapshot has it too. Pinned are all the
//! others: those of tags and branches, and those that a rollback left behind. They are left for an engine to expire,
//! which then finds their files.

use std::collections::HashSet;

use anyhow::Result;

use super::manifest_list::ManifestFile;
use super::metadata::{MAIN, Metadata, Snapshot};
use super::reader::Reader;

/// So that one commit's work is bounded when it meets a long history.
const MAX_EXPIRED: usize = 100;

pub struct Expiry {
    /// The ancestors that are too old, newest first.
    surplus: Vec<Snapshot>,
    /// Those of them that no tag or branch names.
    pub expired: Vec<i64>,
    /// The child of the first of the surplus.
    oldest_kept: Snapshot,
    kept: HashSet<i64>,
}

impl Expiry {
    /// For the commit that adds `new` to `base`.
    pub fn plan(base: &Metadata, new: &Snapshot, keep: usize) -> Self {
        let history: Vec<&Snapshot> = [new].into_iter().chain(base.ancestors()).collect();
        let is_allowed = base.properties.get("gc.enabled").is_none_or(|it| !it.eq_ignore_ascii_case("false"));
        let surplus = if is_allowed { history.len().saturating_sub(keep).min(MAX_EXPIRED) } else { 0 };
        let (kept, surplus) = history.split_at(history.len() - surplus);
        let is_named =
            |id: i64| base.refs.iter().any(|(name, named)| name != MAIN && named.snapshot_id == id);
        Self {
            expired: surplus.iter().map(|it| it.snapshot_id).filter(|id| !is_named(*id)).collect(),
            surplus: surplus.iter().copied().cloned().collect(),
            oldest_kept: kept.last().copied().unwrap_or(new).clone(),
            kept: kept.iter().map(|snapshot| snapshot.snapshot_id).collect(),
        }
    }

    /// The paths that nothing refers to, now that the table is `committed`. A snapshot that is still there, as when a
    /// catalog would not expire it, is pinned like any other.
    pub async fn unreachable_files(&self, reader: &mut Reader, committed: &Metadata) -> Result<Vec<String>> {
        if self.expired.is_empty() {
            return Ok(Vec::new());
        }
        let mut paths = Vec::new();
        let mut child = reader.list(&self.oldest_kept).await?;
        let mut child_id = self.oldest_kept.snapshot_id;
        for snapshot in &self.surplus {
            let manifests = reader.list(snapshot).await?;
            paths.push(snapshot.manifest_list.clone());
            paths.extend(missing_from(&manifests, &child).map(|manifest| manifest.path.clone()));
            for manifest in child.iter().filter(|it| it.added_snapshot_id == child_id && it.deleted.files > 0)
            {
                let listed = reader.paths(manifest).await?;
                paths.extend(listed.into_iter().filter(|(_, is_deleted)| *is_deleted).map(|(path, _)| path));
            }
            child = manifests;
            child_id = snapshot.snapshot_id;
        }
        let pinned = committed.snapshots.iter().filter(|snapshot| !self.kept.contains(&snapshot.snapshot_id));
        let in_use = reader.files_of(&pinned.collect::<Vec<_>>()).await?;
        paths.retain(|path| !in_use.contains(path));
        Ok(paths)
    }
}

fn missing_from<'a>(
    manifests: &'a [ManifestFile],
    others: &'a [ManifestFile],
) -> impl Iterator<Item = &'a ManifestFile> {
    let others: HashSet<&str> = others.iter().map(|manifest| &*manifest.path).collect();
    manifests.iter().filter(move |manifest| !others.contains(&*manifest.path))
}
