//! Raising a cluster's bucket.

use tierlog_core::Format;
use tierlog_engine::simulation::rig::rest;

use super::world::World;

#[tokio::test(start_paused = true)]
async fn the_raise_waits_for_the_last_broker_of_an_earlier_release() {
    let mut world = World::new(0, 1);
    world.rig.options.new_bucket_format = Format::V1;
    for (id, newest_format) in [(1, Format::V2), (2, Format::V1), (3, Format::V2)] {
        world.options.broker.newest_format = newest_format;
        world.start(id).await.unwrap();
    }
    world.settle().await;
    let first = world.broker(1);
    let upgrades = first.upgrades().unwrap();
    for refusal in [upgrades.check_upgrade().await, upgrades.upgrade().await] {
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains("cannot read format 2: 2;"), "{refusal}");
    }

    world.stop(2).await.unwrap();
    world.start(2).await.unwrap();
    world.settle().await;
    assert_eq!(upgrades.upgrade().await.unwrap().from, Format::V1);
    for id in 1..=3 {
        assert_eq!(world.broker(id).status().await.tiers.unwrap().bucket.format, Format::V2);
    }
}

#[tokio::test(start_paused = true)]
async fn the_raise_waits_for_a_log_whose_leader_is_away() {
    let mut world = World::new(0, 0);
    world.rig.options.new_bucket_format = Format::V1;
    for id in 1..=2 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    let first = world.broker(1);
    first.create("t", 2, &[("durability", "sync")]).await;
    rest(2).await;
    world.kill(2).await;
    rest(10).await;
    let refusal = first.upgrades().unwrap().upgrade().await.unwrap_err().to_string();
    assert!(refusal.starts_with("log 1 is not served"), "{refusal}");
    assert_eq!(first.status().await.tiers.unwrap().bucket.format, Format::V1);
}
