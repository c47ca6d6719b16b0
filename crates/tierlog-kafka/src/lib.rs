//! tierlog's Kafka server: [`serve`] answers unchanged Kafka clients from any
//! [`StorageAdapter`](tierlog_core::StorageAdapter).
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! `net` moves bytes, `wire` reads and frames them, `api` has one file for each request, and `group`
//! coordinates consumers. The invariants:
//!
//! - A connection's replies leave in the order of its requests, and none reports a write that is not durable.
//! - Nothing is allocated for a request until its bytes have arrived and its whole shape has been checked.
//! - A storage fault reaches a client as an error that it retries, never as one that moves its position.
//! - One request costs no task, channel or timer, unless it has to wait.

mod access;
mod api;
mod broker;
mod checker;
mod fetched_epochs;
mod group;
mod holdback;
mod limits;
mod net;
mod options;
mod refusal;
mod routing;
mod server;
mod session;
mod wire;

pub use group::Coordinator;
pub use options::{Address, Listener, Options};
#[cfg(fuzzing)]
pub use server::converse;
pub use server::serve;
