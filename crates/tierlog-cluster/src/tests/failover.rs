//! Changes of leader. Partition 0 of the first topic is on log 0, which broker 1 leads and broker 2 follows.

use tierlog_core::{ErrorKind, LogId, NodeId, Offset, PartitionId, Position, Record, StoredRecord};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::faulty_disk::flip;
use tierlog_engine::simulation::rig::{numbered, rest};
use tierlog_server::cluster::AdminCommand;
use tokio::time::Instant;

use super::world::{LEASE, World, offsets, sent};

/// Ten records that the bucket does not have, and will not from their leader.
pub async fn with_unuploaded_records(followers: usize, level: &str) -> World {
    let world = World::of_three(followers).await;
    world.any().create("t", 1, &[("durability", level)]).await;
    world.running[&1].process.link.set(Weather::Down);
    world.broker(1).fill("t", 0..10).await;
    world
}

#[tokio::test(start_paused = true)]
async fn a_dead_leader_is_replaced_before_its_lease_lapses_and_gets_its_log_back() {
    let mut world = with_unuploaded_records(1, "replica").await;
    let began = Instant::now();
    world.wipe(1).await;
    world.broker(3).fill("t", 10..11).await;
    assert!(began.elapsed() < LEASE / 2);
    assert_eq!(world.log(0).owner, Some(NodeId(2)));
    assert_eq!(world.log(0).may_have_lost, None);
    world.start(1).await.unwrap();
    world.settle().await;
    assert_eq!(world.log(0).owner, Some(NodeId(1)));
    assert_eq!(offsets(&*world.broker(1).joined.local, "t").await, 0..11);
}

#[tokio::test(start_paused = true)]
async fn with_no_followers_any_broker_recovers_from_the_bucket() {
    let mut world = World::of_three(0).await;
    world.any().create("t", 1, &[]).await;
    world.any().fill("t", 0..10).await;
    world.wipe(1).await;
    rest(1).await;
    assert_eq!(offsets(&**world.any(), "t").await, 0..10);
}

