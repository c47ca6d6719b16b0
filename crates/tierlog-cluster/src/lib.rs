//! A cluster of brokers on one bucket. etcd holds what is live: which brokers run, and each log's leader and ISR.
//! The bucket holds everything durable, and fences old leaders. There is no controller and no consensus here: every
//! broker works out the same plan from etcd's keys, and changes a key by compare-and-swap.
//!
//! This crate is internal to tierlog: what `tierlog-storage` does not re-export may change in any release.
//!
//! A *log* carries many partitions, and has one leader and one ISR. The ISR lists followers only. A *session* is the
//! time for which a broker holds one lease in etcd. Leaders and followers are sessions, so a broker that restarts or
//! loses its lease is no longer either. The *tail* is the end of a log that has not been uploaded to the bucket.
//!
//! # Invariants
//!
//! 1. A broker accepts no read or write once its lease may have expired (`state`).
//! 2. A change to a log's key in etcd fails if another change came first, or if its writer's session has ended
//!    (`metadata_client`). Only a log's leader changes its ISR.
//! 3. Every follower in the ISR has every record that was acknowledged at `replica` and is not in the bucket. If the
//!    ISR is empty, the bucket has them all (`leadership::isr`, `replication::leader`).
//! 4. A leader is replaced at once only if no acknowledged record can be lost. Otherwise the log waits, and a
//!    failover that may have lost records says so (`policy::election`, `supervisor::failover`).
//! 5. A new leader takes no write until it has fenced earlier leaders, the bucket has all of its log, and etcd has
//!    its epoch with an empty ISR (`supervisor::open`).
//! 6. Once a change to a topic is acknowledged, no broker acknowledges a new write or commit under the topic's old
//!    rules (`catalog`).
//!
//! # A write at `replica` durability
//!
//! 1. `storage` checks that the lease holds and that the topic has not changed unseen, and gives the batch to the
//!    engine. The engine appends it to the log, and returns its offset and an acknowledgement that is still pending.
//! 2. `replication::leader` has a connection from each follower, and streams the new frames down it.
//! 3. `replication::follower` checks the frames, stores them without an fsync, and answers with its new log end.
//! 4. `leadership` takes the lowest log end of the followers that are, or may be, in the ISR, and tells the engine.
//!    The engine advances the high watermark, and completes the acknowledgement.
//!
//! The engine uploads the tail meanwhile, and a write that is in the bucket needs no follower. That is how writes are
//! acknowledged while the ISR is empty. `replication::leader` removes a follower that lags from the ISR.
//!
//! # A failover
//!
//! 1. The leader's lease expires, or `failure_detector` sees sooner that its process has died. Either way
//!    `ClusterView::leader` now finds none, which wakes the log's `supervisor` on every broker.
//! 2. `policy::election` ranks the brokers that may lead without loss: as a rule, the ISR. In `supervisor::failover`
//!    each waits for its turn and then names itself leader in etcd. The compare-and-swap lets one win.
//! 3. The winner, in `supervisor::open`, claims the next epoch in the bucket and puts a stop after the old leader's
//!    chunks. It no longer follows, so the old leader cannot get a write acknowledged through the ISR either.
//! 4. It confirms in etcd that it still leads, uploads its tail, records its epoch with an empty ISR, and serves.
//! 5. The other brokers follow it, truncating whatever diverges, and join the ISR as they catch up. Once the preferred
//!    leader is back in the ISR, `supervisor::handover` returns the log to it.
//!
//! # Layers
//!
//! A module uses only those that are listed before it.
//!
//! | Layer | Modules |
//! |---|---|
//! | etcd's keys, and decisions from them | `options`, `etcd`, `metadata`, `policy` |
//! | This broker's state | `session`, `leadership`, `state` |
//! | Clients of etcd and of other brokers | `metadata_client`, `net`, `peers`, `failure_detector` |
//! | Jobs | `catalog`, `registration`, `replication`, `supervisor`, `moves` |
//! | Answering clients, operators and brokers | `routing`, `storage`, `health`, `admin`, `server` |
//! | Start and stop | `lifecycle`, `joined` |

mod admin;
mod catalog;
mod etcd;
mod failure_detector;
mod health;
mod joined;
mod leadership;
mod lifecycle;
mod metadata;
mod metadata_client;
mod moves;
mod net;
mod options;
mod peers;
mod policy;
mod registration;
mod replication;
mod routing;
mod server;
mod session;
mod state;
mod storage;
mod supervisor;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use joined::{Joined, join};
pub use options::{EtcdOptions, Options, Tls};

/// The usual pause before a request to etcd or to another broker is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
