//! One call at the broker: its deadline, its repeats, and what its errors mean here.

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
const REPEAT_FOR: Duration = Duration::from_secs(3);
const PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(500)];
/// An append holds this much, unless its first batch alone is larger.
const APPEND_BYTES: usize = 8 << 20;

/// Whether a call may be sent again when its answer does not come.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeat {
    Safe,
    Never,
}

pub(super) struct Link {
    pub client: Client,
    pub timeout: Duration,
    pub closed: CancellationToken,
}

/// A broker whose own storage must be reopened is, to its clients, away until it has been.
pub(super) fn ours(error: Error) -> Error {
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
        self.closed.run_until_cancelled(call).await.ok_or_else(closed)?.map_err(ours)
    }

    pub(super) fn foreign_answer(&self) -> Error {
        self.client.foreign_answer().into()
    }

    /// A call with no tails that is safe to repeat.
    pub(super) async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        Ok(self.call(request, &[], Repeat::Safe).await?.0)
    }

    pub(super) async fn call<T: DeserializeOwned>(
        &self,
        request: Request,
        tail: &[&[u8]],
        repeat: Repeat,
    ) -> Result<(T, Bytes)> {
        let body = self.while_open(self.exchange(frame(&request, tail).into(), repeat)).await?;
        let answer = unframe(&body).and_then(|(head, tail)| Some((serde_json::from_slice(head).ok()?, tail)));
        answer.ok_or_else(|| self.foreign_answer())
    }

    /// Appends as many of the first batches as one request holds, up to `most`, and gives their outcomes.
    pub(super) async fn append_some(
        &self,
        batches: &[Append],
        most: usize,
        repeat: Repeat,
    ) -> Result<Vec<Result<Placed>>> {
        let mut shards = Vec::new();
        let mut tail = Vec::new();
        let mut size = 0;
        for Append { shard, batch } in batches.iter().take(most) {
            size += batch.batch().bytes().len();
            if size > APPEND_BYTES && !tail.is_empty() {
                break;
            }
            shards.push(*shard);
            tail.push(batch.batch().bytes());
        }
        let (outcomes, _): (Vec<Outcome<Placed>>, _) =
            self.call(Request::Append(shards), &tail, repeat).await?;
        if outcomes.len() != tail.len() {
            return Err(self.foreign_answer());
        }
        Ok(outcomes.into_iter().map(|outcome| outcome.into_result().map_err(ours)).collect())
    }

    async fn exchange(&self, body: Bytes, repeat: Repeat) -> Result<Bytes> {
        let last_try = Instant::now() + REPEAT_FOR.min(self.timeout);
        let mut pause = PAUSES[0];
        loop {
            let request = self.client.patient(Method::POST, "journal").timeout(self.timeout);
            let request = request.header(CONTENT_TYPE, "application/octet-stream").body(body.clone());
            match self.client.send(request).await.map_err(|error| ours(error.into())) {
                Err(away)
                    if away.kind() == ErrorKind::Unavailable
                        && repeat == Repeat::Safe
                        && Instant::now() + pause < last_try => {}
                outcome => return outcome,
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(PAUSES[1]);
        }
    }
}
