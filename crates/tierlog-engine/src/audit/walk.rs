//! Reading a log's index runs and archives while its leader expires, merges and rewrites them.
//!
//! A leader deletes an object only after it has committed a manifest without it. So a read that fails is damage
//! only if a manifest that is read *after* the failure still has the object. If that manifest does not, it says what
//! became of the records: they are trimmed, or they are in other objects, which the next round reads.
//!
//! Later rounds read only the objects with records that existed in the first round, so a busy leader cannot keep the
//! walk going for ever.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_bucket::layout::{Layout, Object};
use tierlog_bucket::tree::{Child, Node, Row};
use tierlog_bucket::{CatalogLog, Store};
use tierlog_core::{Position, Result, err};

use super::objects::{OBJECTS_AT_ONCE, Place, Seen, read_archive, read_run};
use super::verify::{Progress, Survey};
use crate::options::Options;
use crate::retry::until_reachable;
use crate::state::Manifest;

const MAX_ROUNDS: u32 = 100;

pub(super) struct Walk<'a> {
    options: &'a Options,
    store: &'a Store,
    layout: Layout,
    catalog: &'a CatalogLog,
    survey: &'a mut Survey,
    progress: Progress,
    total_bytes: u64,
    /// How far the first manifest had archived. It had indexed just as far.
    first_archived: Position,
    is_first_round: bool,
    /// The runs and archives that have been read, and the pages that could not be. None is tried again.
    tried: BTreeSet<Object>,
    /// What this round has found in its manifest.
    listed: BTreeSet<Object>,
}

impl<'a> Walk<'a> {
    pub fn new(
        options: &'a Options,
        store: &'a Store,
        catalog: &'a CatalogLog,
        progress: Progress,
        survey: &'a mut Survey,
    ) -> Self {
        let contents = &survey.manifest.contents;
        let runs_bytes: u64 = contents.runs.iter().map(|run| run.size).sum();
        Self {
            options,
            store,
            layout: Layout(survey.log),
            catalog,
            progress,
            total_bytes: survey.seen.bytes + runs_bytes + contents.archives.totals().stored_bytes,
            first_archived: contents.archived,
            is_first_round: true,
            tried: BTreeSet::new(),
            listed: BTreeSet::new(),
            survey,
        }
    }

