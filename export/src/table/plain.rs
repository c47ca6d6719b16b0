//! Plain Parquet files, which a reader finds by listing.
//!
//! ```text
//! day=2026-03-17/ID.parquet
//! _tierlog/v7.json              the progress, the schema, and the files that this commit publishes
//! _tierlog/staged/8-ID.staged   a file that waits for commit 8
//! ```
//!
//! - A file gets its `.parquet` name only after its commit, so a reader never sees a record twice.
//! - Whoever reads a version publishes its files before committing the next. So only the last commit can be
//!   unfinished, and a staged file for that version or an earlier one that is still there afterwards is litter.
//! - Two files cannot be swapped for one at once. So a small file is kept from multiplying by replacing it, under its
//!   own name, with one that also has the new records.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Append, Attempt, Outcome, Progress, Staged, Versions};
use crate::args::Args;
use crate::columns::Layout;
use crate::data_file::{DataFile, merge};
use crate::day::{self, Day};
use crate::destination::Destination;
use crate::report;
use crate::schema::Schema;

const FOLDER: &str = "_tierlog";
const STAGED_FOLDER: &str = "_tierlog/staged";
/// A growing file is written again by each commit, so it must stay fairly small.
const GROWING_BYTES: u64 = 8 << 20;
const MAX_GROWING_FILES: usize = 64;

pub struct PlainTable {
    destination: Destination,
    versions: Versions,
    /// Files below this size take in the next records of their day. It is 0 unless the exporter follows.
    growing_bytes: u64,
    number: u64,
    state: Option<State>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
struct State {
    progress: Progress,
    schema: Schema,
    publishes: Vec<Publication>,
    /// The last file of each of the days that were last written, if it is small.
    growing: Vec<Published>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Publication {
    staged: Uuid,
    to: Published,
}

/// Keys are made from these parts and never stored, so that a damaged state cannot name a file outside the table.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Published {
    day: Day,
    id: Uuid,
    records: u64,
}

impl Published {
    fn key(&self) -> String {
        let day = day::name(self.day);
        format!("day={}/{}.parquet", day.as_deref().unwrap_or("__HIVE_DEFAULT_PARTITION__"), self.id)
    }
}

fn staged_key(number: u64, id: Uuid) -> String {
    format!("{STAGED_FOLDER}/{number}-{id}.staged")
}

/// The version and the id in a staged file's name or key.
fn parse_staged(name: &str) -> Option<(u64, Uuid)> {
    let (number, id) = name.rsplit('/').next()?.strip_suffix(".staged")?.split_once('-')?;
    Some((number.parse().ok()?, id.parse().ok()?))
}

impl PlainTable {
    pub fn new(args: &Args, destination: Destination) -> Self {
        let versions = Versions { destination: destination.clone(), folder: FOLDER, suffix: ".json" };
        let growing_bytes = if args.follow { GROWING_BYTES.min(args.file_size) } else { 0 };
        Self { destination, versions, growing_bytes, number: 0, state: None }
    }

    pub fn exists(&self) -> bool {
        self.state.is_some()
    }

    fn state(&self) -> Result<&State> {
        self.state.as_ref().with_context(|| format!("the table at {} is gone", self.destination.location()))
    }

    pub fn progress(&self) -> Result<Progress> {
        Ok(self.state()?.progress.clone())
    }

    pub fn schema(&self) -> Result<Schema> {
        Ok(self.state()?.schema.clone())
    }

    pub fn new_key(&self) -> String {
        staged_key(self.number + 1, Uuid::new_v4())
    }

    pub async fn refresh(&mut self) -> Result<()> {
        let Some((number, bytes)) = self.versions.latest().await? else {
            self.state = None;
            return Ok(());
        };
        let path = self.destination.path(&self.versions.key(number));
        self.state = Some(serde_json::from_slice(&bytes).with_context(|| format!("cannot read {path}"))?);
        self.number = number;
        self.publish().await
    }

    pub async fn create(&mut self, progress: &Progress) -> Result<()> {
        self.destination.check_is_free(FOLDER).await?;
        let state = State {
            progress: progress.clone(),
            schema: Schema::base(),
            publishes: Vec::new(),
            growing: Vec::new(),
        };
        self.versions.commit(1, serde_json::to_vec(&state)?.into()).await.map(drop)
    }

    pub async fn append(&mut self, append: &Append) -> Result<Outcome> {
        let layout = Arc::new(Layout::new(&append.schema)?);
        let mut growing = self.state()?.growing.clone();
        let mut publishes = Vec::new();
        let mut grown = Vec::new();
        for staged in &append.files {
            let day = staged.file.day;
            let (_, id) = parse_staged(&staged.key).expect("this table named the file");
            let mut publication =
                Publication { staged: id, to: Published { day, id, records: staged.file.records } };
            let mut bytes = staged.file.bytes;
            if let Some(index) = growing.iter().position(|file| file.day == day) {
                let last = growing.remove(index);
                if let Some((id, merged)) = self.take_in(staged, &last, &layout).await? {
                    publication =
                        Publication { staged: id, to: Published { records: merged.records, ..last } };
                    bytes = merged.bytes;
                }
            }
            grown.extend((bytes < self.growing_bytes).then_some(publication.to));
            publishes.push(publication);
        }
        growing.append(&mut grown);
        growing.drain(..growing.len().saturating_sub(MAX_GROWING_FILES));

        let state =
            State { progress: append.progress.clone(), schema: append.schema.clone(), publishes, growing };
        let attempt = self.versions.commit(self.number + 1, serde_json::to_vec(&state)?.into()).await?;
        if attempt != Attempt::Won {
            self.refresh().await?;
            return Ok(Outcome::Superseded);
        }
        self.number += 1;
        self.state = Some(state);
        self.publish().await?;
        Ok(Outcome::Committed)
    }

    /// Stages a file with the rows of `last` and then those of a small staged file. Gives it with its id.
    async fn take_in(
        &self,
        staged: &Staged,
        last: &Published,
        layout: &Arc<Layout>,
    ) -> Result<Option<(Uuid, DataFile)>> {
        if staged.file.bytes >= self.growing_bytes {
            return Ok(None);
        }
        let Some(old) = self.destination.get(&last.key()).await? else { return Ok(None) };
        let Some(new) = self.destination.get(&staged.key).await? else { return Ok(None) };
        // Somebody else may have written the file again without its ids, as to erase records. It is left alone.
        let Ok((file, bytes)) = merge(last.day, layout, vec![old, new]) else { return Ok(None) };
        if file.records != last.records + staged.file.records {
            let path = self.destination.path(&last.key());
            report::warn(format_args!(
                "{path} no longer has the {} records that were written to it",
                last.records
            ));
            return Ok(None);
        }
        let id = Uuid::new_v4();
        self.destination.put(&staged_key(self.number + 1, id), bytes).await?;
        self.destination.patience().metrics.merged_files.add(2);
        Ok(Some((id, file)))
    }

    /// Finishes the last commit, and deletes the files of rounds that can no longer be committed.
    async fn publish(&self) -> Result<()> {
        let mut litter = Vec::new();
        for name in self.destination.list(STAGED_FOLDER).await? {
            let Some((number, id)) = parse_staged(&name).filter(|(number, _)| *number <= self.number) else {
                continue;
            };
            match self.state()?.publishes.iter().find(|publication| publication.staged == id) {
                Some(Publication { to, .. }) => {
                    self.destination.rename(&staged_key(number, id), &to.key()).await?
                }
                None => litter.push(staged_key(number, id)),
            }
        }
        self.destination.discard(&litter).await;
        Ok(())
    }
}
