//! Marking orphans for deletion: objects that were uploaded, and that no manifest ever listed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::layout::{Object, ObjectKind};
use tierlog_bucket::{Leadership, PendingDeletion};
use tierlog_core::{Result, async_trait};
use tokio::time::sleep;

use crate::job::Worker;
use crate::leader::Committer;

/// It runs soon after the start, as a crash is what leaves orphans, and then once in each `delete_grace`.
pub(super) struct Sweeper {
    committer: Arc<Committer>,
    next_wait: Duration,
    later_wait: Duration,
}

#[async_trait]
impl Worker for Sweeper {
    async fn step(&mut self) -> Result<()> {
        sleep(self.next_wait).await;
        mark_orphans(&self.committer, self.committer.settled_number()).await?;
        self.next_wait = self.later_wait;
        Ok(())
    }
}

impl Sweeper {
    pub fn new(committer: &Arc<Committer>, first_wait: Duration, grace: Duration) -> Self {
        let later_wait = grace.clamp(Duration::from_secs(30), Duration::from_hours(24));
        Self { committer: committer.clone(), next_wait: first_wait, later_wait }
    }
}

/// `settled_number` must be taken just before the call.
pub(super) async fn mark_orphans(committer: &Committer, settled_number: u32) -> Result<()> {
    let Leadership { store, layout, epoch, .. } = committer.leadership();
    store.abort_abandoned_uploads(*layout, *epoch).await?;
    let orphans = find_orphans(committer, settled_number).await?;
    if orphans.is_empty() {
        return Ok(());
    }
    let mut next = committer.begin().await?;
    let since_ms = store.host().now_ms();
    for (object, size) in orphans {
        // Another sweep may have found it too.
        if next.contents.pending_deletions.iter().all(|pending| pending.object != object) {
            next.contents.pending_deletions.push(PendingDeletion {
                object,
                size,
                was_committed: false,
                since_ms,
            });
        }
    }
    next.commit().await
}

/// Each with its size.
///
/// An object that is about to be committed looks like an orphan, and its records would be lost with it. So the
/// settled number is taken before the manifest, and only objects that were named before it are judged.
async fn find_orphans(committer: &Committer, settled_number: u32) -> Result<Vec<(Object, u64)>> {
    let Leadership { store, layout, epoch, .. } = committer.leadership();
    let settled = (*epoch, settled_number);
    let known = objects_in_manifest(committer).await?;
    let mut orphans = Vec::new();
    for kind in [ObjectKind::Archive, ObjectKind::Run, ObjectKind::Page] {
        for listed in store.list(&layout.folder(kind), None).await? {
            if let Some(object) = Object::parse(kind, &listed.name)
                && (object.epoch, object.number) < settled
                && !known.contains(&object)
            {
                orphans.push((object, listed.size));
            }
        }
    }
    Ok(orphans)
}

async fn objects_in_manifest(committer: &Committer) -> Result<BTreeSet<Object>> {
    let Leadership { store, layout, .. } = committer.leadership();
    let manifest = committer.log().manifest();
    let contents = &manifest.contents;
    let mut known = BTreeSet::from_iter(contents.runs.iter().map(|run| run.object));
    known.extend(contents.pending_deletions.iter().map(|pending| pending.object));
    let mut unread = contents.archives.children.clone();
    while let Some(child) = unread.pop() {
        known.insert(child.object);
        if child.height > 0 {
            unread.extend(child.read_page(store, *layout).await?.children);
        }
    }
    Ok(known)
}
