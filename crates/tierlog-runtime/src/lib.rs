//! Threads, the clock, randomness and back-off: all that a simulation replaces to repeat a run exactly.
//!
//! This crate is internal to tierlog, and may change in any release.
//!
//! Storage code spawns tasks, reads the wall clock and draws tokens only through a [`Host`].

mod backoff;
mod host;

pub use backoff::Backoff;
pub use host::{Host, Running};
