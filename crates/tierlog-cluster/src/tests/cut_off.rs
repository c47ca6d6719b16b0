//! Changes to topics while broker 2 is cut off. Partition 1 of each topic is on log 1, which that broker owns.

use std::time::Duration;

use tierlog_core::{
    Commit, ErrorKind, NewShards, NodeId, Offset, PartitionId, Record, Result, Token, TopicChange,
    TopicSettings,
};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::rest;
use tierlog_server::cluster::Broker;
use tokio::time::Instant;

use super::world::{World, configure, delete, plain};
use crate::record::{CATALOG_KEY, member_key, to_json};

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

struct Scene {
    world: World,
    /// Partition 1 of the topics "t" and "other", as they were before the cut.
    changing: PartitionId,
    other: PartitionId,
    /// One that broker 2 coordinates.
    group: String,
}

impl Scene {
    async fn new(cut: Cut) -> Self {
        let world = World::of_three(1).await;
        let changing = world.up(1).create("t", 3, &[("durability", "async")]).await[1];
        let other = world.up(1).create("other", 3, &[]).await[1];
        let mut group = String::from("g");
        while world.up(1).joined.cluster.coordinator(&group).await.unwrap() != NodeId(2) {
            group.push('g');
        }
        world.running[&2].process.link.set(cut.bucket);
        if cut.broker_1 {
            world.wires.cut(1, 2);
        }
        if cut.etcd {
            *world.running[&2].etcd.weather.lock() = Weather::Down;
        }
        Self { world, changing, other, group }
    }

    async fn change(&self, change: TopicChange) {
        self.world.up(1).change_topic(change).await.unwrap();
    }

    /// Through broker 2, as a Kafka client does.
    async fn write(&self, partition: PartitionId) -> Result<()> {
        let appended = self.world.up(2).joined.local.append(&[plain(partition)]).await;
        appended.places[0].clone()?;
        appended.durable.await
    }

