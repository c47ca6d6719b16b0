//! Streaming an object of any size to the bucket in bounded memory.
//!
//! A store bills for the parts of an unfinished upload until it is aborted, and `object_store` cannot list such
//! uploads. So each upload's id is written to a *marker* object before its first part is sent. After a crash, the next
//! leader finds the marker and aborts the upload.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use object_store::multipart::PartId;
use object_store::retry::{RetryContext, RetryFailure, RetryPolicy};
use object_store::{MultipartUpload, ObjectStoreExt, PutMultipartOptions, PutPayload};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Result, async_trait, err};
use tierlog_runtime::Backoff;

use super::backend::Client;
use super::{Attempt, Failure, LONG_TIMEOUT, RequestKind, SHORT_TIMEOUT, Store};
use crate::layout::{ChunkName, Layout, Object, ObjectKind};

/// Every part but the last is exactly this size, as R2 demands.
pub(super) const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;
/// When one step is given up the whole upload starts again, so each is tried more often than other requests.
const STEP_ATTEMPTS: usize = 8;
const MARKER: Kind = Kind::new(*b"UPLD");

/// An object on its way to the bucket. It appears whole at [`complete`](Self::complete), or not at all.
pub(crate) struct Upload {
    store: Store,
    key: String,
    marker_key: String,
    size: u64,
    buffer: Vec<Bytes>,
    buffered_bytes: usize,
    target: Option<Target>,
    in_flight: VecDeque<BoxFuture<'static, Result<Option<PartId>>>>,
    parts: Vec<PartId>,
}

/// A multipart upload that has begun.
enum Target {
    /// One whose id is in a marker.
    WithId(String),
    /// A directory, a caller's own store, or Azure with an access tier.
    Plain(Box<dyn MultipartUpload>),
}

/// Retries the parts of a [`Target::Plain`] on Azure. Calling `put_part` again would add a part instead.
#[derive(Debug)]
struct RetryParts {
    store: Store,
}

#[async_trait]
impl RetryPolicy for RetryParts {
    async fn retry(&self, context: RetryContext) -> bool {
        let is_transient = match context.failure {
            RetryFailure::Status(status) => matches!(status.as_u16(), 408 | 429 | 500..),
            _ => true,
        };
        if !is_transient || context.attempt >= STEP_ATTEMPTS {
            return false;
        }
        self.store.count(|requests| requests.failed += 1);
        Backoff::after(context.attempt as u32 - 1).pause().await;
        true
    }
}

impl Upload {
    pub(crate) fn new(store: &Store, layout: Layout, object: Object) -> Self {
        let marker_key = layout.upload_marker(object);
        store.inner.uploading.lock().insert(marker_key.clone());
        Self {
            store: store.clone(),
            key: layout.key(object),
            marker_key,
            size: 0,
            buffer: Vec::new(),
            buffered_bytes: 0,
            target: None,
            in_flight: VecDeque::new(),
            parts: Vec::new(),
        }
    }

