//! Changes to topics while broker 2 is cut off. Partition 1 of each topic is on log 1, which that broker leads.

use std::time::Duration;

use tierlog_core::{
    Commit, ErrorKind, NewShards, NodeId, Offset, PartitionId, Record, Result, Token, TopicChange,
    TopicSettings,
};
use tierlog_engine::simulation::acls::AclAdmin;
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::rest;
use tierlog_server::cluster::Broker;
use tokio::time::{Instant, sleep};

use super::world::{World, configure, delete, plain};
use crate::metadata::{CATALOG_KEY, broker_key, to_json};

/// What broker 2 cannot reach.
#[derive(Clone, Copy, Debug)]
struct Cut {
    bucket: Weather,
    broker_1: bool,
    etcd: bool,
}

const BUCKET: Cut = Cut { bucket: Weather::Down, broker_1: false, etcd: false };

const CUTS: [Cut; 7] = [
    BUCKET,
    Cut { bucket: Weather::Frozen, ..BUCKET },
    Cut { broker_1: true, ..BUCKET },
    Cut { etcd: true, ..BUCKET },
    Cut { broker_1: true, etcd: true, ..BUCKET },
    Cut { bucket: Weather::Calm, broker_1: true, etcd: false },
    Cut { bucket: Weather::Calm, broker_1: true, etcd: true },
];

struct Scenario {
    world: World,
    /// Partition 1 of the topics "t" and "other", as they were before the cut.
    changing: PartitionId,
    other: PartitionId,
    /// One that broker 2 coordinates.
    group: String,
}

impl Scenario {
    async fn new(cut: Cut) -> Self {
        let world = World::of_three(1).await;
        let changing = world.broker(1).create("t", 3, &[("durability", "async")]).await[1];
        let other = world.broker(1).create("other", 3, &[]).await[1];
        let mut group = String::from("g");
        while world.broker(1).joined.cluster.coordinator(&group).await.unwrap() != NodeId(2) {
            group.push('g');
        }
        world.running[&2].process.link.set(cut.bucket);
        if cut.broker_1 {
            world.network.cut(1, 2);
        }
        if cut.etcd {
            *world.running[&2].etcd.weather.lock() = Weather::Down;
        }
        Self { world, changing, other, group }
    }

    async fn change(&self, change: TopicChange) {
        self.world.broker(1).change_topic(change).await.unwrap();
    }

    /// Through broker 2, as a Kafka client does.
    async fn write(&self, partition: PartitionId) -> Result<()> {
        let appended = self.world.broker(2).joined.local.append(&[plain(partition)]).await;
        appended.places[0].clone()?;
        appended.durable.await
    }

    async fn commit(&self, partition: PartitionId) -> Result<()> {
        let commits = vec![(partition, Some(Commit::at(Offset(0))))];
        self.world.broker(2).joined.local.commit_group(&self.group, commits).await?.await
    }

    async fn mend(&self) {
        self.world.mend();
        rest(15).await;
        self.world.settle().await;
    }
}

fn grow(topic: &str, partitions: u32) -> TopicChange {
    TopicChange::Grow { topic: topic.into(), shards: NewShards::UpTo(partitions) }
}

