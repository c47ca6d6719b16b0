//! Raising a cluster's bucket.

use tierlog_core::{Bounds, ErrorKind, Format, Result};
use tierlog_engine::simulation::acls::AclAdmin;
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::rest;

use super::faulty_network::Endpoint;
use super::world::World;
use crate::net::{Connection, Credentials, Network, Request};

/// Connects to a broker as one of the first release does.
async fn connect_in_version_1(world: &World, id: i32) -> Connection {
    let address = id.to_string();
    let endpoint = Endpoint { network: world.network.clone(), address: 9 };
    let mut connection = Connection::new(endpoint.dial(&address).await.unwrap());
    let credentials = Credentials::new(world.any().info().cluster_id, &world.options.secret);
    credentials.speaking(1..=1).call(&mut connection, &address).await.unwrap();
    connection
}

async fn ask<T: serde::de::DeserializeOwned>(connection: &mut Connection, request: Request) -> Result<T> {
    connection.send(&request).await.unwrap();
    connection.receive().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_broker_of_the_first_release_that_has_missed_the_raise_reaches_no_records() {
    let mut world = World::new(0, 1);
    world.rig.options.new_bucket_format = Format::V1;
    for id in 1..=2 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    let first = world.broker(1);
    let partitions = first.create("t", 2, &[]).await;
    let mut connections = [connect_in_version_1(&world, 1).await, connect_in_version_1(&world, 2).await];
    let mut ask_for_bounds = async |log: usize| {
        let answer = ask::<Bounds>(&mut connections[log], Request::Bounds(partitions[log])).await;
        answer.map(drop).map_err(|error| error.kind())
    };
    assert_eq!([ask_for_bounds(0).await, ask_for_bounds(1).await], [Ok(()); 2]);

    world.running[&2].process.link.set(Weather::Down);
    first.upgrades().unwrap().upgrade().await.unwrap();
    assert_eq!(ask_for_bounds(0).await, Err(ErrorKind::Unsupported));
    AclAdmin::default().step(&**first, &mut world.rig.random).await;
    assert_eq!(ask_for_bounds(1).await, Err(ErrorKind::Unsupported));
    ask::<()>(&mut connections[0], Request::ReadCatalog(1)).await.unwrap();
}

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
