//! Stopping an epoch: taking the name of its leader's next chunk, so that the leader can acknowledge nothing more.
//!
//! A leader that numbers its chunks acknowledges a write as soon as its chunk and all before it have landed. It does
//! not look for a later claim first, so a claim alone would leave it acknowledging writes that the new leader never
//! reads. These rules prevent that:
//!
//! 1. An epoch's chunks are numbered without a gap, and its manifest says from which number they count.
//! 2. A new leader claims, reads the newest manifest, and creates a stop at the first free number of that manifest's
//!    epoch. A name is created only once. So either the old leader's chunk has it, and the new leader counts that
//!    chunk and tries the next number, or the stop has it, and that chunk never lands.
//! 3. A write is acknowledged only when its chunk *and all before it* have landed. A later chunk can still land beyond
//!    a stop, and nobody reads it. A leader that meets a stop is fenced.
//! 4. Stops are never deleted. If one were, a leader that had stalled could land its chunk there after all.
//! 5. Everything else keeps the check after the write. An archive stands in for chunks that have not landed only once
//!    its manifest has passed that check, or the old leader could step over the stop.

use tierlog_core::{Position, Result, err};

use super::listing::{Found, Lister};
use crate::chunk::{self, ChunkRef, NumberedChunks};
use crate::layout::{ChunkName, Layout};
use crate::{Manifest, Store};

/// Stops the epoch of a log's newest manifest, and gives the chunks that may count. They then have every write that
/// was, or ever will be, acknowledged as being in the bucket. The log must have been claimed before the manifest was
/// read.
///
/// A leader that is alive may take numbers faster than this can chase them. That ends when the leader next checks its
/// claim, which it does every second.
pub async fn stop_and_list<S>(
    store: &Store,
    layout: Layout,
    manifest: &Manifest<S>,
) -> Result<Vec<ChunkRef>> {
    let Manifest { epoch, contents, .. } = manifest;
    let mut lister = Lister::default();
    let mut confirmed = Position(0);
    let mut refused = None;
    loop {
        let found = lister.find(store, layout, *epoch, contents).await?;
        // Without numbered chunks, its leader checks its claim after each.
        let Some(numbered) = contents.numbered_in(*epoch) else { return Ok(found.chunks) };

        // A listing is not of one moment, and may miss a chunk that landed before one that it shows. So a gap counts
        // as a lost chunk only if it was confirmed before the listing began.
        let number = first_free(numbered, contents.archived, &found, confirmed);
        confirmed = confirmed.max(found.confirmed);
        if number != first_free(numbered, contents.archived, &found, confirmed) {
            continue;
        }
        let key = layout.chunk(*epoch, ChunkName::Number(number));
        if found.stops.contains(&number) || store.create(&key, &[chunk::stop()]).await?.is_none() {
            return Ok(found.chunks);
        }
        if refused.replace(number) == Some(number) {
            return Err(err!(Unavailable, "{store} has {key}, and does not list it"));
        }
    }
}

/// The first number after the manifest's that no chunk has, and that is not a lost chunk's.
///
/// A gap before `confirmed` is a chunk that landed, and that the store has lost. Its leader is past it, so a stop there
/// would fence nobody, and would take the name under which the chunk can be put back.
fn first_free(numbered: &NumberedChunks, archived: Position, found: &Found, confirmed: Position) -> u64 {
    let mut free = numbered.numbers().end;
    let mut reached = numbered.end().max(archived);
    for chunk in found.chunks.iter().filter(|chunk| chunk.epoch == numbered.epoch) {
        let ChunkName::Number(number) = chunk.name else { continue };
        if number > free && confirmed <= reached {
            break;
        }
        free = free.max(number.saturating_add(1));
        reached = reached.max(chunk.end);
    }
    free
}
