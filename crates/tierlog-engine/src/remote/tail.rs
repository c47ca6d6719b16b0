//! Finding how far a log goes in the bucket: the newest manifest, and the tail chunks after it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tierlog_bucket::layout::ChunkName;
use tierlog_bucket::tail::{ChunkRef, Lister, Tail};
use tierlog_core::{Error, ErrorKind, Position, Result, err};

use super::RemoteTier;
use crate::state::{LogState, Manifest};

/// How often a reader looks again when the leader is in the middle of something, and how long it waits between.
const LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// A log as the bucket has it.
pub(crate) struct RemoteLog {
    pub manifest: Arc<Manifest>,
    pub tail: Tail,
    /// At the end of the unbroken run of sound chunks.
    pub state: LogState,
    pub broken: Option<BrokenTail>,
}

/// Evidence that the tail once went further than it does.
pub(crate) struct BrokenTail {
    /// How far it went.
    pub reached: Position,
    pub cause: Error,
}

/// One look at a log in the bucket.
pub(crate) struct Listing {
    pub manifest: Arc<Manifest>,
    pub chunks: Vec<ChunkRef>,
    /// Whether no later epoch had been claimed once the chunks were listed. Any later leader then sees them too.
    pub is_final: bool,
}

/// What to do on finding a failover that is unfinished: a claim with no manifest of its epoch.
///
/// The chunks then still have all that was acknowledged. But they may also have a little that the fenced leader
/// uploaded too late, and that the new leader will discard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unfinished {
    /// For whoever goes on following the log, and so could not take those records back.
    Refuse,
    Warn,
}

impl RemoteLog {
    /// Applies the chunks that follow a manifest's state.
    pub async fn replay(remote: &RemoteTier, manifest: Arc<Manifest>, chunks: Vec<ChunkRef>) -> Result<Self> {
        let tail = Tail::new(chunks, &manifest.contents);
        let mut state = LogState::clone(&manifest.state);
        let run = tail.contiguous_from(state.position);
        let mut broken = None;
        let mut downloads = remote.download(run);
        while let Some(chunk) = downloads.next().await {
            match chunk.and_then(|chunk| state.replay(&chunk.frames, chunk.start)) {
                Err(cause) if cause.kind() == ErrorKind::Damaged => {
                    broken = run.last().map(|last| BrokenTail { reached: last.end, cause });
                    break;
                }
                applied => applied?,
            }
        }
        if broken.is_none() {
            broken = check_gap(remote, &manifest, &tail, state.position).await?;
        }
        // A leader that numbers its chunks can go on past a damaged one, and acknowledge all that lies before its stop.
        if let Some(broken) = &mut broken
            && let Some(last) = tail.starting_from(state.position).last()
            && matches!(last.name, ChunkName::Number(_))
        {
            broken.reached = broken.reached.max(last.end);
        }
        Ok(Self { manifest, tail, state, broken })
    }

    /// Reads a log whose leader may be uploading chunks and deleting them meanwhile, or changing.
    pub async fn read_beside_leader(remote: &RemoteTier, unfinished: Unfinished) -> Result<Self> {
        let store = remote.store();
        // A position inside the last chunk of the first listing, whose end may not be known. A reader that chased the
        // present end would never catch a faster leader.
        let mut goal = None;
        let mut archived = Position(0);
        let mut looks = 0;
        let mut lister = Lister::default();
        loop {
            let Listing { manifest, mut chunks, is_final } = Listing::take(remote, None, &mut lister).await?;
            let is_first_look = goal.is_none();
            let goal =
                *goal.get_or_insert(chunks.iter().map(|chunk| chunk.start + 1).max().unwrap_or_default());
            let known_end = manifest.state.position.max(manifest.contents.landed_until());
            chunks.retain(|chunk| chunk.start < goal.max(known_end));
            // A look that lost its chunks to the archiver does not count: it says nothing about damage.
            if archived < goal && manifest.contents.archived > archived {
                looks = 0;
            }
            archived = manifest.contents.archived;
            looks += 1;

            let name = (manifest.epoch, manifest.number);
            let has_reached_goal = |state: &LogState| !is_first_look && state.position >= goal;
            let is_newest =
                async || Ok::<_, Error>(Manifest::list(store, remote.layout()).await?.pop() == Some(name));
            let mut log = Self::replay(remote, manifest, chunks).await?;
            // The archiver may win every race for the chunks after a manifest that is itself far enough.
            if log.broken.is_some() && has_reached_goal(&log.manifest.state) && !is_newest().await? {
                log.broken = None;
            }
            // Chunks that a newer manifest has made needless may have gone before they were listed, and in any order. A
            // manifest that was read after the first listing has those.
            let is_whole = log.broken.is_none() && (has_reached_goal(&log.state) || is_newest().await?);
            if looks < LOOKS && !(is_final && is_whole) {
                tokio::time::sleep(BETWEEN_LOOKS).await;
                continue;
            }
            if !is_final {
                let problem = format!("a broker is taking over {store}, or stopped while it did");
                if unfinished == Unfinished::Refuse {
                    return Err(err!(Unavailable, "{problem}"));
                }
                tracing::warn!("{problem}: the last records may never have been acknowledged");
            }
            return Ok(log);
        }
    }
}

impl RemoteTier {
    /// Where the unbroken run of chunks ends. It fails if that once went further.
    pub async fn end_of_tail(&self, manifest: &Manifest) -> Result<Position> {
        let tail = self.list_tail(manifest).await?;
        let end = tail.contiguous_end(manifest.contents.archived);
        check_gap(self, manifest, &tail, end).await?.map_or(Ok(end), |broken| Err(broken.cause))
    }
}

/// Tells a crash from a loss, if the run of chunks ends at `end`.
///
/// Chunks are uploaded several at a time, so a crash can leave a gap, and nothing after it counted as uploaded. But
/// each chunk notes how far the upload was confirmed when it was cut, and so does a manifest with numbered chunks. If
/// that is past the gap, a chunk has been lost.
async fn check_gap(
    remote: &RemoteTier,
    manifest: &Manifest,
    tail: &Tail,
    end: Position,
) -> Result<Option<BrokenTail>> {
    let store = remote.store();
    let mut confirmed = manifest.contents.landed_until();
    if let Some(last) = tail.starting_from(end).last() {
        match last.read(store, remote.layout()).await {
            Ok(last) => confirmed = confirmed.max(last.head.confirmed),
            Err(cause) if cause.kind() == ErrorKind::Damaged => {
                return Ok(Some(BrokenTail { reached: last.end.max(confirmed), cause }));
            }
            Err(error) => return Err(error),
        }
    }
    let cause = || err!(Damaged, "{store} has lost the tail chunk at position {end}");
    Ok((confirmed > end).then(|| BrokenTail { reached: confirmed, cause: cause() }))
}

impl Listing {
    /// A `known` manifest is not downloaded again if it is still the newest.
    pub async fn take(
        remote: &RemoteTier,
        known: Option<Arc<Manifest>>,
        lister: &mut Lister,
    ) -> Result<Self> {
        let store = remote.store();
        let layout = remote.layout();
        let manifest = match known {
            Some(known)
                if Manifest::list(store, layout).await?.pop() == Some((known.epoch, known.number)) =>
            {
                known
            }
            _ => Arc::new(remote.newest_manifest().await?),
        };
        let chunks = lister.list(store, layout, &manifest).await?;
        let is_final = !remote.is_fenced(manifest.epoch).await?;
        Ok(Self { manifest, chunks, is_final })
    }
}
