//! The front door to tierlog's storage.

mod memory;

pub use memory::MemoryAdapter;
pub use tierlog_core::*;
