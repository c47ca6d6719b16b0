//! The HTTP API: its server, a [`Client`] for it, and the forms that both share with the command line.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! Without the `server` feature only the client and the forms are built. Invariants:
//!
//! - A write is answered only once it has met its topic's durability.
//! - Rights are checked before existence, so no answer tells of a topic that the user may not see.
//! - A web page on another origin can neither read nor change anything.
//! - Every wait on a client has a deadline, and what clients make the server hold has a bound.
//! - What [`jsonl::write`] writes, [`jsonl::parse`] reads back as the same record.

pub mod api;
#[cfg(feature = "server")]
mod by_time;
mod client;
mod error;
pub mod jsonl;
mod misread;
#[cfg(feature = "server")]
mod opaque;
mod partitioner;
mod point;
pub mod resume_point;
#[cfg(feature = "server")]
mod server;

#[cfg(feature = "server")]
pub use by_time::search_newest;
#[doc(hidden)]
pub use client::Copied;
pub use client::{Client, ClientOptions, Remote, claim_at, trusting};
pub use error::ClientError;
pub use misread::NumberAsTime;
pub use partitioner::partition_for_key;
pub use point::Point;
#[cfg(feature = "server")]
pub use server::{Options, serve};