fn create(topic: &str) -> TopicChange {
    TopicChange::Create {
        topic: topic.into(),
        shards: NewShards::UpTo(3),
        settings: TopicSettings::default(),
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_acknowledged_into_a_deleted_topic_whichever_links_are_cut() {
    for cut in CUTS {
        let scenario = Scenario::new(cut).await;
        scenario.change(delete("t")).await;
        assert!(scenario.write(scenario.changing).await.is_err(), "{cut:?}");
        assert!(scenario.commit(scenario.changing).await.is_err(), "{cut:?}");
        if !cut.etcd {
            assert_eq!(scenario.write(scenario.other).await, Ok(()), "{cut:?}");
            assert_eq!(scenario.commit(scenario.other).await, Ok(()), "{cut:?}");
        }

        scenario.change(create("t")).await;
        let by_name = scenario.world.broker(2).write("t", "1", Record::new("by name")).await;
        scenario.mend().await;
        let next = scenario.world.broker(2).write("t", "1", Record::new("next")).await;
        assert_eq!(next, Ok(by_name.map_or(Offset(0), |offset| offset + 1)), "{cut:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_durability_is_not_missed() {
    for cut in CUTS.into_iter().filter(|cut| cut.bucket != Weather::Calm) {
        let scenario = Scenario::new(cut).await;
        scenario.change(configure("t", "durability", "bucket")).await;
        assert!(scenario.write(scenario.changing).await.is_err(), "{cut:?}");
        assert!(scenario.commit(scenario.changing).await.is_err(), "{cut:?}");
        scenario.mend().await;
        assert_eq!(scenario.write(scenario.changing).await, Ok(()), "{cut:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_hears_late_of_a_change_of_acls_does_not_go_by_the_old_ones() {
    // It finds the change and the request to confirm it together, or had no lease then and gets a new one.
    for (seconds_until_change, millis_without_etcd) in [(0, 1200), (6, 10_000)] {
        let Scenario { mut world, .. } = Scenario::new(Cut { broker_1: true, etcd: true, ..BUCKET }).await;
        let etcd = world.running[&2].etcd.clone();
        tokio::spawn(async move {
            sleep(Duration::from_millis(millis_without_etcd)).await;
            *etcd.weather.lock() = Weather::Calm;
        });
        rest(seconds_until_change).await;
        let mut admin = AclAdmin::default();
        admin.step(&**world.broker(1), &mut world.rig.random).await;
        let broker = world.broker(2);
        world.until(|| broker.joined.state.check_lease().is_ok()).await;
        assert!(!admin.check(&**broker));

        world.mend();
        rest(15).await;
        assert!(admin.check(&**broker));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_quick_names_its_cause_and_spares_the_rest_of_the_request() {
    let scenario = Scenario::new(BUCKET).await;
    let broker = scenario.world.broker(2);
    scenario.change(configure("t", "max.message.bytes", "1")).await;
    rest(1).await;

    let began = Instant::now();
    let batches = [scenario.other, scenario.changing, scenario.other].map(plain);
    let appended = broker.joined.local.append(&batches).await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    let [first, refused, last] = &appended.places[..] else { panic!("{:?}", appended.places) };
    assert_eq!(first.as_ref().unwrap().base_offset, Offset(0));
    assert_eq!(last.as_ref().unwrap().base_offset, Offset(1));
    let refusal = refused.as_ref().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert!(refusal.to_string().starts_with("topic \"t\" has changed"), "{refusal}");
    assert_eq!(broker.trim(scenario.changing, Offset(0)).await.unwrap_err(), *refusal);
    assert!(broker.status().await.problems.iter().any(|problem| problem.contains("\"t\"")));

    // Its records are the same whatever the rules for new ones.
    assert!(broker.joined.local.topic("t").await.is_ok() && broker.bounds(scenario.changing).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn writes_go_on_through_any_number_of_changes_that_do_not_bear_on_them() {
    let scenario = Scenario::new(BUCKET).await;
    scenario.change(configure("t", "retention.ms", "7d")).await;
    scenario.change(grow("t", 6)).await;
    scenario.change(delete("other")).await;
    for number in 0..100 {
        scenario.change(create(&format!("topic-{number}"))).await;
    }
    assert_eq!(scenario.write(scenario.changing).await, Ok(()));
    assert_eq!(scenario.commit(scenario.changing).await, Ok(()));
    assert!(scenario.write(scenario.other).await.is_err());
    let keys = scenario.world.etcd.with(|state| state.keys.entries.clone());
    assert!(keys.values().all(|entry| entry.value.len() < 4096));
}

#[tokio::test(start_paused = true)]
async fn a_change_is_published_wherever_the_broker_that_made_it_dies() {
    let mut deletions = 0;
    for millis in (0..120).step_by(15) {
        let mut scenario = Scenario::new(BUCKET).await;
        let changer = scenario.world.broker(1);
        let deleting = changer.change_topic(delete("t"));
        // The broker is killed whether or not this has finished.
        let _ = tokio::time::timeout(Duration::from_millis(millis), deleting).await;
        scenario.world.kill(1).await;
        rest(13).await;
        let is_deleted = scenario.world.broker(3).topic("t").await.is_err();
        assert_eq!(scenario.write(scenario.changing).await.is_err(), is_deleted, "after {millis} ms");
        if is_deleted {
            deletions += 1;
        }
    }
    assert!((1..8).contains(&deletions), "{deletions}");
}

#[tokio::test(start_paused = true)]
async fn a_new_partition_that_its_leader_has_not_read_of_is_unavailable_and_not_missing() {
    for (change, number) in [(create("new"), 1), (grow("t", 6), 4)] {
        let scenario = Scenario::new(BUCKET).await;
        let broker = scenario.world.broker(1);
        let topic = broker.change_topic(change).await.unwrap();
        let partition = topic.shard(number).unwrap().id;
        assert_eq!(broker.describe_shard(partition).await.unwrap_err().kind(), ErrorKind::Unavailable);
        assert_eq!(
            broker.append(&[plain(partition)]).await.places[0].clone().unwrap_err().kind(),
            ErrorKind::Unavailable
        );
        let leaderless =
            topic.shards().filter(|partition| broker.joined.cluster.leader(partition.id).is_none());
        assert_eq!(Vec::from_iter(leaderless.map(|partition| partition.partition)), [number]);
        assert_eq!(
            scenario.world.broker(2).topic(&topic.name).await.unwrap_err().kind(),
            ErrorKind::Unavailable
        );

        scenario.mend().await;
        assert_eq!(broker.joined.cluster.leader(partition).unwrap().node_id, NodeId(2));
        assert_eq!(scenario.write(partition).await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_counts_the_partitions_that_it_knows_of_only_from_etcd() {
    let scenario = Scenario::new(BUCKET).await;
    scenario.change(grow("t", 6)).await;
    let joined = &scenario.world.broker(2).joined;
    let topic = joined.local.topic("t").await.unwrap();
    assert_eq!(topic.partition_count(), 3);
    assert_eq!(joined.cluster.partition_count(&topic), 6);
}

#[tokio::test(start_paused = true)]
async fn a_broker_of_the_first_release_that_does_not_answer_holds_up_only_what_it_could_get_wrong() {
    let world = World::of_three(0).await;
    let broker = to_json(&Broker { node_id: NodeId(9), address: "9".into(), ..Broker::default() });
    let session = to_json(&Token(9));
    let entry = format!(
        r#"{{"broker":{broker},"session":{session},"followers":0,"protocol":{{"start":1,"end":1}}}}"#
    );
    world.etcd.with(|state| state.put(broker_key(NodeId(9)), entry));

    let broker = world.broker(1);
    for harmless in [create("t"), grow("t", 4), configure("t", "retention.ms", "7d")] {
        broker.change_topic(harmless).await.unwrap();
    }
    // It does not read the change list, so it could be acknowledging writes to the old topic.
    for binding in [delete("t"), create("t")] {
        let doubt = broker.change_topic(binding).await.unwrap_err();
        assert_eq!(doubt.kind(), ErrorKind::Unavailable);
        assert!(doubt.to_string().starts_with("the change is made, but broker 9 has not"), "{doubt}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_of_changes_that_the_bucket_lacks_is_withdrawn() {
    let mut world = World::of_three(1).await;
    world.any().create("t", 1, &[]).await;
    for id in 1..=3 {
        world.stop(id).await.unwrap();
    }
    let list = r#"{"version":90,"complete_after":50,"topics":{"t":{"deleted":90}},"roll_call":{"2":90}}"#;
    world.etcd.with(|state| state.put(CATALOG_KEY.into(), list.into()));
    for id in 1..=3 {
        world.launch(id, id);
    }
    world.settle().await;
    world.broker(2).fill("t", 0..3).await;

    world.running[&2].process.link.set(Weather::Down);
    world.broker(1).change_topic(delete("t")).await.unwrap();
    assert_eq!(world.broker(2).topic("t").await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_out_the_leases_that_etcd_has_forgotten() {
    let scenario = Scenario::new(Cut { broker_1: true, etcd: true, ..BUCKET }).await;
    let began = Instant::now();
    scenario.world.etcd.with(|state| state.lose_everything());
    let state = scenario.world.broker(1).joined.state.clone();
    let old = state.session().unwrap().id();
    scenario.world.until(|| state.session().is_ok_and(|session| session.id() != old)).await;
    assert_eq!(
        scenario.write(scenario.changing).await,
        Ok(()),
        "its lease is over after {:?}",
        began.elapsed()
    );

    scenario.change(delete("t")).await;
    assert!(scenario.write(scenario.changing).await.is_err());
}