    async fn commit(&self, partition: PartitionId) -> Result<()> {
        let commits = vec![(partition, Some(Commit::at(Offset(0))))];
        self.world.up(2).joined.local.commit_group(&self.group, commits).await?.await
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
        let scene = Scene::new(cut).await;
        scene.change(delete("t")).await;
        assert!(scene.write(scene.changing).await.is_err(), "{cut:?}");
        assert!(scene.commit(scene.changing).await.is_err(), "{cut:?}");
        if !cut.etcd {
            assert_eq!(scene.write(scene.other).await, Ok(()), "{cut:?}");
            assert_eq!(scene.commit(scene.other).await, Ok(()), "{cut:?}");
        }

        scene.change(create("t")).await;
        let by_name = scene.world.up(2).write("t", "1", Record::new("by name")).await;
        scene.mend().await;
        let next = scene.world.up(2).write("t", "1", Record::new("next")).await;
        assert_eq!(next, Ok(by_name.map_or(Offset(0), |offset| offset + 1)), "{cut:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_raised_durability_is_not_missed() {
    for cut in CUTS.into_iter().filter(|cut| cut.bucket != Weather::Calm) {
        let scene = Scene::new(cut).await;
        scene.change(configure("t", "durability", "bucket")).await;
        assert!(scene.write(scene.changing).await.is_err(), "{cut:?}");
        assert!(scene.commit(scene.changing).await.is_err(), "{cut:?}");
        scene.mend().await;
        assert_eq!(scene.write(scene.changing).await, Ok(()), "{cut:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_quick_names_its_cause_and_spares_the_rest_of_the_request() {
    let scene = Scene::new(BUCKET).await;
    let up = scene.world.up(2);
    scene.change(configure("t", "max.message.bytes", "1")).await;
    rest(1).await;

    let began = Instant::now();
    let batches = [scene.other, scene.changing, scene.other].map(plain);
    let appended = up.joined.local.append(&batches).await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    let [first, refused, last] = &appended.places[..] else { panic!("{:?}", appended.places) };
    assert_eq!(first.as_ref().unwrap().base_offset, Offset(0));
    assert_eq!(last.as_ref().unwrap().base_offset, Offset(1));
    let refusal = refused.as_ref().unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert!(refusal.to_string().starts_with("topic \"t\" has changed"), "{refusal}");
    assert_eq!(up.trim(scene.changing, Offset(0)).await.unwrap_err(), *refusal);
    assert!(up.status().await.problems.iter().any(|problem| problem.contains("\"t\"")));

    // Its records are the same whatever the rules for new ones.
    assert!(up.joined.local.topic("t").await.is_ok() && up.bounds(scene.changing).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn writes_go_on_through_any_number_of_changes_that_do_not_bear_on_them() {
    let scene = Scene::new(BUCKET).await;
    scene.change(configure("t", "retention.ms", "7d")).await;
    scene.change(grow("t", 6)).await;
    scene.change(delete("other")).await;
    for number in 0..100 {
        scene.change(create(&format!("topic-{number}"))).await;
    }
    assert_eq!(scene.write(scene.changing).await, Ok(()));
    assert_eq!(scene.commit(scene.changing).await, Ok(()));
    assert!(scene.write(scene.other).await.is_err());
    let keys = scene.world.etcd.with(|state| state.keys.entries.clone());
    assert!(keys.values().all(|(value, _)| value.len() < 4096));
}

#[tokio::test(start_paused = true)]
async fn a_change_is_heard_of_wherever_the_broker_that_made_it_dies() {
    let mut deletions = 0;
    for millis in (0..120).step_by(15) {
        let mut scene = Scene::new(BUCKET).await;
        let changer = scene.world.up(1);
        let deleting = changer.change_topic(delete("t"));
        let _it_dies_first = tokio::time::timeout(Duration::from_millis(millis), deleting).await;
        scene.world.kill(1).await;
        rest(13).await;
        let is_deleted = scene.world.up(3).topic("t").await.is_err();
        assert_eq!(scene.write(scene.changing).await.is_err(), is_deleted, "after {millis} ms");
        deletions += usize::from(is_deleted);
    }
    assert!((1..8).contains(&deletions), "{deletions}");
}

#[tokio::test(start_paused = true)]
async fn a_new_partition_that_its_leader_has_not_read_of_is_unavailable_and_not_missing() {
    for (change, number) in [(create("new"), 1), (grow("t", 6), 4)] {
        let scene = Scene::new(BUCKET).await;
        let up = scene.world.up(1);
        let topic = up.change_topic(change).await.unwrap();
        let partition = topic.shard(number).unwrap().id;
        assert_eq!(up.describe_shard(partition).await.unwrap_err().kind(), ErrorKind::Unavailable);
        assert_eq!(
            up.append(&[plain(partition)]).await.places[0].clone().unwrap_err().kind(),
            ErrorKind::Unavailable
        );
        let leaderless = topic.shards().filter(|it| up.joined.cluster.leader(it.id).is_none());
        assert_eq!(Vec::from_iter(leaderless.map(|it| it.partition)), [number]);
        assert_eq!(scene.world.up(2).topic(&topic.name).await.unwrap_err().kind(), ErrorKind::Unavailable);

        scene.mend().await;
        assert_eq!(up.joined.cluster.leader(partition).unwrap().node_id, NodeId(2));
        assert_eq!(scene.write(partition).await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_counts_the_partitions_that_it_has_only_heard_of() {
    let scene = Scene::new(BUCKET).await;
    scene.change(grow("t", 6)).await;
    let joined = &scene.world.up(2).joined;
    let topic = joined.local.topic("t").await.unwrap();
    assert_eq!((topic.partition_count(), joined.cluster.partition_count(&topic)), (3, 6));
}

#[tokio::test(start_paused = true)]
async fn a_broker_of_the_first_release_that_does_not_answer_holds_up_only_what_it_could_get_wrong() {
    let world = World::of_three(0).await;
    let broker = to_json(&Broker { node_id: NodeId(9), address: "9".into(), ..Broker::default() });
    let session = to_json(&Token(9));
    let entry = format!(
        r#"{{"broker":{broker},"session":{session},"followers":0,"protocol":{{"start":1,"end":1}}}}"#
    );
    world.etcd.with(|state| state.put(member_key(NodeId(9)), entry));

    let up = world.up(1);
    for harmless in [create("t"), grow("t", 4), configure("t", "retention.ms", "7d")] {
        up.change_topic(harmless).await.unwrap();
    }
    // It reads no notice, so it could be acknowledging writes to the old topic.
    for binding in [delete("t"), create("t")] {
        let doubt = up.change_topic(binding).await.unwrap_err();
        assert_eq!(doubt.kind(), ErrorKind::Unavailable);
        assert!(doubt.to_string().starts_with("the change is made, but broker 9 has not"), "{doubt}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_notice_of_changes_that_the_bucket_lacks_is_withdrawn() {
    let mut world = World::of_three(1).await;
    world.any().create("t", 1, &[]).await;
    for id in 1..=3 {
        world.stop(id).await.unwrap();
    }
    let notice = r#"{"version":90,"complete_after":50,"topics":{"t":{"deleted":90}},"roll_call":{"2":90}}"#;
    world.etcd.with(|state| state.put(CATALOG_KEY.into(), notice.into()));
    for id in 1..=3 {
        world.launch(id, id);
    }
    world.settle().await;
    world.up(2).fill("t", 0..3).await;

    world.running[&2].process.link.set(Weather::Down);
    world.up(1).change_topic(delete("t")).await.unwrap();
    assert_eq!(world.up(2).topic("t").await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_waits_out_the_leases_that_etcd_has_forgotten() {
    let scene = Scene::new(Cut { broker_1: true, etcd: true, ..BUCKET }).await;
    let began = Instant::now();
    scene.world.etcd.with(|state| state.lose_everything());
    let node = scene.world.up(1).joined.node.clone();
    let old = node.session().unwrap().me;
    scene.world.until(|| node.session().is_ok_and(|session| session.me != old)).await;
    assert_eq!(scene.write(scene.changing).await, Ok(()), "its lease is over after {:?}", began.elapsed());

    scene.change(delete("t")).await;
    assert!(scene.write(scene.changing).await.is_err());
}
