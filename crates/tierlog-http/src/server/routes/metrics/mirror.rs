//! The lag of the mirrored partitions that this broker leads.

use std::cmp::Reverse;

use super::LAG_SERIES;
use super::exposition::Exposition;
use crate::api::{MirrorState, MirroredTopic};
use crate::server::Result;
use crate::server::call::Call;
use crate::server::routes::mirror::mirrored;

pub(super) async fn led_here(call: &Call) -> Result<Vec<MirroredTopic>> {
    let cluster = call.app.cluster();
    let own_id = call.app.options.node_id;
    let leads =
        |id| cluster.is_none_or(|cluster| cluster.leader(id).is_some_and(|it| it.node_id.0 == own_id));
    mirrored(call, leads).await
}

pub(super) fn write(out: &mut Exposition, topics: &[MirroredTopic]) {
    let all =
        topics.iter().flat_map(|topic| topic.partitions.iter().map(|partition| (&topic.topic, partition)));
    let mut all = Vec::from_iter(all);
    out.family("tierlog_mirror_partitions", "Mirrored partitions that this broker leads.");
    for state in MirrorState::ALL {
        out.sample(&[("state", state.name())], all.iter().filter(|(_, it)| it.state == state).count());
    }

    all.retain(|(_, it)| ![MirrorState::Promoted, MirrorState::Unavailable].contains(&it.state));
    all.sort_by_key(|(_, it)| Reverse((it.lag_seconds, it.lag_records)));
    all.truncate(LAG_SERIES);
    out.family("tierlog_mirror_lag_seconds", "Time since a partition had all that its source had.");
    for (topic, it) in &all {
        out.sample(&[("topic", topic), ("partition", &it.partition.to_string())], it.lag_seconds);
    }
    out.family("tierlog_mirror_lag_records", "Offsets that a partition lacks, as its mirror last reported.");
    for (topic, it) in &all {
        if let Some(records) = it.lag_records {
            out.sample(&[("topic", topic), ("partition", &it.partition.to_string())], records);
        }
    }
}
