//! The manifest: what a log has in the bucket, and the state needed to carry on from there.
//!
//! Writing a manifest is what commits an archive, an index run or a page: until then nothing refers to it. This module
//! has the manifest's format and its requests. The state inside it is the engine's, and so is the choice of when to
//! commit.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tierlog_core::format::{Frozen, Need, Sectioned, Sections, SectionsBuilder, Tag};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Format, Offset, PartitionId, Position, Result, Token, err};

use crate::chunk::{ChunkRef, NumberedChunks};
use crate::layout::{self, ChunkName, Layout, Object};
use crate::node::Node;
use crate::runs::Run;
use crate::{Leadership, Removed, Store};

const KIND: Kind = Kind::new(*b"MANI").up_to(Format::V2);
// The state's sections follow these.
const HEAD: Tag = *b"HEAD";
const CONTENTS: Tag = *b"OBJS";
const NUMBERED: Tag = *b"CHNK";
// This one is left out until something has been removed.
const REMOVED: Tag = *b"RMVD";
// And this one until a repair has put a transaction in doubt.
const IN_DOUBT: Tag = *b"DOUB";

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
    /// Where each epoch's chunks start, oldest first.
    ///
    /// An old leader's chunk can land after a failover, at positions where the new leader has written other records.
    /// So an epoch's chunks count only up to where the next epoch's start, and the late chunk is ignored.
    pub tail_starts: Vec<TailStart>,
    /// Records before this position may be on the leader's disk alone, because offloading was off.
    pub local_only_until: Position,
    /// The archives.
    pub archives: Arc<Node>,
    /// The index runs, in order of position.
    pub runs: Vec<Run>,
    /// Objects that are no longer used, and wait to be deleted. Oldest first.
    pub pending_deletions: Vec<PendingDeletion>,
    /// The offsets that a repair gave up, in order. Reads skip these, and fail at any other gap.
    pub given_up: Vec<(PartitionId, Range<Offset>)>,
    /// The epochs that number their chunks, oldest first. Format 1 has none, so they have a section of their own.
    #[serde(skip)]
    pub numbered: Vec<NumberedChunks>,
    /// What has been taken out of the archives. It has a section of its own too.
    #[serde(skip)]
    pub removed: Arc<Removed>,
    /// The offsets among which a repair could not tell how transactions ended, in order. They have a section too.
    #[serde(skip)]
    pub in_doubt: Vec<(PartitionId, Range<Offset>)>,
}

/// The position from which one epoch's leader uploads chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TailStart {
    /// The epoch.
    pub epoch: Epoch,
    /// The position of its first chunk.
    pub position: Position,
}

/// An object that is marked for deletion. It is kept for `bucket.delete_grace`, since a reader may still hold a
/// manifest that lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingDeletion {
    /// The object.
    pub object: Object,
    /// Its size.
    pub size: u64,
    /// Whether a manifest ever listed it. One that none did may hold a fenced leader's diverged records, so nothing
    /// may be restored from it.
    pub was_committed: bool,
    /// When it went out of use.
    pub since_ms: i64,
}

impl Contents {
    /// Each epoch that may have chunks, with the positions at which those may start.
    pub(crate) fn tail_ranges(&self) -> impl Iterator<Item = (Epoch, Range<Position>)> {
        let ends = self.tail_starts.iter().skip(1).map(|next| next.position).chain([Position::MAX]);
        self.tail_starts.iter().zip(ends).map(|(start, end)| (start.epoch, start.position..end))
    }

    /// Whether a chunk is part of the log, and not archived yet.
    pub fn is_in_tail(&self, chunk: &ChunkRef) -> bool {
        let mut ranges = self.tail_ranges();
        chunk.end > self.archived
            && ranges.any(|(epoch, it)| epoch == chunk.epoch && it.contains(&chunk.start))
    }

    /// An epoch's numbered chunks, if it numbers them.
    pub fn numbered_in(&self, epoch: Epoch) -> Option<&NumberedChunks> {
        self.numbered.iter().find(|numbered| numbered.epoch == epoch)
    }

    /// Where the numbered chunks end that are known to have landed.
    pub fn landed_until(&self) -> Position {
        let last = self.numbered.iter().rfind(|numbered| !numbered.landed.is_empty());
        last.map_or(Position(0), NumberedChunks::end)
    }

    /// Notes that `epoch` uploads chunks from `start`, and forgets epochs that have nothing left in the tail. `tail` is
    /// the unbroken run of chunks that leads up to `start`.
    pub fn begin_epoch(&mut self, epoch: Epoch, start: Position, tail: &[ChunkRef]) {
        if let Some(last) = self.numbered.last_mut() {
            for chunk in tail {
                if let ChunkName::Number(number) = chunk.name
                    && chunk.epoch == last.epoch
                    && number >= last.numbers().end
                {
                    last.push(number, chunk);
                }
            }
        }
        self.keep_numbered_within(self.archived..start);

        self.tail_starts.push(TailStart { epoch, position: start });
        let unarchived = self.tail_ranges().filter(|(_, it)| it.start.max(self.archived) < it.end);
        self.tail_starts = unarchived.map(|(epoch, it)| TailStart { epoch, position: it.start }).collect();
    }

    /// Takes what a leader says of its own chunks, and forgets earlier leaders' that are archived.
    pub fn set_numbered(&mut self, own: Option<NumberedChunks>) {
        self.numbered.retain(|numbered| Some(numbered.epoch) != own.as_ref().map(|own| own.epoch));
        self.keep_numbered_within(self.archived..Position::MAX);
        self.numbered.extend(own);
    }

