//! The second half of a move: a log finds a partition's state in the catalog, and writes it as a frame of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_bucket::Move;
use tierlog_core::{PartitionId, Result, async_trait};
use tierlog_local::frame::Event;

use super::Writer;
use crate::job::Worker;

pub(super) struct IncomingMoves {
    writer: Arc<Writer>,
}

#[async_trait]
impl Worker for IncomingMoves {
    async fn step(&mut self) -> Result<()> {
        let catalog = self.writer.log().catalog();
        let version = catalog.version();
        for (entry, partitions) in self.due() {
            for Move { partition, handover, .. } in catalog.moves_in(entry).await? {
                if partitions.contains(&partition) {
                    let arrival = || Event::Arrive(partition, entry, Box::new(handover.clone()));
                    self.writer.append_event(|_| Ok(Some(arrival()))).await?;
                }
            }
        }
        catalog.wait_past(version).await;
        Ok(())
    }
}

impl IncomingMoves {
    pub fn new(writer: &Arc<Writer>) -> Self {
        Self { writer: writer.clone() }
    }

    /// The partitions that are assigned to this log and have not arrived, by the catalog entry that moved them.
    fn due(&self) -> BTreeMap<u64, Vec<PartitionId>> {
        let log = self.writer.log();
        let locked = log.lock();
        let mut due = BTreeMap::<u64, Vec<PartitionId>>::new();
        for (partition, assignment) in log.catalog().placement().moved() {
            let state = locked.state().partitions.get(&partition);
            let has_arrived = state.is_some_and(|state| state.entry >= assignment.entry);
            if assignment.log == log.id() && !has_arrived {
                due.entry(assignment.entry).or_default().push(partition);
            }
        }
        due
    }
}
