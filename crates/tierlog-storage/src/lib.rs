//! The front door to tierlog's storage.

#[cfg(feature = "conformance")]
pub mod conformance;
mod memory;

pub use memory::MemoryAdapter;
pub use tierlog_core::*;
