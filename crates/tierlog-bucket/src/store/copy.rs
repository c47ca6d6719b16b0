//! Copying large objects from another bucket, for a backup.

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_core::Result;

use super::Store;
use super::upload::{PART_BYTES, Upload};
use crate::layout::{self, FOLDERS, Layout, Object};

const PARTS_READ_AHEAD: usize = 2;

impl Store {
    /// Streams an archive, an index run or a page from `source` to the same key here.
    pub(crate) fn copy_from<'a>(
        &'a self,
        source: &'a Self,
        layout: Layout,
        object: Object,
        size: u64,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let key = &layout.key(object);
            // A leader takes a new name for each attempt. A copy cannot, and may find the marker of its last one.
            if size > PART_BYTES as u64 && self.inner.backend.cloud().is_some() {
                self.abort_marked(layout.upload_marker(object)).await?;
            }
            let read = |start: u64| source.get_range(key, start..size.min(start + PART_BYTES as u64));
            let mut parts =
                stream::iter((0..size).step_by(PART_BYTES)).map(read).buffered(PARTS_READ_AHEAD).boxed();
            let mut upload = Upload::new(self, layout, object);
            while let Some(part) = parts.try_next().await? {
                upload.write(part).await?;
            }
            upload.complete().await.map(drop)
        })
    }

    /// Removes what earlier runs left half written, which may hold records that have since been erased.
    pub(crate) async fn abandon_copies(&self) -> Result<()> {
        if let Some(root) = self.inner.backend.directory.clone() {
            let remove = move || {
                FOLDERS.iter().for_each(|folder| remove_half_written(&root, folder));
                Ok(())
            };
            return self.host().blocking(remove).await;
        }
        for marker in self.list("meta", None).await? {
            let key = format!("meta/{}", marker.name);
            if key.contains("/uploads/") && layout::is_known(&key) {
                self.abort_marked(key).await?;
            }
        }
        Ok(())
    }
}

/// A directory writes each object as `<name>#<n>` first, which listings hide. If this fails, the next run tries again.
fn remove_half_written(root: &std::path::Path, folder: &str) {
    for entry in std::fs::read_dir(root.join(folder)).into_iter().flatten().flatten() {
        let key = format!("{folder}/{}", entry.file_name().display());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_half_written(root, &key);
        } else if key.rsplit_once('#').is_some_and(|(key, _)| layout::is_known(key)) {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
