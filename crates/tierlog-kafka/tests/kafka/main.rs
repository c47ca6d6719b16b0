//! The server over real sockets. Requests are encoded, and replies decoded, by `kafka-protocol`'s client side.

#![allow(clippy::unwrap_used)]

mod acls;
mod admin;
mod client;
mod consumer_groups;
mod epochs;
mod faulty;
mod fetch;
mod fetch_sessions;
mod groups;
mod limits;
mod mutations;
mod produce;
mod requests;
mod security;
#[cfg(target_os = "linux")]
mod sendfile;
mod server;
mod transactions;
mod versions;

mod prelude {
    pub use std::time::Duration;

    pub use bytes::Bytes;
    pub use kafka_protocol::ResponseError as Code;
    pub use tierlog_core::StorageAdapter;

    pub use crate::client::Client;
    pub use crate::faulty::Restart;
    pub use crate::requests::*;
    pub use crate::server::{Server, until};
}
