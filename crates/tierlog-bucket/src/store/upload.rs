//! Streaming an object of any size to the bucket in bounded memory.
//!
//! A store cannot be asked for its pending uploads, and bills for them until they are aborted. So each one's
//! id is noted in the bucket before its first part, and whoever finds a note that is not in use aborts it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use object_store::multipart::PartId;
use object_store::retry::{RetryContext, RetryFailure, RetryPolicy};
use object_store::{MultipartUpload, ObjectStoreExt, PutMultipartOptions, PutPayload};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{Epoch, Result, async_trait, err};

use super::backend::Client;
use super::{Attempt, Billed, Failure, PATIENCE, Store};
use crate::Leadership;
use crate::layout::{Layout, Object, ObjectKind};
use tierlog_runtime::Backoff;

/// Every part but the last is exactly this size, as R2 demands.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_FLIGHT: usize = 4;
/// When one step is given up the whole upload starts again, so each is tried more often than other requests.
const STEP_ATTEMPTS: usize = 8;
const NOTE: Kind = Kind::new(*b"UPLD");

/// An object on its way to the bucket. It appears whole at [`finish`](Self::finish), or not at all.
pub(crate) struct Upload {
    leader: Leadership,
    key: String,
    note_key: String,
    size: u64,
    buffer: Vec<Bytes>,
    buffered_bytes: usize,
    target: Option<Target>,
    in_flight: VecDeque<BoxFuture<'static, Result<Option<PartId>>>>,
    parts: Vec<PartId>,
}

enum Target {
    Noted(String),
    /// A directory, a caller's own store, or Azure with an access tier.
    Plain(Box<dyn MultipartUpload>),
}

/// Repeats a part of a [`Target::Plain`] on Azure, which cannot be sent again from outside.
#[derive(Debug)]
struct RepeatPart(Store);

#[async_trait]
impl RetryPolicy for RepeatPart {
    async fn retry(&self, context: RetryContext) -> bool {
        let may_pass = match context.failure {
            RetryFailure::Status(status) => matches!(status.as_u16(), 408 | 429 | 500..),
            _ => true,
        };
        if !may_pass || context.attempt >= STEP_ATTEMPTS {
            return false;
        }
        self.0.count(|requests| requests.failed += 1);
        Backoff::after(context.attempt as u32 - 1).pause().await;
        true
    }
}

