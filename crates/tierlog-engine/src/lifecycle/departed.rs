//! Letting go of the records that a shard left here, once the log that it has moved to has trimmed them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tierlog_bucket::Claim;
use tierlog_bucket::layout::Layout;
use tierlog_core::{LogId, Result, ShardId};
use tierlog_local::frame::Event;

use crate::log::Inner;
use crate::owner::Owner;
use crate::state::Manifest;

pub(super) async fn hear_of_trims(owner: Arc<Owner>) -> Result<()> {
    let log = &owner.log;
    let store = &owner.log.store;
    // Each look costs three requests for each of the other logs, and space is not back before the grace anyway.
    tokio::time::sleep(log.options.delete_grace.clamp(Duration::from_secs(1), Duration::from_mins(10))).await;
    let mut departed = BTreeMap::<LogId, Vec<ShardId>>::new();
    log.look(|inner| {
        for (shard, stay) in log.catalog.placement().moved() {
            if stay.log != log.layout.0 && !inner.state.offsets(shard).is_empty() {
                departed.entry(stay.log).or_default().push(shard);
            }
        }
    });
    for (other, shards) in departed {
        let Some(manifest) = Manifest::newest(store, Layout(other)).await? else { continue };
        // A fenced owner's manifest may have trims that its successor never saw.
        if Claim::is_superseded(store, Layout(other), manifest.epoch).await? {
            continue;
        }
        for shard in shards {
            let check = |inner: &mut Inner| {
                let here = inner.state.offsets(shard);
                let first = manifest.state.offsets(shard).start.min(here.end);
                Ok((first > here.start).then_some(Event::Trim(shard, first)))
            };
            owner.write_event(check, |_| ()).await?;
        }
    }
    Ok(())
}
