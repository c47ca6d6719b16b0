//! A copy's saved state. It is kept on the broker, as the metadata of a group's commits in the target topic. So it
//! is as durable as the topic's records, needs no file, and goes when the topic or the group is deleted.
//!
//! ```text
//! text = "<version> <side> <pieces> " base64(bytes), cut into pieces that fit a commit
//! ```
//!
//! The group holds one piece for each partition, and further pieces go into extra groups. There are two sets of
//! those, the *sides*. A save writes the side that the last save did not use, and commits the group itself last. So
//! an interrupted save leaves the previous state whole.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use tierlog_http::Client;
use tierlog_storage::{Commit, Offset, limits};

use crate::connect::with_retries;

const VERSION: &str = "1";
/// What the heading leaves of a commit's metadata.
const PIECE_BYTES: usize = limits::COMMIT_METADATA_BYTES - 32;

pub struct Checkpoint<'a> {
    client: &'a Client,
    topic: &'a str,
    pub group: String,
    side: bool,
}

impl<'a> Checkpoint<'a> {
    pub fn new(client: &'a Client, topic: &'a str, group: String) -> Self {
        Self { client, topic, group, side: false }
    }

    pub async fn load(&mut self) -> Result<Option<Vec<u8>>> {
        let mut pieces = self.pieces_in(0).await?;
        let Some(first) = pieces.first().cloned() else { return Ok(None) };
        let [VERSION, side, count, body] = first.splitn(4, ' ').collect::<Vec<_>>()[..] else {
            anyhow::bail!("it is not in format {VERSION}");
        };
        let count: usize = count.parse()?;
        self.side = side.parse()?;
        pieces[0] = body.to_owned();
        let mut page = 0;
        while pieces.len() < count {
            page += 1;
            let more = self.pieces_in(page).await?;
            ensure!(!more.is_empty(), "group {:?} is missing", self.group_of(page));
            pieces.extend(more);
        }
        BASE64.decode(pieces[..count].concat()).map(Some).context("it is not base64")
    }

    /// `partitions` must be the same at every save. The commits are at `ends`, so that tools which work a group's
    /// lag out from its offsets find none.
    pub async fn save(&mut self, bytes: &[u8], partitions: u32, ends: &BTreeMap<u32, Offset>) -> Result<()> {
        self.side = !self.side;
        let text = BASE64.encode(bytes);
        let mut pieces: Vec<_> = text.as_bytes().chunks(PIECE_BYTES).map(String::from_utf8_lossy).collect();
        pieces[0] = format!("{VERSION} {} {} {}", self.side, pieces.len(), pieces[0]).into();
        for (page, pieces) in pieces.chunks(partitions as usize).enumerate().rev() {
            let commit = |(partition, piece): (u32, &Cow<'_, str>)| {
                let end = ends.get(&partition).copied().unwrap_or_default();
                (self.topic, partition, Some(Commit { metadata: piece.to_string(), ..Commit::at(end) }))
            };
            let commits: Vec<_> = (0..).zip(pieces).map(commit).collect();
            with_retries(async || Ok(self.client.commit(&self.group_of(page), &commits).await?)).await?;
        }
        Ok(())
    }

    async fn pieces_in(&self, page: usize) -> Result<Vec<String>> {
        let mut places = self.client.commits(&self.group_of(page)).await?;
        places.retain(|place| place.topic == self.topic);
        places.sort_by_key(|place| place.partition);
        Ok(places.into_iter().map(|place| place.metadata).collect())
    }

    fn group_of(&self, page: usize) -> String {
        match page {
            0 => self.group.clone(),
            page => format!("{}-{}{page}", self.group, if self.side { 'a' } else { 'b' }),
        }
    }
}