impl Upload {
    pub(crate) fn new(leader: &Leadership, object: Object) -> Self {
        let Leadership { store, layout, .. } = leader;
        let note_key = format!("{}/{object}", layout.meta("uploads"));
        store.0.uploading.lock().insert(note_key.clone());
        let (buffer, in_flight, parts) = Default::default();
        Self {
            leader: leader.clone(),
            key: layout.key(object),
            note_key,
            size: 0,
            buffer,
            buffered_bytes: 0,
            target: None,
            in_flight,
            parts,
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

    /// Completes the object, checks that it went to the bucket that was claimed, and gives its size.
    pub(crate) async fn finish(mut self) -> Result<u64> {
        let size = self.complete().await?;
        self.leader.check().await.map(|()| size)
    }

    async fn complete(&mut self) -> Result<u64> {
        if self.target.is_none() {
            return self.leader.store.create_own(&self.key, &self.buffer).await.map(|()| self.size);
        }
        self.send_part().await?;
        self.settle(0).await?;
        let store = &self.leader.store;
        let key = self.key.as_str();
        let path = self.leader.store.path(&self.key);
        // A store may take minutes to join many parts.
        let patience = PATIENCE[2] * (1 + self.parts.len() as u32 / 32);
        let size = self.size;
        let completed = match (&mut self.target, store.0.backend.cloud()) {
            (Some(Target::Noted(id)), Some(cloud)) => {
                let id = &*id;
                let path = &path;
                let parts = &self.parts;
                let complete = |attempt| async move {
                    match Attempt::send(attempt, 0, cloud.complete_multipart(path, id, parts.clone())).await {
                        Ok(_) => Ok(()),
                        Err(failure) => store.find_completed(attempt, size, failure).await,
                    }
                };
                store.attempts_with(&[patience; STEP_ATTEMPTS], key, complete).await
            }
            (Some(Target::Plain(upload)), cloud) => {
                let attempt = Attempt { store, key, patience };
                match attempt.send(0, upload.complete()).await {
                    Err(failure) if cloud.is_some() => store.find_completed(attempt, size, failure).await,
                    // A file may be there, whole, although its sync failed.
                    completed => completed.map(drop),
                }
            }
            _ => unreachable!("an upload is noted only in a store that has ids"),
        };
        completed.map_err(|failure| store.unexpected(key, failure))?;
        if let Some(Target::Noted(_)) = self.target.take() {
            let _swept_later_otherwise = store.delete(std::slice::from_ref(&self.note_key)).await;
        }
        Ok(self.size)
    }

    async fn send_part(&mut self) -> Result<()> {
        if self.target.is_none() {
            self.begin().await?;
        }
        self.settle(PARTS_IN_FLIGHT - 1).await?;
        let payload: PutPayload = self.buffer.drain(..).collect();
        let size: _ = std::mem::take(&mut self.buffered_bytes);
        let store = self.leader.store.clone();
        let key = self.key.clone();
        let index = self.parts.len() + self.in_flight.len();
        let sending = match &mut self.target {
            Some(Target::Noted(id)) => {
                let id = id.clone();
                let path = store.path(&key);
                async move {
                    let part = |attempt| {
                        let cloud = store.0.backend.cloud().expect("only a cloud gives an upload an id");
                        Attempt::send(attempt, size, cloud.put_part(&path, &id, index, payload.clone()))
                    };
                    store
                        .attempts_with(&[PATIENCE[0]; STEP_ATTEMPTS], &key, part)
                        .await
                        .map(Some)
                        .map_err(|failure| store.unexpected(&key, failure))
                }
                .boxed()
            }
            Some(Target::Plain(upload)) => {
                let part = upload.put_part(payload);
                async move {
                    let sent =
                        Attempt { store: &store, key: &key, patience: PATIENCE[2] }.send(size, part).await;
                    sent.map(|()| None).map_err(|failure| store.unexpected(&key, failure))
                }
                .boxed()
            }
            None => unreachable!("the upload has begun"),
        };
        self.in_flight.push_back(self.leader.store.host().run(sending).boxed());
        Ok(())
    }

    /// Waits until at most `allowed` parts are in flight.
    async fn settle(&mut self, allowed: usize) -> Result<()> {
        while self.in_flight.len() > allowed
            && let Some(part) = self.in_flight.pop_front()
        {
            self.parts.extend(part.await?);
        }
        Ok(())
    }

    async fn begin(&mut self) -> Result<()> {
        let store = &self.leader.store;
        let key = self.key.as_str();
        let path = &self.leader.store.path(&self.key);
        let options =
            || PutMultipartOptions { attributes: store.attributes(key), ..PutMultipartOptions::default() };
        let unexpected = |failure| store.unexpected(key, failure);
        let backend = &store.0.backend;
        // Azure takes a blob's tier with the list of its blocks, which the calls with ids send without attributes.
        // No id is needed there: Azure itself drops the blocks of an unfinished upload after a week.
        let has_azure_tier = matches!(backend.client, Client::Azure(_)) && !store.attributes(key).is_empty();
        let Some(multipart) = backend.cloud().filter(|_| !has_azure_tier) else {
            let upload = store.attempts(key, |attempt| {
                let mut options = options();
                if has_azure_tier {
                    options = options.with_retry_policy(Arc::new(RepeatPart(store.clone())));
                }
                attempt.send(0, backend.objects().put_multipart_opts(path, options))
            });
            self.target = Some(Target::Plain(upload.await.map_err(unexpected)?));
            return Ok(());
        };
        let id =
            store.attempts(key, |attempt| attempt.send(0, multipart.create_multipart_opts(path, options())));
        let id = id.await.map_err(unexpected)?;
        self.target = Some(Target::Noted(id.clone()));
        store.create_own(&self.note_key, &[NOTE.encode(&(key, id)).into()]).await
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let store = self.leader.store.clone();
        let key = self.key.clone();
        let note_key = self.note_key.clone();
        store.0.uploading.lock().remove(&note_key);
        let Some(target) = self.target.take() else { return };
        let in_flight = std::mem::take(&mut self.in_flight);
        self.leader.store.host().spawn(async move {
            // A part that lands after the abort would be kept.
            futures_util::future::join_all(in_flight).await;
            match target {
                Target::Noted(id) => drop(store.abort(&key, &id, note_key).await),
                Target::Plain(mut upload) => drop(upload.abort().await),
            }
        });
    }
}

impl Store {
    /// Aborts the uploads that `epoch` and earlier ones have left unfinished.
    pub async fn abort_abandoned_uploads(&self, layout: Layout, epoch: Epoch) -> Result<()> {
        if let Some(root) = self.0.backend.directory.clone() {
            let remove = move || {
                remove_staged_files(&root, layout, epoch);
                Ok(())
            };
            return self.host().blocking(remove).await;
        }
        let folder = layout.meta("uploads");
        for note in self.list(&folder, None).await? {
            let note_key = format!("{folder}/{}", note.name);
            let ours =
                Object::parse(ObjectKind::Archive, &note.name).is_some_and(|object| object.epoch <= epoch);
            if ours
                && !self.0.uploading.lock().contains(&note_key)
                && let Some((key, id)) = self.get_value::<(String, String)>(&note_key, NOTE).await?
            {
                self.abort(&key, &id, note_key).await?;
            }
        }
        Ok(())
    }

    /// Succeeds if an upload whose completion has failed is there all the same, whole. That is so when the reply
    /// to this attempt or to an earlier one was lost, whatever the store says to a second completion.
    async fn find_completed(&self, attempt: Attempt<'_>, size: u64, failure: Failure) -> Result<(), Failure> {
        let path = self.path(attempt.key);
        let head = Attempt { patience: PATIENCE[0], ..attempt };
        match (head.request(Billed::Get, self.0.backend.objects().head(&path)).await, failure) {
            (Ok(found), _) if found.size == size => Ok(()),
            (_, Failure::Other(error)) | (Err(Failure::Other(error)), _) => Err(Failure::Other(error)),
            _ => Err(Failure::Other(err!(Unavailable, "{self} has lost the upload of {}", attempt.key))),
        }
    }

    async fn abort(&self, key: &str, id: &String, note_key: String) -> Result<()> {
        if let Some(multipart) = self.0.backend.cloud() {
            let path = self.path(key);
            match self.attempts(key, |attempt| attempt.step(multipart.abort_multipart(&path, id))).await {
                Ok(()) | Err(Failure::Absent) => {}
                Err(failure) => return Err(self.unexpected(key, failure)),
            }
        }
        self.delete(&[note_key]).await
    }
}

/// A directory stages each object as `<name>#<n>`, which listings hide and a crash leaves behind.
fn remove_staged_files(root: &std::path::Path, layout: Layout, epoch: Epoch) {
    let kinds = [ObjectKind::Archive, ObjectKind::Run, ObjectKind::Page].map(|kind| layout.folder(kind));
    for folder in kinds.into_iter().chain([layout.tail(), layout.meta("manifests")]) {
        for file in std::fs::read_dir(root.join(folder)).into_iter().flatten().flatten() {
            let name = file.file_name();
            let writer = name.to_str().and_then(|name| name.split_once('#')).and_then(|(name, _)| {
                let of_object = Object::parse(ObjectKind::Archive, name).map(|object| object.epoch);
                of_object.or_else(|| crate::layout::epoch_and_number(name).map(|(epoch, _)| epoch))
            });
            if writer.is_some_and(|writer| writer < epoch) {
                let _tried_again_at_the_next_sweep = std::fs::remove_file(file.path());
            }
        }
    }
}
