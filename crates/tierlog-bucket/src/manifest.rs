//! The manifest: what a log has in the bucket, and the state needed to carry on from there.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tierlog_core::format::{Frozen, Need, Sectioned, Sections, SectionsBuilder, Tag};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Format, Offset, PartitionId, Position, Result, Token, err};

use crate::layout::{self, Layout, Object};
use crate::runs::Run;
use crate::tail::ChunkRef;
use crate::tree::Node;
use crate::{Leadership, Store};

const KIND: Kind = Kind::new(*b"MANI").up_to(Format::V2);
// The state's sections follow these.
const HEAD: Tag = *b"HEAD";
const CONTENTS: Tag = *b"OBJS";

/// One manifest. `S` is the log's state at some position at or after `contents.archived`.
#[derive(Debug)]
pub struct Manifest<S> {
    /// The format that it is stored in: the bucket's, as its writer knew it.
    pub format: Format,
    /// The epoch that wrote it.
    pub epoch: Epoch,
    /// Counts that epoch's manifests.
    pub number: u64,
    /// The token of that epoch's claim, which names the disk that holds the log.
    pub claim: Token,
    /// The objects.
    pub contents: Contents,
    /// The state.
    pub state: Arc<S>,
}

/// The objects that make up a log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    /// Every live record before this position is in an archive.
    pub archived: Position,
    /// From where each epoch shipped chunks. An epoch's chunks count only up to where the next one's start, so
    /// that one which lands after a takeover is ignored.
    pub shippers: Vec<(Epoch, Position)>,
    /// Records before this position may be on the leader's disk alone, because offloading was off.
    pub local_only_until: Position,
    /// The archives.
    pub archives: Arc<Node>,
    /// The index runs, in order of position.
    pub runs: Vec<Run>,
    /// Objects that are no longer used, and wait to be deleted. Oldest first.
    pub condemned: Vec<Condemned>,
    /// The offsets that a repair gave up, in order. Reads pass over these, and over no other gap.
    pub given_up: Vec<(PartitionId, Range<Offset>)>,
}

/// An object that waits out `delete_grace`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condemned {
    /// The object.
    pub object: Object,
    /// Its size.
    pub size: u64,
    /// Whether it was ever committed. An orphan may hold records of a history that was given up.
    pub was_committed: bool,
    /// When it went out of use.
    pub since_ms: i64,
}

impl Contents {
    /// Whether a chunk is part of the log, and not archived yet.
    pub fn counts(&self, chunk: &ChunkRef) -> bool {
        let Some(index) = self.shippers.iter().position(|(epoch, _)| *epoch == chunk.epoch) else {
            return false;
        };
        let until = self.shippers.get(index + 1).map_or(Position::MAX, |(_, start)| *start);
        (self.shippers[index].1..until).contains(&chunk.start) && chunk.end > self.archived
    }

    /// Notes that `epoch` ships from `start`, and forgets epochs that have nothing left in the tail.
    pub fn begin_shipping(&mut self, epoch: Epoch, start: Position) {
        self.shippers.push((epoch, start));
        let ends: Vec<_> = self.shippers.iter().skip(1).map(|(_, start)| *start).collect();
        let mut ends = ends.into_iter();
        self.shippers.retain(|(_, start)| ends.next().is_none_or(|end| end > self.archived.max(*start)));
    }

    /// `offset`, or the first one after it that was not given up.
    pub fn past_losses(&self, partition: PartitionId, offset: Offset) -> Offset {
        let skip = |at, (of, lost): &(PartitionId, Range<Offset>)| {
            if *of == partition && lost.contains(&at) { lost.end } else { at }
        };
        self.given_up.iter().fold(offset, skip)
    }

    /// Takes committed objects out of use.
    pub fn condemn(&mut self, objects: impl IntoIterator<Item = (Object, u64)>, now_ms: i64) {
        let condemn = |(object, size)| Condemned { object, size, was_committed: true, since_ms: now_ms };
        self.condemned.extend(objects.into_iter().map(condemn));
    }
}

