//! Copying archives, index runs and pages.
//!
//! Each is read back and checked as `verify` would. The run goes on to delete the objects that it replaces, which may
//! be the last sound copies of its records.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tierlog_bucket::Store;
use tierlog_bucket::layout::{Layout, Object};
use tierlog_bucket::runs;
use tierlog_bucket::tree::{Child, Node, Row};
use tierlog_core::{ErrorKind, Result};

use super::Run;
use crate::audit::objects::{OBJECTS_AT_ONCE, read_archive, read_run};
use crate::remote::RemoteTier;
use crate::retry::until_reachable;
use crate::state::Manifest;

/// The keys of the objects that were sound when they came into the backup. One that an interrupted run has left is not
/// among them.
#[derive(Default)]
pub(super) struct CheckedObjects(Mutex<BTreeSet<String>>);

/// An object, as its manifest or its page lists it.
enum Listed {
    Archive(Child, Vec<Row>),
    Page(Child),
    Run(runs::Run),
}

impl Listed {
    fn object_and_size(&self) -> (Object, u64) {
        match self {
            Self::Archive(child, _) | Self::Page(child) => (child.object, child.size),
            Self::Run(run) => (run.object, run.size),
        }
    }

    fn children_of(node: &Node) -> Vec<Self> {
        let mut rows = node.rows_by_object();
        let listed = |child: &Child| match child.height {
            0 => {
                let rows = rows.remove(&child.object).unwrap_or_default();
                Self::Archive(child.clone(), rows.into_iter().cloned().collect())
            }
            _ => Self::Page(child.clone()),
        };
        node.children.iter().map(listed).collect()
    }

    async fn check(&self, store: &Store, layout: Layout) -> Result<()> {
        let seen = match self {
            Self::Archive(child, rows) => read_archive(store, layout, child, rows).await?,
            Self::Run(run) => read_run(store, layout, run).await?,
            Self::Page(page) => return page.read_page(store, layout).await.map(drop),
        };
        seen.damage.into_iter().next().map_or(Ok(()), |damage| Err(damage.error))
    }
}

/// Gives a manifest's objects a node at a time, since all their rows may not fit in memory.
struct Nodes<'a> {
    remote: &'a RemoteTier,
    root: Option<Vec<Listed>>,
    unread_pages: Vec<Child>,
}

impl<'a> Nodes<'a> {
    fn new(remote: &'a RemoteTier, manifest: &Manifest) -> Self {
        let mut root = Listed::children_of(&manifest.contents.archives);
        root.extend(manifest.contents.runs.iter().cloned().map(Listed::Run));
        Self { remote, root: Some(root), unread_pages: Vec::new() }
    }

    async fn next(&mut self, run: &Run) -> Result<Option<Vec<Listed>>> {
        let objects = if let Some(root) = self.root.take() {
            root
        } else if let Some(page) = self.unread_pages.pop() {
            let read = || page.read_page(self.remote.store(), self.remote.layout());
            Listed::children_of(&until_reachable(&run.options, read).await?)
        } else {
            return Ok(None);
        };
        for listed in &objects {
            if let Listed::Page(page) = listed {
                self.unread_pages.push(page.clone());
            }
        }
        Ok(Some(objects))
    }
}

impl Run {
    /// For a log in the backup, with the manifest of its restore point.
    pub(super) async fn note_checked_objects(&self, remote: &RemoteTier, manifest: &Manifest) -> Result<()> {
        let mut nodes = Nodes::new(remote, manifest);
        while let Some(objects) = nodes.next(self).await? {
            for (object, size) in objects.iter().map(Listed::object_and_size) {
                let key = remote.layout().key(object);
                if self.backup.size_of(&key) == Some(size) {
                    self.checked_objects.0.lock().insert(key);
                }
            }
        }
        Ok(())
    }

    /// Gives the keys of all the manifest's objects. Those that wait to be deleted are left out.
    pub(super) async fn copy_objects(&self, remote: &RemoteTier, manifest: &Manifest) -> Result<Vec<String>> {
        let layout = remote.layout();
        let key_of = |listed: &Listed| layout.key(listed.object_and_size().0);
        let mut keys = Vec::new();
        let mut nodes = Nodes::new(remote, manifest);
        while let Some(mut objects) = nodes.next(self).await? {
            keys.extend(objects.iter().map(key_of));
            objects.retain(|listed| !self.checked_objects.0.lock().contains(&key_of(listed)));
            self.note_wanted(objects.iter().map(|listed| listed.object_and_size().1).sum());
            let copy = |listed| async move {
                until_reachable(&self.options, || self.copy_object(layout, &listed)).await
            };
            stream::iter(objects)
                .map(copy)
                .buffer_unordered(OBJECTS_AT_ONCE)
                .boxed()
                .try_collect::<()>()
                .await?;
        }
        Ok(keys)
    }

    async fn copy_object(&self, layout: Layout, listed: &Listed) -> Result<()> {
        let (object, size) = listed.object_and_size();
        let key = layout.key(object);
        let backup = self.backup.store();
        let is_there = self.backup.size_of(&key) == Some(size)
            && match listed.check(backup, layout).await {
                Err(error) if error.kind() == ErrorKind::Damaged => false,
                checked => checked.map(|()| true)?,
            };
        if !is_there {
            self.backup.copy(&self.source, layout, object, size).await?;
            if let Err(error) = listed.check(backup, layout).await {
                // The user must hear which of the two buckets has the damage.
                if error.kind() == ErrorKind::Damaged {
                    listed.check(&self.source, layout).await?;
                }
                return Err(error);
            }
            self.note_copied(size);
        }
        self.checked_objects.0.lock().insert(key);
        Ok(())
    }
}
