//! How the files of format 2 were made. A later format's writer can start from this one.

use std::time::Duration;

use tierlog_core::access::{
    AccessRequest, Acl, Operation, Pattern, Permission, QuotaEntity, QuotaKind, QuotaName, ResourceType,
};
use tierlog_core::batch::{CheckedBatch, Codec, Sequence};
use tierlog_core::mirror::{Import, Report, SourceBatches};
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{
    Bytes, Commit, Decision, Epoch, NewShards, Offset, PartitionId, ProducerId, ProducerIdAndEpoch, Record,
    StorageAdapter, TopicChange, TopicId, TransactionProtocol,
};
use tokio::time::timeout;

use super::faulty_disk::flip;
use super::format_2::{OPEN_ID, at_bucket_durability, dump_state};
use super::formats::{dump, unpack};
use super::rig::{Broker, Rig, numbered, rest};
use crate::simulation::stored::Stored;
use crate::simulation::transactor::{Producer, append, batch_of};
use crate::{Engine, ReaderMode};

#[tokio::test(start_paused = true)]
#[ignore = "it writes the files of a version that is not released yet"]
async fn write_the_present_version() {
    let mut rig = Rig::new(0);
    rig.options.delete_grace = Duration::from_secs(10);
    let broker = rig.start_empty().await;
    write_catalog(&broker).await;
    broker.close().await.unwrap();
    let disk = broker.kill().await;

    // Removing records evicts segments, so it comes before the frames that are to stay on the disk.
    rig.options.delete_grace = Duration::from_hours(24);
    rig.options.ship_interval = None;
    let broker = rig.start(&disk).await.unwrap();
    write_history(&broker).await;
    broker.fill("plain", 3, 10).await;
    rest(1).await;
    let disk = broker.kill().await;
    flip(&disk.files("commitlog")[0], 250);
    assert_eq!(rig.repair(&disk).await.unwrap().lost.len(), 1);

    rig.options.ship_interval = Some(Duration::from_secs(1));
    at_bucket_durability(&mut rig);
    let broker = rig.start(&disk).await.unwrap();
    // From here on everything stays in the tail, and the erasure is not carried out.
    broker.process.link.hold("archives");
    write_tail(&broker).await;
    let mut files = Stored::default();
    files.0.insert("expected.txt".into(), dump(&broker).await.unwrap().into());
    files.0.insert("expected-state.txt".into(), dump_state(&broker).await.into());
    rest(2).await;
    let disk = broker.kill().await;

    let process = rig.process(&disk);
    let read_only = Engine::read_on(process.options.clone(), ReaderMode::Follow, process.host.clone());
    let read_only = read_only.await.unwrap();
    read_only.commit_offset("reader's own", "orders", "0", Offset(3)).await.unwrap();
    read_only.close().await.unwrap();
    files.add_tree(disk.path(), "local/");
    files.drop_room_of_active_segments();
    files.add_bucket(&rig).await;
    let name = "00000000000000000000-0000000001-0000009999";
    let marker = Kind::new(*b"UPLD").encode(&(format!("archives/0/{name}"), "an id"));
    files.0.insert(format!("bucket/meta/0/uploads/{name}"), marker);

    let backup = rig.on_empty_bucket();
    let run = rig.backup_process(&backup, None);
    run.to_backup.hold("meta/cluster");
    assert!(timeout(Duration::from_secs(8), run.run()).await.is_err());
    for key in backup.keys("").await {
        files.0.insert(format!("backup/{key}"), backup.get(&key).await);
    }
    files.write_unreleased("");
}