impl<S: Frozen> Frozen for Manifest<S> {
    type V1 = (Epoch, u64, Token, Contents, S::V1);

    fn freeze(&self) -> Self::V1 {
        (self.epoch, self.number, self.claim, self.contents.clone(), self.state.freeze())
    }

    fn thaw((epoch, number, claim, contents, state): Self::V1) -> Self {
        Self { format: Format::V1, epoch, number, claim, contents, state: Arc::new(S::thaw(state)) }
    }
}

impl<S: Sectioned> Sectioned for Manifest<S> {
    fn write_sections(&self, sections: &mut SectionsBuilder) {
        sections.add(HEAD, Need::MustUnderstand, &(self.epoch, self.number, self.claim));
        sections.add(CONTENTS, Need::MustUnderstand, &self.contents);
        self.state.write_sections(sections);
    }

    fn read_sections(sections: &mut Sections<'_>) -> Result<Self> {
        let (epoch, number, claim) = sections.required(HEAD)?;
        let contents = sections.required(CONTENTS)?;
        let state = Arc::new(S::read_sections(sections)?);
        Ok(Self { format: Format::V2, epoch, number, claim, contents, state })
    }
}

impl<S: Sectioned> Manifest<S> {
    /// The epochs and numbers of a log's manifests, in order.
    pub async fn list(store: &Store, layout: Layout) -> Result<Vec<(Epoch, u64)>> {
        let listed = store.list(&layout.meta("manifests"), None).await?;
        Ok(listed.iter().filter_map(|manifest| layout::epoch_and_number(&manifest.name)).collect())
    }

    /// A log's newest manifest. If that is damaged, no older one is taken in its place.
    pub async fn newest(store: &Store, layout: Layout) -> Result<Option<Self>> {
        let mut vanished = None;
        while let Some(name @ (epoch, number)) = Self::list(store, layout).await?.pop() {
            let key = layout.manifest(epoch, number);
            match store.get_decoded(&key, Self::decode).await? {
                Some(manifest) if (manifest.epoch, manifest.number) == name => return Ok(Some(manifest)),
                Some(_) => return Err(store.blame(&key, err!(Damaged, "it holds another manifest"))),
                None if vanished.replace(name) == Some(name) => return Err(store.missing(&key)),
                // It was superseded between the two requests.
                None => {}
            }
        }
        vanished.map_or(Ok(None), |(epoch, number)| Err(store.missing(&layout.manifest(epoch, number))))
    }

    /// Its stored form.
    pub fn encode(&self) -> Bytes {
        KIND.encode_in(self.format, self).into()
    }

    /// What [`encode`](Self::encode) gave.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        KIND.decode_any(bytes).map(|(_, manifest)| manifest)
    }

    /// The manifest of a log before its first leader. It has nothing that format 1 cannot hold.
    pub fn empty() -> Self
    where
        S: Default,
    {
        Self {
            format: Format::V1,
            epoch: Epoch(0),
            number: 0,
            claim: Token(0),
            contents: Contents::default(),
            state: Arc::default(),
        }
    }

    /// Gives a log that is about to be added that manifest, so that a log with none is known to have lost it.
    pub async fn begin(store: &Store, layout: Layout) -> Result<()>
    where
        S: Default,
    {
        store.create(&layout.manifest(Epoch(0), 0), &[Self::empty().encode()]).await.map(drop)
    }

    /// Writes what [`encode`](Self::encode) gave. Leadership must be checked before anything relies on that.
    pub async fn write(&self, leader: &Leadership, encoded: Bytes) -> Result<()> {
        leader.store.create_own(&leader.layout.manifest(self.epoch, self.number), &[encoded]).await
    }

    /// Deletes the manifests before this one, which must have been written and checked.
    pub async fn delete_superseded(&self, leader: &Leadership) -> Result<()> {
        let older = Self::list(&leader.store, leader.layout)
            .await?
            .into_iter()
            .filter(|name| *name < (self.epoch, self.number));
        leader
            .store
            .delete(&older.map(|(epoch, number)| leader.layout.manifest(epoch, number)).collect::<Vec<_>>())
            .await
    }
}
