//! Which snapshots a commit expires, and which files go with them.
//!
//! While the history is one line, a file that a snapshot has and its child lacks is in no later snapshot, and so goes
//! with it. With a tag, a branch or a rollback, that no longer holds. Then only the exporter's own snapshots are
//! expired, and only their lists of manifests are deleted.

use std::collections::HashSet;

use anyhow::Result;

use super::manifest_list::ManifestFile;
use super::metadata::{MAIN, Metadata, PROGRESS, Snapshot};
use super::reader::Reader;

/// So that one commit's work is bounded when it meets a long history.
const MAX_EXPIRED: usize = 100;

pub struct Expiry {
    /// Oldest first.
    expired: Vec<Snapshot>,
    /// The child of the last of those, if the history is one line.
    oldest_kept: Option<Snapshot>,
}

impl Expiry {
    /// For the commit that adds `new` to `base`.
    pub fn plan(base: &Metadata, new: &Snapshot, keep: usize) -> Self {
        let mut history: Vec<&Snapshot> = base.snapshots.iter().chain([new]).collect();
        history.sort_by_key(|snapshot| snapshot.sequence_number);
        let is_allowed = base.properties.get("gc.enabled").is_none_or(|it| !it.eq_ignore_ascii_case("false"));
        let surplus = if is_allowed { history.len().saturating_sub(keep) } else { 0 };
        let is_one_line = base.refs.keys().all(|name| name == MAIN)
            && history.is_sorted_by(|parent, child| child.parent_snapshot_id == Some(parent.snapshot_id));
        let is_named = |snapshot: &Snapshot| {
            base.refs.iter().any(|(name, named)| name != MAIN && named.snapshot_id == snapshot.snapshot_id)
        };
        let may_expire = |snapshot: &&&Snapshot| {
            is_one_line || (snapshot.summary.contains_key(PROGRESS) && !is_named(snapshot))
        };
        let expired = history[..surplus].iter().filter(may_expire).take(MAX_EXPIRED);
        let expired: Vec<Snapshot> = expired.map(|snapshot| (*snapshot).clone()).collect();
        let oldest_kept =
            history.get(expired.len()).filter(|_| is_one_line).map(|snapshot| (*snapshot).clone());
        Self { expired, oldest_kept }
    }

    pub fn snapshot_ids(&self) -> Vec<i64> {
        self.expired.iter().map(|snapshot| snapshot.snapshot_id).collect()
    }

    /// The paths that nothing refers to, now that the table is `committed`.
    pub async fn unreachable_files(&self, reader: &Reader, committed: &Metadata) -> Result<Vec<String>> {
        // A catalog may have kept a snapshot, or have been given a tag meanwhile.
        if self.expired.is_empty()
            || self.expired.iter().any(|it| committed.snapshot(it.snapshot_id).is_some())
        {
            return Ok(Vec::new());
        }
        let mut paths: Vec<String> = self.expired.iter().map(|it| it.manifest_list.clone()).collect();
        let Some(oldest_kept) = &self.oldest_kept else { return Ok(paths) };
        let mut child = reader.list(oldest_kept).await?;
        let mut child_id = oldest_kept.snapshot_id;
        for snapshot in self.expired.iter().rev() {
            let manifests = reader.list(snapshot).await?;
            paths.extend(missing_from(&manifests, &child).map(|manifest| manifest.path.clone()));
            let drops = |it: &&ManifestFile| it.added_snapshot_id == child_id && it.deleted.files > 0;
            for manifest in child.iter().filter(drops) {
                let listed = reader.paths(manifest).await?;
                paths.extend(listed.into_iter().filter(|(_, is_deleted)| *is_deleted).map(|(path, _)| path));
            }
            child = manifests;
            child_id = snapshot.snapshot_id;
        }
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
