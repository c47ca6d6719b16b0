//! Requests that create and delete.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{Attributes, PutMode, PutOptions, PutPayload};
use tierlog_core::{ErrorKind, Result, err};

use super::{Attempt, Billed, Failure, KEYS_PER_REQUEST, PATIENCE, Store};
use tierlog_runtime::Backoff;

impl Store {
    /// Creates an object unless it is there. Gives `None` if it now holds `parts`, and else what it holds.
    ///
    /// After any failure the object is read back, because a create whose reply was lost collides with itself,
    /// and a refusal can mean that nothing landed. Other bytes count only after a refusal: without one, they
    /// may be the page of a proxy that answers 200 to everything.
    pub async fn create(&self, key: &str, parts: &[Bytes]) -> Result<Option<Bytes>> {
        let mut backoff = Backoff::default();
        let mut error = err!(Unavailable, "{self} refuses to create {key}, and yet does not have it");
        for patience in PATIENCE {
            let attempt = Attempt { store: self, key, patience };
            let was_refused = match self.put_if_absent(attempt, parts, self.attributes(key)).await {
                Ok(()) => return Ok(None),
                Err(Failure::Exists) => true,
                Err(failure) => {
                    self.count(|requests| requests.failed += 1);
                    error = self.unexpected(key, failure);
                    if error.kind() != ErrorKind::Unavailable {
                        break;
                    }
                    false
                }
            };
            if let Some(found) = self.get(key).await? {
                let rest = parts.iter().try_fold(&found[..], |rest, part| rest.strip_prefix(&part[..]));
                if rest.is_some_and(<[u8]>::is_empty) {
                    return Ok(None);
                } else if was_refused {
                    return Ok(Some(found));
                }
            }
            backoff.pause().await;
        }
        Err(error)
    }

    /// Creates an object under a name that only this process uses.
    pub async fn create_own(&self, key: &str, parts: &[Bytes]) -> Result<()> {
        match self.create(key, parts).await? {
            None => Ok(()),
            Some(_) => Err(self.blame(key, err!(Damaged, "it holds other bytes than were written"))),
        }
    }

    /// Whether an object that is there, and holds `bytes`, is refused when it is created again. It is sent with the
    /// archives' storage class, so that a wrong one shows now, and not at the first archive.
    pub(crate) async fn refuses_to_replace(&self, key: &str, bytes: Bytes) -> Result<bool> {
        let parts = [bytes];
        match self
            .attempts(key, |attempt| self.put_if_absent(attempt, &parts, self.archive_attributes()))
            .await
        {
            Ok(()) => Ok(false),
            Err(Failure::Exists) => Ok(true),
            Err(failure) => Err(self.unexpected(key, failure)),
        }
    }

    /// Deletes objects. One that is not there counts as deleted.
    pub async fn delete(&self, keys: &[String]) -> Result<()> {
        for keys in keys.chunks(KEYS_PER_REQUEST) {
            let deleted = self.attempts(&keys[0], |attempt| async move {
                let paths: Vec<_> = keys.iter().map(|key| Ok(self.path(key))).collect();
                let mut outcomes = self.0.backend.objects().delete_stream(stream::iter(paths).boxed());
                let mut outcome = attempt.request(Billed::Delete(keys.len()), outcomes.try_next()).await;
                while matches!(outcome, Ok(Some(_)) | Err(Failure::Absent)) {
                    outcome = attempt.step(outcomes.try_next()).await;
                }
                outcome.map(drop)
            });
            deleted.await.map_err(|failure| self.unexpected(&keys[0], failure))?;
        }
        Ok(())
    }

    async fn put_if_absent(
        &self,
        attempt: Attempt<'_>,
        parts: &[Bytes],
        attributes: Attributes,
    ) -> Result<(), Failure> {
        let payload: PutPayload = parts.iter().cloned().collect();
        let path: _ = self.path(attempt.key);
        let options = PutOptions { mode: PutMode::Create, attributes, ..PutOptions::default() };
        attempt
            .send(payload.content_length(), self.0.backend.objects().put_opts(&path, payload, options))
            .await
            .map(drop)
    }
}