    fn keep_numbered_within(&mut self, positions: Range<Position>) {
        for numbered in &mut self.numbered {
            numbered.keep_within(positions.clone());
        }
        self.numbered.retain(|numbered| !numbered.landed.is_empty());
    }

    /// `offset`, or the first one after it that was not given up.
    pub fn skip_lost(&self, partition: PartitionId, mut offset: Offset) -> Offset {
        for (lost_in, lost) in &self.given_up {
            if *lost_in == partition && lost.contains(&offset) {
                offset = lost.end;
            }
        }
        offset
    }

    /// Marks objects that a manifest has listed for deletion.
    pub fn mark_for_deletion(&mut self, objects: impl IntoIterator<Item = (Object, u64)>, now_ms: i64) {
        let mark = |(object, size)| PendingDeletion { object, size, was_committed: true, since_ms: now_ms };
        self.pending_deletions.extend(objects.into_iter().map(mark));
    }
}

impl<S: Frozen> Frozen for Manifest<S> {
    type V1 = (Epoch, u64, Token, Contents, S::V1);

    fn freeze(&self) -> Self::V1 {
        assert!(self.contents.numbered.is_empty(), "format 1 has no numbered chunks");
        (self.epoch, self.number, self.claim, self.contents.clone(), self.state.freeze())
    }

    fn thaw((epoch, number, claim, contents, state): Self::V1) -> Self {
        Self { format: Format::V1, epoch, number, claim, contents, state: Arc::new(S::thaw(state)) }
    }
}

impl<S: Sectioned> Sectioned for Manifest<S> {
    fn least_format(&self) -> Format {
        let fits_format_1 = *self.contents.removed == Removed::default() && self.contents.in_doubt.is_empty();
        if fits_format_1 { self.state.least_format() } else { Format::V2 }
    }

    fn write_sections(&self, sections: &mut SectionsBuilder) {
        sections.add(HEAD, Need::MustUnderstand, &(self.epoch, self.number, self.claim));
        sections.add(CONTENTS, Need::MustUnderstand, &self.contents);
        sections.add(NUMBERED, Need::MustUnderstand, &self.contents.numbered);
        if *self.contents.removed != Removed::default() {
            sections.add(REMOVED, Need::MustUnderstand, &self.contents.removed);
        }
        if !self.contents.in_doubt.is_empty() {
            sections.add(IN_DOUBT, Need::MustUnderstand, &self.contents.in_doubt);
        }
        self.state.write_sections(sections);
    }

    fn read_sections(sections: &mut Sections<'_>) -> Result<Self> {
        let (epoch, number, claim) = sections.required(HEAD)?;
        let numbered = sections.optional(NUMBERED)?.unwrap_or_default();
        let removed = sections.optional(REMOVED)?.unwrap_or_default();
        let in_doubt = sections.optional(IN_DOUBT)?.unwrap_or_default();
        let contents = Contents { numbered, removed, in_doubt, ..sections.required(CONTENTS)? };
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

    /// A log's newest manifest.
    ///
    /// If that is damaged or missing, it is an error, and no older one is read in its place. An older one lacks the
    /// latest archives, whose chunks may have been deleted, so acknowledged records would silently disappear.
    pub async fn newest(store: &Store, layout: Layout) -> Result<Option<Self>> {
        let mut vanished = None;
        while let Some((epoch, number)) = Self::list(store, layout).await?.pop() {
            let key = layout.manifest(epoch, number);
            match store.get_decoded(&key, Self::decode).await? {
                Some(manifest) if manifest.epoch == epoch && manifest.number == number => {
                    return Ok(Some(manifest));
                }
                Some(_) => return Err(store.in_object(&key, err!(Damaged, "it holds another manifest"))),
                None if vanished.as_ref() == Some(&key) => return Err(store.missing(&key)),
                // The leader wrote a newer one and deleted this one between the two requests, so list again.
                None => vanished = Some(key),
            }
        }
        match vanished {
            Some(key) => Err(store.missing(&key)),
            None => Ok(None),
        }
    }

    /// Its stored form.
    pub fn encode(&self) -> Bytes {
        KIND.encode_in(self.format, self).into()
    }

    /// Reads what [`encode`](Self::encode) gave.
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

    /// Writes the [`empty`](Self::empty) manifest of a log that is about to be added to the catalog.
    ///
    /// A log whose manifests were lost would otherwise look new, and start again from nothing. With this written
    /// first, a log that has no manifest is known to be damaged.
    pub async fn write_empty(store: &Store, layout: Layout) -> Result<()>
    where
        S: Default,
    {
        store.create(&layout.manifest(Epoch(0), 0), &[Self::empty().encode()]).await?;
        Ok(())
    }

    /// Writes what [`encode`](Self::encode) gave. A fenced leader's write succeeds too, so the
    /// [fencing check](Leadership::check_strictly) must pass before anything is acknowledged or deleted because of it.
    pub async fn write(&self, leader: &Leadership, encoded: Bytes) -> Result<()> {
        leader.store.create_own(&leader.layout.manifest(self.epoch, self.number), &[encoded]).await
    }

    /// Deletes the manifests before this one.
    ///
    /// This one must have been written and have passed the fencing check. Otherwise a new leader may have started
    /// from an older one, which is then still needed.
    pub async fn delete_superseded(&self, leader: &Leadership) -> Result<()> {
        let Leadership { store, layout, .. } = leader;
        let mut names = Self::list(store, *layout).await?;
        names.retain(|name| *name < (self.epoch, self.number));
        let keys: Vec<_> = names.into_iter().map(|(epoch, number)| layout.manifest(epoch, number)).collect();
        store.delete(&keys).await
    }
}
