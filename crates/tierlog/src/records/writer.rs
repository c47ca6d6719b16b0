//! Writing records to a broker as an idempotent producer, so that what is sent twice is stored once.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tierlog_http::Client;
use tierlog_storage::batch::{BatchBuilder, CheckedBatch, Codec, Sequence};
use tierlog_storage::{Offset, ProducerId, Record, limits, now_ms};

use crate::connect::with_retries;

/// Smaller batches make for finer reads; larger ones, for fewer requests.
const BATCH_BYTES: usize = 512 << 10;
/// A broker recognises a duplicate only among a producer's last five batches in a partition.
const BATCHES_A_PARTITION: usize = 5;

/// Batches with their partitions. Those of one partition are in order.
pub type Packed = Vec<(u32, CheckedBatch)>;

/// Puts records in batches. The same state and the same timed records always give the same batches.
#[derive(Debug, Serialize, Deserialize)]
pub struct Packer {
    pub producer: ProducerId,
    max_batch_bytes: usize,
    /// By partition, the sequence number of its next batch.
    sequences: Vec<i32>,
    #[serde(skip)]
    open: BTreeMap<u32, BatchBuilder>,
    #[serde(skip)]
    packed: Packed,
}

impl Packer {
    pub fn new(producer: ProducerId, partitions: u32, max_batch_bytes: usize) -> Self {
        Self {
            producer,
            max_batch_bytes,
            sequences: vec![0; partitions as usize],
            open: BTreeMap::new(),
            packed: Vec::new(),
        }
    }

    pub fn partitions(&self) -> u32 {
        self.sequences.len() as u32
    }

    pub fn push(&mut self, partition: u32, record: &Record) -> Result<()> {
        let limit = self.max_batch_bytes;
        if self.open.get_mut(&partition).is_some_and(|batch| batch.push(record, limit.min(BATCH_BYTES))) {
            return Ok(());
        }
        let mut batch = BatchBuilder::new(now_ms());
        ensure!(
            batch.push(record, limit),
            "a record of {} bytes does not fit the topic's max.message.bytes of {limit}",
            record.size()
        );
        if let Some(full) = self.open.insert(partition, batch) {
            self.seal(partition, full)?;
        }
        Ok(())
    }

    /// Gives everything that was pushed since the last time.
    pub fn take(&mut self) -> Result<Packed> {
        std::mem::take(&mut self.open)
            .into_iter()
            .try_for_each(|(partition, batch)| self.seal(partition, batch))?;
        Ok(std::mem::take(&mut self.packed))
    }

    fn seal(&mut self, partition: u32, batch: BatchBuilder) -> Result<()> {
        let next = &mut self.sequences[partition as usize];
        let sequence = Sequence { producer: self.producer, epoch: 0, first: *next };
        *next = next.wrapping_add_unsigned(batch.count()) & i32::MAX;
        self.packed.push((partition, batch.finish_with(Codec::None, Some(sequence))?));
        Ok(())
    }
}

/// Sends batches until all are durable. `stored` is called for each that is, with its partition, count and end offset.
pub async fn send(
    client: &Client,
    topic: &str,
    mut unsent: Packed,
    mut stored: impl FnMut(u32, u32, Offset),
) -> Result<()> {
    while !unsent.is_empty() {
        let mut request = next_request(&mut unsent);
        with_retries(async || {
            let mut places = client.append(topic, &request).await?.into_iter();
            let mut failure = None;
            request.retain(|(partition, batch)| match places.next() {
                Some(Ok(placed)) => {
                    let count = batch.batch().span();
                    stored(*partition, count, placed.base_offset + u64::from(count));
                    false
                }
                refused => {
                    failure = failure.take().or(refused.and_then(Result::err));
                    true
                }
            });
            failure.map_or(Ok(()), Err)
        })
        .await?;
    }
    Ok(())
}

/// Takes the batches that can go in one request. A partition's very first batch goes without the later ones. A
/// broker lets an unknown producer start at any sequence, so it would store the second even if it had refused the
/// first.
fn next_request(unsent: &mut Packed) -> Packed {
    let mut room_by_partition = BTreeMap::new();
    let mut bytes = 0;
    let mut fits = |partition, batch: &CheckedBatch| {
        let is_first = batch.batch().sequence().is_some_and(|sequence| sequence.first == 0);
        let room =
            room_by_partition.entry(partition).or_insert(if is_first { 1 } else { BATCHES_A_PARTITION });
        let size = batch.batch().bytes().len();
        if *room == 0 || bytes + size > limits::BATCH_BYTES {
            // The partition's later batches must wait too, to keep its order.
            *room = 0;
            return false;
        }
        *room -= 1;
        bytes += size;
        true
    };
    unsent.extract_if(.., |(partition, batch)| fits(*partition, batch)).collect()
}
