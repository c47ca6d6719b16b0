//! Finding a log's chunks in the bucket, and the positions that each holds.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use tierlog_core::{Epoch, ErrorKind, Position, Result};

use crate::chunk::{BY_POSITION_HEAD_BYTES, ChunkRef, NumberedChunks, Occupant};
use crate::layout::{ChunkName, Layout};
use crate::{Contents, Manifest, Store, piece};

const HEADS_AT_ONCE: usize = 64;

/// An object among a log's chunks, as a listing shows it.
#[derive(Clone, Copy)]
pub(super) struct TailObject {
    pub epoch: Epoch,
    pub name: ChunkName,
    pub size: u64,
}

impl TailObject {
    /// Those whose names sort after `after`, in order.
    pub async fn all(store: &Store, layout: Layout, after: Option<&str>) -> Result<Vec<Self>> {
        let objects = store.list(&layout.tail(), after).await?;
        let parse = |object: &crate::Listed| {
            let (epoch, name) = ChunkName::parse(&object.name)?;
            Some(Self { epoch, name, size: object.size })
        };
        Ok(objects.iter().filter_map(parse).collect())
    }

    /// For one that is named by its position.
    pub fn starting_at(self, start: Position) -> ChunkRef {
        // A chunk that has lost all its frames must still count, so that it is read and found damaged.
        let end = start + self.size.saturating_sub(BY_POSITION_HEAD_BYTES).max(1);
        ChunkRef { epoch: self.epoch, name: self.name, start, end, stored_bytes: self.size }
    }
}

/// Whether a log has neither a chunk nor a stop.
pub async fn is_unused(store: &Store, layout: Layout) -> Result<bool> {
    Ok(TailObject::all(store, layout, None).await?.is_empty())
}

/// Lists a log's chunks, again and again if need be. The head of each is downloaded only once.
#[derive(Debug, Default)]
pub struct Lister {
    /// What was last found at the numbers after those that the manifest has.
    occupants: BTreeMap<(Epoch, u64), Occupant>,
}

/// One listing.
pub(super) struct Found {
    /// In order of epoch and position.
    pub chunks: Vec<ChunkRef>,
    /// The numbers of the stops in the manifest's epoch.
    pub stops: Vec<u64>,
    /// The furthest that any chunk after the manifest confirms.
    pub confirmed: Position,
}

impl Lister {
    /// The chunks that may count under a manifest, in order of epoch and position.
    pub async fn list<S>(
        &mut self,
        store: &Store,
        layout: Layout,
        manifest: &Manifest<S>,
    ) -> Result<Vec<ChunkRef>> {
        Ok(self.find(store, layout, manifest.epoch, &manifest.contents).await?.chunks)
    }

    /// `epoch` is the one that wrote the manifest. No other can have numbered chunks that count and are not in it.
    pub(super) async fn find(
        &mut self,
        store: &Store,
        layout: Layout,
        epoch: Epoch,
        contents: &Contents,
    ) -> Result<Found> {
        let listed = TailObject::all(store, layout, name_before_first(epoch, contents).as_deref()).await?;
        let in_manifest = contents.numbered.iter().flat_map(NumberedChunks::chunks);
        let in_manifest = BTreeMap::from_iter(in_manifest.map(|chunk| ((chunk.epoch, chunk.name), chunk)));
        let own = contents.numbered_in(epoch);
        let first_new = own.map_or(u64::MAX, |own| own.numbers().end);

        let mut found = Found { chunks: Vec::new(), stops: Vec::new(), confirmed: Position(0) };
        let mut new = Vec::new();
        for object in listed.into_iter().filter(|object| object.epoch <= epoch) {
            match object.name {
                ChunkName::Position(start) => found.chunks.push(object.starting_at(start)),
                ChunkName::Number(number) if object.epoch == epoch && number >= first_new => {
                    new.push((number, object.size));
                }
                ChunkName::Number(_) => found.chunks.extend(in_manifest.get(&(object.epoch, object.name))),
            }
        }
        if let Some(own) = own {
            self.read_heads(store, layout, epoch, &new).await?;
            self.add_new(own, contents.archived, &new, &mut found);
        }
        Ok(found)
    }

