//! Which topics with `cleanup.policy=compact` are compacted, and which stay whole.

use tierlog_core::{
    ErrorKind, Format, NewShards, Removals, StorageAdapter, TopicChange, TopicSettings, Upgrades,
    as_a_clients,
};

use super::new_rig;
use crate::simulation::entries::{compact, keys, put, shown};
use crate::simulation::rig::Broker;

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

fn create(topic: &str, settings: &[(&str, &str)]) -> TopicChange {
    let settings = TopicSettings::parse(settings.iter().copied()).unwrap();
    TopicChange::Create { topic: topic.into(), shards: NewShards::UpTo(1), settings }
}

fn configure(topic: &str, (name, value): (&str, &str), reset_others: bool) -> TopicChange {
    let values = vec![(name.into(), Some(value.into()))];
    TopicChange::Configure { topic: topic.into(), values, reset_others }
}

async fn by_client(broker: &Broker, change: TopicChange) {
    broker.change_topic(as_a_clients(&**broker, change)).await.unwrap();
}

async fn by_library(broker: &Broker, change: TopicChange) {
    broker.change_topic(change).await.unwrap();
}

/// The topics from which a request to compact takes a record.
async fn compacted(broker: &Broker) -> Vec<String> {
    let mut names = Vec::from_iter(broker.topics().await.unwrap().iter().map(|topic| topic.name.clone()));
    names.sort();
    for name in &names {
        put(&**broker, name, "a=old a=new").await;
    }
    compact(&**broker).await;
    let mut compacted = Vec::new();
    for name in names {
        if !shown(&**broker, &name).await.contains("old") {
            compacted.push(name);
        }
    }
    compacted
}

#[tokio::test(start_paused = true)]
async fn a_clients_topic_is_compacted_and_a_programs_is_not() {
    let mut rig = new_rig();
    let broker = rig.start_empty().await;
    by_client(&broker, create("client", &[COMPACT])).await;
    by_client(&broker, create("client-later", &[])).await;
    by_client(&broker, configure("client-later", COMPACT, true)).await;
    by_client(&broker, create("client-off", &[COMPACT, ("compaction", "false")])).await;
    by_client(&broker, configure("client-off", COMPACT, true)).await;
    by_client(&broker, create("client-plain", &[("compaction", "true")])).await;
    by_library(&broker, create("library", &[COMPACT])).await;
    by_client(&broker, configure("library", COMPACT, true)).await;
    by_library(&broker, create("library-on", &[COMPACT, ("compaction", "true")])).await;
    by_client(&broker, configure("library-on", COMPACT, true)).await;
    let expected = ["client", "client-later", "library-on"];
    assert_eq!(compacted(&broker).await, expected);
    broker.kill().await;
    assert_eq!(compacted(&rig.start_empty().await).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_format_1_kept_whole_stays_whole_until_compaction_is_named() {
    let mut rig = new_rig();
    rig.options.new_bucket_format = Format::V1;
    let broker = rig.start_empty().await;
    for topic in ["reset", "toggled", "untouched"] {
        by_client(&broker, create(topic, &[COMPACT])).await;
    }
    for topic in ["client-later", "library-later"] {
        by_client(&broker, create(topic, &[])).await;
    }
    let turn_on = configure("untouched", ("compaction", "true"), false);
    assert_eq!(broker.change_topic(turn_on.clone()).await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(broker.compact(None).await.unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(broker.erase("reset", &keys("a")).await.unwrap_err().kind(), ErrorKind::Unsupported);
    let mut kept_whole = broker.upgrade().await.unwrap().uncompacted_topics;
    kept_whole.sort();
    assert_eq!(kept_whole, ["reset", "toggled", "untouched"]);

    by_client(&broker, configure("reset", COMPACT, true)).await;
    by_library(&broker, configure("toggled", ("cleanup.policy", "delete"), false)).await;
    by_client(&broker, configure("toggled", COMPACT, false)).await;
    by_client(&broker, configure("client-later", COMPACT, false)).await;
    by_library(&broker, configure("library-later", COMPACT, false)).await;
    by_client(&broker, configure("library-later", COMPACT, true)).await;
    assert_eq!(compacted(&broker).await, ["client-later"]);

    // So many changes give a snapshot of the catalog.
    for round in 0..64 {
        broker.set("untouched", "segment.jitter.ms", &round.to_string()).await;
    }
    broker.kill().await;
    let broker = rig.start_empty().await;
    assert_eq!(compacted(&broker).await, ["client-later"]);
    by_library(&broker, turn_on).await;
    assert_eq!(compacted(&broker).await, ["client-later", "untouched"]);
}
