//! `replay --into`: copying records exactly once, however often it is interrupted.
//!
//! The copy goes in rounds, and the order within each is what makes it safe:
//!
//! 1. Read a round of records.
//! 2. Save a [`State`] that says which source offsets the round covers, and how the producer stood before it.
//! 3. Pack the round and send it.
//!
//! Packing is a pure function of that state and the source. So the next run packs the last round again, looks in
//! the target for its producer's batches, and sends those that are missing. One that was still on its way is a
//! duplicate to the broker.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tierlog_http::api::{PartitionWant, TopicDescription};
use tierlog_http::{Client, ClientError, partition_for_key, resume_point};
use tierlog_storage::batch::{Batch, TimeRange};
use tierlog_storage::{Offset, Remedy, StoredRecord};

use super::checkpoint::Checkpoint;
use super::duplicates;
use crate::connect::with_retries;
use crate::names;
use crate::output::{self, count};
use crate::records::{self, *};

const ROUND_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub struct State {
    /// As they were at the first run, so that an age means the same at the next.
    times: TimeRange,
    /// By source partition, the offsets of the round. All before them are copied.
    round: BTreeMap<u32, Range<Offset>>,
    /// These three are as they were before the round.
    packer: Packer,
    pub copied: u64,
    /// By target partition, an offset that is not past any of the round's records.
    target_ends: BTreeMap<u32, Offset>,
    /// Whether the last run reached its end. The round is then empty.
    finished: bool,
}

struct Copy<'a> {
    source: &'a StoredTopic,
    target: BrokerTopic<'a>,
    order: Order,
    checkpoint: Checkpoint<'a>,
    state: State,
}

/// Where a copy goes, and how.
pub struct Target<'a> {
    pub topic: BrokerTopic<'a>,
    pub rate: Option<NonZeroU64>,
    /// Whether to go on past a warning without asking.
    pub yes: bool,
}

pub async fn run(
    source: &StoredTopic,
    selection: &Selection,
    mut filter: Filter,
    to: Target<'_>,
) -> Result<()> {
    let Target { topic: target, rate, yes } = to;
    let BrokerTopic { client, name: into } = target;
    let mut checkpoint = find_checkpoint(source, selection, &target).await?;
    let start_over = format!("to start over, run `tierlog group delete {}`", checkpoint.group);
    let advise = |error: anyhow::Error, what: &str| match error.is::<ClientError>() || is_transient(&error) {
        // Starting over makes duplicates, and does not help with a broker that is unreachable or refuses a login.
        true => error,
        false => error.context(format!("{what} ({start_over})")),
    };
    let saved =
        State::load(&mut checkpoint).await.map_err(|error| advise(error, "cannot read the resume point"))?;
    // After a finished copy, an age stands for a new period.
    let saved = saved.filter(|state| !state.finished || state.times == filter.query.times);
    let resuming = saved.is_some();
    if let Some(state) = &saved {
        filter.query.times = state.times;
    }

    let mut readers =
        selection.readers(source, |partition| Some(saved.as_ref()?.round.get(&partition)?.end)).await?;
    let existing = names::find_topic(client, into).await?;
    if existing.as_ref().is_some_and(|topic| topic.id == source.topic.id) {
        duplicates::guard_own_topic(source, &target, &filter, &mut readers, resuming).await?;
    }
    let state = match saved {
        Some(state) => state,
        None => {
            let mut warnings = selection.ambiguities(source).await?.warnings();
            if existing.is_some() {
                warnings.extend(duplicates::earlier_copy(&target, &readers, filter.query.times).await);
            }
            duplicates::confirm(&warnings, into, yes)?;
            let topic = match existing {
                Some(topic) => topic,
                None => create_target(source, client, into).await?,
            };
            State::new(client, &topic, filter.query.times).await?
        }
    };
    let mut copy = Copy { source, target, order: selection.order, checkpoint, state };
    if resuming {
        copy.finish_last_round(&filter).await.map_err(|error| advise(error, "cannot resume"))?;
        output::say(format_args!("resuming after {}; {start_over}", count(copy.state.copied, "record")));
    }

    let before = copy.state.copied;
    let limit = selection.limit.map(|limit| limit.saturating_sub(before));
    let outcome = copy
        .all(
            Scan::new(source, filter, selection.order, readers, limit).with_progress(true),
            Throttle::new(rate),
        )
        .await;
    let copied = count(copy.state.copied - before, "record");
    outcome.with_context(|| format!("stopped after {copied} (the same command resumes)"))?;
    output::say(format_args!("wrote {copied} to {into:?}"));
    Ok(())
}

