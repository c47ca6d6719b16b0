//! A group's offsets in one topic. The command reads every partition itself; it does not join as a member.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tierlog_http::Client;
use tierlog_storage::batch::TimeRange;
use tierlog_storage::{Commit, Cursor, Offset, Query, ReadLimit};

use crate::connect::with_retries;
use crate::records::{Ambiguities, Ambiguity, PartitionReader, Selection};
use crate::{names, output};

pub struct Group<'a> {
    client: &'a Client,
    name: String,
    topic: &'a str,
    committed: BTreeMap<u32, Offset>,
    /// By partition, an offset that no commit may pass.
    ceilings: BTreeMap<u32, Offset>,
}

impl<'a> Group<'a> {
    pub async fn load(client: &'a Client, name: String, topic: &'a str) -> Result<Self> {
        let places = match client.group(&name).await {
            Err(error) if error.code() == "unknown_group" => {
                if let Some(hint) = names::group_hint(client, &name).await {
                    output::warn(format_args!("group {name:?} is new{hint}"));
                }
                Vec::new()
            }
            group => {
                let group = group?;
                ensure!(
                    group.members.is_empty(),
                    "group {name:?} has running consumers; stop them, or use another"
                );
                group.offsets
            }
        };
        let committed =
            places.iter().filter(|it| it.topic == topic).map(|it| (it.partition, it.offset)).collect();
        Ok(Self { client, name, topic, committed, ceilings: BTreeMap::new() })
    }

    pub fn offset(&self, partition: u32) -> Option<Offset> {
        self.committed.get(&partition).copied()
    }

    /// Stops at options that would move the group where it was not meant to go.
    pub fn check(&self, selection: &Selection, ambiguities: &Ambiguities, yes: bool) -> Result<()> {
        let name = &self.name;
        let has_offsets = !self.committed.is_empty();
        let from = ambiguities.from.as_ref().filter(|_| !has_offsets);
        for ambiguity in from.into_iter().chain(&ambiguities.until) {
            if let Ambiguity::TimeAsOffset(error) = ambiguity {
                bail!("group {name:?} was not moved: {error}");
            }
        }
        if has_offsets && selection.from.is_some() {
            output::warn(format_args!(
                "--from does not apply where group {name:?} has an offset; `tierlog group reset` moves it"
            ));
        }
        if has_offsets && selection.has_filters() {
            let question =
                format!("Group {name:?} will also move past the records that do not match. Go on?");
            output::confirm(question, yes)?;
        }
        Ok(())
    }

    /// Keeps the group's commits from passing the first record that is after `times`. A scan reads on past that
    /// record, in search of late ones. Committing where the scan ends would skip everything after `--until` for
    /// good.
    pub async fn stop_after(&mut self, times: TimeRange, readers: &[PartitionReader]) -> Result<()> {
        let Some(min_ms) = times.max_ms.checked_add(1) else { return Ok(()) };
        for reader in readers.iter().filter(|reader| reader.has_more_to_read()) {
            let mut query = Query::default();
            query.partition = Some(reader.partition);
            query.times.min_ms = min_ms;
            query.from_offset = reader.next;
            query.until_offset = reader.end;
            if let Some(offset) = self.first_match(&query).await? {
                self.ceilings.insert(reader.partition, offset);
            }
        }
        Ok(())
    }

    async fn first_match(&self, query: &Query) -> Result<Option<Offset>> {
        let one = ReadLimit { max_records: 1, max_bytes: 1 << 20 };
        let mut next = query.partition.map(|partition| Cursor { partition, offset: query.from_offset });
        while let Some(from) = next {
            let page =
                with_retries(async || Ok(self.client.search(self.topic, query, from, one).await?)).await?;
            if let Some(found) = page.records.first() {
                return Ok(Some(found.offset));
            }
            next = page.next;
        }
        Ok(None)
    }

    pub async fn commit(&mut self, readers: &[PartitionReader]) -> Result<()> {
        let mut commits = Vec::new();
        for reader in readers {
            let ceiling = self.ceilings.get(&reader.partition).copied().unwrap_or(Offset::MAX);
            let offset = reader.position().min(ceiling);
            if self.committed.insert(reader.partition, offset) != Some(offset) {
                let commit = Commit { epoch: Some(reader.epoch), ..Commit::at(offset) };
                commits.push((self.topic, reader.partition, Some(commit)));
            }
        }
        if !commits.is_empty() {
            with_retries(async || Ok(self.client.commit(&self.name, &commits).await?)).await?;
        }
        Ok(())
    }
}
