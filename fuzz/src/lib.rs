//! What the targets share: a broker to talk to, and a watch on allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tierlog_core::{Record, StorageAdapter};
use tierlog_storage::{Config, MemoryAdapter, StorageType};

/// Notes the largest allocation. One that is never touched would escape the fuzzer's own limit.
struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;
static LARGEST_BYTES: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_BYTES.fetch_max(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `work`, and fails if it makes an allocation of more than `max_bytes`.
pub fn within(max_bytes: usize, work: impl FnOnce()) {
    LARGEST_BYTES.store(0, Ordering::Relaxed);
    work();
    let largest = LARGEST_BYTES.load(Ordering::Relaxed);
    assert!(largest <= max_bytes, "an allocation of {largest} bytes");
}

/// Sends `input` to a new broker that has one record in topic `t`, and then hangs up.
pub fn send_to_broker(input: Vec<u8>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let session = async {
        let storage = Arc::new(MemoryAdapter::new(1 << 20));
        storage.create_shard("t", "0").await.expect("a new partition");
        storage.write("t", "0", Record::new("a")).await.expect("a first record");
        tierlog_kafka::serve_stream(tokio::io::join(Cursor::new(input), tokio::io::sink()), storage).await;
    };
    // Room for the description of a topic with the most partitions.
    within(16 << 20, || runtime.expect("a runtime").block_on(session));
}

/// The same on the tiered engine, where the transactional id `a` has a producer.
pub fn send_to_engine(input: Vec<u8>) {
    let directory = tempfile::tempdir().expect("a directory");
    let mut config = Config::new(StorageType::Tiered);
    config.tiered.data_dir = directory.path().join("disk");
    config.tiered.bucket.url = directory.path().join("bucket").display().to_string();
    config.tiered.segment_size = 40 << 20;
    let session = async {
        let storage = tierlog_storage::open(config).await.expect("a new log");
        storage.create_shard("t", "0").await.expect("a new partition");
        let transactions = storage.transactions().expect("the engine has them");
        transactions.init_producer("a", None, Duration::from_secs(60), None).await.expect("a producer");
        let stream = tokio::io::join(Cursor::new(input), tokio::io::sink());
        tierlog_kafka::serve_stream(stream, storage.clone()).await;
        storage.close().await.expect("a clean stop");
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    within(64 << 20, || runtime.expect("a runtime").block_on(session));
}

/// In `input` each request is an API key byte, a version byte and a body, and a separator lies between them.
pub fn frame_requests(input: &[u8]) -> Vec<u8> {
    const SEPARATOR: &[u8] = b"\xaa\x55";
    let mut rest = input;
    let mut stream = Vec::new();
    while let [key, version, after @ ..] = rest {
        let end = after.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        let body = &after[..end.unwrap_or(after.len())];
        let header = [0, *key, 0, *version, 0, 0, 0, 0, 0, 0];
        stream.extend(((header.len() + body.len()) as u32).to_be_bytes());
        stream.extend(header.iter().chain(body));
        rest = after.get(body.len() + SEPARATOR.len()..).unwrap_or_default();
    }
    stream
}
