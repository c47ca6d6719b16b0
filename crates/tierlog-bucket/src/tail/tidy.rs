//! Deleting the chunks that no longer count.

use tierlog_core::Result;

use super::listing::TailObject;
use crate::chunk::NUMBERED_HEAD_BYTES;
use crate::layout::ChunkName;
use crate::{Leadership, Manifest};

/// Deletes the chunks that are archived, and those that landed too late to count. The manifest must be this leader's,
/// and have passed the fencing check.
pub async fn delete_superseded<S>(leader: &Leadership, manifest: &Manifest<S>) -> Result<()> {
    let Leadership { store, layout, .. } = leader;
    let mut listed = TailObject::all(store, *layout, None).await?;
    listed.retain(|object| is_superseded(object, manifest));
    store.delete(&Vec::from_iter(listed.iter().map(|object| layout.chunk(object.epoch, object.name)))).await
}

fn is_superseded<S>(object: &TailObject, manifest: &Manifest<S>) -> bool {
    let numbered = manifest.contents.numbered_in(object.epoch);
    match object.name {
        // It is a new leader's, and none of this one's business.
        _ if object.epoch > manifest.epoch => false,
        ChunkName::Position(start) => !manifest.contents.is_in_tail(&object.starting_at(start)),
        // Only a stop is this small, and a stop is never deleted. No policy of a store can tell its name from a
        // chunk's, so nothing else protects it.
        ChunkName::Number(_) if object.size < NUMBERED_HEAD_BYTES => false,
        // This leader has uploaded more since the manifest, and may only since have begun to number its chunks.
        ChunkName::Number(number) if object.epoch == manifest.epoch => {
            numbered.is_some_and(|numbered| number < numbered.first)
        }
        ChunkName::Number(number) => numbered.is_none_or(|numbered| !numbered.numbers().contains(&number)),
    }
}
