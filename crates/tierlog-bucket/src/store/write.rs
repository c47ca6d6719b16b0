//! Requests that create and delete.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{PutMode, PutOptions, PutPayload};
use tierlog_core::{ErrorKind, Result, err};

use super::{Attempt, BucketOptions, Failure, KEYS_PER_REQUEST, PATIENCE, Store};
use crate::Backoff;

impl Store {
    /// Asks an S3 server to create the bucket. Whether that worked shows at the next request.
    pub async fn create_bucket(&self, options: &BucketOptions) {
        let Some(s3) = &self.0.backend.s3 else { return };
        let request = async {
            let url = s3.signed_url(reqwest::Method::PUT, &Path::default(), PATIENCE[2]).await.ok()?;
            let pem = options.ca_file.as_ref().and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
            let client =
                reqwest::Client::builder().tls_certs_merge(reqwest::Certificate::from_pem_bundle(&pem).ok()?);
            let region = options.region.as_ref().filter(|region| *region != "us-east-1");
            let body = region.map(|region| {
                format!("<CreateBucketConfiguration><LocationConstraint>{region}</LocationConstraint></CreateBucketConfiguration>")
            });
            let request = client.timeout(PATIENCE[0]).build().ok()?.put(url).body(body.unwrap_or_default());
            request.send().await.ok().map(|answer| answer.status())
        };
        let status = request.await;
        tracing::debug!("creating the bucket {self}: {status:?}");
    }

    /// Creates an object unless it is there. Gives `None` if it now holds `parts`, and else what it holds.
    ///
    /// After any failure the object is read back, because a create whose reply was lost collides with itself,
    /// and a refusal can mean that nothing landed.
    pub async fn create(&self, key: &str, parts: &[Bytes]) -> Result<Option<Bytes>> {
        let mut backoff = Backoff::default();
        let mut error = err!(Unavailable, "{self} refuses to create {key}, and yet does not have it");
        for patience in PATIENCE {
            match self.put_if_absent(Attempt { store: self, key, patience }, parts).await {
                Ok(()) => return Ok(None),
                Err(Failure::Exists) => {}
                Err(failure) => {
                    self.count(|requests| requests.failed += 1);
                    error = self.unexpected(key, failure);
                    if error.kind() != ErrorKind::Unavailable {
                        break;
                    }
                }
            }
            if let Some(found) = self.get(key).await? {
                let rest = parts.iter().try_fold(&found[..], |rest, part| rest.strip_prefix(&part[..]));
                return Ok(if rest.is_some_and(<[u8]>::is_empty) { None } else { Some(found) });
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

    /// Whether an object that is there, and holds `bytes`, is refused when it is created again.
    pub(crate) async fn refuses_to_replace(&self, key: &str, bytes: Bytes) -> Result<bool> {
        let parts = [bytes];
        match self.attempts(key, |attempt| self.put_if_absent(attempt, &parts)).await {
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

    async fn put_if_absent(&self, attempt: Attempt<'_>, parts: &[Bytes]) -> Result<(), Failure> {
        let (payload, path): (PutPayload, _) = (parts.iter().cloned().collect(), self.path(attempt.key));
        let options = PutOptions {
            mode: PutMode::Create,
            attributes: self.attributes(attempt.key),
            ..PutOptions::default()
        };
        attempt
            .send(payload.content_length(), self.0.backend.objects.put_opts(&path, payload, options))
            .await
            .map(drop)
    }
}
