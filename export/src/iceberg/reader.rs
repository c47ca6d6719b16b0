//! Reading a snapshot's manifests.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::manifest::{self, Entry};
use super::manifest_list::{self, ManifestFile};
use super::metadata::Snapshot;
use crate::destination::Destination;

/// A manifest with this many files is never written again.
pub const FULL_MANIFEST_FILES: usize = 500;

pub struct Reader {
    destination: Destination,
    /// The entries of the open manifests that were last asked for, by path. A manifest never changes.
    open: HashMap<String, Vec<Entry>>,
    /// The snapshots whose files were last asked for, and those files.
    files_of: (Vec<i64>, HashSet<String>),
}

/// Whether the exporter may still merge a manifest with others, and replace its files.
pub fn is_open(manifest: &ManifestFile) -> bool {
    manifest::is_own(manifest) && manifest.live_files() < FULL_MANIFEST_FILES as i64
}

impl Reader {
    pub fn new(destination: Destination) -> Self {
        Self { destination, open: HashMap::new(), files_of: Default::default() }
    }

    pub fn destination(&self) -> &Destination {
        &self.destination
    }

    pub async fn get(&self, path: &str) -> Result<Bytes> {
        self.destination
            .get_path(path)
            .await?
            .with_context(|| format!("the table's file {path:?} is missing"))
    }

    pub async fn list(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        let path = &snapshot.manifest_list;
        manifest_list::read(&self.get(path).await?).with_context(|| format!("cannot read {path:?}"))
    }

    /// Each path in a manifest, with whether its file is deleted.
    pub async fn paths(&self, manifest: &ManifestFile) -> Result<Vec<(String, bool)>> {
        let path = &manifest.path;
        manifest::read_paths(&self.get(path).await?).with_context(|| format!("cannot read {path:?}"))
    }

    /// The paths of all that these snapshots need: their lists, their manifests, and the live files in those.
    pub async fn files_of(&mut self, snapshots: &[&Snapshot]) -> Result<&HashSet<String>> {
        let mut ids: Vec<i64> = snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect();
        ids.sort_unstable();
        if ids != self.files_of.0 {
            let mut paths = HashSet::new();
            for snapshot in snapshots {
                paths.insert(snapshot.manifest_list.clone());
                for manifest in self.list(snapshot).await? {
                    if paths.insert(manifest.path.clone()) {
                        let live =
                            self.paths(&manifest).await?.into_iter().filter(|(_, is_deleted)| !is_deleted);
                        paths.extend(live.map(|(path, _)| path));
                    }
                }
            }
            self.files_of = (ids, paths);
        }
        Ok(&self.files_of.1)
    }

    /// The live files of those of these manifests that are open.
    pub async fn open_entries(&mut self, manifests: &[ManifestFile]) -> Result<Vec<Entry>> {
        let mut known = std::mem::take(&mut self.open);
        let mut all = Vec::new();
        for manifest in manifests.iter().filter(|manifest| is_open(manifest)) {
            let path = &manifest.path;
            let entries = match known.remove(path) {
                Some(entries) => entries,
                None => manifest::read_live(&self.get(path).await?, manifest)
                    .with_context(|| format!("cannot read {path:?}"))?,
            };
            all.extend_from_slice(&entries);
            self.open.insert(path.clone(), entries);
        }
        Ok(all)
    }
}