/// Every kind of entry that a standalone broker writes, and enough for a snapshot.
async fn write_catalog(broker: &Broker) {
    let change = async |change| broker.change_topic(change).await.unwrap();
    broker.fill("purged", 1, 10).await;
    change(TopicChange::Delete { topic: "purged".into() }).await;
    rest(60).await;
    broker.create("orders", &[("retention.bytes", "1GiB")]).await.unwrap();
    change(TopicChange::Grow { topic: "orders".into(), shards: NewShards::UpTo(3) }).await;
    change(TopicChange::DeleteShard { topic: "orders".into(), shard: "2".into() }).await;
    change(TopicChange::Delete { topic: "orders".into() }).await;
    change(TopicChange::Restore { topic: "orders".into() }).await;

    let access = broker.access_store().unwrap();
    let acl = |name: &str, pattern, permission| Acl {
        resource_type: ResourceType::Topic,
        name: name.into(),
        pattern,
        principal: "User:ana".into(),
        host: "10.0.0.1".into(),
        operation: Operation::Read,
        permission,
    };
    let removed = acl("gone", Pattern::Literal, Permission::Allow);
    let kept =
        [acl("orders", Pattern::Literal, Permission::Allow), acl("led", Pattern::Prefixed, Permission::Deny)];
    access
        .change(AccessRequest::AddAcls([&kept[..], std::slice::from_ref(&removed)].concat()))
        .await
        .unwrap();
    access.change(AccessRequest::RemoveExactAcls(vec![removed])).await.unwrap();
    let entity =
        QuotaEntity { user: Some(QuotaName::Named("ana".into())), client_id: Some(QuotaName::Default) };
    let quotas = QuotaKind::ALL.map(|kind| (entity.clone(), kind, Some(1 << 20)));
    access.change(AccessRequest::SetQuotas(quotas.into())).await.unwrap();
    for limit in 0..55 {
        broker.set("orders", "max.message.bytes", &(100_000 + limit).to_string()).await;
    }
    access.change(AccessRequest::SetQuotas(vec![(entity, QuotaKind::Fetch, None)])).await.unwrap();
}

/// Enough archives for a page, of which some are compacted and some have had a key erased.
async fn write_history(broker: &Broker) {
    broker.create("latest", &[("cleanup.policy", "compact"), ("compaction", "true")]).await.unwrap();
    broker.create("people", &[]).await.unwrap();
    for (key, value) in [("a", Some("old")), ("b", Some("old")), ("a", Some("new")), ("b", None)] {
        let mut record = Record::new("").with_key(key).at(7);
        record.value = value.map(Bytes::from);
        broker.write("latest", "0", record).await.unwrap();
    }
    for key in ["erased", "kept", "being erased"] {
        broker.write("people", "0", Record::new("v").with_key(key).at(8)).await.unwrap();
    }
    for _ in 0..17 {
        broker.fill("orders", 1, 10).await;
        broker.fill("plain", 1, 10).await;
        broker.offload(true).await.unwrap();
    }
    let removals = broker.removals().unwrap();
    removals.erase("people", &["erased".into()]).await.unwrap();
    removals.compact(None).await.unwrap();
    broker.offload(true).await.unwrap();
}

/// The erasure commits a manifest. So each kind of state is written once before it, and once after.
async fn write_tail(broker: &Broker) {
    let orders = broker.create("orders", &[]).await.unwrap();
    let producer = broker.new_producer_id().await.unwrap();
    for (first, codec) in (0..).zip(Codec::ALL) {
        let record = numbered(100 + first as u64, 10).with_tag("paid");
        append(&broker.engine, orders, batch_of(&[record], codec, Sequence { producer, epoch: 0, first }))
            .await
            .unwrap();
    }
    broker.trim(orders, Offset(2)).await.unwrap();
    let commit = Commit { metadata: "a note".into(), ..Commit::at(Offset(5)) };
    broker.commit_group("billing", vec![(orders, Some(commit))]).await.unwrap().await.unwrap();
    // The first is large enough for a block of its own in its chunk, and the second for a compressed skeleton.
    broker.fill("deleted", 1, 270_000).await;
    broker.fill("compressed", 1, 2000).await;
    broker.change_topic(TopicChange::Delete { topic: "deleted".into() }).await.unwrap();

    let ledger = broker.create("ledger", &[]).await.unwrap();
    let copy = broker.create("copy", &[("mirror", "true")]).await.unwrap();
    let promoted = broker.create("promoted", &[("mirror", "true")]).await.unwrap();
    end_transactions(broker, ledger, "before").await;
    leave_open(broker, ledger, OPEN_ID).await;
    store_group(broker, "before").await;
    import_transactions(broker, copy, Offset(1000)).await;

    broker.removals().unwrap().erase("people", &["being erased".into()]).await.unwrap();

    end_transactions(broker, broker.create("later", &[]).await.unwrap(), "after").await;
    leave_open(broker, ledger, "open after").await;
    store_group(broker, "after").await;
    import_transactions(broker, promoted, Offset(50)).await;
    broker.mirrors().unwrap().promote(&[promoted]).await.remove(0).unwrap();
}

