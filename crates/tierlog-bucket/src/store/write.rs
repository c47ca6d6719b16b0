//! Requests that create and delete.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{Attributes, PutMode, PutOptions, PutPayload};
use tierlog_core::{ErrorKind, Result, err};

use super::{Attempt, BucketOptions, Failure, KEYS_PER_REQUEST, PATIENCE, Store, failure};
use crate::Backoff;

impl Store {
    /// Asks an S3 server to create the bucket. One that is there already is no error.
    pub async fn create_bucket(&self, options: &BucketOptions) -> Result<()> {
        let Some((s3, region)) = &self.0.backend.s3 else { return Ok(()) };
        let url = s3.signed_url(reqwest::Method::PUT, &Path::default(), PATIENCE[2]).await;
        let url =
            url.map_err(|error| self.unexpected("", failure::classify(&error, &self.to_string(), "")))?;
        let body = region.as_ref().filter(|region| *region != "us-east-1").map(|region| {
            format!("<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>")
        });
        let request = async {
            let pem = options.ca_file.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
            let client =
                reqwest::Client::builder().tls_certs_merge(reqwest::Certificate::from_pem_bundle(&pem)?);
            let request = client.timeout(PATIENCE[0]).build()?.put(url).body(body.unwrap_or_default());
            let mut answer = request.send().await?;
            Ok((answer.status().as_u16(), answer.chunk().await?.unwrap_or_default()))
        };
        // The URL is signed, and so is kept out of the message.
        let failed =
            |error: reqwest::Error| err!(Unavailable, "cannot create {self}: {}", error.without_url());
        let (status, text) = request.await.map_err(failed)?;
        let code = failure::code_in(&String::from_utf8_lossy(&text));
        match status {
            200..300 | 409 => Ok(()),
            408 | 429 | 500.. => Err(err!(Unavailable, "cannot create {self}: it answers {status} {code}")),
            _ => Err(err!(
                Config,
                "cannot create {self}: it answers {status} {code}; create the bucket yourself, or check bucket.url and bucket.endpoint"
            )),
        }
    }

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
                self.count(|requests| requests.delete += keys.len() as u64);
                let paths: Vec<_> = keys.iter().map(|key| Ok(self.path(key))).collect();
                let mut outcomes = self.0.backend.objects.delete_stream(stream::iter(paths).boxed());
                loop {
                    match attempt.step(outcomes.try_next()).await {
                        Ok(Some(_)) | Err(Failure::Absent) => {}
                        done => return done.map(drop),
                    }
                }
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
        let (payload, path): (PutPayload, _) = (parts.iter().cloned().collect(), self.path(attempt.key));
        let options = PutOptions { mode: PutMode::Create, attributes, ..PutOptions::default() };
        attempt
            .send(payload.content_length(), self.0.backend.objects.put_opts(&path, payload, options))
            .await
            .map(drop)
    }
}