/// A copy that version 0.1.0 began is named after its range as that was typed, and goes on under that name.
async fn find_checkpoint<'a>(
    source: &StoredTopic,
    selection: &Selection,
    target: &BrokerTopic<'a>,
) -> Result<Checkpoint<'a>> {
    let group_for = |fingerprint: Vec<u8>| {
        let identity = postcard::to_stdvec(&(source.topic.id, fingerprint))?;
        anyhow::Ok(resume_point::group(target.name, xxhash_rust::xxh3::xxh3_64(&identity)))
    };
    let mut group = group_for(selection.fingerprint_as_typed()?)?;
    if target.client.commits(&group).await?.is_empty() {
        group = group_for(selection.fingerprint()?)?;
    }
    Ok(Checkpoint::new(target.client, target.name, group))
}

fn is_transient(error: &anyhow::Error) -> bool {
    let remedy = error.downcast_ref::<tierlog_storage::Error>().map(|error| error.remedy());
    matches!(remedy, Some(Remedy::Retry | Remedy::Reopen))
}

/// A new target gets as many partitions as the source, and takes records as large, if this user may say so.
async fn create_target(source: &StoredTopic, client: &Client, name: &str) -> Result<TopicDescription> {
    let own = source.topic.settings.iter().filter(|(key, _)| *key == "max.message.bytes");
    let settings: Vec<_> = own.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let topic = match client.create_topic(name, Some(source.topic.partition_count()), &settings).await {
        // A user who is no admin may still be allowed to create the topic by writing to it.
        Err(_) => client.topic_for_writing(name).await?,
        Ok(topic) => topic,
    };
    // A copy's name is often near its source's, so no other name is suggested.
    names::say_created(&topic, None);
    Ok(topic)
}

impl State {
    pub async fn load(checkpoint: &mut Checkpoint<'_>) -> Result<Option<Self>> {
        let Some(bytes) = checkpoint.load().await? else { return Ok(None) };
        Ok(Some(postcard::from_bytes(&bytes)?))
    }

    /// Whether this copy has been through any of the offsets that these readers cover, at any of these times.
    pub fn may_have_copied(&self, readers: &[PartitionReader], times: TimeRange) -> bool {
        let wrote_nothing = self.finished && self.copied == 0;
        let shares_times = self.times.min_ms <= times.max_ms && times.min_ms <= self.times.max_ms;
        let shares_offsets = |reader: &PartitionReader| {
            reader.has_more_to_read()
                && self.round.get(&reader.partition).is_some_and(|round| reader.next < round.end)
        };
        !wrote_nothing && shares_times && readers.iter().any(shares_offsets)
    }

    async fn new(client: &Client, target: &TopicDescription, times: TimeRange) -> Result<Self> {
        target.partitions.iter().try_for_each(|partition| partition.check_available())?;
        let partitions = target.partitions.last().map_or(1, |last| last.partition + 1);
        Ok(Self {
            times,
            round: BTreeMap::new(),
            packer: Packer::new(client.new_producer_id().await?, partitions, target.max_batch_bytes()),
            copied: 0,
            target_ends: target.partitions.iter().map(|it| (it.partition, it.end)).collect(),
            finished: false,
        })
    }
}