async fn end_transactions(broker: &Broker, partition: PartitionId, id: &str) {
    let storage = &broker.engine;
    let mut producer = Producer::start(storage, id, TransactionProtocol::Implicit).await.unwrap();
    for (number, decision) in [(1, Decision::Commit), (2, Decision::Abort), (3, Decision::Commit)] {
        producer.write(storage, partition, number).await.unwrap();
        producer.commit_offset(storage, partition, number).await.unwrap();
        producer.end(storage, decision).await.unwrap();
    }
}

async fn leave_open(broker: &Broker, partition: PartitionId, id: &str) {
    let storage = &broker.engine;
    let mut producer = Producer::start(storage, id, TransactionProtocol::Explicit).await.unwrap();
    producer.write(storage, partition, 9).await.unwrap();
    producer.commit_offset(storage, partition, 9).await.unwrap();
}

/// What is in a member's bytes is the coordinator's business, and its own tests pin that.
async fn store_group(broker: &Broker, group: &str) {
    let groups = broker.group_store().unwrap();
    let members = [("member".to_owned(), Bytes::from("its state"))].into();
    groups.store_members(group, groups.epoch_of(group).unwrap(), members).await.unwrap().await.unwrap();
    let settings = vec![("consumer.session.timeout.ms".to_owned(), Some(Bytes::from("50000")))];
    groups.change_settings(group, settings).await.unwrap();
}

/// The source has committed one transaction, aborted the next, compacted some offsets away, and has a third open.
async fn import_transactions(broker: &Broker, partition: PartitionId, from: Offset) {
    let id = ProducerId(4);
    let data = |first| {
        let sequence = Sequence { producer: id, epoch: 0, first };
        batch_of(&[numbered(first as u64, 10)], Codec::None, sequence).in_transaction()
    };
    let marker = |decision| CheckedBatch::marker(ProducerIdAndEpoch { id, epoch: 0 }, decision, 5);
    let mut batches = Vec::new();
    for (delta, batch) in [
        (0, data(0)),
        (1, marker(Decision::Commit)),
        (2, data(1)),
        (3, marker(Decision::Abort)),
        (9, data(2)),
    ] {
        let (front, rest) = batch.placed(from + delta, Epoch(50));
        batches.extend([&front, rest].concat());
    }
    let fetched = SourceBatches {
        after: Default::default(),
        topic: Some(TopicId(77)),
        from,
        abandoned: Vec::new(),
        batches: batches.into(),
    };
    let import = Import { partition, fetched: Some(fetched), report: Report::default() };
    broker.mirrors().unwrap().import(vec![import]).await.remove(0).unwrap();
}

/// The released files of format 1, raised in the middle of an epoch, which so has both kinds of chunk.
#[tokio::test(start_paused = true)]
#[ignore = "it writes the files of a version that is not released yet"]
async fn write_the_present_version_raised() {
    let (mut rig, disk) = unpack(&Stored::read("1")).await;
    let broker = rig.start(&disk).await.unwrap();
    broker.create("whole", &[("cleanup.policy", "compact"), ("durability", "bucket")]).await.unwrap();
    let write =
        async |value| broker.write("whole", "0", Record::new(value).with_key("k").at(9)).await.unwrap();
    write("in format 1").await;
    broker.upgrades().unwrap().upgrade().await.unwrap();
    write("in format 2").await;
    end_transactions(&broker, broker.create("ledger", &[("durability", "bucket")]).await.unwrap(), "id")
        .await;
    rest(2).await;

    let mut files = Stored([("expected.txt".into(), dump(&broker).await.unwrap().into())].into());
    broker.kill().await;
    files.add_bucket(&rig).await;
    files.write_unreleased("-raised");
}
