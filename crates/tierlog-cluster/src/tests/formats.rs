//! A cluster's bucket, disks, keys in etcd and messages, in each format version.

use tierlog_core::batch::TimeRange;
use tierlog_core::{
    Bounds, Bytes, Commit, Decision, Epoch, Error, ErrorKind, LogId, NodeId, Offset, PartitionId, Placed,
    Position, Result, StorageAdapter, Token, TransactionProtocol, TransactionalProducer, Want,
};
use tierlog_engine::simulation::faulty_bucket::Weather;
use tierlog_engine::simulation::rig::{numbered, rest};
use tierlog_engine::simulation::stored::Stored;
use tierlog_engine::simulation::transactor::{Producer, numbers};
use tierlog_server::cluster::AdminCommand;

use super::world::{World, offsets, sent};
use crate::metadata::{BROKERS_PREFIX, CatalogProgress, ChangeList, LogMetadata, SessionId, to_json};
use crate::net::Request;
use crate::state::LogEnd;

fn encoded(message: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_extend(message, Vec::new()).unwrap()
}

#[test]
fn messages_of_version_1_keep_their_bytes() {
    let log = LogId(1);
    let partition = PartitionId(2);
    let offset = Offset(3);
    let want = Want { shard: partition, offset, max_bytes: 4, until: Offset(5) };
    for (request, bytes) in [
        (Request::Heartbeats, vec![0]),
        (Request::Follow(log, SessionId { broker: NodeId(1), token: Token(3) }), vec![1, 1, 2, 3]),
        (Request::LogEnd(log), vec![2, 1]),
        (Request::CanLead { log, is_urgent: false }, vec![3, 1, 0]),
        (Request::ReadCatalog(9), vec![4, 9]),
        (Request::MoveOut(log, vec![(partition, log)]), vec![5, 1, 1, 2, 1]),
        (Request::Drain, vec![6]),
        (Request::Append(vec![(partition, Bytes::from_static(b"b"))]), vec![7, 1, 2, 1, b'b']),
        (Request::Fetch(vec![want], 9), vec![8, 1, 2, 3, 4, 5, 9]),
        (Request::Wait(vec![want]), vec![9, 1, 2, 3, 4, 5]),
        (Request::Bounds(partition), vec![10, 2]),
        (Request::Describe(partition), vec![11, 2]),
        (Request::Trim(partition, offset), vec![12, 2, 3]),
        (Request::FindTime(partition, offset, TimeRange { min_ms: 1, max_ms: 2 }), vec![14, 2, 3, 2, 4]),
        (Request::NewProducer, vec![15]),
        (Request::Offload(log, false), vec![16, 1, 0]),
        (Request::Groups(log), vec![17, 1]),
        (Request::Commits("g".into()), vec![18, 1, b'g']),
        (Request::Commit("g".into(), vec![(partition, None)]), vec![19, 1, b'g', 1, 2, 0]),
        (Request::Clamp(partition, Commit::at(offset)), vec![20, 2, 3, 0, 0]),
        (Request::ActiveGroups, vec![21]),
        (Request::LiveGroup("g".into()), vec![22, 1, b'g']),
    ] {
        assert_eq!(encoded(&request), bytes, "{request:?}");
    }
    assert_eq!(encoded(&Bounds { first: offset, end: Offset(4), epoch: Epoch(5) }), [3, 4, 5]);
    assert_eq!(
        encoded(&Placed { base_offset: offset, first_offset: Offset(1), append_time_ms: None }),
        [3, 1, 0]
    );
    assert_eq!(encoded(&LogEnd { epoch: Epoch(5), position: Position(6) }), [5, 6]);
    for (kind, number) in [(ErrorKind::Config, 15), (ErrorKind::NotOwner, 22)] {
        assert_eq!(encoded(&Result::<()>::Err(Error::new(kind, "x"))), [1, number, 1, b'x']);
    }
}

/// A field whose name had changed would be dropped or defaulted, and so come out differently.
fn assert_json_is_kept<T: serde::Serialize + serde::de::DeserializeOwned>(json: &str) {
    assert_eq!(to_json(&serde_json::from_str::<T>(json).unwrap()), json);
}

