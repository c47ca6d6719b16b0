//! One call at the broker: its deadline, its retries, and what its errors mean to the caller.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use tierlog_core::{Append, Bytes, Error, ErrorKind, Placed, Remedy, Result, closed, err};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::Client;
use crate::api::Outcome;
use crate::api::journal::{Request, frame, unframe};

/// Long enough for a lost connection or a quick restart, and short enough to report an outage promptly.
const RETRY_FOR: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_millis(500);
/// An append holds this much, unless its first batch alone is larger.
const APPEND_BYTES: usize = 8 << 20;

/// Whether a call may be sent again when its answer does not come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    Safe,
    Never,
}

pub(super) struct Link {
    pub client: Client,
    pub timeout: Duration,
    pub closed: CancellationToken,
}

/// An error that says to reopen the storage is about the broker's storage, which a client cannot reopen. To the
/// client, that broker is unavailable until it has restarted.
pub(super) fn for_caller(error: Error) -> Error {
    match error.remedy() {
        Remedy::Reopen => err!(Unavailable, "the broker is not serving: {error}"),
        _ => error,
    }
}

impl Link {
    pub(super) fn new(client: Client, timeout: Duration) -> Self {
        Self { client, timeout, closed: CancellationToken::new() }
    }

    pub(super) async fn while_open<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.closed.run_until_cancelled(call).await.ok_or_else(closed)?.map_err(for_caller)
    }

    pub(super) fn unexpected_answer(&self) -> Error {
        self.client.unexpected_answer().into()
    }

    /// A call with no tails that is safe to repeat.
    pub(super) async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let (answer, _) = self.call(request, &[], Retry::Safe).await?;
        Ok(answer)
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        request: Request,
        tail: &[&[u8]],
        retry: Retry,
    ) -> Result<(T, Bytes)> {
        let body = self.while_open(self.exchange(frame(&request, tail).into(), retry)).await?;
        let answer = unframe(&body).and_then(|(head, tail)| Some((serde_json::from_slice(head).ok()?, tail)));
        answer.ok_or_else(|| self.unexpected_answer())
    }

    /// Appends as many of the first batches as one request holds, up to `max_batches`, and gives their outcomes.
    pub(super) async fn append_some(
        &self,
        batches: &[Append],
        max_batches: usize,
        retry: Retry,
    ) -> Result<Vec<Result<Placed>>> {
        let mut partitions = Vec::new();
        let mut tail = Vec::new();
        let mut size = 0;
        for Append { shard: partition, batch } in batches.iter().take(max_batches) {
            size += batch.batch().bytes().len();
            if size > APPEND_BYTES && !tail.is_empty() {
                break;
            }
            partitions.push(*partition);
            tail.push(batch.batch().bytes());
        }
        let (outcomes, _): (Vec<Outcome<Placed>>, _) =
            self.call(Request::Append(partitions), &tail, retry).await?;
        if outcomes.len() != tail.len() {
            return Err(self.unexpected_answer());
        }
        Ok(outcomes.into_iter().map(|outcome| outcome.into_result().map_err(for_caller)).collect())
    }

    async fn exchange(&self, body: Bytes, retry: Retry) -> Result<Bytes> {
        let last_try = Instant::now() + RETRY_FOR.min(self.timeout);
        let mut backoff = FIRST_BACKOFF;
        loop {
            let request = self.client.request_without_timeout(Method::POST, "journal").timeout(self.timeout);
            let request = request.header(CONTENT_TYPE, "application/octet-stream").body(body.clone());
            match self.client.send(request).await.map_err(|error| for_caller(error.into())) {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable
                        && retry == Retry::Safe
                        && Instant::now() + backoff < last_try => {}
                outcome => return outcome,
            }
            tokio::time::sleep(backoff).await;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }
}