    /// The bytes written so far.
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Adds bytes, and waits while too many are in flight.
    pub(crate) async fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        self.size += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.buffered_bytes == PART_BYTES {
                self.send_part().await?;
            }
            let piece = bytes.split_to(bytes.len().min(PART_BYTES - self.buffered_bytes));
            self.buffered_bytes += piece.len();
            self.buffer.push(piece);
        }
        Ok(())
    }

    /// Completes the object, and gives its size. One that fits in a single part is sent as a single request.
    pub(crate) async fn complete(&mut self) -> Result<u64> {
        if self.target.is_none() {
            self.store.create_own(&self.key, &self.buffer).await?;
            return Ok(self.size);
        }
        self.send_part().await?;
        self.wait_for_parts(0).await?;
        let store = &self.store;
        let key = self.key.as_str();
        let path = self.store.path(&self.key);
        // A store may take minutes to join many parts.
        let timeout = LONG_TIMEOUT * (1 + self.parts.len() as u32 / 32);
        let size = self.size;
        let completed = match (&mut self.target, store.inner.backend.cloud()) {
            (Some(Target::WithId(id)), Some(cloud)) => {
                let id = &*id;
                let path = &path;
                let parts = &self.parts;
                let complete = |attempt| async move {
                    match Attempt::send(attempt, 0, cloud.complete_multipart(path, id, parts.clone())).await {
                        Ok(_) => Ok(()),
                        Err(failure) => store.find_completed(attempt, size, failure).await,
                    }
                };
                store.retry_with(&[timeout; STEP_ATTEMPTS], key, complete).await
            }
            (Some(Target::Plain(upload)), cloud) => {
                let attempt = Attempt { store, key, timeout };
                match attempt.send(0, upload.complete()).await {
                    Err(failure) if cloud.is_some() => store.find_completed(attempt, size, failure).await,
                    // In a directory, a whole file proves nothing: its fsync may be what failed. So the error stands.
                    completed => completed.map(drop),
                }
            }
            _ => unreachable!("only a cloud gives an upload an id"),
        };
        completed.map_err(|failure| store.to_error(key, failure))?;
        if let Some(Target::WithId(_)) = self.target.take() {
            // If this fails, `abort_abandoned_uploads` deletes the marker later.
            let _ = store.delete(std::slice::from_ref(&self.marker_key)).await;
        }
        Ok(self.size)
    }

    async fn send_part(&mut self) -> Result<()> {
        if self.target.is_none() {
            self.begin().await?;
        }
        self.wait_for_parts(PARTS_IN_FLIGHT - 1).await?;
        let payload: PutPayload = self.buffer.drain(..).collect();
        let size = std::mem::take(&mut self.buffered_bytes);
        let store = self.store.clone();
        let key = self.key.clone();
        let index = self.parts.len() + self.in_flight.len();
        let sending = match &mut self.target {
            Some(Target::WithId(id)) => {
                let id = id.clone();
                let path = store.path(&key);
                async move {
                    let part = |attempt| {
                        let cloud = store.inner.backend.cloud().expect("only a cloud gives an upload an id");
                        Attempt::send(attempt, size, cloud.put_part(&path, &id, index, payload.clone()))
                    };
                    let sent = store.retry_with(&[SHORT_TIMEOUT; STEP_ATTEMPTS], &key, part).await;
                    sent.map(Some).map_err(|failure| store.to_error(&key, failure))
                }
                .boxed()
            }
            Some(Target::Plain(upload)) => {
                let part = upload.put_part(payload);
                async move {
                    let attempt = Attempt { store: &store, key: &key, timeout: LONG_TIMEOUT };
                    let sent = attempt.send(size, part).await;
                    sent.map(|()| None).map_err(|failure| store.to_error(&key, failure))
                }
                .boxed()
            }
            None => unreachable!("the upload has begun"),
        };
        self.in_flight.push_back(self.store.host().run(sending).boxed());
        Ok(())
    }

    /// Waits until at most `allowed` parts are in flight.
    async fn wait_for_parts(&mut self, allowed: usize) -> Result<()> {
        while self.in_flight.len() > allowed
            && let Some(part) = self.in_flight.pop_front()
        {
            self.parts.extend(part.await?);
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<()> {
        let store = &self.store;
        let key = self.key.as_str();
        let path = &self.store.path(&self.key);
        let options =
            || PutMultipartOptions { attributes: store.attributes(key), ..PutMultipartOptions::default() };
        let to_error = |failure| store.to_error(key, failure);
        let backend = &store.inner.backend;
        // Azure takes a blob's tier with the list of its blocks, which the calls with ids send without attributes.
        // No id is needed there: Azure itself drops the blocks of an unfinished upload after a week.
        let has_azure_tier = matches!(backend.client, Client::Azure(_)) && !store.attributes(key).is_empty();
        let Some(multipart) = backend.cloud().filter(|_| !has_azure_tier) else {
            let upload = store.retry(key, |attempt| {
                let mut options = options();
                if has_azure_tier {
                    options = options.with_retry_policy(Arc::new(RetryParts { store: store.clone() }));
                }
                attempt.send(0, backend.objects().put_multipart_opts(path, options))
            });
            self.target = Some(Target::Plain(upload.await.map_err(to_error)?));
            return Ok(());
        };
        let id =
            store.retry(key, |attempt| attempt.send(0, multipart.create_multipart_opts(path, options())));
        let id = id.await.map_err(to_error)?;
        self.target = Some(Target::WithId(id.clone()));
        store.create_own(&self.marker_key, &[MARKER.encode(&(key, id)).into()]).await
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let store = self.store.clone();
        let key = self.key.clone();
        let marker_key = self.marker_key.clone();
        store.inner.uploading.lock().remove(&marker_key);
        let Some(target) = self.target.take() else { return };
        let in_flight = std::mem::take(&mut self.in_flight);
        self.store.host().spawn(async move {
            // A part that landed after the abort would be kept and billed for, so wait for those in flight first.
            join_all(in_flight).await;
            match target {
                Target::WithId(id) => drop(store.abort(&key, &id, marker_key).await),
                Target::Plain(mut upload) => drop(upload.abort().await),
            }
        });
    }
}

impl Store {
    /// Aborts the uploads that `epoch` and earlier ones have left unfinished.
    pub async fn abort_abandoned_uploads(&self, layout: Layout, epoch: Epoch) -> Result<()> {
        if let Some(root) = self.inner.backend.directory.clone() {
            let remove = move || {
                remove_staged_files(&root, layout, epoch);
                Ok(())
            };
            return self.host().blocking(remove).await;
        }
        let folder = layout.meta("uploads");
        for marker in self.list(&folder, None).await? {
            let marker_key = format!("{folder}/{}", marker.name);
            // A later epoch's upload may be in progress, if this leader has been fenced and does not know it yet.
            let is_ours_or_older =
                Object::parse(ObjectKind::Archive, &marker.name).is_some_and(|object| object.epoch <= epoch);
            if is_ours_or_older && !self.inner.uploading.lock().contains(&marker_key) {
                self.abort_marked(marker_key).await?;
            }
        }
        Ok(())
    }

    /// Aborts the upload that a marker names, if there is such a marker.
    pub(super) async fn abort_marked(&self, marker_key: String) -> Result<()> {
        match self.get_value::<(String, String)>(&marker_key, MARKER).await? {
            Some((key, id)) => self.abort(&key, &id, marker_key).await,
            None => Ok(()),
        }
    }

    /// Looks for the object after its completion has failed, and succeeds if it is there with the right size.
    ///
    /// The reply to a completion can be lost, and stores differ in what they answer to a second one. So only the object
    /// itself shows whether the upload succeeded.
    async fn find_completed(&self, attempt: Attempt<'_>, size: u64, failure: Failure) -> Result<(), Failure> {
        let path = self.path(attempt.key);
        let head = Attempt { timeout: SHORT_TIMEOUT, ..attempt };
        let found = head.request(RequestKind::Get, self.inner.backend.objects().head(&path)).await;
        match (found, failure) {
            (Ok(found), _) if found.size == size => Ok(()),
            (_, Failure::Other(error)) | (Err(Failure::Other(error)), _) => Err(Failure::Other(error)),
            _ => Err(Failure::Other(err!(Unavailable, "{self} has lost the upload of {}", attempt.key))),
        }
    }

    /// Aborts an upload, and only then deletes its marker, so that an abort that fails is tried again.
    async fn abort(&self, key: &str, id: &String, marker_key: String) -> Result<()> {
        if let Some(multipart) = self.inner.backend.cloud() {
            let path = self.path(key);
            match self.retry(key, |attempt| attempt.step(multipart.abort_multipart(&path, id))).await {
                Ok(()) | Err(Failure::Absent) => {}
                Err(failure) => return Err(self.to_error(key, failure)),
            }
        }
        self.delete(&[marker_key]).await
    }
}

/// Removes the half-written files of the epochs before `epoch`. A directory stages each object as `<name>#<n>`, which
/// listings hide and a crash leaves behind.
fn remove_staged_files(root: &std::path::Path, layout: Layout, epoch: Epoch) {
    let kinds = [ObjectKind::Archive, ObjectKind::Run, ObjectKind::Page].map(|kind| layout.folder(kind));
    for folder in kinds.into_iter().chain([layout.tail(), layout.meta("manifests")]) {
        let Ok(files) = std::fs::read_dir(root.join(folder)) else { continue };
        for file in files.flatten() {
            let written_in = file.file_name().to_str().and_then(epoch_of_staged_file);
            if written_in.is_some_and(|written_in| written_in < epoch) {
                // If this fails, the next sweep tries again.
                let _ = std::fs::remove_file(file.path());
            }
        }
    }
}

fn epoch_of_staged_file(file_name: &str) -> Option<Epoch> {
    let (name, _) = file_name.split_once('#')?;
    if let Some(object) = Object::parse(ObjectKind::Archive, name) {
        return Some(object.epoch);
    }
    // A manifest's name reads as a chunk's.
    ChunkName::parse(name).map(|(epoch, _)| epoch)
}
