//! What a database must do to hold a log: a few ordered reads, and one atomic write.
//!
//! The serde forms here are stored, so a change to a field is a change of format.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tierlog_core::batch::{Term, TimeRange};
use tierlog_core::parts::EpochHistory;
use tierlog_core::{
    Bytes, Commit, Epoch, Offset, PartitionId, ProducerId, Result, Span, Token, async_trait, err,
};

/// What is known of a database once it is open.
pub(crate) struct DatabaseInfo {
    pub cluster_id: Token,
    pub epoch: Epoch,
    /// The setting of its own that keeps it from giving `sync` durability, if one does.
    pub no_sync_because: Option<&'static str>,
    /// The largest batch that it takes, and the setting that says so.
    pub batch_limit: Option<(usize, &'static str)>,
    /// How often to fsync it, and to check for other processes' writes.
    pub poll_interval: Duration,
}

#[async_trait]
pub(crate) trait Database: Send + Sync + 'static {
    /// A caller must not hold two sessions at once: there may be few, and it could deadlock.
    async fn session(&self) -> Result<Box<dyn Session>>;

    /// Fsyncs the commits that were not fsynced when they were made.
    async fn flush(&self) -> Result<()>;

    async fn close(&self) -> Result<()>;
}

/// A series of calls, of which the first is [`view`](Self::view), [`view_all`](Self::view_all) or
/// [`lock`](Self::lock). A batch is identified by its partition and its end offset.
#[async_trait]
pub(crate) trait Session: Send {
    /// The rows of those of these partitions that have one, and counters that are at least as new.
    async fn view(&mut self, partitions: &[PartitionId]) -> Result<View>;

    async fn view_all(&mut self) -> Result<View>;

    /// Keeps other processes from writing until [`commit`](Self::commit) or the session's end, and then reads as
    /// [`view`](Self::view) does.
    async fn lock(&mut self, partitions: &[PartitionId]) -> Result<View>;

    async fn commit(&mut self, changes: Changes) -> Result<()>;

    /// The catalog's entries after this number, in order.
    async fn catalog_after(&mut self, number: u64) -> Result<Vec<(u64, Vec<u8>)>>;

    /// For each scan, the entries of its batches.
    async fn entries(&mut self, scans: &[Scan]) -> Result<Vec<Vec<Entry>>>;

    /// For each span, the batches that lie wholly within it.
    async fn batches(&mut self, spans: &[Span]) -> Result<Vec<Vec<Bytes>>>;

    /// The first `limit` batches with this term in these partitions, in order. In the first partition, only those
    /// that end after `from` count.
    async fn postings(
        &mut self,
        term: Term,
        partitions: &[PartitionId],
        from: Offset,
        limit: usize,
    ) -> Result<Vec<Span>>;

    /// The first zone that ends after `from` and overlaps these times.
    async fn zone(
        &mut self,
        partition: PartitionId,
        from: Offset,
        times: TimeRange,
    ) -> Result<Option<Range<Offset>>>;

    /// The states of those of these producers that have one.
    async fn producers(&mut self, keys: &[ProducerKey]) -> Result<Vec<(ProducerKey, Vec<u8>)>>;

    /// The states of a partition's producers, up to [`PRODUCERS`](tierlog_core::limits::PRODUCERS).
    async fn producers_of(&mut self, partition: PartitionId) -> Result<Vec<Vec<u8>>>;

    /// The commits of one group, or of all, in order of group and partition.
    async fn commits(&mut self, group: Option<&str>) -> Result<Vec<(String, PartitionId, Commit)>>;
}

pub(crate) type ProducerKey = (PartitionId, ProducerId);

/// The first `limit` batches of a partition that end after `from`.
#[derive(Clone, Copy)]
pub(crate) struct Scan {
    pub partition: PartitionId,
    pub from: Offset,
    pub limit: usize,
}

pub(crate) struct View {
    pub counters: Counters,
    pub partitions: BTreeMap<PartitionId, PartitionRow>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counters {
    /// How many transactions there have been.
    pub transactions: u64,
    /// The number of the catalog's last entry.
    pub catalog: u64,
    /// How many producer ids have been given out.
    pub producers: u64,
    /// What the groups' commits count as against [`GROUP_OFFSETS_BYTES`](tierlog_core::limits::GROUP_OFFSETS_BYTES).
    pub commit_bytes: u64,
}

/// A partition that has no row has the default one.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PartitionRow {
    /// The batches that end at or before this are deleted.
    pub swept: Offset,
    pub first: Offset,
    pub end: Offset,
    /// How many batches it has ever had.
    pub batches: u64,
    /// How many bytes it has ever had.
    pub position: u64,
    /// Those of them that came before the batch with the first offset.
    pub first_position: u64,
    /// When the broker took that batch.
    pub first_ms: i64,
    /// The last batches, which are too few for a stored zone.
    pub zone: Option<Zone>,
    #[serde(with = "tierlog_core::format::as_v1")]
    pub epochs: EpochHistory,
}

/// A run of batches that ends where its key says, with the range of all their times.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Zone {
    pub base: Offset,
    pub times: TimeRange,
}

/// All about a batch but its bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub base: Offset,
    pub end: Offset,
    /// How many of the partition's bytes came before it.
    pub position: u64,
    pub size: u64,
    pub broker_ms: i64,
    pub times: TimeRange,
}

pub(crate) struct NewBatch {
    pub partition: PartitionId,
    pub entry: Entry,
    pub bytes: Vec<u8>,
    /// With no repeats.
    pub terms: Vec<Term>,
}

pub(crate) struct CatalogEntry {
    pub bytes: Vec<u8>,
    /// Whether the earlier entries are to be deleted.
    pub is_snapshot: bool,
}

/// What one transaction writes.
#[derive(Default)]
pub(crate) struct Changes {
    pub counters: Counters,
    /// Its number is in the counters.
    pub catalog: Option<CatalogEntry>,
    /// `None` deletes a partition's row, and the states of its producers.
    pub partitions: BTreeMap<PartitionId, Option<PartitionRow>>,
    pub batches: Vec<NewBatch>,
    /// Each with its partition and its end.
    pub zones: Vec<(PartitionId, Offset, Zone)>,
    /// Each with the time of its last write, and its state.
    pub producers: Vec<(ProducerKey, i64, Vec<u8>)>,
    /// Deletes the producers whose last write was before this time.
    pub idle_before_ms: Option<i64>,
    pub commits: BTreeMap<(String, PartitionId), Option<Commit>>,
    /// Deletes the batches, postings and zones that end after a span's start, and at or before its end.
    pub swept: Vec<Span>,
    /// Whether the commit must be fsynced.
    pub fsync: bool,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types can be encoded")
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|error| err!(Damaged, "a value in the database is malformed: {error}"))
}
