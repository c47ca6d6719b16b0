//! A broker's stored log in format 2, its backup, and a bucket that was raised from format 1.

use std::collections::BTreeSet;
use std::fmt::Write;

use tierlog_core::access::{Acl, QuotaEntity};
use tierlog_core::mirror::Tip;
use tierlog_core::parts::envelope::Kind;
use tierlog_core::{
    Decision, Durability, Format, Offset, ProducerIdAndEpoch, StorageAdapter, TopicChange,
    TransactionProtocol, TransactionalProducer,
};

use super::faulty_disk::Disk;
use super::formats::{dump, unpack};
use super::rig::{Broker, Rig};
use crate::simulation::stored::{Stored, frame_kinds};
use crate::{Engine, ReaderMode};

/// Its transaction is open in the stored log, with one record in `ledger` and a commit for its group.
pub const OPEN_ID: &str = "open";

fn text(files: &Stored, name: &str) -> String {
    String::from_utf8(files.0[name].clone()).unwrap()
}

/// What a leader knows besides records and commits, as text.
pub async fn dump_state(broker: &Broker) -> String {
    let mut text = String::new();
    let rules = broker.access_store().unwrap().rules().unwrap();
    for Acl { resource_type, name, pattern, principal, host, operation, permission } in rules.acls() {
        writeln!(text, "acl {permission} {principal} at {host} {operation} {resource_type} {pattern} {name}")
            .unwrap();
    }
    for (QuotaEntity { user, client_id }, kind, rate) in rules.quotas() {
        writeln!(text, "quota {user:?} {client_id:?} {} {rate}", kind.name()).unwrap();
    }
    for (id, transaction) in broker.transactions().unwrap().list().await.unwrap() {
        let ProducerIdAndEpoch { id: producer, epoch } = transaction.producer;
        let partitions = transaction.partitions.len();
        writeln!(text, "transaction {id}: {:?} {producer}/{epoch} in {partitions}", transaction.state)
            .unwrap();
    }
    let groups = broker.group_store().unwrap();
    for group in groups.stored_groups() {
        let settings = groups.settings(&group).await.unwrap();
        writeln!(text, "members of {group}: {:?}, with {settings:?}", groups.members(&group)).unwrap();
    }
    for topic in ["copy", "promoted"] {
        let partition = broker.topic(topic).await.unwrap().shard(0).unwrap().id;
        let copy = broker.mirrors().unwrap().describe_copies(&[partition]).await.remove(0).unwrap();
        let Tip { offset, epoch } = copy.tip;
        let open = copy.open.len();
        let committed = copy.committed.len();
        writeln!(
            text,
            "{topic}: {:?} of {:?} to {offset} in {epoch:?}, {open} open, {committed} committed",
            copy.stage, copy.topic
        )
        .unwrap();
    }
    for erasure in broker.removals().unwrap().erasures().await.unwrap() {
        writeln!(text, "erasure {} of {} keys", erasure.id, erasure.keys).unwrap();
    }
    text
}

/// The same settings as the stored log was written with, so that a new disk counts as having lost nothing.
pub fn at_bucket_durability(rig: &mut Rig) {
    rig.options.durability = Durability::Bucket;
}

#[tokio::test(start_paused = true)]
async fn version_2_is_read_whole() {
    let files = Stored::read("2");
    let expected = text(&files, "expected.txt");
    for has_its_disk in [true, false] {
        let (mut rig, disk) = unpack(&files).await;
        at_bucket_durability(&mut rig);
        assert!(rig.verify().await.unwrap().is_sound());
        assert_eq!(dump(&rig.read(ReaderMode::Snapshot).await.unwrap()).await.unwrap(), expected);
        let process = rig.process(&disk);
        let follower = Engine::read_on(process.options.clone(), ReaderMode::Follow, process.host.clone());
        let follower = follower.await.unwrap();
        assert_eq!(follower.get_offset_by_group("reader's own").await.unwrap().len(), 1);
        follower.close().await.unwrap();

        let disk = if has_its_disk { disk } else { Disk::new() };
        let broker = rig.start(&disk).await.unwrap();
        assert_eq!(dump_state(&broker).await, text(&files, "expected-state.txt"));
        // The first round reads from where the files put the records, and the second from archives.
        for _ in 0..2 {
            assert_eq!(dump(&broker).await.unwrap(), expected);
            broker.offload(true).await.unwrap();
        }
        commit_the_open_transaction(&broker).await;
        broker.change_topic(TopicChange::Restore { topic: "deleted".into() }).await.unwrap();
        broker.has("deleted", 0..1).await;
        assert_eq!(broker.tiers().await.damage_found, 0);
    }
}

