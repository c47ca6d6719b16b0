//! A fetch reads until there is enough, something fails, or its time is up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tierlog_core::{FetchedSlices, Isolation, Want, raw};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::delivery::Delivery;
use super::response;
use crate::api::call::Header;
use crate::broker::Broker;
use crate::error::{ApiResult, Code, Disconnect};
use crate::fetch_session::{FetchSession, Read, Seen};
use crate::limits;
use crate::routing::check_epoch;
use crate::wire::Frame;

/// The pause before reading again when records trickle in below `min_bytes`.
const TRICKLE_PAUSE: Duration = Duration::from_millis(5);
/// What a fetch may take however short of memory the broker is.
const MIN_SHARE_BYTES: usize = 64 << 10;

pub struct LongPoll {
    pub header: Header,
    pub deadline: Instant,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub isolation: Isolation,
    pub scope: Scope,
    pub delivery: Delivery,
}

/// Which partitions a fetch covers.
pub enum Scope {
    Sessionless(Arc<[Read]>),
    /// `epoch` is this request's.
    Session {
        id: i32,
        epoch: i32,
        fetch_session: Arc<Mutex<FetchSession>>,
    },
}

impl LongPoll {
    pub async fn run(mut self, broker: Arc<Broker>) -> Result<Frame, Disconnect> {
        Ok(self.answer(&broker).await.unwrap_or_else(|code| response::refusal(self.header, code)))
    }

    async fn answer(&mut self, broker: &Broker) -> Result<Frame, Code> {
        let mut has_waited_in_vain = false;
        loop {
            let started = std::time::Instant::now();
            let reads = match &self.scope {
                Scope::Sessionless(reads) => reads.clone(),
                Scope::Session { .. } => self.with_session(FetchSession::due)?.unwrap_or_default().into(),
            };
            let outcomes = self.attempt(broker, &reads).await;
            let bytes = outcomes.iter().flatten().map(FetchedSlices::size).sum();
            let has_failed = outcomes.iter().any(Result::is_err);

            let may_wait = !has_failed && bytes < self.min_bytes && Instant::now() < self.deadline;
            let Some(ends) = may_wait.then(|| self.ends_to_watch(&reads, &outcomes, bytes)).flatten() else {
                broker.options.traffic.note_read(started, bytes, has_failed);
                return self.reply(broker, &reads, outcomes).await;
            };
            let changed = self.with_session(|session| {
                session.rest(&self.all_seen(&reads, &outcomes));
                session.changed()
            })?;
            drop(outcomes);
            if has_waited_in_vain && (bytes > 0 || !ends.is_empty()) {
                sleep_until(self.deadline.min(Instant::now() + TRICKLE_PAUSE)).await;
            }
            has_waited_in_vain = true;
            let grown = raw::wait(&*broker.storage, &ends, self.isolation);
            let either = async {
                match changed {
                    Some(changed) if ends.is_empty() => changed.await,
                    Some(changed) => tokio::select! { () = changed => {}, () = grown => {} },
                    None => grown.await,
                }
            };
            // Either way the next attempt decides.
            let _ = timeout_at(self.deadline, either).await;
            tokio::task::coop::consume_budget().await;
        }
    }

    async fn reply(
        &mut self,
        broker: &Broker,
        reads: &[Read],
        mut outcomes: Vec<ApiResult<FetchedSlices>>,
    ) -> Result<Frame, Code> {
        let throttle = self.delivery.admit(&*broker.storage, reads, &mut outcomes).await;
        let has_news = self.with_session(|session| session.answer(&self.all_seen(reads, &outcomes)))?;
        let has_news = has_news.unwrap_or_default();
        let is_told = |index: &usize| has_news.get(*index).is_none_or(|has_news| *has_news);
        let answers = reads.iter().zip(outcomes).enumerate().filter(|(index, _)| is_told(index));
        Ok(response::of(self.header, self.session_id(), throttle, answers.map(|(_, it)| it).collect()))
    }

    fn session_id(&self) -> i32 {
        match self.scope {
            Scope::Sessionless(_) => 0,
            Scope::Session { id, .. } => id,
        }
    }