    /// Leaves in the survey only the damage that the leader's deletions do not explain.
    pub async fn run(mut self) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            // Damage is confirmed by a manifest that is read after it was found. In the first round none is, not even
            // the damage in the tail.
            let confirmed = if self.is_first_round { 0 } else { self.survey.seen.damage.len() };
            self.listed.clear();
            self.read_runs().await?;
            self.read_tree().await?;
            let has_new_damage = self.survey.seen.damage.len() != confirmed;
            if !has_new_damage || !self.take_newer_manifest().await? {
                let is_listed =
                    |place: &Place| place.object().is_none_or(|object| self.listed.contains(&object));
                self.survey.seen.damage.retain(|damage| is_listed(&damage.place));
                return Ok(());
            }
            self.is_first_round = false;
        }
        Err(err!(
            Unavailable,
            "the leader of {} deletes objects faster than they can be checked; raise bucket.delete_grace",
            self.store
        ))
    }

    /// Moves the survey to a newer manifest, and says whether there was one. Records that it has trimmed, or that
    /// the catalog has purged, no longer count as missing.
    async fn take_newer_manifest(&mut self) -> Result<bool> {
        let Self { options, store, layout, catalog, .. } = *self;
        let survey = &mut *self.survey;
        let version = |manifest: &Manifest| (manifest.epoch, manifest.number);
        let newest = until_reachable(options, || Manifest::newest(store, layout)).await?;
        let Some(newest) = newest.filter(|newest| version(newest) > version(&survey.manifest)) else {
            return Ok(false);
        };
        // The catalog is read after the manifest, so that it has every purge that the manifest relies on.
        until_reachable(options, || catalog.refresh()).await?;
        survey.catalog = catalog.read().clone();
        survey.placement = catalog.placement().clone();
        for (id, partition) in &mut survey.state.partitions {
            partition.first = partition.first.max(newest.state.offsets(*id).start);
        }
        let is_archived =
            |place: &Place| matches!(place, Place::Tail(end) if *end <= newest.contents.archived);
        survey.seen.damage.retain(|damage| !is_archived(&damage.place));
        survey.manifest = Arc::new(newest);
        Ok(true)
    }

    async fn read_runs(&mut self) -> Result<()> {
        let Self { options, store, layout, .. } = *self;
        let mut runs = self.survey.manifest.contents.runs.clone();
        self.listed.extend(runs.iter().map(|run| run.object));
        runs.retain(|run| self.is_first_round || run.scope.positions.start < self.first_archived);
        runs.retain(|run| self.tried.insert(run.object));
        let mut reads = stream::iter(runs)
            .map(|run| async move { until_reachable(options, || read_run(store, layout, &run)).await })
            .buffered(OBJECTS_AT_ONCE)
            .boxed();
        while let Some(seen) = reads.try_next().await? {
            self.merge(seen);
        }
        Ok(())
    }

    async fn read_tree(&mut self) -> Result<()> {
        let Self { options, store, layout, .. } = *self;
        let root = self.survey.manifest.contents.archives.clone();
        let mut unread = self.children_to_read(&root);
        while !unread.is_empty() {
            // Depth first: read the archives that follow the last page side by side, and then that page.
            let last_page = unread.iter().rposition(|(child, _)| child.height > 0);
            let archives = unread.split_off(last_page.map_or(0, |index| index + 1));
            self.tried.extend(archives.iter().map(|(child, _)| child.object));
            let mut reads = stream::iter(archives)
                .map(|(child, rows)| async move {
                    until_reachable(options, || read_archive(store, layout, &child, &rows)).await
                })
                .buffered(OBJECTS_AT_ONCE)
                .boxed();
            while let Some(seen) = reads.try_next().await? {
                self.merge(seen);
            }
            if let Some((page, rows)) = unread.pop() {
                let object = page.object;
                let read = until_reachable(options, || page.read_page(store, layout)).await;
                self.survey.seen.objects += 1;
                match self.survey.seen.note(read, || Place::Tree(page, rows))? {
                    Some(node) => unread.extend(self.children_to_read(&node)),
                    None => {
                        self.tried.insert(object);
                    }
                }
            }
        }
        Ok(())
    }

    /// Notes a node's children as listed, and gives those that this round must read, each with its rows.
    fn children_to_read(&mut self, node: &Node) -> Vec<(Child, Vec<Row>)> {
        self.listed.extend(node.children.iter().map(|child| child.object));
        let mut rows_by_object = node.rows_by_object();
        let mut to_read = Vec::new();
        for child in node.children.iter().filter(|child| !self.tried.contains(&child.object)) {
            let rows = rows_by_object.remove(&child.object).unwrap_or_default();
            if self.is_first_round
                || rows.iter().any(|row| self.is_unchecked(row))
                || self.may_list_damage(child)
            {
                to_read.push((child.clone(), rows.into_iter().cloned().collect()));
            }
        }
        to_read
    }

    /// Whether a row has live records, from before the walk began, of which no sound copy has been seen.
    fn is_unchecked(&self, row: &Row) -> bool {
        let Survey { state, catalog, seen, .. } = &*self.survey;
        let live = state.offsets(row.partition);
        let offsets = row.extent.offsets.start.max(live.start)..row.extent.offsets.end.min(live.end);
        !offsets.is_empty()
            && !catalog.is_dead(row.partition)
            && !seen.sound.missing(row.partition, offsets).is_empty()
    }

    /// Whether an object whose read failed may be under this page. If so it is damaged, even with no live record.
    fn may_list_damage(&self, page: &Child) -> bool {
        self.survey.seen.damage.iter().any(|damage| match &damage.place {
            Place::Tree(child, _) if child.height < page.height => {
                child.positions.start <= page.positions.end && page.positions.start <= child.positions.end
            }
            _ => false,
        })
    }

    fn merge(&mut self, seen: Seen) {
        self.survey.seen.merge(seen);
        let read_bytes = self.survey.seen.bytes;
        (self.progress)(read_bytes, self.total_bytes.max(read_bytes));
    }
}
