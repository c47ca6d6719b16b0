//! Forwarding calls for partitions to their leaders. One call may span several logs, and so several brokers.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all, try_join_all};
use tierlog_core::format::{AsV1, Frozen};
use tierlog_core::{
    Ack, Append, Appended, Bytes, Error, ErrorKind, Fetched, FetchedSlices, Isolation, LogId, PartitionId,
    Result, Slice, Transactions, Want, err,
};
use tierlog_engine::{fetch_from_each, split};
use tokio::time::{Instant, sleep};

use super::ClusterStorage;
use super::local::refuse_all;
use crate::RETRY_PAUSE;
use crate::net::{Request, WireFetched, WireFetchedRaw};
use crate::routing::{is_not_leader, pause_before_retry};

/// The most that is fetched from another broker at once.
const MAX_FETCH_BYTES: usize = 32 << 20;

impl ClusterStorage {
    /// Runs `local`, or sends `request` to the partition's leader if that is another broker and this storage forwards.
    pub(super) async fn on_partition<T: Frozen, F: Future<Output = Result<T>>>(
        &self,
        partition: PartitionId,
        local: impl Fn() -> F,
        request: Request,
    ) -> Result<T> {
        if !self.forwards {
            return local().await;
        }
        let outcome = self.router.call_leader(|| self.catalog.log_of(partition), local, request).await;
        outcome.map_err(|error| self.unavailable_if_known(&[partition], error))
    }

    /// A batch is sent again only after `NotOwner`, which means that it was not appended. After any other error it may
    /// have been, and sending it again could store it twice.
    pub(super) async fn append_forwarded(&self, batches: &[Append]) -> Appended {
        let began = Instant::now();
        let mut acks = Vec::new();
        let mut places = vec![Err(err!(NotOwner, "it has not been sent")); batches.len()];
        loop {
            let unsent = batches.iter().enumerate().filter(|(index, _)| is_not_leader(&places[*index]));
            let by_log = split(
                unsent.map(|(index, append)| (self.catalog.log_of(append.shard), index, append.clone())),
            );
            let send = |(log, (indexes, batches)): (LogId, (Vec<usize>, Vec<Append>))| async move {
                let appended = self.append_to_log(log, &batches).await;
                (indexes, appended.unwrap_or_else(|error| refuse_all(&batches, error)))
            };
            for (indexes, appended) in join_all(by_log.into_iter().map(send)).await {
                for (index, place) in indexes.into_iter().zip(appended.places) {
                    places[index] =
                        place.map_err(|error| self.unavailable_if_known(&[batches[index].shard], error));
                }
                acks.push(appended.durable);
            }
            if !places.iter().any(is_not_leader) || !pause_before_retry(began).await {
                return Appended { places, durable: Ack::after(try_join_all(acks).map(|all| all.map(drop))) };
            }
        }
    }

    async fn append_to_log(&self, log: LogId, batches: &[Append]) -> Result<Appended> {
        let Some(leader) = self.router.remote_leader(log)? else {
            return Ok(self.append_local(batches).await);
        };
        let encoded =
            batches.iter().map(|append| (append.shard, Bytes::copy_from_slice(append.batch.batch().bytes())));
        let mut call = self.peers.send(&leader, &Request::Append(encoded.collect())).await?;
        let places = call.answer().await?;
        Ok(Appended { places, durable: Ack::after(call.last_answer()) })
    }

