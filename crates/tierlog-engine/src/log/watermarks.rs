//! How far the log is fsynced, replicated and uploaded, and so each partition's high watermark.
//!
//! A batch is *pending* from its append until the log has come as far as its topic's durability requires. A
//! partition's high watermark is the first offset of its oldest pending batch. Consumers see nothing from there
//! on, so none reads a record that a failure which the topic should survive could take back. In the same
//! way a transaction counts as open until its marker has come as far as it requires.

use std::collections::{BTreeMap, VecDeque};

use tierlog_core::{Durability, Offset, PartitionId, Position, Result, err};

use super::cursor::Cursor;
use super::progress::Progress;

/// It bounds memory while the bucket is down.
const MAX_PENDING_BATCHES: usize = 1 << 20;

pub(crate) struct Watermarks {
    fsync: Cursor,
    upload: Cursor,
    /// The frames before this are on every follower in the ISR, or else in the bucket.
    replicated: Position,
    /// Whether the ISR has a follower, and none that is being removed for lagging. If not, a `replica` write asks for
    /// an upload at once, since the bucket counts as a replica.
    followers_keep_up: bool,
    pending_batches: BTreeMap<PartitionId, VecDeque<PendingBatch>>,
    pending_count: usize,
    /// For each marker, where its transaction starts.
    pending_markers: BTreeMap<PartitionId, Vec<PendingBatch>>,
    /// The least level of frames that other logs or brokers act on. A standalone broker has none.
    floor: Option<Durability>,
    /// Whether a frame has waited for that level.
    is_floor_used: bool,
    /// What each group's newest commits still require.
    pending_commits: BTreeMap<String, Progress>,
}

struct PendingBatch {
    base_offset: Offset,
    required: Progress,
}

impl Watermarks {
    /// For a log that is fsynced to its end.
    pub(super) fn new(uploaded: Position, log_end: Position) -> Self {
        Self {
            fsync: Cursor::new(log_end, log_end),
            upload: Cursor::new(uploaded, log_end),
            replicated: uploaded,
            followers_keep_up: false,
            pending_batches: BTreeMap::new(),
            pending_count: 0,
            pending_markers: BTreeMap::new(),
            floor: None,
            is_floor_used: false,
            pending_commits: BTreeMap::new(),
        }
    }

    pub fn fsync(&self) -> &Cursor {
        &self.fsync
    }

    pub fn upload(&self) -> &Cursor {
        &self.upload
    }

    pub fn progress(&self) -> Progress {
        Progress {
            fsynced: self.fsync.finished(),
            replicated: self.replicated,
            uploaded: self.upload.finished(),
        }
    }

    pub fn high_watermark(&self, partition: PartitionId, log_end_offset: Offset) -> Offset {
        let oldest = self.pending_batches.get(&partition).and_then(VecDeque::front);
        oldest.map_or(log_end_offset, |batch| batch.base_offset)
    }

    /// Where the oldest transaction starts whose marker is pending.
    pub fn first_ending(&self, partition: PartitionId) -> Option<Offset> {
        self.pending_markers.get(&partition)?.iter().map(|marker| marker.base_offset).min()
    }

    /// What the frames before `end` require if they are a transaction's or a group's members, and their topics ask for
    /// `level`.
    ///
    /// A cluster's logs fail apart. If one lost its part of a transaction, the others would commit the rest. So there
    /// these frames must outlive a failover.
    pub fn required_across_logs(&mut self, level: Durability, end: Position) -> Progress {
        self.is_floor_used = self.floor.is_some();
        Progress::required_by(level, end).max(Progress::required_by(self.floor.unwrap_or_default(), end))
    }

    /// For a cluster's log. An election waits for the ISR only if etcd says that the log has `replica` writes, so until
    /// [`allow_replica`](Self::allow_replica) nothing but the bucket will do.
    pub fn join_cluster(&mut self) {
        self.floor = Some(Durability::Bucket);
    }

    pub fn is_in_cluster(&self) -> bool {
        self.floor.is_some()
    }

