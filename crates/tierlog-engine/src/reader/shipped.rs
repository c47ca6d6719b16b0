//! Finding how far a log goes in the bucket, while its leader ships chunks and deletes them.

use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::layout::Layout;
use tierlog_bucket::tail::ChunkRef;
use tierlog_bucket::{Claim, Store};
use tierlog_core::{Position, Result, err};

use crate::start::{Shipped, lost_manifest};
use crate::state::Manifest;

/// How often a reader looks again when the leader is in the middle of something, and how long it waits between.
const LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

/// The newest manifest, the chunks, and whether any later leader is sure to see them too.
pub(super) async fn list(
    store: &Store,
    layout: Layout,
    known: Option<Arc<Manifest>>,
) -> Result<(Arc<Manifest>, Vec<ChunkRef>, bool)> {
    let manifest = match known {
        Some(known) if Manifest::list(store, layout).await?.last() == Some(&(known.epoch, known.number)) => {
            known
        }
        _ => Arc::new(Manifest::newest(store, layout).await?.ok_or_else(|| lost_manifest(store, layout))?),
    };
    let listed = ChunkRef::list_for(store, layout, &manifest).await?;
    let is_superseded = Claim::is_superseded(store, layout, manifest.epoch).await?;
    Ok((manifest, listed, !is_superseded))
}

/// The log as far as the bucket has it. The leader may be deleting chunks meanwhile, or changing.
///
/// A broker that stopped while it took over leaves a claim with no manifest. The chunks then still have all that
/// was acknowledged, and perhaps a little that its successor will discard. A follower must never see that.
pub(crate) async fn read(store: &Store, layout: Layout, follows: bool) -> Result<Shipped> {
    // The end of the first listing. A reader that chased the present end would never catch a faster leader.
    let mut goal = None;
    let mut archived = Position(0);
    let mut looks = 0;
    loop {
        let (manifest, mut listed, is_final) = list(store, layout, None).await?;
        let is_first_look = goal.is_none();
        let goal = *goal.get_or_insert(listed.iter().map(|chunk| chunk.end).max().unwrap_or_default());
        listed.retain(|chunk| chunk.start < goal.max(manifest.state.position));
        // A look that lost its chunks to the archiver does not count: it says nothing about damage.
        if archived < goal && manifest.contents.archived > archived {
            looks = 0;
        }
        archived = manifest.contents.archived;
        looks += 1;

        let name = (manifest.epoch, manifest.number);
        let shipped = Shipped::read(store, layout, manifest, listed).await?;
        // Chunks that a newer manifest has made needless may have gone before they were listed. A manifest that
        // was read after the first listing has those.
        let is_whole = shipped.broken.is_none()
            && (shipped.state.position > shipped.manifest.state.position
                || (!is_first_look && shipped.state.position >= goal)
                || Manifest::list(store, layout).await?.pop() == Some(name));
        if looks < LOOKS && !(is_final && is_whole) {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            continue;
        }
        if !is_final {
            let unfinished = format!("a broker is taking over {store}, or stopped while it did");
            if follows {
                return Err(err!(Unavailable, "{unfinished}"));
            }
            tracing::warn!("{unfinished}: the last records may never have been acknowledged");
        }
        return Ok(shipped);
    }
}
