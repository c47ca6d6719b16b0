//! An Iceberg table of format version 2.
//!
//! The rules of a commit:
//!
//! - It requires the snapshot that it was built on. When that has changed, it is built again on the new one only if
//!   the progress and the schema are as they were. So other engines may rewrite files meanwhile, but no record is
//!   added by two exporters.
//! - Its snapshot has one id through all attempts. After any answer but success, the table is read and searched for
//!   that id, since a reply may have been lost.
//! - Its files are deleted only if every attempt was refused. After an unknown outcome they stay, even if the snapshot
//!   is not found: it may have been committed and expired since.

mod avro;
mod catalog;
mod expiry;
mod hadoop;
mod manifest;
mod manifest_list;
mod metadata;
mod reader;
mod rest;
mod rest_client;
mod small_files;
mod snapshot;

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tierlog_runtime::Backoff;

use self::catalog::{Answer, Catalog, Loaded};
use self::expiry::Expiry;
use self::manifest::Entry;
use self::metadata::Metadata;
use self::reader::Reader;
use self::snapshot::Change;
use crate::args::Args;
use crate::columns::Layout;
use crate::data_file::{self, DataFile};
use crate::destination::Destination;
use crate::metrics::Service;
use crate::report;
use crate::schema::Schema;
use crate::table::{Append, Outcome, Progress, Staged};

/// Against writers that keep getting in first.
const MAX_REFUSALS: u32 = 30;

pub struct IcebergTable {
    destination: Destination,
    catalog: Catalog,
    reader: Reader,
    loaded: Option<Loaded>,
    policy: small_files::Policy,
    keep_snapshots: usize,
    /// The paths of files that failed to merge, and are not tried again.
    unmergeable: HashSet<String>,
}