    pub fn wants_replica(&self) -> bool {
        self.is_floor_used
    }

    pub fn allow_replica(&mut self) {
        self.floor = Some(Durability::Replica);
    }

    /// Keeps the transaction that starts at `first` open until the log has come as far as its marker requires.
    pub fn hold_marker(&mut self, partition: PartitionId, first: Offset, required: Progress) {
        self.pending_markers
            .entry(partition)
            .or_default()
            .push(PendingBatch { base_offset: first, required });
    }

    /// What a group's commits still require.
    pub fn required_by_group(&self, group: &str) -> Progress {
        self.pending_commits.get(group).copied().unwrap_or_default()
    }

    pub fn check_room_for_a_batch(&self) -> Result<()> {
        if self.pending_count < MAX_PENDING_BATCHES {
            return Ok(());
        }
        Err(err!(Unavailable, "{MAX_PENDING_BATCHES} batches are already waiting to become durable"))
    }

    /// Keeps a batch from consumers until the log has come as far as it requires.
    pub fn hold_batch(&mut self, partition: PartitionId, base_offset: Offset, required: Progress) {
        self.pending_batches.entry(partition).or_default().push_back(PendingBatch { base_offset, required });
        self.pending_count += 1;
    }

    /// The same, for a group's commits.
    pub fn hold_commits(&mut self, group: &str, required: Progress) {
        let pending = self.pending_commits.entry(group.to_owned()).or_default();
        *pending = pending.max(required);
    }

    /// Asks for an fsync, an upload or both. Followers need no asking: they are sent every frame at once.
    pub fn request(&mut self, required: Progress) {
        self.fsync.request(required.fsynced);
        self.upload.request(required.uploaded);
        if !self.followers_keep_up {
            self.upload.request(required.replicated);
        }
    }

    /// Whether several writes have waited for the upload at once, since this was last asked.
    pub fn take_upload_overlap(&mut self) -> bool {
        self.upload.take_overlap()
    }

    /// When followers stop keeping up, the writes that waited for them would wait for the upload's next turn,
    /// so the upload is asked for at once.
    pub(super) fn set_followers_keep_up(&mut self, followers_keep_up: bool, log_end: Position) {
        if self.followers_keep_up && !followers_keep_up {
            self.upload.request(log_end);
        }
        self.followers_keep_up = followers_keep_up;
    }

    pub(super) fn note_append(&mut self) {
        self.fsync.note_append();
        self.upload.note_append();
    }

    pub(super) fn begin_fsync(&mut self, log_end: Position) {
        self.fsync.begin(log_end, log_end);
    }

    pub(super) fn begin_upload(&mut self, until: Position, log_end: Position) {
        self.upload.begin(until, log_end);
    }

    /// Notes that the log has come this far, and gives the partitions whose high watermarks have risen.
    pub(super) fn advance(&mut self, reached: Progress, log_end: Position) -> Vec<PartitionId> {
        self.fsync.finish(reached.fsynced);
        self.upload.finish(reached.uploaded);
        // An archive may overtake the tail's upload, which then has nothing to do before the archive's end.
        self.upload.begin(self.upload.finished(), log_end);
        // Any new leader reads the bucket, so what is there counts as replicated.
        self.replicated = self.replicated.max(reached.replicated).max(reached.uploaded);
        self.release_pending()
    }

    fn release_pending(&mut self) -> Vec<PartitionId> {
        let progress = self.progress();
        self.pending_commits.retain(|_, required| !progress.satisfies(*required));
        let mut risen = Vec::new();
        self.pending_batches.retain(|partition, pending| {
            let durable = pending.iter().take_while(|batch| progress.satisfies(batch.required)).count();
            if durable > 0 {
                pending.drain(..durable);
                self.pending_count -= durable;
                risen.push(*partition);
            }
            !pending.is_empty()
        });
        self.pending_markers.retain(|partition, pending| {
            if pending.extract_if(.., |marker| progress.satisfies(marker.required)).count() > 0 {
                risen.push(*partition);
            }
            !pending.is_empty()
        });
        risen
    }
}
