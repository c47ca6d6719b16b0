//! tierlog's Kafka server: [`serve`] answers unchanged Kafka clients from any
//! [`StorageAdapter`](tierlog_core::StorageAdapter).
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A module uses only those on the lines below its own:
//!
//! ```text
//! server                                  accepts connections
//! connection                              one connection's task
//! api                                     one file for each request
//! session                                 what a connection's requests share
//! routing  fetch_session                  which broker leads a partition or coordinates a group; what a fetch leaves out
//! broker                                  what all connections share
//! group  net                              the group coordinator; buffers, sockets and timeouts
//! wire  access  validator                 Kafka's encoding; logins; the check of incoming batches
//! error  limits  options  retry_order  fetched_epochs  pattern  reassignments
//! ```
//!
//! The invariants:
//!
//! - A connection's replies leave in the order of its requests, and none reports a write that is not durable.
//! - Nothing is allocated for a request until its bytes have arrived and its whole shape has been checked.
//! - A storage fault reaches a client as an error that it retries, never as one that moves its position.
//! - One request costs no task, channel or timer, unless it has to wait.

mod access;
mod api;
mod broker;
mod connection;
#[allow(missing_docs, reason = "only `for_clients` exports any of it")]
mod error;
mod fetch_session;
mod fetched_epochs;
mod group;
mod limits;
mod net;
mod options;
#[allow(missing_docs, reason = "only `for_clients` exports any of it")]
mod pattern;
mod reassignments;
mod retry_order;
mod routing;
mod server;
mod session;
mod validator;
#[allow(missing_docs, reason = "only `for_clients` exports any of it")]
mod wire;

pub use group::Coordinator;
pub use options::{Address, Listener, Options};
pub use server::serve;
#[cfg(fuzzing)]
pub use server::serve_stream;

/// What the mirror needs to be a client of Kafka's protocol.
#[doc(hidden)]
pub mod for_clients {
    pub use kafka_protocol::messages::ApiKey;

    pub use crate::error::{Code, Disconnect};
    pub use crate::pattern::Pattern;
    pub use crate::wire::{Reader, Writer};
}
