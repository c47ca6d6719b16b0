//! Letting go of the records that a partition left here, once the log that it has moved to has trimmed them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Claim;
use tierlog_bucket::layout::Layout;
use tierlog_core::{LogId, PartitionId, Result};
use tierlog_local::frame::Event;

use crate::leader::Leader;
use crate::log::Inner;
use crate::state::Manifest;

pub(super) async fn hear_of_trims(leader: Arc<Leader>) -> Result<()> {
    let log = &leader.log;
    let store = &leader.log.store;
    // Each look costs three requests for each of the other logs, and space is not back before the grace anyway.
    tokio::time::sleep(log.options.delete_grace.clamp(Duration::from_secs(1), Duration::from_mins(10))).await;
    let mut departed = BTreeMap::<LogId, Vec<PartitionId>>::new();
    log.look(|inner| {
        for (partition, assignment) in log.catalog.placement().moved() {
            if assignment.log != log.layout.0 && !inner.state.offsets(partition).is_empty() {
                departed.entry(assignment.log).or_default().push(partition);
            }
        }
    });
    for (other, partitions) in departed {
        let Some(manifest) = Manifest::newest(store, Layout(other)).await? else { continue };
        // A fenced leader's manifest may have trims that its successor never saw.
        if Claim::is_superseded(store, Layout(other), manifest.epoch).await? {
            continue;
        }
        for partition in partitions {
            let check = |inner: &mut Inner| {
                let here = inner.state.offsets(partition);
                let first = manifest.state.offsets(partition).start.min(here.end);
                Ok((first > here.start).then_some(Event::Trim(partition, first)))
            };
            leader.write_event(check, |_| ()).await?;
        }
    }
    Ok(())
}
