//! Saying from a survey alone which transactions its damage may put in doubt. A repair reads those offsets, and
//! [narrows them down](super::transactions).

use std::ops::Range;

use tierlog_bucket::{CatalogLog, Move};
use tierlog_core::{Offset, PartitionId, Result};
use tierlog_local::frame::Event;

use super::objects::Place;
use super::verify::Survey;
use crate::coverage::{Coverage, Spans};
use crate::options::Options;
use crate::retry::until_reachable;
use crate::state::LogState;

impl Survey {
    /// What is in doubt already, and what may be once the `lost` offsets are given up.
    pub fn in_doubt(&self, lost: &Spans) -> Spans {
        let mut in_doubt = Coverage::from_iter(self.manifest.contents.in_doubt.clone());
        in_doubt.extend(self.reach_of_lost_aborts(lost));
        let archives = &self.manifest.contents.archives;
        let has_lost_frames =
            self.seen.damage.iter().any(|it| matches!(it.place, Place::Tail(_) | Place::Disk))
                || lost.iter().any(|(id, offsets)| offsets.end > archives.end_of(*id));
        if has_lost_frames {
            in_doubt.extend(self.seen.exposed.spans(&self.state, self.log, &self.placement));
        }
        in_doubt.spans()
    }

    /// The live offsets that the entries among the `lost` may have covered.
    pub fn reach_of_lost_aborts(&self, lost: &Spans) -> Spans {
        let mut reach = Coverage::default();
        for (index, entries) in lost.iter().filter(|(id, _)| id.is_abort_index()) {
            let partition = index.visible();
            let live = self.state.offsets(partition);
            let mut archived = Coverage::default();
            for damage in &self.seen.damage {
                let Place::Tree(_, rows) = &damage.place else { continue };
                for row in rows.iter().filter(|row| row.partition == *index) {
                    if overlap(&row.extent.offsets, entries) {
                        archived.add(*index, row.extent.offsets.clone());
                        // The times of entries are their transactions' offsets.
                        let first = Offset(row.extent.times.min_ms.cast_unsigned());
                        let last = Offset(row.extent.times.max_ms.cast_unsigned());
                        reach.add(partition, first.max(live.start)..(last + 1).min(live.end));
                    }
                }
            }
            if !archived.contains(*index, entries) {
                let first = self.open_at_arrival.get(&partition).copied().unwrap_or_default();
                reach.add(partition, first.max(live.start)..live.end);
            }
        }
        reach.spans()
    }

    /// Fills [`Self::open_at_arrival`]. An entry that was lost before it was archived is from after the last move.
    pub async fn look_up_arrivals(&mut self, options: &Options, catalog: &CatalogLog) -> Result<()> {
        for (index, _) in self.lost().iter().filter(|(id, _)| id.is_abort_index()) {
            let partition = index.visible();
            let assignment = self.placement.assignment(partition);
            if assignment.log == self.log && assignment.entry > 0 {
                let moves = until_reachable(options, || catalog.moves_in(assignment.entry)).await?;
                let first = moves.into_iter().find_map(|moved| first_open(moved, partition));
                self.open_at_arrival.insert(partition, first.unwrap_or(assignment.from));
            }
        }
        Ok(())
    }
}

/// Where the oldest transaction starts that a partition had open in a move.
fn first_open(moved: Move, partition: PartitionId) -> Option<Offset> {
    let mut arrived = LogState::default();
    arrived.add_event(Event::Arrive(moved.partition, 0, Box::new(moved.handover)));
    arrived.transactions.partitions.first_open(partition)
}

fn overlap(one: &Range<Offset>, other: &Range<Offset>) -> bool {
    one.start < other.end && other.start < one.end
}
