//! Keeping a broker that cannot read the catalog from going by an old one.
//!
//! The catalog is in the bucket, and a broker that is cut from the bucket goes on serving its logs. Left alone, it
//! would acknowledge writes into a topic that has been deleted, or at a durability that has been raised. So:
//!
//! 1. After a change, etcd's [`Notice`] gets the catalog's version and the topic's name. The broker that made the
//!    change posts it. If that one dies first, or is of a release without notices, any broker that reads the change does.
//! 2. A broker whose catalog is older than the notice refuses the topics that it names, and serves the others.
//! 3. A deletion, or a change of the rules for writes, is acknowledged only once every broker in etcd has read it,
//!    has confirmed the notice, or has lost its lease. A broker that registers later serves only logs that it opens
//!    later, and it reads the catalog to open one.

mod announce;
mod heed;
mod notice;

pub use self::heed::{Heard, heed};
pub use self::notice::{Access, Notice, Progress};