impl IcebergTable {
    pub async fn new(args: &Args, destination: Destination) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::connect(&args.catalog, destination.clone()).await?,
            reader: Reader::new(destination.clone()),
            destination,
            loaded: None,
            policy: small_files::Policy { file_bytes: args.file_size, closes_days: args.follow },
            keep_snapshots: args.keep_snapshots,
            unmergeable: HashSet::new(),
        })
    }

    pub fn new_key(file: &DataFile) -> String {
        manifest::new_data_key(file)
    }

    pub async fn refresh(&mut self) -> Result<()> {
        self.loaded = self.catalog.load().await?;
        Ok(())
    }

    pub fn exists(&self) -> bool {
        self.loaded.is_some()
    }

    pub async fn create(&mut self, progress: &Progress) -> Result<()> {
        self.catalog.create(&Metadata::new(self.destination.location().to_string(), progress)?).await
    }

    pub fn progress(&self) -> Result<Progress> {
        present(&self.loaded)?.metadata.progress()
    }

    pub fn schema(&self) -> Result<Schema> {
        present(&self.loaded)?.metadata.schema()
    }

    pub fn metadata_path(&self) -> Option<&str> {
        self.loaded.as_ref().map(|loaded| &*loaded.path)
    }

    pub async fn append(&mut self, append: &Append) -> Result<Outcome> {
        let Append { progress, schema, files, raw_records } = append;
        self.commit(&Change { progress, schema, added: files, replaced: &[], raw_records: *raw_records })
            .await
    }

    /// Replaces the small files of each day that has gathered enough of them.
    pub async fn merge_small_files(&mut self, appended: &Append) -> Result<()> {
        let metadata = &present(&self.loaded)?.metadata;
        let progress = metadata.progress()?;
        let schema = metadata.schema()?;
        let layout = Arc::new(Layout::new(&schema)?);
        let Some(current) = metadata.current()? else { return Ok(()) };
        let manifests = self.reader.list(current).await?;
        let mut entries = self.reader.open_entries(&manifests).await?;
        entries.retain(|entry| !self.unmergeable.contains(&entry.path));
        let mut added = Vec::new();
        let mut replaced = Vec::new();
        for group in self.policy.choose(&manifests, &entries, &appended.files) {
            let paths = group.iter().map(|entry| entry.path.clone());
            match self.merge(&group, &layout).await {
                Ok(merged) => {
                    added.push(merged);
                    replaced.extend(paths);
                }
                Err(error) => {
                    report::warn(format_args!("{} small files are left as they are: {error:#}", group.len()));
                    self.unmergeable.extend(paths);
                }
            }
        }
        let change = Change {
            progress: &progress,
            schema: &schema,
            added: &added,
            replaced: &replaced,
            raw_records: 0,
        };
        if !added.is_empty() && self.commit(&change).await? == Outcome::Committed {
            self.destination.patience().metrics.merged_files.add(replaced.len() as u64);
        }
        Ok(())
    }

    async fn merge(&self, group: &[&Entry], layout: &Arc<Layout>) -> Result<Staged> {
        let mut contents = Vec::new();
        for entry in group {
            contents.push(self.reader.get(&entry.path).await?);
        }
        let (file, bytes) = data_file::merge(group[0].file.day, layout, contents)?;
        let records: u64 = group.iter().map(|entry| entry.file.records).sum();
        ensure!(file.records == records, "the files hold other records than their manifest says");
        let key = manifest::new_data_key(&file);
        self.destination.put(&key, bytes).await?;
        Ok(Staged { key, file })
    }

    async fn commit(&mut self, change: &Change<'_>) -> Result<Outcome> {
        let began_with = present(&self.loaded)?.metadata.clone();
        let snapshot_id = snapshot::new_id();
        let patience = self.destination.patience().clone();
        let mut outage = patience.outage(Service::Catalog);
        let mut backoff = Backoff::default();
        let mut refusals = 0;
        let mut may_have_landed = false;
        loop {
            let base = present(&self.loaded)?;
            let mut written = Vec::new();
            match snapshot::write(&mut self.reader, &base.metadata, snapshot_id, change, &mut written).await {
                Ok(mut update) => {
                    let expiry = Expiry::plan(&base.metadata, &update.snapshot, self.keep_snapshots);
                    update.expired = expiry.expired.clone();
                    let mut is_refused = false;
                    match self.catalog.commit(base, &update).await? {
                        Answer::Committed(loaded) => {
                            self.loaded = Some(*loaded);
                            self.clean_up(&expiry).await;
                            return Ok(Outcome::Committed);
                        }
                        Answer::Refused => {
                            is_refused = true;
                            refusals += 1;
                            ensure!(
                                refusals < MAX_REFUSALS,
                                "the commit was refused {refusals} times in a row"
                            );
                            backoff.pause().await;
                        }
                        Answer::Unknown(error) => {
                            may_have_landed = true;
                            outage.pause(&error).await?;
                        }
                    }
                    self.refresh().await?;
                    if present(&self.loaded)?.metadata.snapshot(snapshot_id).is_some() {
                        self.clean_up(&expiry).await;
                        return Ok(Outcome::Committed);
                    }
                    // Not before the search: a proxy that repeats a commit is refused for the one that landed.
                    if is_refused {
                        self.destination.discard(&written).await;
                    }
                }
                Err(error) => {
                    // The manifests of an old snapshot may have been deleted since it was read.
                    let built_on = base.metadata.current_id();
                    self.destination.discard(&written).await;
                    self.refresh().await?;
                    if present(&self.loaded)?.metadata.current_id() == built_on {
                        bail!(error);
                    }
                }
            }
            if !change.still_applies(&began_with, &present(&self.loaded)?.metadata)? {
                if !may_have_landed {
                    let keys: Vec<String> = change.added.iter().map(|staged| staged.key.clone()).collect();
                    self.destination.discard(&keys).await;
                }
                return Ok(Outcome::Superseded);
            }
        }
    }

    async fn clean_up(&mut self, expiry: &Expiry) {
        let Some(loaded) = &self.loaded else { return };
        match expiry.unreachable_files(&mut self.reader, &loaded.metadata).await {
            Ok(paths) => {
                let keys = paths.iter().filter_map(|path| self.destination.location().key_of(path));
                self.destination.discard(&keys.collect::<Vec<_>>()).await;
            }
            Err(error) => {
                report::warn(format_args!("cannot delete the files of expired snapshots: {error:#}"))
            }
        }
    }
}

fn present(loaded: &Option<Loaded>) -> Result<&Loaded> {
    loaded.as_ref().context("the table has been dropped")
}