#[tokio::test(start_paused = true)]
async fn five_batches_whose_answers_were_lost_keep_their_first_offsets() {
    let mut world = World::of_three(1).await;
    let partition = world.any().create("t", 1, &[]).await[0];
    let batches =
        Vec::from_iter((0..5).map(|number| sent(partition, 7, number, &numbered(number as u64, 100))));
    world.broker(1).append(&batches).await.durable.await.unwrap();
    world.wipe(1).await;
    let again = world.any().append(&batches).await;
    assert_eq!(
        Vec::from_iter(again.places.into_iter().map(|place| place.unwrap().base_offset.0)),
        [0, 1, 2, 3, 4]
    );
    assert_eq!(again.durable.await, Ok(()));
    assert_eq!(offsets(&**world.any(), "t").await, 0..5);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_pending_when_the_leader_changes_is_neither_shown_nor_acknowledged() {
    let world = with_unuploaded_records(1, "replica").await;
    let old = world.broker(1);
    let partition = PartitionId(0);
    world.network.cut(1, 2);
    world.network.cut(1, 3);
    *world.running[&1].etcd.weather.lock() = Weather::Down;
    let pending = old.joined.local.append(&[sent(partition, 7, 0, &Record::new("pending"))]).await;
    assert_eq!(pending.places[0].as_ref().unwrap().base_offset, Offset(10));
    assert_eq!(old.joined.local.bounds(partition).await.unwrap().end, Offset(10));
    rest(5).await;
    assert_eq!(old.joined.local.bounds(partition).await.unwrap_err().kind(), ErrorKind::NotOwner);
    world.broker(2).fill("t", 10..12).await;
    world.set_bucket(Weather::Calm);
    assert_eq!(pending.durable.await.unwrap_err().kind(), ErrorKind::Unavailable);

    // It truncates its log, and sets aside what it removes.
    world.network.mend();
    world.set_etcd(Weather::Calm);
    world.settle().await;
    assert_eq!(offsets(&*old.joined.local, "t").await, 0..12);
    let aside = old.status().await.tiers.unwrap().disk.set_aside.remove(0);
    let mut values = Vec::new();
    let found = |_, stored: StoredRecord| {
        values.extend(stored.record.value);
        Ok(())
    };
    assert_eq!(tierlog_engine::salvage(aside.as_ref(), found), Ok(vec![]));
    assert_eq!(values, ["pending"]);
}

#[tokio::test(start_paused = true)]
async fn at_sync_the_leader_is_waited_for_and_a_failover_says_what_it_may_have_lost() {
    let mut world = with_unuploaded_records(0, "sync").await;
    world.network.reset(1);
    rest(5).await;
    world.kill(1).await;
    rest(50).await;
    assert!(world.log(0).waiting.unwrap().contains("has 1m to come back"));
    world.start(1).await.unwrap();
    assert_eq!(offsets(&**world.any(), "t").await, 0..10);

    world.running[&1].process.link.set(Weather::Down);
    world.broker(1).fill("t", 10..12).await;
    world.kill(1).await;
    rest(62).await;
    assert_eq!(offsets(&**world.any(), "t").await, 0..10);
    assert!(world.log(0).may_have_lost.unwrap().ends_with("\"t\" partition 0 from offset 10"));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_lost_its_page_cache_is_not_elected_until_it_has_caught_up() {
    let mut world = World::new(0, 1);
    world.rig.options.flush_interval = std::time::Duration::from_hours(1);
    for id in 1..=2 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    world.any().create("t", 1, &[]).await;
    // With this, the follower is not elected at once.
    world.any().create("waited-for", 2, &[("durability", "sync")]).await;
    world.any().fill("t", 0..1).await;
    world.any().write("waited-for", "1", Record::new("synced")).await.unwrap();
    world.running[&1].process.link.set(Weather::Down);
    world.any().fill("t", 1..200).await;
    world.kill(1).await;
    let segment = std::fs::File::options().write(true).open(&world.disks[&1].files("commitlog")[0]).unwrap();
    segment.set_len(4096).unwrap();
    world.start(1).await.unwrap();
    assert_eq!(world.log(0).owner, Some(NodeId(2)));
    world.settle().await;
    assert_eq!(offsets(&*world.broker(1).joined.local, "t").await, 0..200);
}

#[tokio::test(start_paused = true)]
async fn a_replica_with_a_flipped_bit_does_not_lead_and_the_good_one_does() {
    let mut world = with_unuploaded_records(2, "replica").await;
    rest(1).await;
    let NodeId(damaged) = world.log(0).in_sync[0];
    let intact = if damaged == 2 { 3 } else { 2 };
    flip(&world.disks[&damaged].files("commitlog")[0], 500);
    world.wipe(1).await;
    rest(5).await;
    assert_eq!(world.log(0).owner, Some(NodeId(intact)));
    assert_eq!(offsets(&**world.any(), "t").await, 0..10);
    world.settle().await;
    world.wipe(intact).await;
    rest(1).await;
    assert_eq!(offsets(&**world.any(), "t").await, 0..10);
}

#[tokio::test(start_paused = true)]
async fn a_follower_keeps_no_frame_that_was_garbled_on_its_way() {
    let mut world = World::of_three(1).await;
    world.any().create("t", 1, &[]).await;
    *world.network.garbled.lock() = numbered(0, 100).value.map(Vec::from);
    world.broker(1).fill("t", 0..1).await;
    assert_eq!(world.network.garbled.lock().take(), None);
    assert!(world.broker(2).joined.state.read(|state| state.log_end(LogId(0))).position < Position(100));
    world.settle().await;
    world.wipe(1).await;
    rest(1).await;
    assert_eq!(offsets(&**world.any(), "t").await, 0..1);
}

#[tokio::test(start_paused = true)]
async fn with_the_leader_and_the_isr_gone_only_an_operator_ends_the_wait() {
    let mut world = with_unuploaded_records(1, "replica").await;
    *world.running[&1].etcd.weather.lock() = Weather::Down;
    world.kill(2).await;
    world.wipe(1).await;
    world.start(2).await.unwrap();
    rest(600).await;
    assert!(world.log(0).waiting.unwrap().contains("tierlog cluster takeover 0 --accept-loss"));
    let steps = world.broker(3).joined.cluster.execute(AdminCommand::Takeover(LogId(0))).await.unwrap();
    assert_eq!(steps[0], "broker 2 has taken over log 0");
    assert_eq!(offsets(&**world.any(), "t").await, 0..10);
    assert_eq!(
        world.command(AdminCommand::Takeover(LogId(0))).await.map_err(|error| error.kind()),
        Err(ErrorKind::InvalidRequest)
    );
}

#[tokio::test(start_paused = true)]
async fn brokers_stop_without_etcd_and_come_back_even_if_it_has_lost_everything() {
    for loses_its_data in [false, true] {
        let mut world = with_unuploaded_records(1, "sync").await;
        world.set_etcd(Weather::Down);
        rest(LEASE.as_secs()).await;
        assert_eq!(
            world.broker(1).joined.local.bounds(PartitionId(0)).await.unwrap_err().kind(),
            ErrorKind::NotOwner
        );
        assert!(!world.broker(1).status().await.ready);
        if loses_its_data {
            world.kill(1).await;
            world.etcd.with(|state| state.lose_everything());
            world.launch(1, 1);
        }
        world.set_etcd(Weather::Calm);
        world.set_bucket(Weather::Calm);
        world.settle().await;
        assert_eq!(offsets(&**world.any(), "t").await, 0..10);
        assert_eq!(world.log(0).may_have_lost, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_is_stopped_hands_over_first_at_any_level() {
    let mut world = World::of_three(0).await;
    world.any().create("t", 1, &[("durability", "async")]).await;
    world.broker(1).fill("t", 0..10).await;
    world.stop(1).await.unwrap();
    assert!(world.log(0).serving);
    assert_eq!(offsets(&**world.any(), "t").await, 0..10);
    assert_eq!(world.log(0).may_have_lost, None);
}

#[tokio::test(start_paused = true)]
async fn a_batch_does_not_overtake_one_that_went_to_the_last_leader_unless_records_were_given_up() {
    for (level, refusal) in [("replica", Some(ErrorKind::OutOfOrderSequence)), ("sync", None)] {
        let mut world = World::of_three(1).await;
        let partition = world.any().create("t", 1, &[("durability", level)]).await[0];
        let batch = |number| [sent(partition, 7, number, &Record::new("x"))];
        world.broker(1).append(&batch(0)).await.durable.await.unwrap();
        rest(2).await;
        world.wipe(1).await;
        rest(65).await;
        // The log changes leader once more.
        world.start(1).await.unwrap();
        world.settle().await;
        assert!(world.any().append(&batch(2)).await.places[0].is_err());
        let placed = world.any().append(&batch(2)).await.places.remove(0);
        assert_eq!(placed.err().map(|error| error.kind()), refusal, "{level}");
    }
}
