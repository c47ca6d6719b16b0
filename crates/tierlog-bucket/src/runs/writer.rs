//! Writing a run as its postings arrive, in bounded memory.

use tierlog_core::Result;

use super::{BRANCH, BranchEntry, KIND, Key, LEAF, Posting, Run, Scope, ShortTerm};
use crate::Leadership;
use crate::layout::{Object, ObjectKind};
use crate::piece::{self, Salt};
use crate::upload::LeaderUpload;

const LEAF_BYTES: usize = 16 << 10;
const BRANCH_ENTRIES: usize = if cfg!(test) { 4 } else { 1024 };
/// Four varints of up to ten bytes.
const MAX_POSTING_BYTES: usize = 40;

/// A run on its way to the bucket.
pub struct RunWriter {
    object: Object,
    scope: Scope,
    upload: LeaderUpload,
    /// The latest posting, which is not encoded yet, since the next one may extend it.
    pending: Option<Posting>,
    leaf: Vec<u8>,
    /// The last key in `leaf`.
    last: Key,
    /// The entries that wait for a branch, lowest level first.
    levels: Vec<Vec<BranchEntry>>,
}

impl RunWriter {
    /// Begins a run under a new name.
    pub async fn begin(leader: &Leadership, scope: Scope) -> Result<Self> {
        let object = leader.new_object(ObjectKind::Run, scope.positions.start);
        let mut upload = LeaderUpload::new(leader, object);
        upload.write(KIND.wrap(&[]).into()).await?;
        Ok(Self {
            object,
            scope,
            upload,
            pending: None,
            leaf: Vec::new(),
            last: Key::default(),
            levels: Vec::new(),
        })
    }

    /// Adds postings, in order. Adjacent ones become one, so a tag on every record costs one for each partition.
    pub async fn extend(&mut self, postings: impl IntoIterator<Item = Posting>) -> Result<()> {
        for posting in postings {
            let joins = |before: &&mut Posting| {
                before.term == posting.term
                    && before.partition == posting.partition
                    && posting.start <= before.end
            };
            if let Some(before) = self.pending.as_mut().filter(joins) {
                before.end = before.end.max(posting.end);
            } else if let Some(before) = self.pending.replace(posting) {
                self.encode(before);
                if self.leaf.len() >= LEAF_BYTES {
                    self.write_leaf().await?;
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
        Ok(())
    }

    /// Completes the run. With no postings there is none.
    pub async fn finish(mut self) -> Result<Option<Run>> {
        let Some(last) = self.pending.take() else { return Ok(None) };
        self.encode(last);
        self.write_leaf().await?;
        let mut level = 0;
        while level + 1 < self.levels.len() || self.levels[level].len() > 1 {
            self.write_branch(level).await?;
            level += 1;
        }
        let object = self.object;
        let root = self.levels[level][0].range.clone();
        let size = self.upload.finish().await?;
        Ok(Some(Run { object, size, scope: self.scope, dropped_bytes: 0, root }))
    }

    fn encode(&mut self, posting: Posting) {
        if self.leaf.is_empty() {
            self.leaf.push(LEAF);
            self.last.term = ShortTerm(0);
        }
        let numbers = [
            posting.term.0 - self.last.term.0,
            posting.partition.0,
            posting.start.0,
            posting.end - posting.start,
        ];
        let mut buffer = [0; MAX_POSTING_BYTES];
        self.leaf.extend_from_slice(postcard::to_slice(&numbers, &mut buffer).expect("four varints fit"));
        self.last = posting.key();
    }

    async fn write_leaf(&mut self) -> Result<()> {
        let leaf = std::mem::replace(&mut self.leaf, Vec::with_capacity(LEAF_BYTES + MAX_POSTING_BYTES));
        self.write_piece(&leaf, self.last, 0).await?;
        let mut level = 0;
        while self.levels[level].len() >= BRANCH_ENTRIES {
            self.write_branch(level).await?;
            level += 1;
        }
        Ok(())
    }

    async fn write_branch(&mut self, level: usize) -> Result<()> {
        let entries = std::mem::take(&mut self.levels[level]);
        let Some(last) = entries.last().map(|entry| entry.last) else { return Ok(()) };
        let plain = postcard::to_stdvec(&(BRANCH, entries)).expect("entries can be encoded");
        self.write_piece(&plain, last, level + 1).await
    }

    async fn write_piece(&mut self, plain: &[u8], last: Key, level: usize) -> Result<()> {
        let start = self.upload.size();
        self.upload.write(piece::seal(plain, Salt::at(self.object, start), false)).await?;
        self.levels.resize_with(self.levels.len().max(level + 1), Vec::new);
        self.levels[level].push(BranchEntry { last, range: start..self.upload.size() });
        Ok(())
    }
}