    /// `None` if the fetch has no session.
    fn with_session<T>(&self, work: impl FnOnce(&mut FetchSession) -> T) -> Result<Option<T>, Code> {
        let Scope::Session { epoch, fetch_session, .. } = &self.scope else { return Ok(None) };
        let mut session = fetch_session.lock();
        session.check_epoch(*epoch)?;
        Ok(Some(work(&mut session)))
    }

    async fn attempt(&self, broker: &Broker, reads: &[Read]) -> Vec<ApiResult<FetchedSlices>> {
        let wants: Vec<_> = reads.iter().filter_map(|read| read.want(read.offset)).collect();
        let share = (broker.budget.room_bytes() / 8).clamp(MIN_SHARE_BYTES, limits::FETCH_BYTES);
        let max_bytes = self.max_bytes.min(share);
        let mut results = raw::fetch(&*broker.storage, &wants, max_bytes, self.isolation).await.into_iter();
        let mut outcomes = Vec::with_capacity(reads.len());
        for read in reads {
            let outcome = read.partition_id.clone().and_then(|partition_id| match partition_id {
                Some(_) => Ok(results.next().ok_or(Code::KafkaStorageError)??),
                None => {
                    let bounds = broker.bounds_of_deleted();
                    Ok(bounds.check(read.offset).map(|()| FetchedSlices::nothing(bounds.into()))?)
                }
            });
            outcomes.push(match (outcome, &read.partition_id) {
                (Ok(fetched), _) => {
                    check_epoch(read.current_leader_epoch, fetched.raw.bounds.epoch).map(|()| fetched)
                }
                // After a failover that lost a tail, a consumer may be past the end. Told "out of range", it would
                // reset its position, and skip or repeat records. Told of the new epoch, it finds where the log was
                // truncated.
                (Err(error), Ok(partition_id)) if error.code == Code::OffsetOutOfRange => {
                    let bounds = broker.bounds(*partition_id, Isolation::Uncommitted).await;
                    bounds
                        .and_then(|bounds| check_epoch(read.current_leader_epoch, bounds.epoch))
                        .and(Err(error))
                }
                (Err(error), _) => Err(error),
            });
        }
        outcomes
    }

    fn all_seen(&self, reads: &[Read], outcomes: &[ApiResult<FetchedSlices>]) -> Vec<Seen> {
        reads.iter().zip(outcomes).map(|(read, outcome)| self.seen(read, outcome)).collect()
    }

    fn seen(&self, read: &Read, outcome: &ApiResult<FetchedSlices>) -> Seen {
        match outcome {
            Err(_) => Seen::Error,
            Ok(fetched) if !fetched.batches.is_empty() => Seen::Records(fetched.raw),
            Ok(fetched) if self.is_behind(read, fetched) => Seen::Behind(fetched.raw),
            Ok(fetched) => Seen::AtEnd(fetched.raw),
        }
    }

    /// Whether storage has records that did not come, because of a limit or because they are cold.
    fn is_behind(&self, read: &Read, fetched: &FetchedSlices) -> bool {
        fetched.end_offset().unwrap_or(read.offset) < fetched.raw.at(self.isolation).end
    }

    /// Where to watch the partitions from, if waiting could give a better answer than these `bytes`.
    fn ends_to_watch(
        &self,
        reads: &[Read],
        outcomes: &[ApiResult<FetchedSlices>],
        bytes: usize,
    ) -> Option<Vec<Want>> {
        let is_sessionless = matches!(self.scope, Scope::Sessionless(_));
        if is_sessionless && reads.is_empty() {
            return None;
        }
        let mut ends = Vec::new();
        for (read, fetched) in reads.iter().zip(outcomes.iter().flatten()) {
            match self.is_behind(read, fetched) {
                true if bytes > 0 => return None,
                true => ends.extend(read.want(read.offset)),
                // A session hears of new records by itself.
                false if is_sessionless => ends.extend(read.want(fetched.raw.at(self.isolation).end)),
                false => {}
            }
        }
        Some(ends)
    }
}
