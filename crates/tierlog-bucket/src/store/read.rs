//! Downloads.

use std::ops::Range;

use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use object_store::path::Path;
use object_store::{GetOptions, GetResultPayload, ObjectStoreExt};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Error, ErrorKind, Result, err};

use super::{Attempt, Failure, RequestKind, Store};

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
        decode(&bytes).map(Some).map_err(|error| self.in_object(key, error))
    }

    /// Part of an object that must be there.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Err(self.in_object(key, err!(Damaged, "an empty range of it is referred to")));
        }
        self.download(key, Some(range)).await?.ok_or_else(|| self.missing(key))
    }

    fn download<'a>(
        &'a self,
        key: &'a str,
        range: Option<Range<u64>>,
    ) -> BoxFuture<'a, Result<Option<Bytes>>> {
        Box::pin(async move {
            let path = self.path(key);
            match self.retry(key, |attempt| self.try_download(attempt, &path, &range)).await {
                Ok(bytes) => Ok(Some(bytes)),
                Err(Failure::Absent) => Ok(None),
                Err(failure) => Err(self.to_error(key, failure)),
            }
        })
    }

    async fn try_download(
        &self,
        attempt: Attempt<'_>,
        path: &Path,
        range: &Option<Range<u64>>,
    ) -> Result<Bytes, Failure> {
        let failure =
            |kind, problem: &str| Failure::Other(self.in_object(attempt.key, Error::new(kind, problem)));
        let truncated = || failure(ErrorKind::Damaged, "it is cut short");
        let options = GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() };
        let get = self.inner.backend.objects().get_opts(path, options);
        let response = match attempt.request(RequestKind::Get, get).await {
            Err(Failure::Other(error)) if self.is_shorter(attempt, path, range, &error).await => {
                return Err(truncated());
            }
            response => response?,
        };
        if range.as_ref().is_some_and(|range| *range != response.range) {
            return Err(truncated());
        }
        let length = response.range.end.saturating_sub(response.range.start);
        if length > MAX_WHOLE_BYTES {
            return Err(failure(ErrorKind::Damaged, "it is far too large"));
        }
        if let GetResultPayload::File(file, _) = response.payload {
            self.count(|requests| requests.downloaded_bytes += length);
            return attempt.step(super::file::read(file, response.range.start, length as usize)).await;
        }
        let mut bytes = Vec::with_capacity(length as usize);
        let mut body = response.into_stream();
        while let Some(part) = attempt.step(body.try_next()).await? {
            // A server that sends more than it announced must not fill the memory.
            if bytes.len() as u64 > length {
                break;
            }
            self.count(|requests| requests.downloaded_bytes += part.len() as u64);
            bytes.extend_from_slice(&part);
        }
        if bytes.len() as u64 != length {
            return Err(failure(ErrorKind::Unavailable, "its download broke off"));
        }
        Ok(bytes.into())
    }

    /// Whether a ranged read failed because the object ends before the range. Each store reports that differently, so
    /// it asks for the size.
    async fn is_shorter(
        &self,
        attempt: Attempt<'_>,
        path: &Path,
        range: &Option<Range<u64>>,
        error: &Error,
    ) -> bool {
        let plausible = error.kind() == ErrorKind::Config || self.inner.backend.cloud().is_none();
        let Some(range) = range.as_ref().filter(|_| plausible) else { return false };
        let head = attempt.step(self.inner.backend.objects().head(path)).await;
        head.is_ok_and(|meta| meta.size < range.end)
    }
}
