//! What a search looks for, and where the indexes say that it may be.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Candidates, StorageAdapter};
use crate::batch::{RecordView, Term, TimeRange};
use crate::{Bytes, Offset, PartitionId, Record, Result, Topic, err, limits};

/// How many of a query's keys are looked up at once.
const LOOKUPS_AT_ONCE: usize = 16;

/// What to look for. A record must meet every condition. Start from the default, and set fields.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Query {
    /// Its key.
    pub key: Option<Bytes>,
    /// Its tag.
    pub tag: Option<Bytes>,
    /// Its partition.
    pub partition: Option<u32>,
    /// The least offset, in each partition.
    pub from_offset: Offset,
    /// The offset to stop before, in each partition.
    pub until_offset: Offset,
    /// Its time. Every record is judged by its own, so one that came late is still found.
    pub times: TimeRange,
    /// Its key is one of these, unless there are none.
    pub keys: Vec<Bytes>,
    /// It has each of these headers: a name, with this value or with `None` any. No index has them.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// Everything.
impl Default for Query {
    fn default() -> Self {
        Self {
            key: None,
            tag: None,
            partition: None,
            from_offset: Offset(0),
            until_offset: Offset::MAX,
            times: TimeRange::ALL,
            keys: Vec::new(),
            headers: Vec::new(),
        }
    }
}

impl Query {
    /// Whether a record meets the conditions, leaving its partition aside.
    pub fn matches(&self, record: &RecordView<'_>) -> bool {
        (self.from_offset..self.until_offset).contains(&record.offset)
            && self.times.overlaps(TimeRange::at(record.timestamp_ms))
            && self.key.as_deref().is_none_or(|key| record.key == Some(key))
            && self.tag.as_deref().is_none_or(|tag| record.tag == Some(tag))
            && self.has_key_and_headers(record.key, || record.headers())
    }

    /// Whether a record meets `keys` and `headers`, which a back end with a search of its own may not know of.
    #[doc(hidden)]
    pub fn keys_and_headers_match(&self, record: &Record) -> bool {
        let headers = || record.headers.iter().map(|header| (&*header.key, header.value.as_deref()));
        self.has_key_and_headers(record.key.as_deref(), headers)
    }

    fn has_key_and_headers<'a, H: Iterator<Item = (&'a [u8], Option<&'a [u8]>)>>(
        &self,
        key: Option<&[u8]>,
        headers: impl Fn() -> H,
    ) -> bool {
        let has_header = |(wanted_name, wanted): &(Bytes, Option<Bytes>)| {
            headers().any(|(name, value)| {
                name == wanted_name && wanted.as_deref().is_none_or(|it| value == Some(it))
            })
        };
        (self.keys.is_empty() || self.keys.iter().any(|wanted| key == Some(wanted)))
            && self.headers.iter().all(has_header)
    }

    /// Asks for any of these keys. One goes in `key`, which every release knows.
    #[doc(hidden)]
    pub fn set_keys(&mut self, mut keys: Vec<Bytes>) -> Result<()> {
        keys.sort();
        keys.dedup();
        if keys.len() > limits::QUERY_KEYS {
            return Err(err!(InvalidRequest, "a search takes at most {} keys", limits::QUERY_KEYS));
        }
        self.key = if keys.len() == 1 { keys.pop() } else { None };
        self.keys = keys;
        Ok(())
    }

    /// Asks for headers that are written `NAME=VALUE`, or `NAME` for any value.
    #[doc(hidden)]
    pub fn set_headers(&mut self, typed: Vec<Bytes>) -> Result<()> {
        if typed.len() > limits::QUERY_KEYS {
            return Err(err!(InvalidRequest, "a search takes at most {} headers", limits::QUERY_KEYS));
        }
        let split = |typed: Bytes| match typed.iter().position(|byte| *byte == b'=') {
            Some(at) => (typed.slice(..at), Some(typed.slice(at + 1..))),
            None => (typed, None),
        };
        self.headers = typed.into_iter().map(split).collect();
        Ok(())
    }

    /// The term to look up. A key is rarer than a tag.
    pub fn term(&self) -> Option<Term> {
        self.key.as_deref().map(Term::key).or_else(|| self.tag.as_deref().map(Term::tag))
    }

    /// Whether an index can say where its matches are.
    #[doc(hidden)]
    pub fn is_indexed(&self) -> bool {
        self.key.is_some() || self.tag.is_some() || !self.keys.is_empty()
    }

    /// As [`find_term`](StorageAdapter::find_term), for all of its keys or else its tag. It must be
    /// [indexed](Self::is_indexed).
    #[doc(hidden)]
    pub async fn candidates<S: StorageAdapter + ?Sized>(
        &self,
        store: &S,
        topic: &Topic,
        from: (PartitionId, Offset),
        last: PartitionId,
    ) -> Result<Candidates> {
        let terms = match &self.key {
            None if !self.keys.is_empty() => self.keys.iter().map(|key| Term::key(key)).collect(),
            _ => Vec::from_iter(self.term()),
        };
        let lookups = Vec::from_iter(
            terms.into_iter().map(|term| store.find_term(topic, term, self.times, from, last)),
        );
        let add = async |all: Candidates, more: Candidates| Ok(Candidates::union([all, more]));
        stream::iter(lookups).buffer_unordered(LOOKUPS_AT_ONCE).try_fold(Candidates::default(), add).await
    }
}