#[test]
fn values_in_etcd_keep_their_names() {
    let token = to_json(&Token(7));
    let session = format!(r#"{{"node":1,"session":{token}}}"#);
    for tail in ["unknown", "tracked", "nowhere"] {
        let fields = [
            &format!(
                r#""home":1,"owner":{session},"serving":true,"epoch":5,"claimed":6,"lossy":2,"unproven":3"#
            ),
            r#""intact_since":4,"levels":{"weak":true,"replica":false},"durability":"sync","catalog":9"#,
            &format!(r#""in_sync":[{session}],"tail":"{tail}","at_risk":"replica","may_have_lost":"x""#),
            &format!(r#""stamp":{token}"#),
        ];
        assert_json_is_kept::<LogMetadata>(&format!("{{{}}}", fields.join(",")));
    }
    assert_json_is_kept::<CatalogProgress>(r#"{"heard":3,"read":2,"next_shard":8}"#);
    assert_json_is_kept::<ChangeList>(concat!(
        r#"{"version":9,"complete_after":1,"topics":{"t":"#,
        r#"{"deleted":2,"created":3,"configured":4,"grown":5,"partitions":6}},"roll_call":{"2":9}}"#
    ));
}

#[tokio::test(start_paused = true)]
async fn version_1_is_read_whole() {
    for has_its_etcd in [true, false] {
        open_and_check("1-cluster", has_its_etcd, None).await;
    }
}

#[tokio::test(start_paused = true)]
async fn version_2_is_read_whole() {
    for has_its_etcd in [true, false] {
        let world = open_and_check("2-cluster", has_its_etcd, Some(Epoch(3))).await;
        let ledger = world.any().topic("ledger").await.unwrap().shard(0).unwrap().id;
        assert_eq!(numbers(&**world.any(), ledger, "id").await.unwrap(), [1]);
        // The third transaction was open when its partition moved, and still is.
        let coordinator = world.broker(2);
        let transactions = coordinator.transactions().unwrap();
        let producer = transactions.describe("id").await.unwrap().producer;
        let producer = TransactionalProducer { id: "id".into(), user: None, producer };
        transactions.end(&producer, TransactionProtocol::Explicit, Decision::Commit).await.unwrap();
        assert_eq!(numbers(&**world.any(), ledger, "id").await.unwrap(), [1, 3]);
    }
}

/// Starts a stored cluster, and checks what those of every version hold.
async fn open_and_check(version: &str, has_its_etcd: bool, epoch_of_commit: Option<Epoch>) -> World {
    let stored = Stored::read(version);
    let mut world = World::new(1, 1);
    stored.fill_bucket(&world.rig).await;
    assert!(world.rig.verify().await.unwrap().is_sound());
    for (key, value) in stored.under("etcd/").filter(|_| has_its_etcd) {
        world.etcd.with(|state| state.put(key.into(), String::from_utf8(value.clone()).unwrap()));
    }
    for id in 1..=2 {
        world.disks.insert(id, stored.disk(&format!("broker-{id}/")));
        world.launch(id, id);
    }
    world.settle().await;
    let broker = world.any();
    assert_eq!(offsets(&**broker, "t").await, 0..12);
    assert_eq!(world.log(0).may_have_lost, None);
    let again = broker.append(&[sent(PartitionId(0), 7, 0, &numbered(0, 100))]).await.places.remove(0);
    assert_eq!(again.unwrap().base_offset, Offset(0));
    for (group, offset, epoch) in [("before", 1, None), ("after", 5, epoch_of_commit)] {
        let commit = Commit { epoch, ..Commit::at(Offset(offset)) };
        assert_eq!(broker.group_commits(group).await.unwrap(), [(PartitionId(0), commit)]);
    }
    world
}

#[tokio::test(start_paused = true)]
#[ignore = "it writes the files of a version that is not released yet"]
async fn write_the_present_version() {
    let mut world = World::new(0, 1);
    let standalone = world.rig.start_empty().await;
    let partition = standalone.create("t", &[]).await.unwrap();
    standalone.append(&[sent(partition, 7, 0, &numbered(0, 100))]).await.durable.await.unwrap();
    standalone.commit_offset("before", "t", "0", Offset(1)).await.unwrap();
    standalone.close().await.unwrap();
    world.disks.insert(1, standalone.kill().await);
    for id in 1..=2 {
        world.start(id).await.unwrap();
    }
    world.settle().await;
    move_an_open_transaction(&world).await;
    for (broker, offsets) in [(2, 1..5), (1, 5..10)] {
        world
            .command(AdminCommand::Move { topic: "t".into(), partition: 0, to: NodeId(broker) })
            .await
            .unwrap();
        world.any().fill("t", offsets).await;
    }
    world.any().commit_offset("after", "t", "0", Offset(5)).await.unwrap();
    // These are on the disks alone.
    world.set_bucket(Weather::Down);
    world.any().fill("t", 10..12).await;
    rest(1).await;

    let mut stored = Stored::default();
    let keys = world.etcd.with(|state| state.keys.entries.clone());
    let keys = keys.into_iter().filter(|(key, _)| !key.starts_with(BROKERS_PREFIX));
    stored.0.extend(keys.map(|(key, entry)| (format!("etcd/{key}"), entry.value.into())));
    for id in 1..=2 {
        world.kill(id).await;
        stored.add_tree(world.disks[&id].path(), &format!("broker-{id}/"));
    }
    stored.drop_room_of_active_segments();
    stored.add_bucket(&world.rig).await;
    stored.write_unreleased("-cluster");
}

/// Broker 2 has both the coordinator and the partition, until that moves.
async fn move_an_open_transaction(world: &World) {
    let broker = world.broker(2);
    let ledger = broker.create("ledger", 1, &[]).await[0];
    broker.joined.cluster.coordinator("id").await.unwrap();
    let mut producer = Producer::start(&**broker, "id", TransactionProtocol::Explicit).await.unwrap();
    for (number, decision) in [(1, Decision::Commit), (2, Decision::Abort)] {
        producer.write(&**broker, ledger, number).await.unwrap();
        producer.end(&**broker, decision).await.unwrap();
    }
    producer.write(&**broker, ledger, 3).await.unwrap();
    world.command(AdminCommand::Move { topic: "ledger".into(), partition: 0, to: NodeId(1) }).await.unwrap();
}