    pub(super) async fn fetch_forwarded(
        &self,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Vec<Result<FetchedSlices>> {
        let route = |want: &Want| Ok((self.catalog.log_of(want.shard), *want));
        let fetch = |log, wants: Vec<Want>, max_bytes| async move {
            let fetched = self.fetch_from_log(log, &wants, max_bytes, isolation).await;
            fetched.unwrap_or_else(|error| vec![Err(error); wants.len()])
        };
        let unanswered = || Err(err!(Unavailable, "another broker left a partition out of its answer"));
        let began = Instant::now();
        loop {
            let answers = fetch_from_each(wants, max_bytes, Duration::MAX, route, fetch).await;
            let mut results = Vec::with_capacity(wants.len());
            for (want, answer) in wants.iter().zip(answers) {
                let result = answer.unwrap_or_else(unanswered);
                results.push(result.map_err(|error| self.unavailable_if_known(&[want.shard], error)));
            }
            if !results.iter().any(is_not_leader) || !pause_before_retry(began).await {
                return results;
            }
        }
    }

    async fn fetch_from_log(
        &self,
        log: LogId,
        wants: &[Want],
        max_bytes: usize,
        isolation: Isolation,
    ) -> Result<Vec<Result<FetchedSlices>>> {
        let Some(leader) = self.router.remote_leader(log)? else {
            return Ok(self.fetch_local(wants, max_bytes, isolation).await);
        };
        let max_bytes = max_bytes.min(MAX_FETCH_BYTES);
        // Only this answer says how much came from the bucket, which quotas count.
        if self.engine.check_enabled().is_ok() {
            let request = Request::FetchRaw(wants.to_vec(), max_bytes, isolation);
            let answers: Vec<WireFetchedRaw> = self.peers.ask(&leader, &request).await?;
            let from_wire = |(batches, raw, aborted, archived_bytes): (Vec<Bytes>, _, _, _)| FetchedSlices {
                batches: batches.into_iter().map(Slice::from).collect(),
                raw,
                aborted,
                archived_bytes,
            };
            return Ok(answers.into_iter().map(|answer| answer.map(from_wire)).collect());
        }
        let request = Request::Fetch(wants.to_vec(), max_bytes);
        let answers: Vec<WireFetched> = self.peers.ask(&leader, &request).await?;
        let from_wire =
            |answer: WireFetched| answer.map(|(batches, AsV1(bounds))| Fetched { batches, bounds }.into());
        Ok(answers.into_iter().map(from_wire).collect())
    }

    /// The requests that every release knows give committed records, ready to be read. In format 1 there are no others.
    pub(super) fn needs_raw_request(&self, isolation: Isolation) -> bool {
        isolation == Isolation::Uncommitted && self.engine.check_enabled().is_ok()
    }

    pub(super) async fn wait_forwarded(&self, wants: &[Want], isolation: Isolation) {
        let by_log = split(wants.iter().map(|want| (self.catalog.log_of(want.shard), 0, *want)));
        if by_log.is_empty() {
            self.state.stopped().await;
            return;
        }
        select_all(
            by_log.into_iter().map(|(log, (_, wants))| Box::pin(self.wait_on_log(log, wants, isolation))),
        )
        .await;
    }

    /// After a failure it pauses and returns, so that the caller's next fetch finds the error or the new leader.
    async fn wait_on_log(&self, log: LogId, wants: Vec<Want>, isolation: Isolation) {
        let waited = match self.router.remote_leader(log) {
            Ok(None) => return self.engine.wait_raw(&wants, isolation).await,
            Ok(Some(leader)) if self.needs_raw_request(isolation) => {
                self.peers.ask::<()>(&leader, &Request::WaitRaw(wants, isolation)).await
            }
            Ok(Some(leader)) => self.peers.ask::<()>(&leader, &Request::Wait(wants)).await,
            Err(error) => Err(error),
        };
        if waited.is_err() {
            sleep(RETRY_PAUSE).await;
        }
    }

    /// A leader that has not read of a new partition, and does not know that it is behind, calls the partition unknown.
    /// Callers would take that for deleted, and leave it out. So if this broker knows it, it is only unavailable.
    pub(super) fn unavailable_if_known(&self, partitions: &[PartitionId], error: Error) -> Error {
        if error.kind() != ErrorKind::UnknownShard {
            return error;
        }
        let catalog = self.engine.catalog_log().read();
        if partitions.iter().all(|partition| catalog.topic_of(*partition).is_ok()) {
            return err!(
                Unavailable,
                "the broker that serves the partition has not read of it in the bucket yet"
            );
        }
        error
    }
}