    /// Leaves in `occupants` those of these numbers and sizes that are sound, and no others.
    async fn read_heads(
        &mut self,
        store: &Store,
        layout: Layout,
        epoch: Epoch,
        new: &[(u64, u64)],
    ) -> Result<()> {
        let known = &self.occupants;
        let read = |(number, size)| async move {
            let occupant = match known.get(&(epoch, number)) {
                Some(occupant) => Ok(occupant.clone()),
                None => Occupant::read(store, layout, epoch, number, size).await,
            };
            match occupant {
                Ok(occupant) => Ok(Some(((epoch, number), occupant))),
                Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
                Err(error) => Err(error),
            }
        };
        let reads = stream::iter(new.to_vec()).map(read).buffered(HEADS_AT_ONCE).boxed();
        let occupants: Vec<_> = reads.try_collect().await?;
        self.occupants = occupants.into_iter().flatten().collect();
        Ok(())
    }

    /// Adds the chunks that landed after the manifest was written.
    ///
    /// One whose head is damaged must still count, so that it is read and found damaged. It is taken to reach from the
    /// chunk before it to the chunk after it. If it is the last, it is taken to be as long as any can be, or a disk
    /// that has only a part of it would pass for having it all.
    fn add_new(&self, own: &NumberedChunks, archived: Position, new: &[(u64, u64)], found: &mut Found) {
        let epoch = own.epoch;
        let mut last_end = own.end();
        let mut next_number = own.numbers().end;
        let is_stop = |number: &u64| matches!(self.occupants.get(&(epoch, *number)), Some(Occupant::Stop));
        let last_chunk = new.iter().map(|(number, _)| *number).rfind(|number| !is_stop(number));
        for &(number, stored_bytes) in new {
            let positions = match self.occupants.get(&(epoch, number)) {
                Some(Occupant::Stop) => {
                    found.stops.push(number);
                    continue;
                }
                Some(Occupant::Chunk(head)) if head.positions.start >= last_end => {
                    found.confirmed = found.confirmed.max(head.confirmed);
                    head.positions.clone()
                }
                _ => {
                    let reached = last_end.max(archived);
                    let start = if number == next_number { reached } else { reached + 1 };
                    match self.occupants.get(&(epoch, number.saturating_add(1))) {
                        Some(Occupant::Chunk(next)) => start.min(next.positions.start)..next.positions.start,
                        _ if Some(number) == last_chunk => start..start + piece::MAX_BYTES as u64,
                        _ => start..start + 1,
                    }
                }
            };
            last_end = positions.end;
            next_number = number.saturating_add(1);
            let name = ChunkName::Number(number);
            found.chunks.push(ChunkRef {
                epoch,
                name,
                start: positions.start,
                end: positions.end,
                stored_bytes,
            });
        }
    }
}

/// The name after which a listing starts. Earlier chunks are mostly deleted, but stops stay, and a versioned bucket
/// keeps a delete marker for each chunk. A listing from the start would page through all of those.
fn name_before_first(manifest_epoch: Epoch, contents: &Contents) -> Option<String> {
    let (epoch, positions) =
        contents.tail_ranges().find(|(_, positions)| positions.end > contents.archived)?;
    let unarchived = positions.start.max(contents.archived);
    let first = match contents.numbered_in(epoch) {
        Some(numbered) if numbered.start <= unarchived => ChunkName::Number(numbered.first),
        // A leader archives whole segments, and none of its chunks crosses a segment's end.
        _ if epoch == manifest_epoch => ChunkName::Position(unarchived),
        // An earlier epoch's chunk may start before `archived` and end after it, since a later leader can have rolled
        // its segments at other positions.
        _ => ChunkName::Position(positions.start),
    };
    Some(first.name_before(epoch))
}
