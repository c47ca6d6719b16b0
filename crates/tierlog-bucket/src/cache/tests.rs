use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use tierlog_core::{Epoch, LogId, Offset, PartitionId, Position};
use tierlog_runtime::Host;
use tokio::time::{Instant, sleep};

use super::{Cache, Piece, Urgency};
use crate::layout::{Layout, Object, ObjectKind};
use crate::piece::{self, Salt};
use crate::{BucketOptions, Store};

const LAYOUT: Layout = Layout(LogId(0));
const ANSWER_TIME: Duration = Duration::from_secs(1);
const READERS: u32 = 24;

/// How many downloads begin before the first is answered, when each reader waits for its own block of this size.
/// Every reader must get its block in the end.
async fn downloads_at_once(block_bytes: usize) -> u64 {
    let salt = Salt::of_block(PartitionId(0), Offset(0));
    let stored = piece::seal(&vec![7; block_bytes], salt, false);
    let objects = InMemory::new();
    let mut pieces = Vec::new();
    for number in 0..READERS {
        let object = Object { kind: ObjectKind::Archive, position: Position(0), epoch: Epoch(1), number };
        objects.put(&LAYOUT.key(object).into(), stored.clone().into()).await.unwrap();
        pieces.push(Piece { object, range: 0..stored.len() as u64, salt, plain_bytes: block_bytes as u64 });
    }
    let slow = ThrottleConfig { wait_get_per_call: ANSWER_TIME, ..ThrottleConfig::default() };
    let options = BucketOptions {
        store: Some(Arc::new(ThrottledStore::new(objects, slow))),
        ..BucketOptions::default()
    };
    let store = Store::connect(&options, Host::simulated(1, Instant::now()), false).unwrap();
    let cache = Cache::new(&store, LAYOUT, 64 << 20, None);

    let readers = pieces.into_iter().map(|piece| {
        let block = cache.bytes(piece, Urgency::Waited);
        tokio::spawn(async move { block.await.unwrap().len() })
    });
    let readers = Vec::from_iter(readers);
    // A request is counted when it is answered.
    sleep(ANSWER_TIME * 3 / 2).await;
    let begun = store.requests().get;
    assert_eq!(try_join_all(readers).await.unwrap(), [block_bytes; READERS as usize]);
    begun
}

#[tokio::test(start_paused = true)]
async fn downloads_of_large_blocks_take_turns_within_a_budget_of_bytes() {
    // Each is held as stored and as decoded, so two fit in 128 MiB and three do not.
    assert_eq!(downloads_at_once(30_000_000).await, 2);
}

#[tokio::test(start_paused = true)]
async fn downloads_of_usual_blocks_all_run_at_once() {
    assert_eq!(downloads_at_once(1 << 20).await, u64::from(READERS));
}
