//! Requests that change nothing.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStoreExt};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Error, ErrorKind, Result, err};

use super::{Attempt, Failure, KEYS_PER_REQUEST, Listed, Store};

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
        self.get(key)
            .await?
            .map(|bytes| kind.decode(&bytes).map_err(|error| self.blame(key, error)))
            .transpose()
    }

    /// Part of an object that must be there.
    pub async fn get_range(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Err(self.blame(key, err!(Damaged, "an empty range of it is referred to")));
        }
        self.download(key, Some(range)).await?.ok_or_else(|| self.missing(key))
    }

    /// The objects in a folder whose names sort after `after`, in order.
    pub async fn list(&self, folder: &str, after: Option<&str>) -> Result<Vec<Listed>> {
        let prefix = self.path(folder);
        let listing = self.attempts(folder, |attempt| {
            let (objects, prefix) = (&self.0.backend.objects, &prefix);
            async move {
                let mut metas = match after {
                    Some(after) => {
                        objects.list_with_offset(Some(prefix), &self.path(&format!("{folder}/{after}")))
                    }
                    None => objects.list(Some(prefix)),
                };
                let mut listed = BTreeMap::new();
                self.count(|requests| requests.list += 1);
                while let Some(meta) = attempt.step(metas.try_next()).await? {
                    let name = meta
                        .location
                        .as_ref()
                        .get(prefix.as_ref().len() + 1..)
                        .unwrap_or_default()
                        .to_owned();
                    // A server that ignores where to go on would give its first page for ever.
                    if listed.insert(name, meta.size).is_some() {
                        return Err(Failure::Other(err!(
                            Unavailable,
                            "{self} lists an object of {folder} twice"
                        )));
                    }
                    self.count(|requests| requests.list += u64::from(listed.len() % KEYS_PER_REQUEST == 0));
                }
                listed.retain(|name, _| after.is_none_or(|after| name.as_str() > after));
                Ok(listed.into_iter().map(|(name, size)| Listed { name, size }).collect())
            }
        });
        listing.await.map_err(|failure| self.unexpected(folder, failure))
    }

    async fn download(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let (path, range) = (&self.path(key), &range);
        let wrong = |kind, problem: &str| Failure::Other(self.blame(key, Error::new(kind, problem)));
        let downloaded = self.attempts(key, |attempt| async move {
            self.count(|requests| requests.get += 1);
            let options = GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() };
            let answer = attempt.step(self.0.backend.objects.get_opts(path, options)).await;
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
            if self.0.backend.directory.is_some() {
                self.count(|requests| requests.downloaded_bytes += length);
                return attempt.step(answer.bytes()).await;
            }
            let (mut bytes, mut body) = (Vec::with_capacity(length as usize), answer.into_stream());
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
        let plausible = error.kind() == ErrorKind::Config || self.0.backend.multipart.is_none();
        let Some(range) = range.as_ref().filter(|_| plausible) else { return false };
        attempt.step(self.0.backend.objects.head(path)).await.is_ok_and(|meta| meta.size < range.end)
    }
}
