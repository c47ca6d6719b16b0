//! Which brokers may register, and how a standalone broker's bucket becomes a cluster's.

use std::sync::Arc;

use tierlog_core::{Durability, Epoch, ErrorKind, NodeId, Offset, StorageAdapter, Token, async_trait};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::faulty_disk::Disk;
use tierlog_engine::simulation::rig::numbered;
use tierlog_server::cluster::{AdminCommand, Broker};

use super::faulty_etcd::FaultyEtcd;
use super::world::{World, offsets};
use crate::metadata::{Registration, broker_key, to_json};
use crate::net::{Connection, Credentials};

#[tokio::test(start_paused = true)]
async fn a_standalone_brokers_bucket_becomes_a_clusters_with_nothing_rewritten() {
    let mut world = World::new(0, 1);
    world.rig.options.durability = Durability::Async;
    let standalone = world.rig.start_empty().await;
    standalone.fill("t", 5, 100).await;
    standalone.commit_offset("g", "t", "0", Offset(2)).await.unwrap();
    standalone.offload(true).await.unwrap();
    standalone.process.link.set(Weather::Down);
    standalone.write("t", "0", numbered(5, 100)).await.unwrap();
    world.disks.insert(2, standalone.kill().await);
    let archives = world.rig.keys("archives/").await;

    for id in 1..=3 {
        world.launch(id, id);
    }
    world.settle().await;
    assert_eq!(world.log(0).owner, Some(NodeId(2)));
    assert_eq!(world.any().joined.cluster.status().logs.len(), 3);
    assert_eq!(offsets(&**world.any(), "t").await, 0..6);
    assert_eq!(world.any().get_offset_by_group("g").await.unwrap()[0].offset, Offset(2));
    assert_eq!(world.rig.keys("archives/").await[0], archives[0]);
    let refusal = world.rig.start(&Disk::new()).await.err().unwrap();
    assert!(refusal.to_string().contains("is a cluster's; set cluster.etcd"), "{refusal}");
    assert_eq!(world.log(0).epoch, Epoch(2));
}

/// Starts a fourth process, which must be refused with these words, and must change nothing.
async fn refused(world: &mut World, id: i32, words: &str) {
    let etcd_before = world.etcd.with(|state| state.keys.entries.clone());
    let bucket_before = world.rig.keys("").await;
    world.launch(4, id);
    let refusal = world.started(4).await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::Config && refusal.to_string().contains(words), "{refusal:?}");
    world.wipe(4).await;
    assert_eq!(world.etcd.with(|state| state.keys.entries.clone()), etcd_before);
    assert_eq!(world.rig.keys("").await, bucket_before);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_does_not_belong_is_refused_by_name() {
    let mut world = World::of_three(0).await;
    refused(&mut world, 2, "has cluster.node_id 2 already").await;
    world.network.cut(4, 2);
    refused(&mut world, 2, "has cluster.node_id 2 already").await;
    world.network.mend();

    let secret = std::mem::replace(&mut world.options.secret, "another".into());
    refused(&mut world, 4, "cluster.secret differs").await;
    world.options.secret = secret;

    let ours = std::mem::take(&mut world.rig.objects);
    refused(&mut world, 4, "but the bucket is empty").await;
    world.rig.start_empty().await.close().await.unwrap();
    refused(&mut world, 4, "but the bucket is another cluster's").await;
    world.rig.objects = ours;

    let broker = Broker { node_id: NodeId(9), address: "9".into(), ..Broker::default() };
    let future = Registration { broker, token: Token(9), followers: 0, protocol: 7..=8, catalog: None };
    world.etcd.with(|state| state.put(broker_key(NodeId(9)), to_json(&future)));
    refused(&mut world, 4, "broker 9: the brokers share no protocol version").await;

    world.any().create("t", 1, &[]).await;
    let refusal = world
        .command(AdminCommand::Move { topic: "t".into(), partition: 0, to: NodeId(5) })
        .await
        .unwrap_err();
    assert!(refusal.to_string().starts_with("broker 5 is not running"));
}

#[derive(Debug)]
struct AlwaysAnswers;

#[async_trait]
impl tierlog_engine::Presence for AlwaysAnswers {
    fn address(&self) -> String {
        "there".into()
    }

    async fn answers(&self, _: &str, _: Token) -> bool {
        true
    }
}

#[tokio::test(start_paused = true)]
async fn a_running_clusters_bucket_is_refused_with_another_etcd() {
    let mut world = World::new(0, 0);
    world.rig.options.presence = Some(Arc::new(AlwaysAnswers));
    world.start(1).await.unwrap();
    world.etcd = FaultyEtcd::start();
    refused(&mut world, 4, "is running on this bucket, alone or on another etcd").await;
}

#[tokio::test]
async fn peers_use_the_highest_version_that_they_share_or_say_that_they_have_none() {
    for (theirs, agrees) in [(1..=1, true), (1..=3, true), (3..=4, false)] {
        let (near, far) = tokio::io::duplex(4096);
        let caller = Credentials::new(Token(1), "s");
        let callee = Credentials::new(Token(1), "s").speaking(theirs);
        let mut near = Connection::new(Box::new(near));
        let mut far = Connection::new(Box::new(far));
        let (called, answered) =
            tokio::join!(caller.call(&mut near, "a"), callee.answer(&mut far, "a", None));
        assert_eq!(called.is_ok(), agrees);
        assert_eq!(answered.is_ok(), agrees);
        if let Err(error) = called {
            assert!(error.to_string().contains("share no protocol version"));
        }
    }
}

#[tokio::test]
async fn a_handshake_that_reaches_another_address_than_was_dialled_fails() {
    let (near, far) = tokio::io::duplex(4096);
    let both = Credentials::new(Token(1), "s");
    let mut near = Connection::new(Box::new(near));
    let mut far = Connection::new(Box::new(far));
    let (called, answered) = tokio::join!(both.call(&mut near, "a"), both.answer(&mut far, "b", None));
    assert_eq!(called.map_err(|error| error.kind()), Err(ErrorKind::Config));
    assert!(answered.is_err());
}

#[tokio::test]
async fn whatever_a_stranger_sends_it_is_turned_away() {
    use tokio::io::AsyncWriteExt;
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut near, far) = tokio::io::duplex(4096);
        let lengths = [[random.u32(..100), 0], [random.u32(..), random.u32(..)]][random.usize(..2)];
        near.write_all(lengths.map(u32::to_le_bytes).as_flattened()).await.unwrap();
        near.write_all(&Vec::from_iter((0..200).map(|_| random.u8(..) >> random.u8(..8)))).await.unwrap();
        near.shutdown().await.unwrap();
        assert!(
            Credentials::new(Token(1), "s")
                .answer(&mut Connection::new(Box::new(far)), "a", None)
                .await
                .is_err()
        );
    }
}
