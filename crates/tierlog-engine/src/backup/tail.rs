//! Copying tail chunks. Stops are left out: no old leader writes to a backup.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, try_join_all};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tierlog_bucket::backup::STAGED_AT_ONCE;
use tierlog_bucket::layout::ChunkName;
use tierlog_bucket::tail::{ChunkRef, Lister, Tail};
use tierlog_core::{Epoch, ErrorKind, LogId, Position, Result, err};
use tierlog_local::frame::Frames;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Run;
use super::moment::{LogMoment, Moment};
use crate::packing;
use crate::remote::{Listing, RemoteTier};
use crate::retry::until_reachable;
use crate::state::Manifest;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

type ChunksByName = BTreeMap<(Epoch, ChunkName), ChunkRef>;

/// The chunks that the backup has, or that this run has staged. The source may have deleted them since.
#[derive(Default)]
pub(super) struct HeldChunks(Mutex<BTreeMap<LogId, ChunksByName>>);

impl HeldChunks {
    fn add(&self, log: LogId, chunk: ChunkRef) {
        self.0.lock().entry(log).or_default().insert((chunk.epoch, chunk.name), chunk);
    }

    fn of(&self, log: LogId) -> ChunksByName {
        self.0.lock().get(&log).cloned().unwrap_or_default()
    }
}

/// One of the source's logs. Each look at it downloads only the manifest and the chunks' heads that are new.
struct FollowedLog {
    remote: RemoteTier,
    manifest: Option<Arc<Manifest>>,
    lister: Lister,
}

impl FollowedLog {
    fn new(remote: RemoteTier) -> Self {
        Self { remote, manifest: None, lister: Lister::default() }
    }

    async fn list_tail(&mut self) -> Result<Tail> {
        let listing = Listing::take(&self.remote, self.manifest.take(), &mut self.lister).await?;
        let manifest = self.manifest.insert(listing.manifest);
        Ok(Tail::new(listing.chunks, &manifest.contents))
    }
}

impl Run {
    /// For a log in the backup, whose restore point ends at `end`.
    pub(super) async fn note_held_chunks(
        &self,
        remote: &RemoteTier,
        manifest: &Manifest,
        end: Position,
    ) -> Result<()> {
        let tail = remote.list_tail(manifest).await?;
        for chunk in tail.chunks().iter().filter(|chunk| chunk.end <= end) {
            self.held_chunks.add(remote.layout().0, *chunk);
        }
        Ok(())
    }

