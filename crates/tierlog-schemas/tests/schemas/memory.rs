//! Measures the most memory that a thread holds at once.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static HELD_BYTES: Cell<usize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD_BYTES.set(HELD_BYTES.get().saturating_add(layout.size()));
        PEAK_BYTES.set(PEAK_BYTES.get().max(HELD_BYTES.get()));
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD_BYTES.set(HELD_BYTES.get().saturating_sub(layout.size()));
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `work`, and fails if that ever holds more than `max_bytes`.
#[track_caller]
pub fn within<T>(max_bytes: usize, work: impl FnOnce() -> T) -> T {
    HELD_BYTES.set(0);
    PEAK_BYTES.set(0);
    let result = work();
    assert!(PEAK_BYTES.get() <= max_bytes, "it held {} bytes", PEAK_BYTES.get());
    result
}