async fn commit_the_open_transaction(broker: &Broker) {
    let transactions = broker.transactions().unwrap();
    let producer = transactions.describe(OPEN_ID).await.unwrap().producer;
    let producer = TransactionalProducer { id: OPEN_ID.into(), user: None, producer };
    transactions.end(&producer, TransactionProtocol::Explicit, Decision::Commit).await.unwrap();
    let last = broker.records("ledger", Offset(0)).await.unwrap().pop().unwrap();
    assert_eq!(last.record.key.unwrap(), OPEN_ID);
    assert_eq!(broker.group_commits(OPEN_ID).await.unwrap()[0].1.metadata, "9");
}

#[tokio::test(start_paused = true)]
async fn a_backup_of_version_2_is_finished_read_and_brought_up_to_date() {
    let files = Stored::read("2");
    let (mut source, _) = unpack(&files).await;
    at_bucket_durability(&mut source);
    let mut backup = source.on_empty_bucket();
    for (key, bytes) in files.under("backup/") {
        backup.put(key, bytes.clone()).await;
    }
    assert!(backup.verify().await.is_err(), "it is stored between two restore points");
    assert_eq!(source.back_up(&backup, None).await.unwrap().copied_objects, 0);
    assert!(backup.verify().await.unwrap().is_sound());
    assert_eq!(dump(&backup.start_empty().await).await.unwrap(), text(&files, "expected.txt"));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_was_raised_is_read_whole() {
    let files = Stored::read("2-raised");
    let expected = text(&files, "expected.txt");
    let (mut rig, _) = unpack(&files).await;
    assert!(rig.verify().await.unwrap().is_sound());
    assert_eq!(dump(&rig.read(ReaderMode::Snapshot).await.unwrap()).await.unwrap(), expected);
    let broker = rig.start_empty().await;
    assert_eq!(broker.upgrades().unwrap().check_upgrade().await.unwrap().from, Format::V2);
    for _ in 0..2 {
        assert_eq!(dump(&broker).await.unwrap(), expected);
        broker.offload(true).await.unwrap();
        // A topic that was `compact` in format 1 keeps every record.
        broker.removals().unwrap().compact(None).await.unwrap();
    }
}

/// The kind and version of each file that has an envelope, and the tags of its sections.
fn kinds_and_sections(files: &Stored) -> (BTreeSet<String>, BTreeSet<String>) {
    let mut kinds = BTreeSet::new();
    let mut sections = BTreeSet::new();
    for bytes in files.0.values().filter(|bytes| bytes.starts_with(b"TIERLOG\0")) {
        let letters = bytes[8..12].escape_ascii();
        kinds.insert(format!("{letters}{}", bytes[12]));
        let kind = Kind::new(bytes[8..12].try_into().unwrap()).up_to(Format::V2);
        let Ok((Format::V2, body)) = kind.open(bytes) else { continue };
        let mut rest = &body[..];
        while let Some((head, after)) = rest.split_at_checked(9) {
            sections.insert(format!("{letters}.{}", head[..4].escape_ascii()));
            rest = &after[u32::from_le_bytes(head[5..].try_into().unwrap()) as usize..];
        }
    }
    (kinds, sections)
}

#[test]
fn version_2_has_every_kind_of_file_object_section_and_frame() {
    let mut all = Stored::default();
    for version in ["2", "2-cluster", "2-raised"] {
        all.0.extend(
            Stored::read(version).0.into_iter().map(|(path, bytes)| (format!("{version}/{path}"), bytes)),
        );
    }
    // The section that only a repair of transactions writes is pinned by that repair's tests.
    let (kinds, sections) = kinds_and_sections(&all);
    assert_eq!(
        Vec::from_iter(kinds).join(" "),
        "ARCH1 BKUP1 CATE1 CATE2 CATS1 CATS2 CHNK1 CKPT2 CLAM1 CLUS1 CLUS2 DISK1 GRPS1 INDX1 IRUN1 MANI2 PAGE1 QUEU1 \
         SEGM1 STOP1 SYNC1 TAIL1 UPLD1"
    );
    assert_eq!(
        Vec::from_iter(sections).join(" "),
        "CATE.ACCS CATE.HEAD CATE.PLAC CATE.PURG CATE.RAIS CATE.TOPC CATE.TXNS CATS.ACCS CATS.HEAD CATS.PLCM CATS.TOPS \
         CKPT.CMTS CKPT.ERAS CKPT.LOGP CKPT.PROD CKPT.SHRD CKPT.TXNS CLUS.HEAD MANI.CHNK MANI.CMTS MANI.ERAS MANI.HEAD \
         MANI.LOGP MANI.MEMB MANI.OBJS MANI.PROD MANI.RMVD MANI.SHRD MANI.TXNS"
    );
    let chunk_forms =
        all.0.values().filter(|bytes| bytes.starts_with(b"TIERLOG\0CHNK")).map(|bytes| bytes[76]);
    assert_eq!(BTreeSet::from_iter(chunk_forms), [0, 1].into());

    assert_eq!(frame_kinds("2", "local"), [1, 2, 3, 4, 5, 9, 10, 11, 12]);
    assert!([6, 7, 8].iter().all(|kind| frame_kinds("2-cluster", "broker-1").contains(kind)));
}
