//! Downloads.

use std::ops::Range;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, GetResultPayload, ObjectStoreExt};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Error, ErrorKind, Result, err};

use super::{Attempt, Billed, Failure, Store};

/// The largest object that is read whole.
const MAX_WHOLE_BYTES: u64 = 256 << 20;

impl Store {
    /// A whole object, or `None` if there is none.
    pub async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.download(key, None).await
    }

    /// The value in an object that [`Kind::encode`] made, or `None` if there is no such object.
    pub(crate) async fn get_value<T: serde::de::DeserializeOwned>(
        &self,
        key: &str,
        kind: Kind,
    ) -> Result<Option<T>> {
        self.get_decoded(key, |bytes| kind.decode(bytes)).await
    }

    /// The same, for an object with a decoder of its own.
    pub(crate) async fn get_decoded<T>(
        &self,
        key: &str,
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(bytes) = self.get(key).await? else { return Ok(None) };
        decode(&bytes).map(Some).map_err(|error| self.blame(key, error))
    }

    /// Part of an object that must be there.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Err(self.blame(key, err!(Damaged, "an empty range of it is referred to")));
        }
        self.download(key, Some(range)).await?.ok_or_else(|| self.missing(key))
    }

    async fn download(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let path = &self.path(key);
        let range = &range;
        let wrong = |kind, problem: &str| Failure::Other(self.blame(key, Error::new(kind, problem)));
        let downloaded = self.attempts(key, |attempt| async move {
            let options = GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() };
            let answer = attempt.request(Billed::Get, self.0.backend.objects().get_opts(path, options)).await;
            let answer = match answer {
                Err(Failure::Other(error)) if self.is_shorter(attempt, path, range, &error).await => None,
                answer => Some(answer?),
            };
            let whole =
                |answer: &object_store::GetResult| range.as_ref().is_none_or(|range| *range == answer.range);
            let answer = answer.filter(whole).ok_or_else(|| wrong(ErrorKind::Damaged, "it is cut short"))?;
            let length = answer.range.end.saturating_sub(answer.range.start);
            if length > MAX_WHOLE_BYTES {
                return Err(wrong(ErrorKind::Damaged, "it is far too large"));
            }
            if let GetResultPayload::File(file, _) = answer.payload {
                self.count(|requests| requests.downloaded_bytes += length);
                return attempt.step(super::file::read(file, answer.range.start, length as usize)).await;
            }
            let mut bytes = Vec::with_capacity(length as usize);
            let mut body = answer.into_stream();
            while let Some(part) =
                attempt.step(body.try_next()).await?.filter(|_| bytes.len() as u64 <= length)
            {
                self.count(|requests| requests.downloaded_bytes += part.len() as u64);
                bytes.extend_from_slice(&part);
            }
            if bytes.len() as u64 == length {
                Ok(bytes.into())
            } else {
                Err(wrong(ErrorKind::Unavailable, "its download broke off"))
            }
        });
        match downloaded.await {
            Err(Failure::Absent) => Ok(None),
            downloaded => downloaded.map(Some).map_err(|failure| self.unexpected(key, failure)),
        }
    }

    /// Whether a ranged read failed because the object ends before the range, which each store says its own way.
    async fn is_shorter(
        &self,
        attempt: Attempt<'_>,
        path: &Path,
        range: &Option<Range<u64>>,
        error: &Error,
    ) -> bool {
        let plausible = error.kind() == ErrorKind::Config || self.0.backend.cloud().is_none();
        let Some(range) = range.as_ref().filter(|_| plausible) else { return false };
        attempt.step(self.0.backend.objects().head(path)).await.is_ok_and(|meta| meta.size < range.end)
    }
}
