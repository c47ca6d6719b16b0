//! What the targets share: a broker to talk to, and a watch on allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tierlog_core::{Record, StorageAdapter};
use tierlog_storage::MemoryAdapter;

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
