//! Copying the partitions that one of the source's brokers leads.
//!
//! Each round fetches from the source while the last round's batches are on their way to the target. So it fetches from
//! where the copy *should* then end. If the copy ends anywhere else, or anything fails, the partition loses its place,
//! and [`placing`] asks both sides again.

mod abandoned;
pub(crate) mod batches;
mod history;
mod placing;
mod session;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tierlog_core::mirror::{Report, SourceBatches};
use tierlog_core::{Epoch, NodeId, Offset, Result, TopicId, err};
use tierlog_http::Copied;
use tierlog_http::api::MirroredPartition;
use tierlog_kafka::for_clients::Code;
use tokio::time::{Instant, sleep, sleep_until};

use self::batches::Whole;
use self::history::Place;
use self::session::Session;
use crate::context::Context;
use crate::source::Connection;
use crate::source::messages::TopicPartition;
use crate::source::messages::fetch::{Fetch, Fetched, FetchedPartition, TopicRef, Want};

const FETCH_WAIT: Duration = Duration::from_millis(500);
/// What the fetches from all brokers ask for together. A round holds about three times its fetch.
const ALL_FETCHES_BYTES: usize = 24 << 20;
const MAX_FETCH_BYTES: usize = 8 << 20;
const MIN_FETCH_BYTES: usize = 1 << 20;
/// A round that fetches under [`MIN_FETCH_BYTES`] takes this long, so that a trickle does not cost a request a record.
const SHORTEST_ROUND: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Copier {
    context: Arc<Context>,
    node: NodeId,
    broker: Connection,
    cursors: BTreeMap<TopicPartition, Cursor>,
    /// The names of the topics that have ids.
    names: HashMap<TopicId, Arc<str>>,
    /// The table's version that the cursors are of.
    version: Option<u64>,
    session: Session,
    fetch_bytes: usize,
}

struct Cursor {
    topic_id: Option<TopicId>,
    leader_epoch: Option<Epoch>,
    /// See [`Tracked::since`](crate::table::Tracked::since).
    since: u64,
    place: Option<Place>,
    /// When to look for one, while it has none.
    place_at: Instant,
}

impl Cursor {
    fn want(&self, partition: &TopicPartition) -> Option<Want> {
        let offset = self.place.as_ref()?.from;
        Some(Want {
            partition: partition.clone(),
            topic_id: self.topic_id,
            leader_epoch: self.leader_epoch,
            offset,
        })
    }
}

impl Copier {
    pub fn new(context: Arc<Context>, node: NodeId, broker: Connection) -> Self {
        Self {
            context,
            node,
            broker,
            cursors: BTreeMap::new(),
            names: HashMap::new(),
            version: None,
            session: Session::default(),
            fetch_bytes: MAX_FETCH_BYTES,
        }
    }

    pub async fn run(mut self) {
        let context = self.context.clone();
        let mut appends = Vec::<Copied>::new();
        loop {
            let began = Instant::now();
            self.follow_table();
            self.place_those_due().await;

            let (fetched, answers) = tokio::join!(self.fetch(), context.import(&appends));
            for (part, answer) in appends.into_iter().zip(answers) {
                self.note_appended(&TopicPartition::from(&part), answer);
            }
            appends = self.take_in(fetched).await;

            let bytes: usize = appends.iter().flat_map(|it| &it.fetched).map(|it| it.batches.len()).sum();
            if bytes < MIN_FETCH_BYTES {
                sleep_until(began + SHORTEST_ROUND).await;
            }
        }
    }

