//! The directory and the prefix that a benchmark writes to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tierlog_bucket::Store;
use tierlog_bucket::layout::Layout;
use tierlog_core::{Epoch, LogId, Token};
use tierlog_runtime::Host;
use tierlog_storage::{BucketOptions, TieredOptions};

pub struct Scratch {
    bucket: BucketOptions,
    _disk: TempDir,
    /// Stands in for a bucket that is a directory.
    directory: Option<TempDir>,
}

/// A temporary directory on the file system that `path` is on, or would be.
fn beside(path: &Path) -> Result<TempDir> {
    let path = std::path::absolute(path)?;
    let parent = path.ancestors().find(|parent| parent.is_dir()).unwrap_or(&path);
    TempDir::with_prefix_in("tierlog-bench-", parent)
        .with_context(|| format!("cannot make a directory in {parent:?}"))
}

impl Scratch {
    /// Points the options at places that nothing else uses.
    pub fn redirect(options: &mut TieredOptions) -> Result<Self> {
        let disk = beside(&options.data_dir)?;
        let url = &options.bucket.url;
        let path = url.strip_prefix("file://").or((!url.contains("://")).then_some(url)).map(PathBuf::from);
        let directory = path.as_deref().map(beside).transpose()?;
        options.data_dir = disk.path().to_owned();
        options.bucket.url = match &directory {
            Some(directory) => directory.path().display().to_string(),
            None => format!("{}/tierlog-bench-{}", url.trim_end_matches('/'), Token::random()),
        };
        Ok(Self { bucket: options.bucket.clone(), _disk: disk, directory })
    }

    pub fn url(&self) -> &str {
        &self.bucket.url
    }

    /// Deletes the prefix. The directories go when this is dropped.
    pub async fn remove(&self) -> Result<()> {
        let remove = async {
            let store = Store::connect(&self.bucket, Host::new()?, false)?;
            store.abort_abandoned_uploads(Layout(LogId(0)), Epoch(u32::MAX)).await?;
            for folder in ["archives", "index", "tail", "meta"] {
                let listed = store.list(folder, None).await?;
                store
                    .delete(
                        &listed.iter().map(|object| format!("{folder}/{}", object.name)).collect::<Vec<_>>(),
                    )
                    .await?;
            }
            anyhow::Ok(())
        };
        if self.directory.is_some() {
            Ok(())
        } else {
            remove.await.with_context(|| format!("{} may be left", self.url()))
        }
    }
}
