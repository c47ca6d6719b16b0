//! Trimming each abort index behind its partition. An entry goes once its marker has.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_core::{Offset, PartitionId, Result, async_trait};
use tierlog_local::frame::Event;

use crate::job::Worker;
use crate::leader::{Leader, Writer};
use crate::log::Locked;
use crate::read::LogReader;

pub(super) struct Trimmer {
    reader: Arc<LogReader>,
    writer: Arc<Writer>,
    interval: Duration,
    /// Each partition's first offset when its index was last trimmed.
    seen: BTreeMap<PartitionId, Offset>,
}

#[async_trait]
impl Worker for Trimmer {
    async fn step(&mut self) -> Result<()> {
        tokio::time::sleep(self.interval).await;
        let firsts = self.first_offsets();
        self.seen.retain(|partition, _| firsts.contains_key(partition));
        for (partition, first) in firsts {
            if first <= self.seen.get(&partition).copied().unwrap_or_default() {
                continue;
            }
            let Some(dead) = self.reader.dead_in_abort_index(partition, first).await? else { continue };
            let index = partition.abort_index();
            let trim = |locked: &mut Locked| {
                Ok((dead > locked.state().offsets(index).start).then_some(Event::Trim(index, dead)))
            };
            self.writer.append_event(trim).await?;
            self.seen.insert(partition, first);
        }
        Ok(())
    }
}

impl Trimmer {
    pub fn new(leader: &Leader, interval: Duration) -> Self {
        Self {
            reader: leader.reader().clone(),
            writer: leader.writer().clone(),
            interval,
            seen: BTreeMap::new(),
        }
    }

    /// Those of the partitions whose abort index has entries.
    fn first_offsets(&self) -> BTreeMap<PartitionId, Offset> {
        let locked = self.writer.log().lock();
        let state = locked.state();
        let indexes =
            state.partitions.iter().filter(|(id, index)| id.is_abort_index() && index.first < index.next);
        indexes.map(|(id, _)| (id.visible(), state.offsets(id.visible()).start)).collect()
    }
}
