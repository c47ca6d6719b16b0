//! Passing a call on to the broker that serves it, and waiting out a change of leader.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, select_all, try_join_all};
use tierlog_core::format::{AsV1, Frozen};
use tierlog_core::{
    Ack, Append, Appended, Bytes, ErrorKind, Fetched, FetchedSlices, LogId, PartitionId, Result,
    StorageAdapter, Want, err,
};
use tierlog_engine::{fetch_apart, split};
use tokio::time::{Instant, sleep};

use super::Face;
use crate::board::RETRY_PAUSE;
use crate::net::{Request, WireFetched};
use crate::record::Member;

/// How long a call waits for a log to have a leader. A handover and a promotion take less.
const PATIENCE: Duration = Duration::from_secs(5);
const FETCH_BYTES: usize = 32 << 20;

fn is_misdirected<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotOwner)
}

/// Pauses before another try, unless the call has waited for long enough.
async fn may_retry(began: Instant) -> bool {
    let may = began.elapsed() < PATIENCE;
    sleep(RETRY_PAUSE / 4 * u32::from(may)).await;
    may
}

impl Face {
    /// The other broker that serves a log, or `None` if this one does.
    fn server(&self, log: LogId) -> Result<Option<Member>> {
        let view = self.node.board.view.borrow().clone();
        match view.server(log) {
            Some(member) => Ok(Some(member.clone()).filter(|it| it.broker.node_id != self.node.id())),
            None => Err(err!(
                NotOwner,
                "log {log} is not served: {}",
                self.node.waiting(&view, log).unwrap_or_default()
            )),
        }
    }

    pub(super) async fn patiently<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            let outcome = call().await;
            if !is_misdirected(&outcome) || !may_retry(began).await {
                return outcome;
            }
        }
    }

    pub(super) async fn on_leader<T: Frozen, F: Future<Output = Result<T>>>(
        &self,
        log: LogId,
        here: impl Fn() -> F,
        request: &Request,
    ) -> Result<T> {
        if self.node.lead(log).is_ok() {
            return here().await;
        }
        match self.server(log)? {
            Some(member) => self.node.ask(&member, request).await.map(|AsV1(answer)| answer),
            None => here().await,
        }
    }

    /// Makes a call wherever a log is served.
    pub async fn anywhere<T: Frozen, F: Future<Output = Result<T>>>(
        &self,
        log: impl Fn() -> LogId,
        here: impl Fn() -> F,
        request: Request,
    ) -> Result<T> {
        self.patiently(|| self.on_leader(log(), &here, &request)).await
    }

    pub(super) async fn on_partition<T: Frozen, F: Future<Output = Result<T>>>(
        &self,
        partition: PartitionId,
        here: impl Fn() -> F,
        request: Request,
    ) -> Result<T> {
        if self.forwards {
            let outcome = self.anywhere(|| self.node.log_of(partition), here, request).await;
            outcome.map_err(|error| self.unless_they_exist(&[partition], error))
        } else {
            here().await
        }
    }

    /// Only batches that are known not to have been placed are sent again.
    pub(super) async fn append_anywhere(&self, batches: &[Append]) -> Appended {
        let began = Instant::now();
        let mut acks = Vec::new();
        let mut places = vec![Err(err!(NotOwner, "it has not been sent")); batches.len()];
        loop {
            let unplaced = batches.iter().enumerate().filter(|(index, _)| is_misdirected(&places[*index]));
            let by_log = split(
                unplaced.map(|(index, append)| (self.node.log_of(append.shard), index, append.clone())),
            );
            let send = |(log, (indexes, own)): (LogId, (Vec<usize>, Vec<Append>))| async move {
                let refused = |error| Appended { places: vec![Err(error); own.len()], durable: Ack::done() };
                (indexes, self.append_to(log, &own).await.unwrap_or_else(refused))
            };
            for (indexes, appended) in join_all(by_log.into_iter().map(send)).await {
                for (index, place) in indexes.into_iter().zip(appended.places) {
                    places[index] =
                        place.map_err(|error| self.unless_they_exist(&[batches[index].shard], error));
                }
                acks.push(appended.durable);
            }
            if !places.iter().any(is_misdirected) || !may_retry(began).await {
                return Appended { places, durable: Ack::after(try_join_all(acks).map(|all| all.map(drop))) };
            }
        }
    }

    async fn append_to(&self, log: LogId, batches: &[Append]) -> Result<Appended> {
        let Some(member) = self.server(log)? else { return Ok(self.append_here(batches).await) };
        let sent = batches.iter().map(|it| (it.shard, Bytes::copy_from_slice(it.batch.batch().bytes())));
        let mut call = self.node.call(&member, &Request::Append(sent.collect())).await?;
        Ok(Appended { places: call.answer().await?, durable: Ack::after(call.last_answer()) })
    }

    pub(super) async fn fetch_anywhere(
        &self,
        wants: &[Want],
        max_bytes: usize,
    ) -> Vec<Result<FetchedSlices>> {
        let fetch = |log, wants: Vec<Want>, max_bytes: usize| async move {
            let from_wire = |result: WireFetched| {
                result.map(|(batches, AsV1(bounds))| Fetched { batches, bounds }.into())
            };
            let fetched = async {
                let Some(member) = self.server(log)? else {
                    return Ok(self.fetch_here(&wants, max_bytes).await);
                };
                let request = Request::Fetch(wants.clone(), max_bytes.min(FETCH_BYTES));
                Ok(self.node.ask::<Vec<_>>(&member, &request).await?.into_iter().map(from_wire).collect())
            };
            fetched.await.unwrap_or_else(|error| vec![Err(error); wants.len()])
        };
        let began = Instant::now();
        loop {
            let route = |want: &Want| Ok((self.node.log_of(want.shard), *want));
            let results = fetch_apart(wants, max_bytes, Duration::MAX, route, fetch).await;
            let unanswered = || Err(err!(Unavailable, "another broker left a partition out of its answer"));
            let answer = |(want, result): (&Want, Option<Result<FetchedSlices>>)| {
                result
                    .unwrap_or_else(unanswered)
                    .map_err(|error| self.unless_they_exist(&[want.shard], error))
            };
            let results = Vec::from_iter(wants.iter().zip(results).map(answer));
            if !results.iter().any(is_misdirected) || !may_retry(began).await {
                return results;
            }
        }
    }

    pub(super) async fn wait_anywhere(&self, wants: &[Want]) {
        let wait = |(log, (_, wants)): (LogId, (_, Vec<Want>))| {
            Box::pin(async move {
                match self.server(log) {
                    Ok(None) => self.node.engine.wait_for_records(&wants).await,
                    Ok(Some(member))
                        if self.node.ask::<()>(&member, &Request::Wait(wants.clone())).await.is_ok() => {}
                    _ => sleep(RETRY_PAUSE).await,
                }
            })
        };
        match split(wants.iter().map(|want| (self.node.log_of(want.shard), 0, *want))) {
            logs if logs.is_empty() => drop(self.node.stopped().await),
            logs => drop(select_all(logs.into_iter().map(wait)).await),
        }
    }
}
