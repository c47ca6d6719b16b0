use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use object_store::memory::InMemory;
use tierlog_core::batch::TimeRange;
use tierlog_core::{Epoch, LogId, Offset, PartitionId, Position, Token};
use tierlog_runtime::Host;

use super::*;
use crate::layout::{Layout, ObjectKind};
use crate::{BucketOptions, Cache, Claim, History, Leadership, Store};

const PARTITIONS: u64 = 3;

pub(crate) async fn leader() -> Leadership {
    let options = BucketOptions { store: Some(Arc::new(InMemory::new())), ..BucketOptions::default() };
    let store = Store::connect(&options, Host::simulated(1, tokio::time::Instant::now()), true).unwrap();
    let claim = Claim { epoch: Epoch(1), token: Token(1), process: Token(1), address: String::new() };
    claim.create(&store, Layout(LogId(0))).await.unwrap()
}

/// Archive `n` holds offsets `10n..10n+10` of every partition. It is only an entry: no object is written.
fn fake_archive(leader: &Leadership, n: u64) -> Node {
    let object = leader.new_object(ObjectKind::Archive, Position(n));
    let extent = Extent {
        offsets: Offset(n * 10)..Offset(n * 10 + 10),
        times: TimeRange::at(n as i64),
        broker_ms: 0,
        bytes: 1,
    };
    let row = |partition| Row {
        partition: PartitionId(partition),
        extent: extent.clone(),
        object,
        target: Target::Block,
        range: 0..1,
    };
    let totals = Totals { archives: 1, stored_bytes: 1, record_bytes: PARTITIONS };
    Node {
        children: vec![Child::archive(object, Position(n)..Position(n + 1), 0, totals)],
        rows: (0..PARTITIONS).map(row).collect(),
    }
}

/// The position of the archive that holds an offset or the next after it, and the requests that finding it took.
async fn locate(leader: &Leadership, root: &Node, offset: u64) -> (Option<u64>, u64) {
    let cache = Cache::new(&leader.store, leader.layout, 1 << 20, None);
    let before = leader.store.requests().get;
    let block = History::new(&cache, root, PartitionId(1)).seek(Offset(offset), |_| true).await.unwrap();
    (block.map(|block| block.object.position.0), leader.store.requests().get - before)
}

#[tokio::test(start_paused = true)]
async fn a_long_history_stays_shallow_and_survives_edits() {
    const ARCHIVES: u64 = 4500;
    let leader = leader().await;
    let mut root = Node::default();
    let mut editor = Editor::new(&leader);
    let mut objects = Vec::new();
    for n in 0..ARCHIVES {
        let archive = fake_archive(&leader, n);
        objects.push(archive.children[0].object);
        editor.add(&mut root, archive).await.unwrap();
        assert!(root.children.len() <= 35);
    }
    assert_eq!(root.totals().archives, ARCHIVES);
    assert_eq!(root.children[0].height, 3);
    for n in (0..ARCHIVES).step_by(97) {
        let (found, requests) = locate(&leader, &root, n * 10 + 5).await;
        assert!(found == Some(n) && requests <= 3, "archive {n}: {found:?} in {requests} requests");
    }

    let removed = objects[..200].iter().chain(&objects[3000..3001]).map(|object| (*object, Node::default()));
    let mut changes: BTreeMap<_, _> = removed.collect();
    changes.insert(objects[1000], fake_archive(&leader, 1000));
    editor.replace(&mut root, changes).await.unwrap();
    assert_eq!(root.totals().archives, ARCHIVES - 201);
    for (offset, expected) in
        [(0, Some(200)), (10_000, Some(1000)), (30_000, Some(3001)), (ARCHIVES * 10, None)]
    {
        let (found, _) = locate(&leader, &root, offset).await;
        assert_eq!(found, expected);
    }

    // Every page that was ever written is either reached or noted as unused, and none is both.
    let mut reached = Vec::new();
    let mut pending = root.children.clone();
    while let Some(child) = pending.pop() {
        if child.is_page() {
            pending.extend(child.read_page(&leader.store, leader.layout).await.unwrap().children);
            reached.push(child.object);
        }
    }
    reached.extend(
        editor.unused.iter().map(|(object, _)| *object).filter(|object| object.kind == ObjectKind::Page),
    );
    let written = leader.store.list(&leader.layout.folder(ObjectKind::Page), None).await.unwrap();
    assert_eq!(reached.len(), written.len());
    assert_eq!(BTreeSet::from_iter(&reached).len(), written.len());
}