    /// Copies the tails before and during `work`. They may have a whole segment each, and a log that is archived
    /// meanwhile deletes chunks that the moment needs.
    pub(super) async fn following_tails<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut logs = Vec::from_iter(self.logs_in(&self.source).map(FollowedLog::new));
        self.catch_up_with_tails(&mut logs).await?;
        let is_done = CancellationToken::new();
        let work = work.inspect(|_| is_done.cancel());
        // A round is never dropped half way, which could leave an object that the run does not know of.
        let follow = async {
            while timeout(FOLLOW_INTERVAL, is_done.cancelled()).await.is_err() {
                self.catch_up_with_tails(&mut logs).await?;
            }
            Ok(())
        };
        let (outcome, followed) = join(work, follow).await;
        followed.and(outcome)
    }

    async fn catch_up_with_tails(&self, logs: &mut [FollowedLog]) -> Result<()> {
        let stage_new = async {
            let tails = try_join_all(logs.iter_mut().map(FollowedLog::list_tail)).await?;
            let mut new = Vec::new();
            for (log, tail) in logs.iter().zip(tails) {
                new.extend(self.not_held(&log.remote, tail.chunks()));
            }
            self.stage_chunks(new).await
        };
        match stage_new.await {
            // Whether the chunk is needed, and whether it is lost or only archived, shows once there is a moment.
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(()),
            outcome => outcome,
        }
    }

    /// Gives the keys of the moment's chunks.
    pub(super) async fn copy_tails(&self, moment: &Moment) -> Result<BTreeSet<String>> {
        let runs = try_join_all(moment.logs.iter().map(|log| self.chunks_of(log))).await?;
        let mut keys = BTreeSet::new();
        let mut wanted = Vec::new();
        for (log, run) in moment.logs.iter().zip(runs) {
            keys.extend(run.iter().map(|chunk| chunk.key(log.remote.layout())));
            wanted.extend(self.not_held(&log.remote, &run));
        }
        self.stage_chunks(wanted).await?;
        Ok(keys)
    }

    /// The chunks that lead from a log's archives to its end.
    async fn chunks_of(&self, LogMoment { remote, manifest, end }: &LogMoment) -> Result<Vec<ChunkRef>> {
        let store = remote.store();
        let contents = &manifest.contents;
        if *end < contents.local_only_until {
            return Err(err!(
                Config,
                "{store} lacks the records that were written with bucket.offload = false"
            ));
        }
        let mut run = self.tail_of(remote, manifest).await?.contiguous_from(contents.archived).to_vec();
        run.retain(|chunk| chunk.start < *end);
        let reached = run.last().map_or(contents.archived, |last| last.end);
        if reached < (*end).max(manifest.state.position) {
            if remote.newest_manifest().await?.contents.archived > reached {
                return Err(err!(Unavailable, "a log was archived before its last chunks could be copied"));
            }
            return Err(err!(
                Damaged,
                "{store} has lost log {}'s chunk at position {reached}",
                remote.layout().0
            ));
        }
        if reached > *end {
            return Err(err!(Unavailable, "no chunk ends at the barrier, as another barrier came first"));
        }
        Ok(run)
    }

    /// The chunks that count under a manifest, whichever bucket has them.
    async fn tail_of(&self, remote: &RemoteTier, manifest: &Manifest) -> Result<Tail> {
        let listed = remote.list_tail(manifest).await?;
        let listed = listed.chunks().iter().map(|chunk| ((chunk.epoch, chunk.name), *chunk));
        let mut chunks = BTreeMap::from_iter(listed);
        // Of an earlier epoch's numbered chunks, only those count that the manifest lists.
        let counts = |chunk: &ChunkRef| match chunk.name {
            ChunkName::Number(number) if chunk.epoch < manifest.epoch => {
                manifest.contents.numbered_in(chunk.epoch).is_some_and(|it| it.numbers().contains(&number))
            }
            ChunkName::Number(_) => manifest.contents.numbered_in(chunk.epoch).is_some(),
            ChunkName::Position(_) => true,
        };
        chunks.extend(self.held_chunks.of(remote.layout().0).into_iter().filter(|(_, chunk)| counts(chunk)));
        Ok(Tail::new(chunks.into_values().collect(), &manifest.contents))
    }

    fn not_held(&self, remote: &RemoteTier, chunks: &[ChunkRef]) -> Vec<(RemoteTier, ChunkRef)> {
        let held = self.held_chunks.of(remote.layout().0);
        let new = chunks.iter().filter(|chunk| !held.contains_key(&(chunk.epoch, chunk.name)));
        new.map(|chunk| (remote.clone(), *chunk)).collect()
    }

    async fn stage_chunks(&self, chunks: Vec<(RemoteTier, ChunkRef)>) -> Result<()> {
        self.note_wanted(chunks.iter().map(|(_, chunk)| chunk.stored_bytes).sum());
        let stage = |(remote, chunk)| async move {
            until_reachable(&self.options, || self.stage_chunk(&remote, chunk)).await
        };
        stream::iter(chunks).map(stage).buffer_unordered(STAGED_AT_ONCE).boxed().try_collect().await
    }

    async fn stage_chunk(&self, remote: &RemoteTier, chunk: ChunkRef) -> Result<()> {
        let source = remote.store();
        let key = chunk.key(remote.layout());
        let bytes = source.get(&key).await?.ok_or_else(|| source.missing(&key))?;
        let stored = bytes.clone();
        let check = move || Frames::checked(&packing::unpack(chunk.decode(&stored)?)?, chunk.start).finish();
        source.host().blocking(check).await.map_err(|error| source.in_object(&key, error))?;

        let size = bytes.len() as u64;
        self.backup.stage(&key, bytes).await?;
        self.held_chunks.add(remote.layout().0, chunk);
        self.note_copied(size);
        Ok(())
    }
}