    /// Takes the partitions that the table has for this broker. One with a new leader epoch needs a new place.
    fn follow_table(&mut self) {
        let table = self.context.table.lock();
        if self.version.replace(table.version()) == Some(table.version()) {
            return;
        }
        let mut old = std::mem::take(&mut self.cursors);
        for (partition, tracked) in table.iter().filter(|(_, tracked)| tracked.is_active()) {
            let Some(leader) = tracked.leader.filter(|leader| leader.node == self.node) else { continue };
            let new = Cursor {
                topic_id: tracked.source_id,
                leader_epoch: leader.epoch,
                since: tracked.since,
                place: None,
                place_at: Instant::now(),
            };
            let is_same = |old: &Cursor| (old.since, old.leader_epoch) == (new.since, new.leader_epoch);
            let kept = old.get(partition).is_some_and(is_same).then(|| old.remove(partition)).flatten();
            self.cursors.insert(partition.clone(), kept.unwrap_or(new));
        }
        if !old.is_empty() {
            self.session.reset();
        }
        let ids = self.cursors.iter().filter_map(|(it, cursor)| Some((cursor.topic_id?, it.topic.clone())));
        self.names = ids.collect();
        self.fetch_bytes =
            (ALL_FETCHES_BYTES / table.brokers().len().max(1)).clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES);
    }

    async fn fetch(&mut self) -> Result<Fetched> {
        if self.cursors.values().all(|cursor| cursor.place.is_none()) {
            sleep(SHORTEST_ROUND * 5).await;
            return Ok(Fetched::default());
        }
        let was_open = self.session.is_open();
        let wants = self.cursors.iter().filter_map(|(partition, cursor)| cursor.want(partition));
        let (session, wants) = self.session.next(wants);
        let fetch = Fetch {
            max_wait: FETCH_WAIT,
            max_bytes: self.fetch_bytes,
            partition_max_bytes: self.fetch_bytes / 2,
            session,
            has_ids: self.cursors.values().all(|cursor| cursor.topic_id.is_some()),
            wants,
        };
        match self.broker.ask(&fetch).await? {
            Ok(fetched) => {
                self.session.note_reply(fetched.session_id);
                self.context.table.lock().note_heard(self.node);
                Ok(fetched)
            }
            // A broker may drop a session at any time.
            Err(_) if was_open => {
                self.session.reset();
                Ok(Fetched::default())
            }
            Err(code) => Err(err!(Unavailable, "the source answers {code}")),
        }
    }

    fn note_appended(&mut self, partition: &TopicPartition, answer: Result<MirroredPartition>) {
        let copy = self.context.table.lock().note_answer(partition, answer);
        let Some(place) = self.cursors.get_mut(partition).and_then(|cursor| cursor.place.as_mut()) else {
            return;
        };
        match copy.filter(|copy| copy.tip() == place.after) {
            Some(copy) => place.open = copy.open_transactions.iter().map(Into::into).collect(),
            // Another mirror is ahead, or the target has lost its tail.
            None => self.unplace(partition),
        }
    }

    /// Turns what was fetched into the next appends.
    async fn take_in(&mut self, fetched: Result<Fetched>) -> Vec<Copied> {
        let fetched = match fetched {
            Ok(fetched) => fetched.partitions,
            // The broker may have been restarted, and have lost records.
            Err(error) => {
                for partition in Vec::from_iter(self.cursors.keys().cloned()) {
                    self.wait(&partition, &error);
                }
                return Vec::new();
            }
        };
        let mut appends = Vec::new();
        let mut has_had_bytes = false;
        for FetchedPartition { topic, partition, outcome, high_watermark, batches } in fetched {
            let is_first_with_bytes = !has_had_bytes && batches.as_ref().is_some_and(|it| !it.is_empty());
            has_had_bytes |= is_first_with_bytes;
            let Some(want) = self.want_of(topic, partition) else { continue };
            let partition = &want.partition;
            match (outcome, high_watermark, whole_batches(batches, want.offset, is_first_with_bytes)) {
                (Err(code), ..) => self.note_error(partition, code),
                (Ok(()), _, Err(reason)) => self.stop(partition, reason),
                (Ok(()), None, _) => {}
                (Ok(()), Some(source_end), Ok(whole)) => match self.append_of(&want, source_end, whole).await
                {
                    Ok(append) => appends.extend(append),
                    Err(error) => self.wait(partition, error),
                },
            }
        }
        appends
    }

    /// What was asked of a partition in the reply, unless it has lost its place since.
    fn want_of(&self, topic: TopicRef, partition: u32) -> Option<Want> {
        let topic = match topic {
            TopicRef::Name(name) => name,
            TopicRef::Id(id) => self.names.get(&id)?.clone(),
        };
        let partition = TopicPartition { topic, partition };
        self.cursors.get(&partition)?.want(&partition)
    }

    /// Also moves the partition's place past the batches.
    async fn append_of(&mut self, want: &Want, source_end: Offset, whole: Whole) -> Result<Option<Copied>> {
        let partition = &want.partition;
        self.context.table.lock().note_source_end(partition, source_end);
        let Some(place) = self.cursors.get_mut(partition).and_then(|it| it.place.as_mut()) else {
            return Ok(None);
        };
        // A copy must not jump to the middle of a batch that is still to come.
        if whole.batches.is_empty() && !(place.is_jump && source_end == place.from) {
            return Ok(None);
        }

        let mut abandoned = Vec::new();
        for open in &place.open {
            if place.is_jump
                || (whole.has_holes && abandoned::is_abandoned(&mut self.broker, want, open).await?)
            {
                tracing::warn!(
                    "{partition}: the source may have lost the marker of the transaction from offset {}, so the copy may abort the records that the source no longer has",
                    open.first
                );
                abandoned.push(open.first);
            }
        }
        let Whole { batches, tip, .. } = whole;
        let fetched =
            SourceBatches { after: place.after, topic: want.topic_id, from: place.from, abandoned, batches };
        *place = Place { after: tip, from: tip.offset, is_jump: false, open: Vec::new() };
        self.session.note_served(partition);
        Ok(Some(Copied {
            topic: partition.topic.clone(),
            partition: partition.partition,
            fetched: Some(fetched),
            report: Report { source_end: Some(source_end), ..Report::default() },
        }))
    }

    fn note_error(&mut self, partition: &TopicPartition, code: Code) {
        match code {
            // Looking for a place finds out why.
            Code::OffsetOutOfRange => self.unplace(partition),
            Code::TopicAuthorizationFailed => {
                self.wait(partition, "the source's ACLs do not let the mirror read it")
            }
            _ => self.wait(partition, format_args!("the source answers {code}")),
        }
    }

    fn wait(&mut self, partition: &TopicPartition, problem: impl ToString) {
        self.context.table.lock().wait(partition, problem);
        self.context.wants_metadata.notify_one();
        self.unplace(partition);
    }

    fn stop(&mut self, partition: &TopicPartition, reason: impl ToString) {
        self.context.table.lock().stop(partition, reason);
        self.unplace(partition);
    }

    fn unplace(&mut self, partition: &TopicPartition) {
        if let Some(cursor) = self.cursors.get_mut(partition) {
            cursor.place_at = Instant::now() + RETRY_PAUSE;
            if cursor.place.take().is_some() {
                self.session.reset();
            }
        }
    }
}

/// An error is the reason to stop.
fn whole_batches(batches: Option<Bytes>, from: Offset, is_first_with_bytes: bool) -> Result<Whole> {
    let whole = Whole::of(batches.ok_or_else(|| batches::too_large(from))?, from)?;
    // A reply's first batch is never cut short, whatever its size.
    if is_first_with_bytes && whole.batches.is_empty() {
        return Err(err!(CorruptBatch, "the source has no sound batch at offset {from}"));
    }
    Ok(whole)
}