impl Copy<'_> {
    async fn all(&mut self, mut scan: Scan<'_>, mut throttle: Throttle) -> Result<()> {
        loop {
            let starts: Vec<_> = scan.readers().iter().map(PartitionReader::position).collect();
            let round = next_round(&mut scan, throttle.burst(), ROUND_BYTES).await?;
            let covered = scan
                .readers()
                .iter()
                .zip(starts)
                .map(|(reader, start)| (reader.partition, start..reader.position()));
            self.state.round = covered.collect();
            self.state.finished = round.is_empty();
            if self.state.finished {
                return self.finish().await;
            }
            self.save().await?;
            let records = round.len();
            let batches = self.pack(round)?;
            self.send(batches, records).await?;
            scan.show_progress();
            throttle.wait(records).await;
        }
    }

    async fn save(&mut self) -> Result<()> {
        let bytes = postcard::to_stdvec(&self.state)?;
        self.checkpoint.save(&bytes, self.state.packer.partitions(), &self.state.target_ends).await
    }

    /// Saves the state with the target's present end offsets. The ones noted while sending are too low if an
    /// earlier run had stored the last round.
    async fn finish(&mut self) -> Result<()> {
        let partitions = with_retries(async || self.target.partitions().await).await?;
        self.state.target_ends =
            partitions.iter().map(|(partition, bounds)| (*partition, bounds.end)).collect();
        self.save().await
    }

    async fn finish_last_round(&mut self, filter: &Filter) -> Result<()> {
        if self.state.finished {
            return Ok(());
        }
        let mut readers = Vec::new();
        for (partition, bounds) in self.source.partitions().await? {
            let Some(offsets) = self.state.round.get(&partition).filter(|it| !it.is_empty()) else {
                continue;
            };
            ensure!(
                bounds.first <= offsets.start && offsets.end <= bounds.end,
                "offsets {offsets:?} of partition {partition} were being copied, and have since expired"
            );
            readers.push(PartitionReader::new(partition, offsets.clone(), bounds.epoch));
        }
        let mut scan = Scan::new(self.source, filter.clone(), self.order, readers, None);
        let round = next_round(&mut scan, usize::MAX, usize::MAX).await?;
        let records = round.len();
        let mut batches = self.pack(round)?;
        let stored = self.stored_sequences(&batches).await?;
        batches.retain(|(partition, batch)| {
            batch.batch().sequence().is_none_or(|sequence| !stored.contains(&(*partition, sequence.first)))
        });
        self.send(batches, records).await
    }

    fn pack(&mut self, mut round: Vec<StoredRecord>) -> Result<Packed> {
        if self.order == Order::Offset {
            // How partitions were mixed depended on which downloads came first.
            round.sort_by_key(|stored| stored.partition);
        }
        let partitions = self.state.packer.partitions();
        let counts_differ = partitions != self.source.topic.partition_count();
        for StoredRecord { partition, offset, record, .. } in round {
            let by_key =
                record.key.as_ref().filter(|_| counts_differ).map(|key| partition_for_key(key, partitions));
            let packed = self.state.packer.push(by_key.unwrap_or(partition % partitions), &record);
            packed.with_context(|| format!("partition {partition}, offset {offset}"))?;
        }
        self.state.packer.take()
    }

    /// Sends what is missing of a round of this many records.
    async fn send(&mut self, batches: Packed, records: usize) -> Result<()> {
        let note = |partition, _, end| {
            self.state.target_ends.insert(partition, end);
        };
        records::send(self.target.client, self.target.name, batches, note).await?;
        self.state.copied += records as u64;
        Ok(())
    }

    /// The partition and first sequence number of each batch that our producer has stored past `target_ends`. It
    /// reads the batches themselves, because a broker forgets a producer after a day.
    async fn stored_sequences(&self, round: &Packed) -> Result<BTreeSet<(u32, i32)>> {
        let touched: BTreeSet<_> = round.iter().map(|(partition, _)| *partition).collect();
        let mut stored = BTreeSet::new();
        for (partition, bounds) in
            self.target.partitions().await?.into_iter().filter(|(partition, _)| touched.contains(partition))
        {
            let mut offset =
                self.state.target_ends.get(&partition).map_or(bounds.first, |end| bounds.first.max(*end));
            while offset < bounds.end {
                let want = PartitionWant { partition, offset, max_bytes: ROUND_BYTES, until: bounds.end };
                let fetched =
                    self.target.fetch(&[want], Duration::ZERO).await?.pop().context("an empty answer")??;
                ensure!(fetched.size() > 0, "partition {partition} of the target has lost offset {offset}");
                for batch in fetched.batches.iter().flat_map(|slice| Batch::each(slice)) {
                    let batch = batch?;
                    let ours =
                        batch.sequence().filter(|sequence| sequence.producer == self.state.packer.producer);
                    stored.extend(ours.map(|sequence| (partition, sequence.first)));
                    offset = batch.end_offset();
                }
            }
        }
        Ok(stored)
    }
}

/// Empty only at the end of the scan.
pub async fn next_round(
    scan: &mut Scan<'_>,
    max_records: usize,
    max_bytes: usize,
) -> Result<Vec<StoredRecord>> {
    let mut round = Vec::new();
    let mut bytes = 0;
    while round.len() < max_records && bytes < max_bytes {
        match scan.pop()? {
            Some(stored) => {
                bytes += size_of::<StoredRecord>() + stored.record.size();
                round.push(stored);
            }
            None if scan.read().await? => {}
            None => break,
        }
    }
    Ok(round)
}
