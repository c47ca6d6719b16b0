//! Requests that create and delete.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{Attributes, ObjectStoreExt, PutMode, PutOptions, PutPayload};
use tierlog_core::{Error, ErrorKind, Result, err};
use tierlog_runtime::Backoff;

use super::{Attempt, Failure, KEYS_PER_REQUEST, RequestKind, Store, TIMEOUTS, file};

impl Store {
    /// Creates an object unless it is there. Gives `None` if it now holds `parts`, and otherwise what it holds.
    ///
    /// A failure does not say what happened. A create whose reply was lost has succeeded, and its retry is then refused
    /// as a conflict with itself. A refusal can also come from a race in which nothing was written. So after any
    /// failure the object is read back, and compared with `parts`.
    ///
    /// Other bytes count as another writer's only after a refusal. Without one, they may be the page of a proxy that
    /// answers 200 to everything, and a broker would wrongly take itself to be fenced.
    pub fn create<'a>(&'a self, key: &'a str, parts: &'a [Bytes]) -> BoxFuture<'a, Result<Option<Bytes>>> {
        Box::pin(async move {
            let mut backoff = Backoff::default();
            let mut error = err!(Unavailable, "{self} refuses to create {key}, and yet does not have it");
            for timeout in TIMEOUTS {
                let attempt = Attempt { store: self, key, timeout };
                let was_refused = match self.put_if_absent(attempt, parts, self.attributes(key)).await {
                    Ok(()) => return Ok(None),
                    Err(Failure::Exists) => true,
                    Err(failure) => {
                        self.count(|requests| requests.failed += 1);
                        error = self.to_error(key, failure);
                        if error.kind() != ErrorKind::Unavailable {
                            break;
                        }
                        false
                    }
                };
                if let Some(found) = self.get(key).await? {
                    let is_same = consists_of(&found, parts);
                    if is_same || was_refused {
                        self.fsync_name(attempt).await.map_err(|failure| self.to_error(key, failure))?;
                        return Ok((!is_same).then_some(found));
                    }
                }
                backoff.pause().await;
            }
            Err(error)
        })
    }

    /// Creates an object under a name that only this process uses, so that other bytes there mean damage.
    pub async fn create_own(&self, key: &str, parts: &[Bytes]) -> Result<()> {
        match self.create(key, parts).await? {
            None => Ok(()),
            Some(_) => Err(self.not_as_written(key)),
        }
    }

    /// The error for other bytes under a name that only this process uses.
    pub(crate) fn not_as_written(&self, key: &str) -> Error {
        self.in_object(key, err!(Damaged, "it holds other bytes than were written"))
    }

    /// Whether an object that is there, and holds `bytes`, is refused when it is created again. It is sent with the
    /// archives' storage class, so that a wrong one shows now, and not at the first archive.
    pub async fn refuses_to_replace(&self, key: &str, bytes: Bytes) -> Result<bool> {
        let parts = [bytes];
        let put = |attempt| self.put_if_absent(attempt, &parts, self.archive_attributes());
        match self.retry(key, put).await {
            Ok(()) => Ok(false),
            Err(Failure::Exists) => Ok(true),
            Err(failure) => Err(self.to_error(key, failure)),
        }
    }

    /// Writes an object, over any that is there. It is for exported tables: nothing in a log is ever replaced.
    pub async fn put(&self, key: &str, bytes: &Bytes) -> Result<()> {
        let path = &self.path(key);
        let objects = self.inner.backend.objects();
        let put = self.retry(key, |attempt| async move {
            attempt.send(bytes.len(), objects.put(path, bytes.clone().into())).await
        });
        put.await.map(drop).map_err(|failure| self.to_error(key, failure))
    }

    /// Moves an object, over any that is there, unless it is gone. In a cloud that is a copy and then a delete. It
    /// too is for exported tables.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let paths = &[from, to].map(|key| self.path(key));
        let objects = self.inner.backend.objects();
        match self.retry(from, |attempt| attempt.step(objects.rename(&paths[0], &paths[1]))).await {
            Ok(()) | Err(Failure::Absent) => Ok(()),
            Err(failure) => Err(self.to_error(from, failure)),
        }
    }

    /// Deletes objects. One that is not there counts as deleted.
    pub fn delete<'a>(&'a self, keys: &'a [String]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            for keys in keys.chunks(KEYS_PER_REQUEST) {
                let deleted = self.retry(&keys[0], |attempt| async move {
                    let paths: Vec<_> = keys.iter().map(|key| Ok(self.path(key))).collect();
                    let mut outcomes =
                        self.inner.backend.objects().delete_stream(stream::iter(paths).boxed());
                    let mut outcome =
                        attempt.request(RequestKind::Delete(keys.len()), outcomes.try_next()).await;
                    while matches!(outcome, Ok(Some(_)) | Err(Failure::Absent)) {
                        outcome = attempt.step(outcomes.try_next()).await;
                    }
                    outcome.map(drop)
                });
                deleted.await.map_err(|failure| self.to_error(&keys[0], failure))?;
            }
            Ok(())
        })
    }

    /// In a directory, an object can be read before its name is durable: the fsync of its folder may be what failed,
    /// or may still be running. A power cut would then take what the caller has relied on.
    async fn fsync_name(&self, attempt: Attempt<'_>) -> Result<(), Failure> {
        let Some(root) = &self.inner.backend.directory else { return Ok(()) };
        attempt.step(file::fsync_folders(root, attempt.key)).await
    }

    async fn put_if_absent(
        &self,
        attempt: Attempt<'_>,
        parts: &[Bytes],
        attributes: Attributes,
    ) -> Result<(), Failure> {
        let payload: PutPayload = parts.iter().cloned().collect();
        let path = self.path(attempt.key);
        let options = PutOptions { mode: PutMode::Create, attributes, ..PutOptions::default() };
        let size = payload.content_length();
        attempt.send(size, self.inner.backend.objects().put_opts(&path, payload, options)).await?;
        Ok(())
    }
}

/// Whether `bytes` are exactly `parts`, one after another.
fn consists_of(bytes: &[u8], parts: &[Bytes]) -> bool {
    let rest = parts.iter().try_fold(bytes, |rest, part| rest.strip_prefix(&part[..]));
    rest.is_some_and(<[u8]>::is_empty)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::memory::InMemory;
    use tierlog_runtime::Host;

    use super::*;
    use crate::BucketOptions;

    #[tokio::test]
    async fn an_object_that_is_read_back_from_a_directory_counts_only_once_its_folder_is_fsynced() {
        let options = BucketOptions { store: Some(Arc::new(InMemory::new())), ..BucketOptions::default() };
        let host = Host::simulated(0, tokio::time::Instant::now());
        let mut store = Store::connect(&options, host, true).unwrap();
        // Its objects are in memory, so they can be read while its folders cannot be fsynced.
        let root = tempfile::tempdir().unwrap();
        Arc::get_mut(&mut store.inner).unwrap().backend.directory = Some(root.path().into());
        let first = [Bytes::from("first")];
        let second = [Bytes::from("second")];
        assert_eq!(store.create("tail/0/a", &first).await, Ok(None));
        assert!(store.create("tail/0/a", &first).await.is_err());
        assert!(store.create("tail/0/a", &second).await.is_err());

        std::fs::create_dir_all(root.path().join("tail/0")).unwrap();
        assert_eq!(store.create("tail/0/a", &first).await, Ok(None));
        assert_eq!(store.create("tail/0/a", &second).await, Ok(Some("first".into())));
    }
}
